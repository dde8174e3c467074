"""One primal-dual step: episodes -> penalties -> multipliers -> advantages -> new weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.arrays import TINY, Array, Moments, blend, ratio
from tailbound.envs.layout import Layout
from tailbound.learn import critics, duals, onpolicy, optimiser, penalties
from tailbound.learn.episodes import Episodes
from tailbound.learn.margins import Margin
from tailbound.learn.parts import pooled
from tailbound.learn.rollout import by_team
from tailbound.learn.settings import Gains, Plan
from tailbound.policy.network import Network, forward, new_network, standardise
from tailbound.risk.constraints import Constraint, SignalInfo
from tailbound.risk.samples import take_samples

_RECENT = 0.05  # the rate of moving averages, for each batch
_WIDEST_CRITIC = 256
_FEW = 32


class Baseline(NamedTuple):
    """A head's value is `by_time + spread * network`, so the network works without units."""

    by_time: Array  # [time, head, 1]
    variance: Array  # [head, 1]


class State(NamedTuple):
    """Everything that training carries from one batch to the next."""

    batches: Array
    actors: tuple[Network, ...]
    critic: Network
    optimiser: optimiser.Memory
    baseline: Baseline
    returns: Moments  # of each agent's episodes, over the whole run
    length: Array  # of a recent episode
    gauges: tuple[penalties.Gauge, ...]
    risk_variance: Array  # among episodes, over the whole run
    dual: duals.Dual


class Tally(NamedTuple):
    """What a batch measured. The limits' entries are `[constraint, 1]`."""

    returns: Array
    total: Array
    weight: Array
    spread: Array
    target: Array
    multipliers: Array


