"""Many runs of one spec, over seeds and values of its keys."""

import itertools
import json
import os
import sys
import tempfile
import tomllib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from tailbound.core import interrupts
from tailbound.core.errors import InputError, RunError
from tailbound.core.files import write, write_json
from tailbound.core.progress import Bar
from tailbound.learn.algorithms import DEFAULT
from tailbound.policy.stored import load_policy
from tailbound.risk.sizing import MOST_EPISODES
from tailbound.runs import folder as run_folder
from tailbound.runs.bundling import bundle
from tailbound.runs.confirming import name_best
from tailbound.runs.provenance import changes_on_disk
from tailbound.runs.report.record import Report
from tailbound.runs.spec import Spec, SpecLike, load_spec
from tailbound.runs.tabulating import Sweep, tabulate
from tailbound.workers.cluster import Cluster
from tailbound.workers.devices import cores
from tailbound.workers.pool import Workers

MOST_RUNS = 100_000
_PLAN = "sweep.json"

_compiled: dict[str, Any] = {}  # in a worker: the simulators and programs of its latest runs


class Job(NamedTuple):
    settings: dict[str, Any]  # the values of the varied keys
    spec: Spec
    folder: Path


def sweep(
    spec: SpecLike,
    out: str | os.PathLike[str],
    *,
    seeds: int = 5,
    vary: Mapping[str, Sequence[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Sweep:
    """Train every combination of `vary` with each seed, one run for each core at a time.

    Among runs with the same simulator and limits, the best is named once a further check has
    confirmed it.

    Called again on the same folder, it goes on where it was, and may add seeds and values.
    """
    base, folder, vary = load_spec(spec, overrides), Path(out), vary or {}
    jobs = _jobs(base, folder, seeds, vary)
    plan = {"format": 1, "spec": base.placed(None).to_toml(), "keys": list(vary)}
    if not (folder / _PLAN).exists():
        run_folder.require_unused(folder)
    elif _plan(json.loads((folder / _PLAN).read_bytes())) != _plan(plan):
        raise InputError(f"{folder} holds a sweep of another spec or other keys.")

    with (
        run_folder.locked(folder),
        Bar(progress) as bar,
        interrupts.deferred(),
        ExitStack() as stack,
    ):
        write_json(folder / _PLAN, plan)
        waiting = [job for job in jobs if not _stands(job)]
        bar.stage("Sweeping", len(jobs), len(jobs) - len(waiting))
        workers = _Workers(waiting or jobs[:1], jobs, folder, scheduler, stack)
        failures = workers.train(waiting, bar)
        if len(failures) == len(jobs) and all(isinstance(e, InputError) for e in failures.values()):
            (folder / _PLAN).unlink()  # so that the folder can take the mended spec
            raise next(iter(failures.values()))
        results = [failures.get(job.folder) or Report.load(job.folder) for job in jobs]
        table = tabulate(folder, [job.settings for job in jobs], [j.folder for j in jobs], results)
        bar.stage("Confirming")
        specs = {job.folder: job.spec for job in jobs}
        runs = {run: (specs[run], report) for run, report in table.reports.items()}
        return table._replace(best=name_best(folder, runs, workers.confirm))


def _stands(job: Job) -> bool:
    """Whether the run is finished, and its report is about today's simulator and ranges."""
    if not (job.folder / run_folder.REPORT).exists():
        return False
    same_ranges = load_spec(job.folder / run_folder.SPEC).limits == job.spec.limits
    return same_ranges and not changes_on_disk(Report.load(job.folder), job.spec)


def _plan(stored: Mapping[str, Any]) -> Any:
    """What must stay the same for a sweep to go on. A range may be added."""
    spec = load_spec(tomllib.loads(stored["spec"])).placed(None)
    limits = tuple(limit.without_ranges() for limit in spec.limits)
    train = spec.train.model_copy(update={"algorithm": spec.train.algorithm or DEFAULT})
    return stored["keys"], spec.model_copy(update={"limits": limits, "train": train}).model_dump()


def _jobs(base: Spec, folder: Path, seeds: int, vary: Mapping[str, Sequence[Any]]) -> list[Job]:
    count = seeds
    for key, values in vary.items():
        count *= len(values)
        if key == "train.seed" or len(set(map(str, values))) < max(len(values), 1):
            raise InputError(
                f"--vary {key} needs different values, and the seed is set by --seeds."
            )
    if not 1 <= count <= MOST_RUNS:
        raise InputError(f"a sweep has from 1 to {MOST_RUNS:,} runs, not {count:,}.")
    jobs = []
    for values in itertools.product(*vary.values()):
        settings = dict(zip(vary, values, strict=True))
        name = ",".join(quote(f"{key}={value}", safe="=") for key, value in settings.items())
        for seed in range(base.train.seed, base.train.seed + seeds):
            changes = {"train.cores": base.train.cores or 1, "train.seed": seed} | settings
            jobs.append(Job(settings, load_spec(base, changes), folder / name / f"seed-{seed}"))
    return jobs


@dataclass
class _Workers:
    """They start when they are first needed, and live as long as `stack`."""

    waiting: Sequence[Job]
    jobs: Sequence[Job]
    folder: Path
    scheduler: str | None
    stack: ExitStack

    @cached_property
    def _executor(self) -> Executor:
        executor: Executor
        if self.scheduler:
            executor = Cluster.connect(
                self.scheduler, bundle(*(job.spec for job in self.jobs)), None
            )
        else:
            widest = max(job.spec.train.cores or 1 for job in self.waiting)
            executor = Workers(min(len(self.waiting), max(1, cores() // widest)), apart=True)
        self.stack.callback(executor.shutdown)
        return executor

    def _submit(self, work: Callable[..., Any], job: Job, *more: Any) -> Future[Any]:
        if self.scheduler:
            return self._executor.submit(
                _remotely, work, job.spec.placed(None), _files(job.folder), *more
            )
        places = job.folder.absolute(), self.folder.absolute()
        return self._executor.submit(work, job.spec, *places, *more)

    def train(self, jobs: Sequence[Job], bar: Bar) -> dict[Path, Exception]:
        failures: dict[Path, Exception] = {}
        running = {self._submit(_train, job): job for job in jobs}
        while running:
            done = wait(running, 0.2, FIRST_COMPLETED).done
            interrupts.poll()
            for future in done:
                job = running.pop(future)
                try:
                    if files := future.result():
                        _receive(job, files)
                except (InputError, RunError) as error:
                    failures[job.folder] = error
                    print(*getattr(error, "__notes__", ()), sep="\n", end="", file=sys.stderr)
                bar.reach(len(self.jobs) - len(running))
        return failures

    def confirm(self, run: Path, number: int) -> Report:
        job = next(job for job in self.jobs if job.folder == run)
        return interrupts.result_of(self._submit(_confirm, job, number))


def _factory(sweep_folder: Path | None) -> AbstractContextManager[Any]:
    """In a worker. Of workers that start together, one compiles and the others find its work."""
    from tailbound.runs.task import TaskFactory

    while len(_compiled) > 4:
        del _compiled[next(iter(_compiled))]
    return TaskFactory.opened(False, compiled=_compiled, turns=sweep_folder)


def _train(spec: Spec, folder: Path, sweep_folder: Path | None) -> None:
    from tailbound.runs.training import train_in

    with _factory(sweep_folder) as factory:
        train_in(factory, spec, folder, resume=True)


def _confirm(spec: Spec, folder: Path, sweep_folder: Path | None, number: int) -> Report:
    """A later confirmation is stricter, and gets more episodes."""
    from tailbound.rollout.collector import Stream
    from tailbound.runs.prepared import PreparedCheck

    policy, episodes = load_policy(folder), Report.load(folder).check.episodes
    spec = load_spec(spec, {"check.episodes": min(episodes * min(number, 2), MOST_EPISODES)})
    with _factory(sweep_folder) as factory:
        prepared = PreparedCheck.of_policy(factory, spec, policy, folder)
        return prepared.run(factory.bar, number, policy, Stream.CONFIRMATION).report


def _remotely(work: Callable[..., Any], spec: Spec, files: Mapping[str, bytes], *more: Any) -> Any:
    """With no shared disk, the run folder travels there, and back if the work gives nothing."""
    with tempfile.TemporaryDirectory() as place:
        _unpack(Path(place), files)
        return work(load_spec(spec), Path(place), None, *more) or _files(Path(place))


def _files(folder: Path) -> dict[str, bytes]:
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name[0] != "."]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _unpack(folder: Path, files: Mapping[str, bytes]) -> None:
    """The report comes last, since it marks the run as finished."""
    for name in sorted(files, key=lambda name: name == run_folder.REPORT):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write(folder / name, files[name])


def _receive(job: Job, files: dict[str, bytes]) -> None:
    for name in [name for name in files if Path(name).name == run_folder.SPEC]:
        tables = tomllib.loads(files[name].decode())
        spec = load_spec(tables).placed(job.spec.env.folder)
        files[name] = spec.to_toml((job.folder / name).parent).encode()
    _unpack(job.folder, files)
