"""A policy's network on recorded steps, with backpropagation through time if it has memory."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from tailbound.core.arrays import Array
from tailbound.learn.algorithms.minibatches import by_time, flat
from tailbound.policy.acting import Presence, remembered
from tailbound.policy.networks import Features, Network
from tailbound.rollout.compiled.kernels import fast_dense, recalling
from tailbound.rollout.trajectories import Decisions, Past


def with_past(network: Network, decisions: Decisions, acting: Array, step: Array) -> Decisions:
    """`acting` is the team's, and `step` each row's place in its episode."""
    if not network.memory:
        return decisions
    start = (
        decisions.past.start if decisions.past else network.initial_carry(acting.shape[-1])[None]
    )
    moving = acting if decisions.moving is None else decisions.moving
    presence = Presence(acting & (step[:, None] > 0), moving)
    return decisions._replace(moving=None, past=Past(jnp.asarray(start), presence))


def flattened(decisions: Decisions) -> Decisions:
    return jax.tree.map(flat, decisions._replace(activations=()))


def outputs_on(network: Network, decisions: Decisions) -> Features:
    """The arrays of `decisions` are flat, and with memory hold whole columns."""
    dense = recalling(decisions.activations)
    return network.apply(decisions.observations, dense=dense, **_recurrence(decisions.past))[0]


def features_on(network: Network, decisions: Decisions) -> list[Features]:
    return network.features(decisions.observations, dense=fast_dense, **_recurrence(decisions.past))


def _recurrence(past: Past | None) -> dict[str, Any]:
    return {"carry": past.start, "recur": partial(_unrolled, past.presence)} if past else {}


def _unrolled(presence: Any, start: Features, gates: Features, candidates: Features) -> Features:
    def step(carry: Array, given: Any) -> tuple[Array, Array]:
        return (carry := remembered(given[0], carry, *given[1:])), carry

    in_steps = partial(by_time, steps=gates.shape[-1] // start.shape[-1])
    return flat(jax.lax.scan(step, start, jax.tree.map(in_steps, (presence, gates, candidates)))[1])
