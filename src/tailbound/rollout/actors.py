"""Whatever chooses the actions: a policy, chance, or a user's controller."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from tailbound.core.arrays import Array, Float
from tailbound.core.errors import RunError, blame, users_code
from tailbound.envs.loading import signature_of
from tailbound.envs.python.factory import FunctionRef
from tailbound.policy.acting import TeamInput, act
from tailbound.policy.networks import Features, TeamParams
from tailbound.policy.spaces import Space


class Choice(NamedTuple):
    """One team's, at one step."""

    actions: Float[Array, "agent *shape episode"]  # as the simulator takes them
    raw_actions: Float[Array, "agent draw episode"]
    outputs: Features | None = None  # of the network, if there is one


class NativeInput(NamedTuple):
    """One episode's step in the simulator's own terms, by acting agent."""

    observations: dict[Any, Any]
    spaces: Mapping[Any, Space]
    place: str  # for an error's message


class Actor(Protocol):
    """It acts in several episodes at once.

    Array code takes a `TeamInput` for each team and gives a `Choice` for each, on NumPy or JAX. A
    user's code takes a `NativeInput` for each episode and gives each a dictionary of actions.
    """

    @property
    def code(self) -> Any:
        """The user's code that it runs, or None for array code."""

    def reset(self, rngs: Sequence[Any]) -> Any:
        """The carry at the start of episodes, given a source of randomness for each."""

    def act(self, inputs: Sequence[Any], carry: Any) -> tuple[Sequence[Any], Any]:
        """The actions, and the next carry."""


class PolicyActor(NamedTuple):
    """As a tree of arrays it can be given to a program that was compiled for another policy."""

    params: tuple[TeamParams, ...]

    @property
    def code(self) -> None:
        return None

    @property
    def remembers(self) -> bool:
        return bool(self.params[0].network.memory)

    def reset(self, rngs: Sequence[Any]) -> list[Any]:
        return [own.network.initial_carry(len(rngs)) for own in self.params]

    def act(self, inputs: Sequence[TeamInput], carry: Any) -> tuple[list[Choice], Any]:
        results = [act(*own) for own in zip(self.params, inputs, carry, strict=True)]
        choices = [
            Choice(given.space.actions(raw_actions), raw_actions, outputs)
            for given, (raw_actions, outputs, _) in zip(inputs, results, strict=True)
        ]
        return choices, [own for *_, own in results]


class RandomActor(NamedTuple):
    """Every allowed action is as likely."""

    @property
    def code(self) -> None:
        return None

    def reset(self, rngs: Sequence[Any]) -> None:
        return None

    def act(self, inputs: Sequence[TeamInput], carry: None) -> tuple[list[Choice], None]:
        drawn = [(own.space, own.space.sample_uniform(own.mask, own.noise)) for own in inputs]
        return [Choice(space.actions(raw), raw) for space, raw in drawn], None


class RepeatingActor(NamedTuple):
    """A `RandomActor` on NumPy that keeps to its first draw for so many steps."""

    steps: int

    @property
    def code(self) -> None:
        return None

    def reset(self, rngs: Sequence[Any]) -> tuple[int, None]:
        return 0, None

    def act(self, inputs: Sequence[TeamInput], carry: Any) -> tuple[list[Choice], Any]:
        time, noise = carry
        noise = noise if 0 < time < self.steps else [own.noise for own in inputs]
        repeated = [own._replace(noise=n) for own, n in zip(inputs, noise, strict=True)]
        return RandomActor().act(repeated, None)[0], (time + 1, noise)


@dataclass
class ControllerActor:
    """A function from observations to actions, or a class with an instance for each episode."""

    function: FunctionRef

    @cached_property
    def code(self) -> Any:
        with users_code("loading the controller"):
            return self.function.load()

    @cached_property
    def _takes_rng(self) -> bool:
        called = self.code.__call__ if isinstance(self.code, type) else self.code
        return "rng" in signature_of(called).parameters

    def reset(self, rngs: Sequence[np.random.Generator]) -> list[Any]:
        with users_code("the controller"):
            own = [self.code() if isinstance(self.code, type) else self.code for _ in rngs]
            if self._takes_rng:
                return [partial(call, rng=rng) for call, rng in zip(own, rngs, strict=True)]
        return own

    def act(self, inputs: Sequence[NativeInput], carry: Any) -> tuple[list[dict[Any, Any]], Any]:
        return [_ask(call, *given) for call, given in zip(carry, inputs, strict=True)], carry


def _ask(
    controller: Any, observations: dict[Any, Any], spaces: Mapping[Any, Space], place: str
) -> dict[Any, Any]:
    try:
        actions = controller(dict(observations)) if observations else {}
    except (Exception, SystemExit) as error:
        raise blame("the controller", error, place) from None
    if not isinstance(actions, dict):
        raise RunError(f"the controller did not return a dictionary of actions by agent{place}.")
    for agent in observations:
        if not spaces[agent].contains(actions.get(agent)):
            raise RunError(
                f"the controller gave {agent} the action {actions.get(agent)!r:.60}, "
                f"which is outside {spaces[agent].describe()},{place}."
            )
    return {agent: actions[agent] for agent in observations}
