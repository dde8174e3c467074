"""From a spec's names to a simulator in this process, as often as one is needed."""

from __future__ import annotations

import contextlib
import os
import pickle
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tailbound.core.errors import InputError, users_code
from tailbound.envs.adapters.base import Adapter, layers
from tailbound.envs.adapters.one_copy import OneCopyAdapter
from tailbound.envs.adapters.recognising import adapt
from tailbound.envs.batched.base import Batch
from tailbound.envs.foreign import caster, numbers
from tailbound.envs.loading import build, find_function
from tailbound.envs.python.randomness import Generators, seed_globals
from tailbound.workers import worker


class FunctionRef(NamedTuple):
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
        if self.given is None:
            return FunctionRef, tuple(self)
        if worker.guest:
            return _received, tuple(self)
        from tailbound.envs.python import sending

        try:
            return _received, (self.name, self.folder, sending.dumps(self.given))
        except Exception as error:
            raise InputError(
                f"cannot send {self.given!r} to a worker process ({error}); "
                "pass a function that makes it."
            ) from None


def _received(name: str | None, folder: str | None, sent: bytes) -> FunctionRef:
    """A guest cannot load an object, and only hands it back."""
    return FunctionRef(name, folder, sent if worker.guest else pickle.loads(sent))


class EnvConfig(NamedTuple):
    """How to build the simulator."""

    make: FunctionRef
    options: Mapping[str, Any]
    signals: FunctionRef | None
    horizon: int | None
    continuing: bool | None
    scenario: str | None = None  # the info key that names an episode's scenario
    masks: bool = True  # false for a policy that takes none, which is judged as it acts
    action_bounds: tuple[float, float] | None = None
    folder: str | None = None  # in which it works, if not where its process started
    python: str | None = None  # the interpreter, if it has its own
    inner_state: bool = True  # whether to look for `state()` inside wrappers

    def enter_folder(self) -> None:
        os.chdir(Path(worker.HOME, self.folder or ""))

    @property
    def continues(self) -> bool:
        """Whether the task goes on where an episode is cut."""
        return bool(self.horizon if self.continuing is None else self.continuing)


@dataclass
class EnvInstance:
    config: EnvConfig
    adapter: Adapter
    signals: Callable[..., Any] | None
    generators: list[Generators]
    agents: set[Any] = field(default_factory=set)  # all that are known so far
    resets: int = 0
    _casts: dict[Any, Any] = field(default_factory=dict)  # by agent

    def native(self, actions: dict[Any, Any]) -> dict[Any, Any]:
        """In the dtypes of the simulator's own spaces."""
        for agent in actions.keys() - self._casts.keys():
            self._casts[agent] = caster(self.adapter.spaces(agent)[1])
        return {a: cast(own) if (cast := self._casts[a]) else own for a, own in actions.items()}

    @property
    def batch(self) -> Batch | None:
        return self.adapter.batch if isinstance(self.adapter, OneCopyAdapter) else None

    @cached_property
    def state(self) -> Callable[[], Any]:
        """The outermost `state()` that gives numbers, as first seen during an episode."""
        depth = 0 if self.batch else None if self.config.inner_state else 1
        for layer in islice(layers(self.adapter.env), depth):
            # It is optional, and each library declines in its own way.
            with contextlib.suppress(Exception):
                if numbers(layer.state()) is not None:
                    return layer.state
        return lambda: None

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self.adapter.close()


@dataclass
class EnvFactory:
    config: EnvConfig
    make: Any  # the user's function or class, or a finished simulator to copy
    signals: Callable[..., Any] | None
    _at_import: Generators
    _states: list[Any]  # of those generators, to which each build returns them
    _in_code: Generators | None = None

    @classmethod
    def load(cls, config: EnvConfig) -> EnvFactory:
        """Import the user's code before anything is seeded, as the user's own program would."""
        worker.pulse.beat("while it was being built")
        config.enter_folder()
        with users_code("building the simulator"):
            make, signals = config.make.load(), config.signals and config.signals.load()
        generators = Generators.of(type(make) if _is_object(make) else make, code=True)
        return cls(config, make, signals, generators, generators.states())

    def construct(self, seed: int) -> Adapter:
        if time.monotonic() > worker.pulse.due:
            worker.pulse.beat("while it was being built")
        self.config.enter_folder()  # A solver may have moved into its circuit's folder.
        seed_globals(seed)
        self._at_import.restore(self._states)
        with users_code("building the simulator"):
            given = self.make
            if _is_object(given):
                from tailbound.envs.python import sending  # A guest has no cloudpickle.

                given = sending.copied(given)
            return adapt(build(given, self.config.options))

    def build(self, seed: int) -> EnvInstance:
        """It has been reset once, since some make their generators or load their data then."""
        adapter = self.construct(seed)
        with users_code("the simulator's reset"):
            adapter.reset(seed)
        roots = adapter.given, self.signals
        if self._in_code is None:  # Only the first walk goes through the code, which is slow.
            self._in_code = Generators.of(roots, code=True).without(
                Generators.of(roots, code=False)
            )
        generators = [self._in_code, Generators.of(roots, code=False)]
        return EnvInstance(
            self.config, adapter, self.signals, generators, set(adapter.possible_agents)
        )


def _is_object(make: Any) -> bool:
    return hasattr(make, "step") and not isinstance(make, type)
