"""Behaviour cloning: a policy that acts as a controller did."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tailbound.core.arrays import Array, Moments
from tailbound.envs.spec import EnvSpec
from tailbound.learn.algorithms.minibatches import flat
from tailbound.learn.algorithms.unrolling import outputs_on, with_past
from tailbound.policy.networks import Network, TeamParams
from tailbound.policy.spaces import Box, Space, pieces
from tailbound.rollout.trajectories import Decisions, Trajectories

_STEPS, _MINIBATCH = 4_000, 64
_FEWEST_EPISODES, _MOST_SAMPLES = 4, 1_000_000  # for a memory: in a minibatch, and steps in all
_SMOOTHING = 0.05  # the share of random discrete actions, without which nothing else is ever tried


def imitate(
    env_spec: EnvSpec,
    params: Sequence[TeamParams],
    shown: Trajectories,
    seed: int,
    std: float,
) -> tuple[TeamParams, ...]:
    """`std` is that of an exploring continuous action, in half-widths of the box."""
    acting, found = env_spec.by_team(shown.outcomes.acting[:, :, None], 1), []
    running = np.flatnonzero(flat(shown.outcomes.running[:, :, None]))
    for team, own, decisions, weights in zip(
        env_spec.teams, params, shown.teams, acting, strict=True
    ):
        mean, variance = team.moments(decisions.observations, weights)
        # What never varied under the rule may vary later, and must not then swamp the network.
        variance = np.where(variance > 1e-10 * mean**2, variance, 1 + mean**2)
        own = own._replace(inputs=Moments(*np.array([mean, variance], np.float32)))
        seen = Decisions(
            own.scaled(decisions.observations),
            decisions.mask,
            decisions.raw_actions.astype(np.float32),
        )
        samples = (
            with_past(own.network, seen, weights, np.arange(len(weights))[:, None, None]),
            weights,
        )
        if not own.network.memory:  # Any steps will do, as episodes of one step each.
            samples = jax.tree.map(
                lambda array: np.asarray(flat(array))[None][..., running], samples
            )
        network = jax.jit(partial(_fit, team.actions, seed, std))(own.network, samples)
        found.append(TeamParams.of(own.inputs, jax.device_get(network)))
    return tuple(found)


def _fit(space: Space, seed: int, std: float, network: Network, samples: Any) -> Network:
    length, *_, episodes = samples[1].shape
    size = max(_MINIBATCH // length, _FEWEST_EPISODES)
    steps = min(_STEPS, max(_MOST_SAMPLES // (size * length), _STEPS // 10))
    adam = optax.adam(optax.cosine_decay_schedule(5e-3, steps))

    def step(carry: Any, chosen: Array) -> tuple[Any, None]:
        minibatch = jax.tree.map(lambda array: flat(array[..., chosen]), samples)
        updates, state = adam.update(jax.grad(_loss)(carry[0], space, std, *minibatch), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    draws = jax.random.randint(jax.random.key(seed), (steps, size), 0, episodes)
    return jax.lax.scan(step, (network, adam.init(network)), draws)[0][0]


def _loss(network: Network, space: Space, std: float, shown: Decisions, weights: Array) -> Array:
    """The cross-entropy of a choice, and the absolute error of a Gaussian's mean and `log σ`."""
    losses, start = list[Any](), 0
    for piece, outputs, flags in pieces(space, outputs_on(network, shown), shown.mask):
        own, start = shown.raw_actions[:, start : start + piece.draws], start + piece.draws
        if isinstance(piece, Box):
            mean, log_std = piece.normal(outputs)
            losses.append((jnp.abs(mean - own) + 0.02 * jnp.abs(log_std - jnp.log(std))).sum(1))
        else:
            wanted = (1 - _SMOOTHING) * piece.features(own) + _SMOOTHING * piece.probs(
                0 * outputs, flags
            )
            losses.append(-(wanted * jnp.log(piece.probs(outputs, flags) + 1e-8)).sum(1))
    return (weights[:, 0] * sum(losses)).mean()
