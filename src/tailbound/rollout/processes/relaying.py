"""Under `env.python`, a controller that needs our own interpreter is asked there at each step."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tailbound.core.errors import InputError, RunError
from tailbound.envs.python.randomness import Generators, seed_globals
from tailbound.rollout.actors import Actor, ControllerActor, NativeInput
from tailbound.workers import worker


def runnable(actor: Actor) -> Actor:
    """The actor itself, if this process can run it."""
    if not (worker.guest and isinstance(actor, ControllerActor)):
        return actor
    with suppress(InputError, RunError), worker.working_in(worker.HOME):
        if actor.function.name and not _uses_tailbound(actor.code):
            return actor
    worker.ask_host(_load, ControllerActor(actor.function))
    return _Relay()


def _uses_tailbound(code: Any) -> bool:
    """A guest can import the package, and finds none of its functions there."""
    return "tailbound" in vars(sys.modules[code.__module__])


class _Relay:
    code = "in the host"

    def reset(self, rngs: Sequence[np.random.Generator]) -> None:
        worker.ask_host(_reset, [rng.bit_generator.state for rng in rngs])

    def act(self, inputs: Sequence[NativeInput], carry: None) -> tuple[Sequence[Any], None]:
        return worker.ask_host(_act, inputs), None


# What the host keeps from one request to the next.
_controller: ControllerActor
_generators: Generators
_carry: Any


def _load(controller: ControllerActor) -> None:
    global _controller, _generators
    _controller, _generators = controller, Generators.of(controller.code, code=True)


def _reset(states: Sequence[Any]) -> None:
    global _carry
    rngs = [np.random.default_rng(0) for _ in states]
    for rng, state in zip(rngs, states, strict=True):
        rng.bit_generator.state = state
    seed_globals(states[0]["state"]["state"] % 2**32)
    _generators.reseed()
    _carry = _controller.reset(rngs)


def _act(inputs: Sequence[NativeInput]) -> Sequence[Any]:
    global _carry
    actions, _carry = _controller.act(inputs, _carry)
    return actions
