"""A spec's simulator and limits, built and matched. Only this file tells simulators apart."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import (
    AbstractContextManager,
    ExitStack,
    chdir,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock

from tailbound.core.errors import InputError, MissingFile, users_code
from tailbound.core.progress import Bar
from tailbound.core.signals import SignalInfo
from tailbound.envs.adapters.recognising import adapt
from tailbound.envs.base import Environment
from tailbound.envs.compiled import as_environment
from tailbound.envs.fingerprint import Fingerprint, take_fingerprint
from tailbound.envs.loading import BUILT_IN, build
from tailbound.envs.python.factory import EnvConfig, FunctionRef
from tailbound.envs.python.snapshots import snapshot
from tailbound.envs.sources import Opened, files_opened, source_of
from tailbound.envs.spec import EnvSpec
from tailbound.evaluate.evaluator import Evaluator
from tailbound.evaluate.processes import ProcessEvaluator
from tailbound.policy.observations import TeamSpec
from tailbound.risk.binding import bind, require_per
from tailbound.risk.constraints import Constraint
from tailbound.risk.limits import Limit
from tailbound.rollout.collector import Collector
from tailbound.rollout.processes.collector import ProcessCollector
from tailbound.rollout.processes.env_pool import EnvPool
from tailbound.rollout.profiling.profile import profile_env
from tailbound.runs.bundling import bundle
from tailbound.runs.folder import TURNS
from tailbound.runs.spec import Spec
from tailbound.workers.cluster import Cluster
from tailbound.workers.devices import claim_devices, cores, jax_defaults
from tailbound.workers.guest import Guest
from tailbound.workers.pool import Workers


class Task(NamedTuple):
    collector: Collector
    constraints: tuple[Constraint, ...]
    evaluator: Evaluator
    fingerprint: Fingerprint

    @property
    def watched(self) -> list[str]:
        return _signals([constraint.limit for constraint in self.constraints])

    @property
    def env_spec(self) -> EnvSpec:
        return self.collector.env_spec


class Built(NamedTuple):
    collector: Collector
    evaluator: Callable[..., Evaluator]
    fingerprint: Fingerprint


@dataclass
class TaskFactory:
    """Its workers live as long as `stack`."""

    stack: ExitStack
    bar: Bar
    env: Any = None  # stands in for `env.name`
    scheduler: str | None = None
    compiled: dict[str, Built] = field(default_factory=dict)  # which may outlive the factory
    turns: Path | None = None  # a folder in which processes take turns to compile
    masks: bool = True  # whether to use those that come beside the observations
    hasty: bool = False  # whether to try a slow simulator only briefly
    inner_state: bool = True  # whether to look for `state()` inside wrappers
    _in_workers: dict[str, Built] = field(default_factory=dict)

    @classmethod
    @contextmanager
    def opened(cls, progress: bool, *arguments: Any, **settings: Any) -> Iterator[Self]:
        with Bar(progress) as bar, ExitStack() as stack, chdir(Path.cwd()):
            bar.stage("Compiling")
            yield cls(stack, bar, *arguments, **settings)

    @cached_property
    def background(self) -> Executor:
        return self.stack.enter_context(ThreadPoolExecutor(1))

    def turn(self) -> AbstractContextManager[Any]:
        return FileLock(self.turns / TURNS) if self.turns else nullcontext()

    def suit(self, teams: Sequence[TeamSpec]) -> None:
        """A stored policy that takes no mask is judged as it acts: without one."""
        self.masks = any(team.mask for team in teams)

    def tasks(self, spec: Spec) -> tuple[Task, Task]:
        """The one to train on, and the one to be judged on."""
        task = self.task(spec)
        return task, self.task(spec, for_check=True) if spec.check.options else task

    def task(self, spec: Spec, for_check: bool = False) -> Task:
        options = spec.env.options | (spec.check.options if for_check else {})
        # Building also refuses a `per` that the simulator's signals cannot serve.
        watched = [(e.signal, e.range, limit.per) for limit in spec.limits for e in limit.events]
        key = str((spec.env, options, watched, _signals(spec.limits), spec.train.cores))
        built = self.compiled.get(key) or self._in_workers.get(key)
        if built is None or built.fingerprint.changes_on_disk(spec.env.folder):
            built = self._wherever_its_files_are(spec, self._config(spec, options), for_check)
            kept = (
                self._in_workers if isinstance(built.collector, ProcessCollector) else self.compiled
            )
            kept[key] = built
        constraints = _constraints(spec, built.collector.env_spec)
        plain = json.loads(json.dumps(options, default=str))
        evaluator = built.evaluator(built.collector, constraints, plain)
        return Task(built.collector, constraints, evaluator, built.fingerprint)

    def _wherever_its_files_are(self, spec: Spec, config: EnvConfig, for_check: bool) -> Built:
        """Beside the spec first, and then where the command runs, as for a module."""
        try:
            return self._built(spec, config, for_check)
        except MissingFile:
            if Path(config.folder or "").resolve() != Path.cwd():
                with suppress(MissingFile):
                    return self._built(spec, config._replace(folder=None), for_check)
            raise

    def _built(self, spec: Spec, config: EnvConfig, for_check: bool) -> Built:
        if spec.env.python:
            if self.env is not None or config.make.name in BUILT_IN:
                raise InputError(
                    "env.python needs a simulator that env.name gives as module:function."
                )
            guest = Guest.find(spec.env.python, spec.env.folder)
            return self._pooled(spec, config._replace(python=guest.python), for_check, guest)
        # A solver may change the folder that we work in, as OpenDSS does.
        inside = chdir(config.folder or Path.cwd())
        with users_code("building the simulator"), inside, files_opened() as files:
            env = self._jax_environment(config, spec)
            inspected = env and _inspected(env, spec)
        if env and inspected:
            return self._compiled(spec, config, files, env, *inspected)
        return self._pooled(spec, config, for_check, None)

    def _config(self, spec: Spec, options: Mapping[str, Any]) -> EnvConfig:
        env = spec.env
        if self.env is None and env.name is None:
            raise InputError("env.name is missing; name a simulator, or pass env= from Python.")
        make = (
            FunctionRef(env.name, env.folder)
            if self.env is None
            else FunctionRef(None, given=self.env)
        )
        signals = FunctionRef(env.signals, env.folder) if env.signals else None
        return EnvConfig(
            make,
            options,
            signals,
            env.horizon,
            env.continuing,
            env.scenario,
            self.masks,
            env.action_bounds,
            folder=None if make.name in BUILT_IN else make.folder,
            inner_state=self.inner_state,
        )

    def _jax_environment(self, config: EnvConfig, spec: Spec) -> Environment | None:
        """None for a Python simulator, which is built here only to see what it is."""
        with jax_defaults():
            env = build(config.make.load(), config.options, spec.env.folder)
            signals = config.signals and config.signals.load()
        if compiled := as_environment(env, config, signals):
            return compiled
        adapter = adapt(env)
        if env is not self.env and hasattr(env, "close"):
            adapter.close()
        return None

    def _compiled(
        self,
        spec: Spec,
        config: EnvConfig,
        files: Opened,
        env: Environment,
        devices: Sequence[Any],
        behaviour: str,
        env_spec: EnvSpec,
    ) -> Built:
        from tailbound.evaluate.compiled import JaxEvaluator
        from tailbound.rollout.compiled.collector import JaxCollector

        if self.scheduler:
            raise InputError("a JAX environment needs no workers; leave out the scheduler.")
        collector = JaxCollector(env, env_spec, _recorded(spec, env_spec), devices)
        loaded = [part.load() for part in (config.make, config.signals) if part]
        files.read.update(filter(None, map(source_of, (env, getattr(env, "inner", None), *loaded))))
        evaluator = partial(JaxEvaluator, cut_on_purpose=config.continuing is not None)
        return Built(collector, evaluator, _fingerprint(spec, config, files, behaviour))

    def _pooled(self, spec: Spec, config: EnvConfig, for_check: bool, guest: Guest | None) -> Built:
        def start(count: int | None) -> tuple[Executor, int]:
            if self.scheduler:
                cluster = Cluster.connect(
                    self.scheduler, bundle(spec), spec.env.timeout, config.python
                )
                return self.stack.enter_context(cluster), count or cluster.slots
            count = count or spec.train.cores or cores()
            workers = Workers(count, spec.env.timeout, python=config.python)
            return self.stack.enter_context(workers), count

        names, sent = _signals(spec.limits), None if config.make.name else snapshot(self.env)
        self.bar.stage("Trying")
        patient = not (for_check or self.hasty)
        profile = profile_env(config, names, sent, spec.env.timeout, patient, self.bar)
        self.bar.stage("Compiling")
        pool = EnvPool(_portable(config) if self.scheduler else config, profile, names, start)
        _require_at_the_end(spec.limits, {source.name for source in pool.sources if source.final})
        require_per(
            _constraints(spec, pool.env_spec), min(pool.survey.stays), max(pool.survey.stays)
        )
        # All workers start now, so that all load the same code.
        _ = pool.training, spec.limits and (for_check or not spec.check.options) and pool.auditor
        collector = ProcessCollector(pool, _recorded(spec, pool.env_spec))
        behaviour = f"{profile.behaviour} {sent and sent.digest}"
        fingerprint = _fingerprint(spec, config, pool.survey.files, behaviour, guest)
        return Built(collector, ProcessEvaluator, fingerprint)


def _require_at_the_end(limits: Sequence[Limit], final: set[str]) -> None:
    for number, limit in enumerate(limits):
        if limit.per != "episode_end" and (names := final.intersection(_signals([limit]))):
            raise InputError(
                f"limits[{number}]: the signal '{min(names)}' comes only on an episode's last "
                'step; write per = "episode_end", or report it at every step.'
            )


def _inspected(env: Environment, spec: Spec) -> tuple[Sequence[Any], str, EnvSpec]:
    from tailbound.envs.inspection import inspect_environment

    devices = claim_devices(spec.train.cores)
    return devices, snapshot(env).digest, inspect_environment(env, spec.env.horizon)


def _fingerprint(
    spec: Spec, config: EnvConfig, files: Opened, behaviour: str, guest: Guest | None = None
) -> Fingerprint:
    folder = Path(spec.env.folder or "")
    named = [*spec.named_files(), *(p for glob in spec.env.files for p in folder.glob(glob))]
    absolute = [v for v in config.options.values() if isinstance(v, str) and Path(v).is_absolute()]
    files.read.update(map(str, named), absolute)
    return take_fingerprint(files, spec.env.folder, behaviour, guest.search_path if guest else None)


def _signals(limits: Sequence[Limit]) -> list[str]:
    return list(dict.fromkeys(name for limit in limits for name in limit.signals))


def _constraints(spec: Spec, env_spec: EnvSpec) -> tuple[Constraint, ...]:
    return bind(spec.limits, env_spec.signals, env_spec.full_length)


def _recorded(spec: Spec, env_spec: EnvSpec) -> dict[str, SignalInfo]:
    """With the ranges that the limits give."""
    constraints = _constraints(spec, env_spec)
    known = constraints[0].signals if constraints else env_spec.signals
    return {name: known[name] for name in (*_signals(spec.limits), *env_spec.totals)}


def _portable(config: EnvConfig) -> EnvConfig:
    """A remote worker runs in its own copy of the spec's folder."""
    here = str(Path())
    signals = config.signals and config.signals._replace(folder=here)
    return config._replace(make=config.make._replace(folder=here), signals=signals, folder=None)
