"""One episode of a user's simulator: seeded, watched, cut at the horizon, and blamed by place."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tailbound.core.errors import InputError, RunError, blame
from tailbound.envs.foreign import numbers
from tailbound.envs.python.factory import EnvInstance
from tailbound.envs.python.randomness import seed_globals
from tailbound.workers import worker

LONGEST_UNSTATED = 10_000  # steps
ABSENT = object()
SCALARS: Any = float, int, np.floating, np.integer, np.bool_

Result = TypeVar("Result")


class Play:
    """What follows one seeded reset."""

    def __init__(self, simulator: EnvInstance, seed: int) -> None:
        self.simulator, self.seed, self.steps = simulator, seed, 0
        if time.monotonic() > worker.pulse.due:
            worker.pulse.beat(None)
        seed_globals(seed)
        for generators in simulator.generators:
            generators.reseed()
        simulator.resets += 1

    @property
    def place(self) -> str:
        return f" at step {self.steps} of the episode with seed {self.seed}"

    def fault(self, problem: str) -> RunError:
        return RunError(f"{problem}{self.place}.")

    def call(self, who: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise blame(who, error, self.place) from None


class Episode(Play):
    def __init__(self, simulator: EnvInstance, seed: int, scenario: int | None = None) -> None:
        super().__init__(simulator, seed)
        self.scenario = scenario  # its key, in a record of scenarios
        self.horizon, self.cut = simulator.config.horizon, False
        self.seconds = 0.0  # spent in its steps
        self.acted: Mapping[Any, Any] = {}
        self.computed: Mapping[str, Any] = {}  # by the spec's `signals` function
        self.going_on: list[Any] = []  # the agents whose task outlasts the episode
        self._waited: Sequence[Any] = ()
        self.now = self.call("the simulator's reset", simulator.adapter.reset, seed)
        if not self.now.acting:
            raise self.fault("no agent is active")

    @property
    def ending(self) -> bool:
        """While a step is read, whether it is the last."""
        return not self.now.acting or self.steps + 1 == self.horizon

    def step(self, actions: dict[Any, Any], read: Callable[[Episode], Result]) -> Result:
        """Take one step. `read` sees its results before the horizon can cut the episode."""
        if (started := time.monotonic()) > worker.pulse.due:
            worker.pulse.beat(None, self.steps)
        adapter, signals = self.simulator.adapter, self.simulator.signals
        self.simulator.agents.update(self.now.acting)
        self._waited = self.now.waiting
        self.acted, self.now = (
            actions,
            self.call("the simulator", adapter.step, self.simulator.native(actions)),
        )
        if signals:
            self.computed = self.call("env.signals", adapter.compute, signals, self.now)
            if not isinstance(self.computed, Mapping):
                raise self.fault("env.signals did not return a dictionary")
        self.seconds += time.monotonic() - started
        result, config, now = read(self), self.simulator.config, self.now
        self.steps += 1
        if not now.acting:
            self.going_on = list(now.truncated) if config.continuing else []
        elif self.steps == self.horizon:
            self.cut = True
            self.going_on = [] if config.continuing is False else list(now.acting)
            self.now = now._replace(acting=())
        elif self.horizon is None and self.steps > LONGEST_UNSTATED:
            raise never_ending(self.steps)
        return result

    def rewards(self, agents: Iterable[Any]) -> list[float]:
        """An agent that did not act in the latest step can still earn in it, unless it is away."""
        earned, acted = self.now.rewards, self.acted
        return [
            self.reward(agent)
            if agent in acted
            or (agent in earned and (agent in self.now.acting or agent in self._waited))
            else 0
            for agent in agents
        ]

    def reward(self, agent: Any) -> float:
        reward = self.now.rewards.get(agent)
        if isinstance(reward, SCALARS):
            return reward
        if (array := numbers(reward)) is None or array.size != 1:
            raise self.fault(f"the reward of {agent} is {reward!r:.40}, and not one number,")
        return array.item()

    def reports(self, signal: str) -> dict[Any, Any]:
        """The latest step's values by agent, or under None if the signal belongs to no agent.

        What is still reported still counts, whoever has left.
        """
        now, agents = self.now, self.simulator.agents
        for source in (self.computed, now.shared):
            if source and (value := within(source, signal)) is not ABSENT:
                by_agent = isinstance(value, Mapping) and (
                    not value or not agents.isdisjoint(value)
                )
                return dict(value) if by_agent else {None: value}
        return {
            agent: value
            for agent, info in now.infos.items()
            if (agent in agents or agent in now.acting)
            and (value := within(info, signal)) is not ABSENT
        }


def within(info: Mapping[str, Any], name: str) -> Any:
    """A dotted name reaches into nested dictionaries, unless a key has that very name."""
    if name in info:
        return info[name]
    for key, inner in info.items() if "." in name else ():
        if isinstance(inner, Mapping) and name.startswith(f"{key}."):
            value = within(inner, name.removeprefix(f"{key}."))
            if value is not ABSENT:
                return value
    return ABSENT


def never_ending(steps: int) -> InputError:
    return InputError(
        f"an episode had not ended after {steps:,} steps; set env.horizon to the number of steps "
        "after which episodes should be cut, or to their length if they do end."
    )
