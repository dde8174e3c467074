"""Which adapter a Python simulator needs."""

from __future__ import annotations

from typing import Any

from tailbound.core.errors import InputError
from tailbound.envs.adapters.base import Adapter, layers
from tailbound.envs.adapters.one_copy import OneCopyAdapter
from tailbound.envs.adapters.rllib import RllibAdapter, is_rllib
from tailbound.envs.adapters.styles import GymAdapter, ListAdapter, ParallelAdapter
from tailbound.envs.adapters.tuples import TupleAdapter
from tailbound.envs.adapters.turns import TurnAdapter
from tailbound.envs.batched import as_batch
from tailbound.envs.foreign import is_a


def adapt(env: Any) -> Adapter:
    _refuse_running_statistics(env)
    if batch := as_batch(env):
        return OneCopyAdapter(batch)
    if not (hasattr(env, "reset") and hasattr(env, "step") and hasattr(env, "action_space")):
        raise InputError(
            f"the simulator is a {type(env).__name__}, which lacks reset, step or action_space; "
            "see docs/simulators.md for the kinds that work."
        )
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
        updates = normalises and getattr(layer, "update_running_mean", True)
        if updates or (is_a(layer, "VecNormalize") and layer.training):
            raise InputError(
                f"the wrapper {type(layer).__name__} keeps running statistics, which tie episodes "
                "together and would not ship with the policy; remove it, since training scales "
                "observations and rewards itself."
            )
        if is_a(layer, "SyncVectorEnv", "DummyVecEnv"):
            _refuse_running_statistics(layer.envs[0])


def _from_aec(env: Any) -> Adapter:
    from pettingzoo.utils.conversions import aec_to_parallel

    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        return TurnAdapter(env)
    adapter = ParallelAdapter(aec_to_parallel(env))
    adapter.given = env
    return adapter
