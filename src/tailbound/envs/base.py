"""What a simulator written in JAX provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from tailbound.arrays import Array
from tailbound.policy.spaces import Space


class Team(NamedTuple):
    """Agents with the same observation shape and action space. Each keeps its own reward."""

    agents: Sequence[str]
    actions: Space


class Step(NamedTuple):
    """The outcome of one joint step."""

    state: Any
    rewards: Array  # one for each agent, team after team
    signals: Mapping[str, Array]  # numbers or vectors, in their own units
    done: Array | None = None  # one flag that ends the episode, or one for each agent


class Environment(ABC):
    """One episode's dynamics as pure functions of a state, which is any tree of arrays.

    tailbound batches and compiles them. All randomness must come from the keys.
    """

    teams: Sequence[Team]
    horizon: int  # the most steps that an episode has
    ranges: Mapping[str, tuple[float, float]] = MappingProxyType({})  # that signals never leave
    agent_signals: Sequence[str] = ()  # signals with an entry for each agent, until it is done

    @abstractmethod
    def reset(self, key: Array) -> Any:
        """The first state."""

    @abstractmethod
    def observe(self, state: Any) -> Sequence[Any]:
        """For each team an array `[agent, ...]`, or `{"observation": ..., "action_mask": ...}`."""

    @abstractmethod
    def step(self, state: Any, actions: Sequence[Array], key: Array) -> Step:
        """Apply one array `[agent, ...]` of actions for each team."""

    def critic_view(self, state: Any) -> Array | None:
        """What the critic sees in training. By default it sees every observation."""
        return None
