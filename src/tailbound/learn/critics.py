"""One central critic with many heads, in the paper's three forms, and the advantages it gives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from tailbound.arrays import Array


class Form(NamedTuple):
    separate_heads: bool  # a value for each reward and each penalty, combined with today's λ
    sees_multipliers: bool


FORMS = {
    "structured": Form(separate_heads=True, sees_multipliers=False),
    "augmented": Form(separate_heads=False, sees_multipliers=True),
    "generic": Form(separate_heads=False, sees_multipliers=False),
}


def combine(streams: Array, multipliers: Array) -> Array:
    """`r_i - λ·p` for each agent, from `[time, agents then penalties, episode]`."""
    agents = streams.shape[1] - len(multipliers)
    return streams[:, :agents] - (multipliers * streams[:, agents:]).sum(1, keepdims=True)


def lambda_sums(increments: Array, traces: Array) -> Array:
    """`sum_k trace**k * increments[t + k]` for each trace, as `[trace, time, ...]`."""
    traces = traces.reshape(-1, *[1] * (increments.ndim - 1))

    def earlier(later: Array, now: Array) -> tuple[Array, Array]:
        total = now + traces * later
        return total, total

    start = jnp.zeros((len(traces), *increments.shape[1:]), increments.dtype)
    return jnp.moveaxis(jax.lax.scan(earlier, start, increments, reverse=True)[1], 1, 0)


def advantages(streams: Array, values: Array, traces: Array) -> Array:
    """Generalised advantage estimates of undiscounted sums. `values` is zero after the end."""
    following = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
    return lambda_sums(streams + following - values, traces)
