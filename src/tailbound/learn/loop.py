"""The training loop: a row of metrics and a candidate policy after each window of batches."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tailbound.arrays import Array, ratio
from tailbound.errors import RunError
from tailbound.learn.compiled import Stretch
from tailbound.learn.episodes import raise_faults, require_per
from tailbound.learn.learner import Learner, State
from tailbound.policy.network import Network

_WINDOWS = 50
_LONGEST_CALL = 2_000_000  # agent steps between two updates of the progress bar


class Window(NamedTuple):
    """Averages over a window, of its policies' weights too. Risks are in the standard form."""

    steps: int  # since the start
    episodes: int
    returns: Array
    risks: Array
    spreads: Array
    targets: Array
    multipliers: Array
    actors: tuple[Network, ...]


def merge(windows: Sequence[Window]) -> Window:
    episodes = [window.episodes for window in windows]
    averages = jax.tree.map(
        lambda *parts: np.average(parts, 0, episodes).astype(parts[0].dtype),
        *(window[2:] for window in windows),
    )
    return Window(windows[-1].steps, sum(episodes), *averages)


class Loop:
    def __init__(self, learner: Learner, program: Any, state: State) -> None:
        self.learner, self.program, self.state = learner, program, state
        plan, horizon = learner.plan, learner.layout.horizon
        # The last batch may start just short of the goal, and must not overrun the budget.
        self.goal = plan.steps - plan.selection_steps - plan.batch * horizon + 1
        self.steps = 0
        self.windows: list[Window] = []
        self._shortest, self._longest = horizon, 0
        self._open: list[Stretch] = []

    def look(self) -> None:
        """Play the first batch, which learns nothing, to find faults before any training."""
        self._advance(1)

    def run(self) -> Iterator[Window | None]:
        """Yield often, and a window whenever one is complete."""
        longest_call = max(1, _LONGEST_CALL // len(self.learner.layout.agents))
        while self.steps < self.goal:
            end = math.ceil(self.goal * (self.steps * _WINDOWS // self.goal + 1) / _WINDOWS)
            self._advance(min(end - self.steps, longest_call))
            yield self._close_window() if self.steps >= end else None

    def _advance(self, steps: int) -> None:
        learner, plan = self.learner, self.learner.plan
        gains = jax.tree.map(np.float32, plan.gains)
        pace = np.array([1 - self.steps / self.goal, 1 / self.goal], np.float32)
        self.state, stretch = self.program(
            self.state, gains, np.uint32(plan.settings.seed), pace, np.int32(steps)
        )
        stretch = jax.device_get(stretch)
        self.steps += int(stretch.steps)
        during = f"{self.steps:,} steps into training"
        raise_faults(stretch.faults, learner.layout.agents, learner.signals, during)
        if not stretch.healthy:
            raise RunError(f"{self._diseased_part()} stopped being finite {during}.")
        self._shortest = min(self._shortest, int(stretch.shortest))
        self._longest = max(self._longest, int(stretch.longest))
        require_per(learner.constraints, self._shortest, self._longest)
        self._open.append(stretch)

    def _diseased_part(self) -> str:
        """The first in the order of the data's flow, which is nearest to the cause."""
        state, learner = jax.device_get(self.state), self.learner
        parts: list[tuple[str, Any]] = [("the variance of the rewards", state.returns)]
        for constraint, penalty in zip(learner.constraints, state.penalties, strict=True):
            parts.append((f"the penalty of '{constraint.name}'", penalty))
        parts.append(("a weight of the critic", (state.baseline, state.critic)))
        for team, actor in zip(learner.layout.teams, state.actors, strict=True):
            parts.append((f"a weight of the policy of {team.agents[0]}'s team", actor))
        for name, part in parts:
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(part)):
                return name
        return "a gradient"

    def _close_window(self) -> Window:
        batches = sum(int(stretch.batches) for stretch in self._open)
        tally, actors = jax.tree.map(
            lambda *sums: np.sum(sums, 0, float) / batches,
            *((s.sums, s.actors) for s in self._open),
        )
        returns, cost, weight, spreads, targets, multipliers = (column[:, 0] for column in tally)
        actors = jax.tree.map(np.float32, actors)
        episodes, self._open = batches * self.learner.plan.batch, []
        self.windows.append(
            Window(
                self.steps,
                episodes,
                returns,
                ratio(cost, weight),
                spreads,
                targets,
                multipliers,
                actors,
            )
        )
        return self.windows[-1]
