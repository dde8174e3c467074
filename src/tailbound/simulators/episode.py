"""One episode of a user's simulator: seeded, watched, cut at the horizon, and blamed by place."""

import random
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tailbound.envs.loading import build, find_function
from tailbound.errors import InputError, RunError, blame, users_code
from tailbound.simulators import worker
from tailbound.simulators.adapters import Adapter, adapt

LONGEST_UNSTATED = 10_000  # steps


class Function(NamedTuple):
    """A user's function by its name, or an object, in a form that another process can load."""

    name: str | None
    folder: str | None = None
    given: Any = None

    def load(self) -> Any:
        if self.name is None:
            return self.given
        return find_function(self.name, Path(self.folder) if self.folder else None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles only ever pass between a run's own processes."""
        try:
            return _received, (self.name, self.folder, cloudpickle.dumps(self.given))
        except Exception as error:
            raise InputError(
                f"cannot send {self.given!r} to a worker process ({error}); "
                "pass a function that makes it."
            ) from None


def _received(name: str | None, folder: str | None, sent: bytes) -> Function:
    return Function(name, folder, cloudpickle.loads(sent))


class Recipe(NamedTuple):
    """How to build the simulator."""

    make: Function
    options: Mapping[str, Any]
    signals: Function | None
    horizon: int | None
    continuing: bool | None

    def build(self) -> "Simulator":
        worker.pulse.beat("while it was being built")
        seed_globals(0)  # so that every copy draws the same layout
        with users_code("building the simulator"):
            env = self.make.load()
            if hasattr(env, "step"):  # Copies must not be one object.
                env = cloudpickle.loads(cloudpickle.dumps(env))
            env = build(env, self.options)
            return Simulator(self, adapt(env), self.signals and self.signals.load())


class Simulator(NamedTuple):
    recipe: Recipe
    adapter: Adapter
    signals: Callable[..., Any] | None


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - the generator that old simulators draw from


class Episode:
    def __init__(self, simulator: Simulator, seed: int) -> None:
        self.simulator, self.seed, self.steps = simulator, seed, 0
        self.acted: Mapping[Any, Any] = {}
        self.computed: Mapping[str, Any] = {}  # by the spec's `signals` function
        self.going_on: list[Any] = []  # the agents whose task outlasts the episode
        seed_globals(seed)
        self.now = self.call("the simulator's reset", simulator.adapter.reset, seed)
        if not self.now.acting:
            raise self.fault("no agent is active")

    @property
    def place(self) -> str:
        return f" at step {self.steps} of the episode with seed {self.seed}"

    def fault(self, problem: str) -> RunError:
        return RunError(f"{problem}{self.place}.")

    def call(self, who: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            raise blame(who, error, self.place) from None

    def step(self, actions: dict[Any, Any]) -> None:
        """Call `finish_step` once its results are read."""
        if time.monotonic() > worker.pulse.due:
            worker.pulse.beat(None, self.steps)
        _, adapter, signals = self.simulator
        self.acted, self.now = actions, self.call("the simulator", adapter.step, actions)
        if signals:
            self.computed = self.call("env.signals", signals, adapter.given, *self.now.raw)
            if not isinstance(self.computed, Mapping):
                raise self.fault("env.signals did not return a dictionary")

    def finish_step(self) -> None:
        recipe, now = self.simulator.recipe, self.now
        self.steps += 1
        if not now.acting:
            self.going_on = list(now.truncated) if recipe.continuing else []
        elif self.steps == recipe.horizon:
            self.going_on = [] if recipe.continuing is False else list(now.acting)
            self.now = now._replace(acting=())
        elif recipe.horizon is None and self.steps > LONGEST_UNSTATED:
            raise never_ending(self.steps)

    def reports(self, signal: str) -> dict[Any, Any]:
        """The latest step's values by agent, or under None if the signal belongs to no agent."""
        now = self.now
        for source in (self.computed, now.shared):
            if signal in source:
                value = source[signal]
                return dict(value) if isinstance(value, Mapping) else {None: value}
        return {
            agent: info[signal]
            for agent, info in now.infos.items()
            if (agent in self.acted or agent in now.acting) and signal in info
        }


def never_ending(steps: int) -> InputError:
    return InputError(
        f"an episode had not ended after {steps:,} steps; set env.horizon to the number of steps "
        "after which episodes should be cut, or to their length if they do end."
    )
