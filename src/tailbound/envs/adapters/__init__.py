"""One multi-agent interface over the APIs of Python simulators."""

from __future__ import annotations

from typing import Any

from tailbound.core.errors import InputError
from tailbound.envs.adapters.base import Adapter, layers
from tailbound.envs.adapters.rllib import RllibAdapter, is_rllib
from tailbound.envs.adapters.styles import GymAdapter, ListAdapter, ParallelAdapter
from tailbound.envs.adapters.tuples import TupleAdapter
from tailbound.envs.foreign import is_a

__all__ = ["Adapter", "adapt"]


def adapt(env: Any) -> Adapter:
    if not (hasattr(env, "reset") and hasattr(env, "step") and hasattr(env, "action_space")):
        raise InputError(
            f"the simulator is a {type(env).__name__}, which lacks reset, step or action_space; "
            "see docs/simulators.md for the kinds that work."
        )
    if is_a(env, "VectorEnv", "VecEnv"):
        raise InputError(
            f"the simulator is a {type(env).__name__}, which holds a batch of copies; "
            "give a single one, and it will be copied."
        )
    _refuse_running_statistics(env)
    if is_rllib(env):
        return RllibAdapter(env)
    if is_a(env, "AECEnv"):
        return _from_aec(env)
    if callable(env.action_space):
        return ParallelAdapter(env)
    if isinstance(env.action_space, list | tuple):
        return ListAdapter(env)
    return TupleAdapter(env) if is_a(env.action_space, "Tuple") else GymAdapter(env)


def _refuse_running_statistics(env: Any) -> None:
    for layer in layers(env):
        normalises = is_a(layer, "NormalizeObservation", "NormalizeReward")
        if normalises and getattr(layer, "update_running_mean", True):
            raise InputError(
                f"the wrapper {type(layer).__name__} keeps running statistics, which tie episodes "
                "together and would not ship with the policy; remove it, since training scales "
                "observations and rewards itself."
            )


def _from_aec(env: Any) -> Adapter:
    from pettingzoo.utils.conversions import aec_to_parallel

    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise InputError(
            "the simulator is turn-based, and its metadata does not set is_parallelizable; "
            "only one that updates once in each round of turns can be converted."
        )
    adapter = ParallelAdapter(aec_to_parallel(env))
    adapter.given = env
    return adapter
