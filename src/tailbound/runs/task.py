"""A spec's simulator and limits, built and matched to each other."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tailbound.envs.base import Environment
from tailbound.envs.layout import Layout, inspect_environment
from tailbound.envs.loading import call_with_options, find_function
from tailbound.errors import InputError
from tailbound.learn.compiled import Simulator
from tailbound.learn.parts import claim_devices
from tailbound.risk.binding import bind
from tailbound.risk.constraints import Constraint
from tailbound.runs.spec import Spec

EnvLike: TypeAlias = Environment | Callable[..., Environment]


class Task(NamedTuple):
    options: Mapping[str, Any]
    layout: Layout
    constraints: tuple[Constraint, ...]
    simulator: Simulator


def build_task(spec: Spec, env: EnvLike | None, for_check: bool) -> Task:
    devices = claim_devices()  # before the user's module can start JAX
    options = spec.env.options | (spec.check.options if for_check else {})
    if env is None:
        if spec.env.name is None:
            raise InputError("env.name is missing; name a simulator, or pass env= from Python.")
        env = find_function(spec.env.name, Path(spec.env.folder) if spec.env.folder else None)
    if not isinstance(env, Environment) and callable(env):
        env = call_with_options(env, options)
    elif options:
        raise InputError("options cannot change a finished environment; pass its class as env=.")
    if not isinstance(env, Environment):
        raise InputError(
            f"the simulator is a {type(env).__name__}, not a tailbound.envs.Environment."
        )
    layout = inspect_environment(env)
    constraints = bind(spec.limits, layout.signals, layout.horizon)
    watched = {e.signal: c.signals[e.signal] for c in constraints for e in c.limit.events}
    return Task(options, layout, constraints, Simulator(env, layout, watched, devices))
