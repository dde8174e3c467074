"""What a simulator written in JAX provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from tailbound.core.arrays import Array, Bool, Float
from tailbound.policy.spaces import Space


class Team(NamedTuple):
    """Agents with the same observation shape and action space. Each keeps its own reward."""

    agents: Sequence[str]
    actions: Space


class Step(NamedTuple):
    """The outcome of one joint step."""

    state: Any
    rewards: Float[Array, " agent"]  # team after team
    signals: Mapping[str, Array]  # numbers or vectors, in their own units
    done: Bool[Array, " *agent"] | None = None  # one flag for the episode, or one for each agent
    reported: Mapping[str, Array] | None = None  # for a signal, which entries count at this step


class Environment(ABC):
    """One episode's dynamics as pure functions of a state, which is any tree of arrays.

    tailbound batches and compiles them. All randomness must come from the keys.
    """

    teams: Sequence[Team]
    horizon: int  # the most steps that an episode has
    ranges: Mapping[str, tuple[float, float]] = MappingProxyType({})  # that signals never leave
    agent_signals: Sequence[str] = ()  # signals with an entry for each agent, until it is done
    labels: Mapping[str, Sequence[str]] = MappingProxyType({})  # for the entries of other vectors
    nouns: Mapping[str, str] = MappingProxyType({})  # what those entries are, as "bus" for voltages
    private_rewards: bool = False  # whether each reward depends on that agent's actions alone
    differentiable: bool = False  # whether gradients through `step` can be trusted to train on
    # By an algorithm's name, fields of its `Defaults` that suit this task better.
    tuning: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    scope: str | None = None  # a sentence for the report on what the episodes stand for
    scenarios: int | None = None  # how many recorded cases, such as days, the episodes draw from
    scenario_names: Sequence[str] = ()  # one for each, to tell which of them training saw
    readings: Sequence[str] = ()  # sentences on the data that was read, for `doctor` and the report
    endless: bool = False  # whether `horizon` is only where a task that never ends is cut
    ends_by_horizon: bool = (
        False  # whether it is an error if no `done` has ended an episode by then
    )
    totals: Sequence[str] = ()  # agent signals whose sums over an episode the report draws
    clock: tuple[str, float] = ("step", 1)  # the unit of time in pictures, and a step in it
    baselines: Mapping[str, Rule] = MappingProxyType({})  # drawn beside the policy in the report

    @abstractmethod
    def reset(self, key: Array) -> Any:
        """The first state."""

    @abstractmethod
    def observe(self, state: Any) -> Sequence[Any]:
        """For each team an array `[agent, ...]`, or a dictionary of them with any `action_mask`.

        A `Padded` in place of an array is a set.
        """

    @abstractmethod
    def step(self, state: Any, actions: Sequence[Array], key: Array) -> Step:
        """Apply one array `[agent, ...]` of actions for each team."""

    def critic_view(self, state: Any) -> Array | None:
        """What the critic sees in training. By default it sees every observation."""
        return None

    def scenario(self, state: Any) -> Array | None:
        """Which of the `scenarios` a first state belongs to, counted from 0."""
        return None

    def scope_after(self, trained: Collection[str]) -> str | None:
        """The `scope` of a verdict on a policy that was trained on the scenarios of these names."""
        return self.scope

    def seen(self, trained: Collection[str]) -> set[str]:
        """Those `scenario_names` that are not new after training on the scenarios of these."""
        return set(trained).intersection(self.scenario_names)

    def perturbed(self) -> Environment | None:
        """The task with variations of its `scenarios`, for training. No verdict rests on it."""
        return None

    def split(self) -> tuple[Environment, Environment] | None:
        """The task on most of its `scenarios`, and on the others, which then size the margin."""
        return None

    def native(self, state: Any, observations: Any, actions: Any) -> tuple[Any, ...]:
        """For `env.signals`: the simulator, the observations, the actions and the state."""
        return self, observations, actions, state

    def following(self, rule: Rule) -> Environment:
        return rule.install(self)


@dataclass(frozen=True)
class Rule:
    """A controller that acts inside the simulator's step, as droop acts inside a power flow.

    Calling it on an environment gives one that ignores its actions and follows the rule.
    """

    install: Callable[[Any], Environment]

    def __call__(self, env: Environment) -> Environment:
        return env.following(self)
