"""One interface over simulators that step many copies at once."""

from __future__ import annotations

from typing import Any

from tailbound.core.errors import InputError
from tailbound.envs.adapters.base import layers
from tailbound.envs.batched.base import Batch
from tailbound.envs.batched.vector import EnvPoolBatch, GymnasiumBatch, StableBaselinesBatch
from tailbound.envs.batched.vmas import VmasBatch, is_vmas
from tailbound.envs.foreign import is_a


def as_batch(env: Any) -> Batch | None:
    """None for a simulator that is one copy."""
    if is_a(env, "VecEnv"):
        return StableBaselinesBatch(env)
    if any(is_a(layer, "EnvPoolMixin") for layer in layers(env)):
        return EnvPoolBatch(env)
    if is_a(env, "VectorEnv") and hasattr(env, "single_action_space"):
        return GymnasiumBatch(env)
    if inner := next(filter(is_vmas, layers(env)), None):
        theirs = [own for own in layers(env) if type(own).__module__.startswith("vmas.")]
        if theirs[0] is inner:
            return VmasBatch(env)
        if inner.num_envs > 1:
            raise InputError(
                f"VMAS's {type(theirs[0]).__name__} hides its batch; leave wrapper out of make_env."
            )
    return None