@dataclass(frozen=True)
class Learner:
    layout: Layout
    signals: Mapping[str, SignalInfo]  # those that a limit watches
    constraints: Sequence[Constraint]
    margins: Sequence[Margin]
    plan: Plan

    @property
    def _form(self) -> critics.Form:
        return critics.FORMS[self.plan.settings.critic]

    def start(self, seed: int) -> State:
        layout, settings, rng = self.layout, self.plan.settings, np.random.default_rng(seed)
        actors = tuple(
            new_network(
                rng,
                [math.prod(team.observation_shape), *settings.hidden, team.actions.outputs],
                len(team.agents),
                shared=settings.weights == "shared",
            )
            for team in layout.teams
        )
        agents, count = len(layout.agents), sum(len(c.components) for c in self.constraints)
        heads = agents + count * self._form.separate_heads
        extras = 1 + count * self._form.sees_multipliers
        extras += sum(map(penalties.running_input_count, self.constraints))
        hidden = [max(width, min(8 * heads, _WIDEST_CRITIC)) for width in settings.hidden]
        critic = new_network(rng, [layout.critic_size + extras, *hidden, heads])
        critic = critic._replace(inputs=Moments(*(m[:, : layout.critic_size] for m in critic.inputs)))

        def zeros(*shape: int) -> Array:
            return np.zeros(shape, np.float32)

        return State(
            np.int32(0),
            actors,
            critic,
            optimiser.new_memory(tuple(network.layers for network in (*actors, critic))),
            Baseline(zeros(layout.horizon, heads, 1), zeros(heads, 1)),
            Moments(zeros(agents, 1), zeros(agents, 1)),
            zeros(),
            tuple(map(penalties.new_gauge, self.constraints)),
            zeros(count, 1),
            duals.new_dual(count),
        )

    def step(
        self, state: State, episodes: Episodes, gains: Gains, left: Array
    ) -> tuple[State, Tally]:
        """Learn from one part of a batch. `left` is the share of training still to come."""
        outcomes, old = episodes.outcomes, state
        lifelong = 1 / (state.batches + 1)
        recent = jnp.maximum(lifelong, _RECENT)
        samples = [take_samples(c.limit, outcomes.signals) for c in self.constraints]
        view, acting = self._view(episodes), by_team(self.layout, outcomes.acting[:, :, None], 1)
        inputs = [(team.observations, on) for team, on in zip(episodes.teams, acting, strict=True)]
        inputs.append((view, outcomes.running[:, None]))
        readings, returns, length, seen = pooled(
            (
                list(map(penalties.read, self.constraints, state.gauges, samples)),
                Moments.of(outcomes.rewards.sum(0), 1.0, (1,)),
                outcomes.running.sum(0).mean(),
                [_input_moments(*part) for part in inputs],
            )
        )
        *actors, critic = (
            network._replace(inputs=network.inputs.absorb(moments, lifelong))
            for network, moments in zip((*state.actors, state.critic), seen, strict=True)
        )
        followed = [
            penalties.absorb(*parts, recent)
            for parts in zip(self.constraints, self.margins, state.gauges, readings, strict=True)
        ]
        state = state._replace(
            batches=state.batches + 1,
            critic=critic,
            returns=Moments(*map(blend, state.returns, returns, [lifelong] * 2)),
            length=blend(state.length, length, recent),
            gauges=tuple(gauge for gauge, _ in followed),
        )
        progress = [where for _, where in followed]
        state, tally = self._move_multipliers(state, readings, progress, gains, lifelong, left)

        streams, extras = [outcomes.rewards], []
        for constraint, gauge, where, taken in zip(
            self.constraints, state.gauges, progress, samples, strict=True
        ):
            streams.append(penalties.stream(constraint, gauge, where, taken, outcomes.running, state.length))
            extras += penalties.running_inputs(constraint, where, taken)
        baseline, advantages, critic_lesson = self._evaluate(
            state, _join(streams, 1), view, extras, episodes, gains, recent
        )

        lessons = [
            onpolicy.ActorLesson(
                team._replace(observations=standardise(actor.inputs, team.observations)), own, on
            )
            for team, actor, own, on in zip(
                episodes.teams, old.actors, by_team(self.layout, advantages, 1), acting, strict=True
            )
        ]
        weights, memory = onpolicy.improve(
            self.plan,
            [team.actions for team in self.layout.teams],
            tuple(network.layers for network in (*actors, critic)),
            state.optimiser,
            lessons,
            critic_lesson,
            gains,
            # The first batch was played before any scale was known, so it only sets them.
            left * (old.batches > 0),
        )
        *actors, critic = map(lambda n, w: n._replace(layers=w), (*actors, critic), weights)
        state = state._replace(actors=tuple(actors), critic=critic, optimiser=memory, baseline=baseline)
        state = jax.tree.map(lambda new, was: new.astype(was.dtype), state, old)
        return state, tally._replace(returns=returns.mean)

    def _view(self, episodes: Episodes) -> Array:
        if episodes.view is not None:
            return episodes.view
        steps, _, count = episodes.outcomes.rewards.shape
        return _join([team.observations.reshape(steps, 1, -1, count) for team in episodes.teams], 2)

    def _move_multipliers(
        self,
        state: State,
        readings: Sequence[penalties.Reading],
        progress: Sequence[Any],
        gains: Gains,
        lifelong: Array,
        left: Array,
    ) -> tuple[State, Tally]:
        rows = [
            (
                reading.total,
                reading.weight,
                gauge.recent.weight,
                gauge.episode_spread,
                gauge.step_spread + constraint.least_spread(where.target),
                constraint.least_spread(where.target),
                where.target,
                0 * where.target + (state.length if constraint.limit.per_step else 1),
            )
            for constraint, gauge, reading, where in zip(
                self.constraints, state.gauges, readings, progress, strict=True
            )
        ]
        columns = zip(*rows, strict=True) if rows else [[jnp.zeros((0, 1))]] * 8
        total, weight, usual_weight, episode_spread, spread, least, target, steps = (
            _join(column, 0) for column in columns
        )
        risk_variance = blend(state.risk_variance, episode_spread**2, lifelong)
        error = ratio(total - target * weight, usual_weight)
        reward_variance = (state.returns.variance + (1e-4 * state.returns.mean) ** 2).mean()
        reward_spread = jnp.where(reward_variance > 0, reward_variance, 1) ** 0.5
        risk_spread = jnp.sqrt(risk_variance + least**2 + 1e-4 * (spread**2 + error**2))
        unit = jnp.where(risk_spread > 0, ratio(reward_spread / steps, risk_spread), 0)
        rule = duals.RULES[self.plan.settings.dual]
        dual = rule(
            state.dual, duals.Pressure(error, spread, unit), gains, jnp.maximum(lifelong, _RECENT), left
        )
        tally = Tally(None, total, weight, episode_spread, target, dual.multipliers)
        return state._replace(risk_variance=risk_variance, dual=dual), tally

    def _evaluate(
        self,
        state: State,
        streams: Array,
        view: Array,
        extras: list[Array],
        episodes: Episodes,
        gains: Gains,
        rate: Array,
    ) -> tuple[Baseline, Array, onpolicy.CriticLesson]:
        """Each agent's advantages, without units, and what the critic should learn."""
        steps, _, count = streams.shape
        running, acting = episodes.outcomes.running, episodes.outcomes.acting
        multipliers = state.dual.multipliers
        if not self._form.separate_heads:
            streams = critics.combine(streams, multipliers)

        extras = [*extras, jnp.linspace(-1.5, 1.5, steps)[:, None, None]]
        if self._form.sees_multipliers:
            extras.append(jnp.log1p(ratio(multipliers, state.dual.unit)))
        extras = [jnp.broadcast_to(x, (steps, x.shape[-2], count))[:, None] for x in extras]
        inputs = _join([standardise(state.critic.inputs, view), *extras], 2)

        to_go = critics.lambda_sums(streams, jnp.ones(1, jnp.float32))[0]
        by_time = Moments.of(to_go, running, (2,))
        alive = running.mean(2, keepdims=True)
        alive, summed, variance = pooled((alive, alive * by_time.mean, (alive * by_time.variance).sum(0)))
        baseline = Baseline(
            blend(state.baseline.by_time, ratio(summed, alive), rate * (alive > 0)),
            blend(state.baseline.variance, variance / alive.sum(), rate),
        )
        spread = jnp.sqrt(baseline.variance + 1e-6 * (baseline.by_time**2).mean(0) + TINY)

        flat = jnp.moveaxis(inputs, 0, 2).reshape(1, -1, steps * count)
        outputs = jnp.moveaxis(forward(state.critic.layers, flat).reshape(-1, steps, count), 1, 0)
        values = running * (baseline.by_time + spread * outputs)
        traces = jnp.stack([gains.trace, gains.critic_trace])
        advantages, surprises = critics.advantages(streams, values, traces)
        targets = jnp.clip(outputs + surprises / spread, -100, 100)
        if self._form.separate_heads:
            advantages = critics.combine(advantages, multipliers)

        # Only the combined advantage is scaled: scaling rewards alone would change who gives way.
        moments = pooled(Moments.of(advantages, acting, (0, 2)))
        advantages = acting * (advantages - moments.mean) / moments.spread
        lesson = onpolicy.CriticLesson(inputs, targets[:, None], running[:, None])
        return baseline, advantages[:, :, None], lesson


def _input_moments(values: Array, present: Array) -> Moments:
    """Moments of `[time, agent, feature, episode]`, for which a few episodes are enough."""
    mean, variance = Moments.of(values[..., :_FEW], present[..., :_FEW], (0, 3))
    return Moments(mean[0], variance[0])


def _join(parts: Sequence[Array], axis: int) -> Array:
    return jnp.concatenate(parts, axis).astype(jnp.float32)
