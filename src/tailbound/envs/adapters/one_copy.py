"""One copy of a batch as a simulator of its own, on which the usual trials can be run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailbound.core.arrays import tree_map
from tailbound.envs.adapters.base import Adapter, TimeStep
from tailbound.envs.batched.base import Batch, BatchStep, Seen, stacked
from tailbound.envs.batched.columns import of_copy
from tailbound.envs.foreign import action_space
from tailbound.policy.acting import random_actions
from tailbound.policy.observations import read_mask


class OneCopyAdapter(Adapter):
    """The seed picks the copy, since they may differ. The others act as it does, if they may."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.env, self.given = batch, batch.env, batch.env

    @property
    def possible_agents(self) -> Sequence[Any]:
        return self.batch.agents

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self.batch.spaces(agent)

    def declared(self, name: str) -> Any:
        return self.batch.declared(name)

    @property
    def horizon(self) -> Any:
        return self.batch.horizon

    def reset(self, seed: int) -> TimeStep:
        self._rng, self._copy = np.random.default_rng(seed), seed % self.batch.size
        self._last: BatchStep | None = None
        self._start = self.batch.reset(seed)
        return self._own(self._start)

    def _own(self, seen: Seen) -> TimeStep:
        observations = tree_map(lambda array: array[self._copy], seen.observations)
        infos = {agent: of_copy(own, self._copy) for agent, own in seen.infos.items()}
        return TimeStep(self.batch.agents, observations, infos, {})

    def step(self, actions: dict[Any, Any]) -> TimeStep:
        now = self.batch.carry_on(self._last) if self._last else self._start
        everywhere = {a: self._for_all(a, own, now.mask(a)) for a, own in actions.items()}
        last = self._last = self.batch.step(everywhere)
        agents, copy = self.batch.agents, self._copy
        return self._own(last.seen)._replace(
            acting=() if last.ended[copy] else agents,
            rewards={agent: own[copy] for agent, own in last.rewards.items()},
            truncated=agents if last.truncated[copy] and not last.terminated[copy] else (),
        )

    def _for_all(self, agent: Any, action: Any, mask: Any) -> Any:
        space = None if mask is None else action_space(agent, self.spaces(agent)[1], (0, 1))
        if space is None or not space.options:
            return tree_map(lambda own: np.repeat([own], self.batch.size, 0), action)
        each = list(random_actions(space, self._rng, read_mask(mask, space, (self.batch.size,))))
        each[self._copy] = action
        return stacked(each)

    def compute(self, signals: Callable[..., Any], now: TimeStep) -> Any:
        assert self._last is not None
        columns = self.batch.compute(signals, self._last)
        return columns and of_copy(columns, self._copy)

    def close(self) -> None:
        self.batch.close()
