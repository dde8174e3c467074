"""A spec's simulator and limits, built and matched to each other."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock

from tailbound.envs.base import Environment
from tailbound.envs.foreign import is_a
from tailbound.envs.inspection import inspect_environment
from tailbound.envs.jaxmarl import JaxMarl
from tailbound.envs.layout import Layout
from tailbound.envs.loading import build
from tailbound.errors import InputError, users_code
from tailbound.learn.collected import Collected
from tailbound.learn.compiled import Compiled
from tailbound.learn.episodes import require_per
from tailbound.learn.parts import claim_devices
from tailbound.learn.simulator import Simulator
from tailbound.risk.binding import bind
from tailbound.risk.constraints import Constraint
from tailbound.runs.cluster import Cluster, bundle
from tailbound.runs.folder import TURNS
from tailbound.runs.progress import Bar
from tailbound.runs.spec import Spec
from tailbound.simulators.adapters import adapt
from tailbound.simulators.company import Company
from tailbound.simulators.episode import Function, Recipe
from tailbound.simulators.pool import Workers, cores


class Task(NamedTuple):
    options: Mapping[str, Any]
    constraints: tuple[Constraint, ...]
    simulator: Simulator

    @property
    def layout(self) -> Layout:
        return self.simulator.layout

    @property
    def env(self) -> Environment | None:
        return self.simulator.env if isinstance(self.simulator, Compiled) else None


@dataclass
class Workshop:
    """Builds tasks. Their workers live as long as `stack`."""

    stack: ExitStack
    bar: Bar
    env: Any = None  # stands in for `env.name`
    scheduler: str | None = None
    compiled: dict[str, Compiled] = field(default_factory=dict)  # with their programs
    turns: Path | None = None  # a folder in which processes take turns to compile

    @classmethod
    @contextmanager
    def opened(cls, progress: bool, *arguments: Any, **settings: Any) -> Iterator[Self]:
        with Bar(progress) as bar, ExitStack() as stack:
            bar.stage("Compiling")
            yield cls(stack, bar, *arguments, **settings)

    def turn(self) -> AbstractContextManager[Any]:
        return FileLock(self.turns / TURNS) if self.turns else nullcontext()

    def tasks(self, spec: Spec) -> tuple[Task, Task]:
        """The one to train on, and the one to be judged on."""
        task = self.task(spec)
        return task, self.task(spec, for_check=True) if spec.check.options else task

    def task(self, spec: Spec, for_check: bool = False) -> Task:
        options = spec.env.options | (spec.check.options if for_check else {})
        names = list(dict.fromkeys(e.signal for limit in spec.limits for e in limit.events))
        ranges = [event.range for limit in spec.limits for event in limit.events]
        key = str((spec.env, options, names, ranges, spec.train.cores))
        devices = claim_devices(spec.train.cores)  # before the user's module can start JAX
        if known := self.compiled.get(key):
            return Task(options, _bound(spec, known.layout), known)

        recipe = self._recipe(spec, options)
        with users_code("building the simulator"):
            env = self._environment(recipe, spec)
            layout = None if env is None else inspect_environment(env, spec.env.horizon)
        if env is not None and layout is not None:
            if self.scheduler:
                raise InputError("a JAX environment needs no workers; leave out the scheduler.")
            constraints = _bound(spec, layout)
            known_signals = constraints[0].signals if constraints else layout.signals
            watched = {name: known_signals[name] for name in (*names, *env.totals)}
            self.compiled[key] = Compiled(env, layout, watched, devices)
            return Task(options, constraints, self.compiled[key])

        sent = _portable(recipe) if self.scheduler else recipe
        company = Company(sent, recipe, names, spec.env.timeout, self._hire(spec), self.stack)
        constraints = _bound(spec, company.layout)
        require_per(constraints, min(company.survey.stays), max(company.survey.stays))
        watched = {name: constraints[0].signals[name] for name in names}
        return Task(options, constraints, Collected(company, watched, devices))

    def _recipe(self, spec: Spec, options: Mapping[str, Any]) -> Recipe:
        settings = spec.env
        if self.env is None and settings.name is None:
            raise InputError("env.name is missing; name a simulator, or pass env= from Python.")
        make = Function(settings.name, settings.folder) if self.env is None else None
        signals = Function(settings.signals, settings.folder) if settings.signals else None
        return Recipe(
            make or Function(None, given=self.env),
            options,
            signals,
            settings.horizon,
            settings.continuing,
        )

    def _environment(self, recipe: Recipe, spec: Spec) -> Environment | None:
        """None for a Python simulator, which is built here only to see what it is."""
        env = build(recipe.make.load(), recipe.options, spec.env.folder)
        signals = recipe.signals and recipe.signals.load()
        if is_a(env, "MultiAgentEnv") and hasattr(env, "step_env"):
            return JaxMarl(env, recipe.horizon, signals)
        if isinstance(env, Environment):
            if signals or recipe.continuing:
                raise InputError("env.signals and env.continuing are for Python simulators.")
            return env
        adapt(env)
        if env is not self.env and hasattr(env, "close"):
            env.close()
        return None

    def _hire(self, spec: Spec) -> Callable[[int | None], tuple[Executor, int]]:
        def hire(most: int | None) -> tuple[Executor, int]:
            if self.scheduler:
                cluster = Cluster(self.scheduler, bundle(spec), spec.env.timeout, pinned=bool(most))
                return cluster, most or cluster.slots
            count = most or spec.train.cores or cores()
            return Workers(count, spec.env.timeout), count

        return hire


def _bound(spec: Spec, layout: Layout) -> tuple[Constraint, ...]:
    return bind(spec.limits, layout.signals, layout.longest or layout.horizon)


def _portable(recipe: Recipe) -> Recipe:
    """A remote worker runs in its own copy of the spec's folder."""
    here = str(Path())
    signals = recipe.signals and recipe.signals._replace(folder=here)
    return recipe._replace(make=recipe.make._replace(folder=here), signals=signals)
