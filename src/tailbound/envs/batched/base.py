"""What every batch does. Its arrays have the copy on their first axis."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import NDArray, tree_map
from tailbound.envs.adapters.base import declared
from tailbound.envs.batched.columns import Columns, Flags, from_vector, replaced, where
from tailbound.envs.foreign import MASK, numbers


class Seen(NamedTuple):
    """By agent."""

    observations: dict[Any, Any]
    infos: dict[Any, Columns]

    def mask(self, agent: Any) -> Any:
        own = self.observations[agent]
        if isinstance(own, Mapping) and MASK in own:
            return own[MASK]
        column = self.infos[agent].get(MASK)
        return column and where(column.present, column.values, np.ones_like(column.values))

    def replaced(self, copies: Flags, new: Seen) -> Seen:
        return Seen(
            tree_map(lambda a, b: where(copies, b, a), self.observations, new.observations),
            {agent: replaced(own, copies, new.infos[agent]) for agent, own in self.infos.items()},
        )


class BatchStep(NamedTuple):
    """A copy that has ended shows its last step, even if the simulator has begun its next."""

    seen: Seen
    rewards: dict[Any, NDArray[Any]]
    terminated: Flags
    truncated: Flags
    raw: tuple[Any, ...]  # observations, actions and infos, for `env.signals`
    moved_on: Seen | None = None  # what the simulator shows, if it resets within a step

    @property
    def ended(self) -> Flags:
        return self.terminated | self.truncated


class Batch(ABC):
    agents: Sequence[Any] = ("agent_0",)
    resets_in_step = False  # whether an ended copy has begun anew when `step` returns
    can_restart = False  # whether chosen copies can be reset while the others go on

    def __init__(self, env: Any) -> None:
        self.env, self.size = env, int(env.num_envs)

    @abstractmethod
    def spaces(self, agent: Any) -> tuple[Any, Any]:
        """Of one copy."""

    @abstractmethod
    def reset(self, seed: int) -> Seen: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> BatchStep: ...

    def restart(self, now: Seen, copies: Flags, seed: int) -> Seen:
        raise NotImplementedError

    def carry_on(self, last: BatchStep) -> Seen:
        """What to act on next. Ended copies play on for nothing, and need legal actions too."""
        return last.moved_on or last.seen

    def declared(self, name: str) -> Any:
        return declared(self.env, name)

    @property
    def horizon(self) -> Any:
        return getattr(self.declared("spec"), "max_episode_steps", None)

    def compute(self, signals: Callable[..., Any], last: BatchStep) -> Columns | None:
        """It gets no simulator whose state may already be that of the next episode."""
        computed = signals(None if self.resets_in_step else self.env, *last.raw)
        return from_vector(computed, self.size) if isinstance(computed, Mapping) else None

    def close(self) -> None:
        self.env.close()


def arrays(tree: Any) -> Any:
    """On NumPy, in plain dictionaries and tuples."""
    if isinstance(tree, Mapping):
        return {key: arrays(own) for key, own in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(arrays, tree))
    found = numbers(tree)
    return np.asarray(tree if found is None else found)


def stacked(each: Sequence[Any]) -> Any:
    """From one tree for each copy to one tree of arrays."""
    return tree_map(lambda *own: np.array(own), *each)
