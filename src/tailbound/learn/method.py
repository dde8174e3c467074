"""What an algorithm adds to the shared primal-dual step: how to improve the policies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from tailbound.arrays import Array
from tailbound.envs.layout import Layout
from tailbound.learn.critics import Baseline, Critic, Situation
from tailbound.learn.episodes import Episodes, Outcomes
from tailbound.learn.gradients import Layers
from tailbound.learn.penalties import Penalty, rows
from tailbound.learn.schedule import Schedule
from tailbound.learn.settings import Gains, Plan
from tailbound.learn.state import State
from tailbound.policy.network import Network, standardise
from tailbound.risk.samples import take_samples

Play: TypeAlias = Callable[..., Episodes]  # plays this device's part of the batch


@dataclass(frozen=True)
class Method(ABC):
    layout: Layout
    plan: Plan
    penalties: Sequence[Penalty]

    @abstractmethod
    def start(self, rng: np.random.Generator, actors: Sequence[Network], example: Episodes) -> Any:
        """The first memory. `example` has the shapes of one episode of one step."""

    def collect(self, play: Play) -> tuple[Episodes, Any]:
        """The batch, and whatever else `improve` needs to know of it."""
        return play(), None

    @abstractmethod
    def improve(
        self, state: State, episodes: Episodes, notes: Any, gains: Gains, schedule: Schedule
    ) -> tuple[Sequence[Layers], Any]:
        """Each team's new layers, and the new memory."""

    @cached_property
    def critic(self) -> Critic:
        return Critic(self.plan.settings.critic)

    def new_critic(self, rng: np.random.Generator, actions: int = 0) -> tuple[Layers, Baseline]:
        layout, history = self.layout, sum(penalty.history_size for penalty in self.penalties)
        penalties = sum(len(penalty.constraint.components) for penalty in self.penalties)
        inputs, hidden = layout.critic_size + history + actions, self.plan.settings.hidden
        return self.critic.start(rng, hidden, layout.horizon, inputs, len(layout.agents), penalties)

    def streams(self, state: State, outcomes: Outcomes, smooth: bool = False) -> Array:
        """Each agent's reward, then each penalty as it is today, as `[time, stream, episode]`."""
        streams = [outcomes.rewards]
        for penalty, own in zip(self.penalties, state.penalties, strict=True):
            samples = take_samples(penalty.constraint.limit, outcomes.signals)
            streams.append(penalty.stream(own, samples, outcomes.running, state.length, smooth))
        return jnp.concatenate(streams, 1, jnp.float32)

    def situation(self, state: State, episodes: Episodes) -> Situation:
        outcomes, history = episodes.outcomes, []
        for penalty, own in zip(self.penalties, state.penalties, strict=True):
            samples = take_samples(penalty.constraint.limit, outcomes.signals)
            history += penalty.history(own, samples)
        seen = Situation(
            standardise(state.view, episodes.critic_view),
            history,
            self.streams(state, outcomes),
            outcomes.running,
            rows([own.dual.multipliers for own in state.penalties]),
            rows([own.unit for own in state.penalties]),
            state.sharing.weights,
        )
        if (ending := episodes.ending) is None:
            return seen
        going_on = [ending.outcomes.acting]
        for penalty in self.penalties:
            limit = penalty.constraint.limit
            lasting = ending.outcomes.running & (limit.per_step and limit.discount == 1)
            going_on += [lasting] * len(penalty.constraint.components)
        beyond = seen._replace(
            view=standardise(state.view, ending.critic_view),
            history=[jnp.zeros_like(part[:1]) for part in history],
            running=jnp.concatenate(going_on, 1),
        )
        return seen._replace(beyond=beyond)

    def actor_weights(self, state: State, episodes: Episodes) -> Sequence[Array]:
        """Which decisions each team learns from, as `[time, agent, 1, episode]`."""
        return self.layout.by_team((episodes.outcomes.acting * state.learning)[:, :, None], 1)
