"""One primal-dual step: episodes -> multipliers -> penalties -> advantages -> new weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.arrays import Array, Moments, blend
from tailbound.envs.layout import Layout
from tailbound.learn import onpolicy, optimiser
from tailbound.learn.critics import Baseline, Critic, Situation
from tailbound.learn.duals import RULES
from tailbound.learn.episodes import Episodes
from tailbound.learn.margins import Margin
from tailbound.learn.parts import pooled
from tailbound.learn.penalties import Penalty, PenaltyState
from tailbound.learn.schedule import Schedule
from tailbound.learn.settings import Gains, Plan
from tailbound.policy.network import Network, new_network, standardise
from tailbound.risk.constraints import Constraint, SignalInfo
from tailbound.risk.samples import Samples, take_samples

_ENOUGH_FOR_SCALING = 32  # episodes


class State(NamedTuple):
    """Everything that training carries from one batch to the next."""

    batches: Array
    actors: tuple[Network, ...]
    critic: Network
    baseline: Baseline
    optimiser: optimiser.Memory
    returns: Moments  # within a batch, averaged over the whole run
    length: Array  # of a recent episode
    penalties: tuple[PenaltyState, ...]


class Tally(NamedTuple):
    """What a batch measured: `[agent, 1]`, then `[row, 1]` over all limits' components."""

    returns: Array
    cost: Array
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

    @cached_property
    def penalties(self) -> list[Penalty]:
        rule = RULES[self.plan.settings.dual]
        return [Penalty(*pair, rule) for pair in zip(self.constraints, self.margins, strict=True)]

    @cached_property
    def critic(self) -> Critic:
        return Critic(self.plan.settings.critic)

    @cached_property
    def rows(self) -> int:
        return sum(len(constraint.components) for constraint in self.constraints)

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
        agents, history = len(layout.agents), sum(p.history_size for p in self.penalties)
        critic, baseline = self.critic.start(
            rng, settings.hidden, layout.horizon, layout.critic_size, history, agents, self.rows
        )
        memory = optimiser.new_memory([network.layers for network in (*actors, critic)])
        returns = Moments(*np.zeros((2, agents, 1), np.float32))
        penalties = tuple(penalty.start() for penalty in self.penalties)
        return State(
            np.int32(0), actors, critic, baseline, memory, returns, np.float32(0), penalties
        )

    def empty_tally(self) -> Tally:
        return Tally(
            *(np.zeros((n, 1), np.float32) for n in [len(self.layout.agents)] + [self.rows] * 5)
        )

    def step(
        self, state: State, episodes: Episodes, gains: Gains, left: Array
    ) -> tuple[State, Tally]:
        """Learn from one device's part of a batch. `left` is the share of training to come."""
        schedule, outcomes = Schedule(state.batches, left), episodes.outcomes
        samples = [take_samples(c.limit, outcomes.signals) for c in self.constraints]
        new, tally = self._measure(state, episodes, samples, gains, schedule)

        situation = self._situation(new, episodes, samples)
        baseline, advantages, critic_lesson = self.critic.evaluate(
            new.critic, new.baseline, situation, gains, schedule
        )
        # Only the combined advantage is scaled: scaling rewards alone would change who gives way.
        moments = pooled(Moments.of(advantages, outcomes.acting, (0, 2)))
        advantages = outcomes.acting * (advantages - moments.mean) / moments.spread
        lessons = [
            onpolicy.ActorLesson(
                team._replace(observations=standardise(actor.inputs, team.observations)),
                own,
                acting,
            )
            for team, actor, own, acting in zip(
                episodes.teams,
                state.actors,
                self.layout.by_team(advantages[:, :, None], 1),
                self.layout.by_team(outcomes.acting[:, :, None], 1),
                strict=True,
            )
        ]
        networks = (*new.actors, new.critic)
        weights, memory = onpolicy.improve(
            self.plan,
            [team.actions for team in self.layout.teams],
            tuple(network.layers for network in networks),
            new.optimiser,
            lessons,
            critic_lesson,
            gains,
            schedule,
        )
        *actors, critic = (n._replace(layers=w) for n, w in zip(networks, weights, strict=True))
        new = new._replace(actors=tuple(actors), critic=critic, baseline=baseline, optimiser=memory)
        return jax.tree.map(lambda now, was: now.astype(was.dtype), new, state), tally

    def _measure(
        self,
        state: State,
        episodes: Episodes,
        samples: Sequence[Samples],
        gains: Gains,
        schedule: Schedule,
    ) -> tuple[State, Tally]:
        """Bring every scale and multiplier up to date."""
        outcomes = episodes.outcomes
        inputs = [*(team.observations for team in episodes.teams), _view(episodes)]
        present = [*self.layout.by_team(outcomes.acting[:, :, None], 1), outcomes.running[:, None]]
        readings, returns, length, scalings = pooled(
            (
                list(map(Penalty.read, self.penalties, state.penalties, samples)),
                Moments.of(outcomes.rewards.sum(0), 1.0, (1,)),
                outcomes.running.sum(0).mean(),
                list(map(_input_moments, inputs, present)),
            )
        )
        *actors, critic = (
            network._replace(inputs=network.inputs.absorb(moments, schedule.lifelong))
            for network, moments in zip((*state.actors, state.critic), scalings, strict=True)
        )
        usual = Moments(*map(blend, state.returns, returns, [schedule.lifelong] * 2))
        length = blend(state.length, length, schedule.recent)
        # Rewards that never vary give no scale, and then any will do.
        variance = (usual.variance + (1e-4 * usual.mean) ** 2).mean()
        spread = jnp.sqrt(jnp.where(variance > 0, variance, 1))
        penalties = tuple(
            penalty.update(own, reading, spread, length, gains, schedule)
            for penalty, own, reading in zip(self.penalties, state.penalties, readings, strict=True)
        )
        tally = Tally(
            returns.mean.astype(jnp.float32),
            _rows([reading.sums.cost for reading in readings]),
            _rows([reading.sums.weight for reading in readings]),
            _rows([own.recent.episode_spread for own in penalties]),
            _rows([own.target for own in penalties]),
            _rows([own.dual.multipliers for own in penalties]),
        )
        return state._replace(
            batches=state.batches + 1,
            actors=tuple(actors),
            critic=critic,
            returns=usual,
            length=length,
            penalties=penalties,
        ), tally

    def _situation(self, state: State, episodes: Episodes, samples: Sequence[Samples]) -> Situation:
        streams, history, running = [episodes.outcomes.rewards], [], episodes.outcomes.running
        for penalty, own, taken in zip(self.penalties, state.penalties, samples, strict=True):
            streams.append(penalty.stream(own, taken, running, state.length))
            history += penalty.history(own, taken)
        return Situation(
            _view(episodes),
            history,
            jnp.concatenate(streams, 1, jnp.float32),
            running,
            _rows([own.dual.multipliers for own in state.penalties]),
            _rows([own.unit for own in state.penalties]),
        )


def _view(episodes: Episodes) -> Array:
    if episodes.view is not None:
        return episodes.view
    steps, _, count = episodes.outcomes.rewards.shape
    return jnp.concatenate([t.observations.reshape(steps, 1, -1, count) for t in episodes.teams], 2)


def _input_moments(values: Array, present: Array) -> Moments:
    few = np.s_[..., :_ENOUGH_FOR_SCALING]
    mean, variance = Moments.of(values[few], present[few], (0, 3))
    return Moments(mean[0], variance[0])


def _rows(parts: Sequence[Array]) -> Array:
    return jnp.concatenate([jnp.zeros((0, 1)), *parts], 0, jnp.float32)
