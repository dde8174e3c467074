"""The compiled collector: whole episodes of a JAX environment."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from tailbound.arrays import Array
from tailbound.envs.base import Environment
from tailbound.envs.layout import Layout, split_mask
from tailbound.learn.episodes import Decisions, Episodes, Outcomes
from tailbound.policy.network import Network, forward, relu, standardise
from tailbound.policy.stored import TeamLayout
from tailbound.risk.samples import Signal


def rollout(
    env: Environment,
    layout: Layout,
    signals: Collection[str],
    actors: Sequence[Network],
    key: Array,
    episodes: int,
) -> Episodes:
    """The compiler drops whatever part of the record a caller leaves unused."""
    batched = partial(jax.vmap, in_axes=-1, out_axes=-1, axis_size=episodes)
    keys = jax.random.split(key, 2 * episodes + len(actors))
    reset_keys, step_keys = keys[:episodes], keys[episodes : 2 * episodes]
    noise = [
        _noise(team, keys[2 * episodes + index], layout.horizon, episodes)
        for index, team in enumerate(layout.teams)
    ]

    def advance(carry: Any, given: Any) -> tuple[Any, Episodes]:
        (state, acting), (time, draws) = carry, given
        running = acting.any(0, keepdims=True)
        seen = batched(env.observe)(state)
        teams = tuple(map(_decide, layout.teams, actors, seen, layout.by_team(acting, 0), draws))
        view = batched(env.critic_view)(state)
        if view is not None:
            view = jnp.where(running, view.reshape(1, -1, episodes), 0).astype(jnp.float32)

        actions = [t.actions.actions(d.drawn) for t, d in zip(layout.teams, teams, strict=True)]
        step = batched(lambda s, a, key: env.step(s, a, jax.random.fold_in(key, time)))(
            state, actions, step_keys
        )
        reports = {
            name: _report(step.signals[name], acting if name in env.agent_signals else running)
            for name in signals
        }
        rewards = jnp.where(acting, step.rewards, 0).astype(jnp.float32)
        record = Episodes(teams, view, Outcomes(rewards, acting, reports))
        if step.done is None:
            return (step.state, acting), record
        return (step.state, acting & ~step.done.astype(bool)), record

    start = batched(env.reset)(reset_keys), jnp.ones((len(layout.agents), episodes), bool)
    return jax.lax.scan(advance, start, (jnp.arange(layout.horizon), noise))[1]


def _noise(team: TeamLayout, key: Array, horizon: int, episodes: int) -> Array:
    """One wide draw before the scan costs far less than a small one at each step."""
    draw = jax.random.uniform if team.actions.noise == "uniform" else jax.random.normal
    shape = (horizon, len(team.agents), team.actions.draws, episodes)
    return draw(key, (math.prod(shape),), jnp.float32).reshape(shape)


def _decide(team: TeamLayout, actor: Network, seen: Any, acting: Array, noise: Array) -> Decisions:
    values, mask = split_mask(seen)
    values = values.reshape(len(team.agents), -1, values.shape[-1]).astype(jnp.float32)
    values = jnp.where(acting[:, None], values, 0)
    mask = None if mask is None else mask.astype(bool)
    hidden = []

    def remember(depth: int, sums: Array) -> Array:
        hidden.append(relu(depth, sums))
        return hidden[-1]

    outputs = forward(actor.layers, standardise(actor.inputs, values), remember)
    drawn = team.actions.sample(outputs, mask, noise)
    log_probability, _ = team.actions.assess(outputs, mask, drawn)
    return Decisions(values, mask, drawn, log_probability[:, None], tuple(hidden))


def _report(values: Array, reported: Array) -> Signal:
    values = values.reshape(-1, values.shape[-1])
    return Signal(
        jnp.where(reported, values, 0).astype(jnp.result_type(values, "float32")), reported
    )
