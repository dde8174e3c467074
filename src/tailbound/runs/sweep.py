"""Many runs of one spec, over seeds and values of its keys."""

import itertools
import json
import os
import sys
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from tailbound import interrupts
from tailbound.errors import InputError, RunError
from tailbound.files import write, write_json
from tailbound.runs import folder as run_folder
from tailbound.runs.cluster import Cluster, bundle
from tailbound.runs.progress import Bar
from tailbound.runs.report import Report
from tailbound.runs.spec import Spec, SpecLike, load_spec
from tailbound.runs.tabulating import Sweep, tabulate
from tailbound.simulators.pool import Workers, cores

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

    Called again on the same folder, it goes on where it was, and may add seeds and values.
    """
    base, folder, vary = load_spec(spec, overrides), Path(out), vary or {}
    jobs = _jobs(base, folder, seeds, vary)
    plan = {"format": 1, "spec": _placeless(base).to_toml(), "keys": list(vary)}
    if not (folder / _PLAN).exists():
        run_folder.require_unused(folder)
    elif json.loads((folder / _PLAN).read_bytes()) != plan:
        raise InputError(f"{folder} holds a sweep of another spec or other keys.")

    with run_folder.locked(folder), Bar(progress) as bar:
        write_json(folder / _PLAN, plan)
        waiting = [job for job in jobs if not (job.folder / run_folder.REPORT).exists()]
        bar.stage("Sweeping", len(jobs), len(jobs) - len(waiting))
        failures = _work(waiting, len(jobs), folder, scheduler, bar) if waiting else {}
        if len(failures) == len(jobs) and all(isinstance(e, InputError) for e in failures.values()):
            (folder / _PLAN).unlink()  # so that the folder can take the mended spec
            raise next(iter(failures.values()))
        results = [failures.get(job.folder) or Report.load(job.folder) for job in jobs]
        return tabulate(folder, [job.settings for job in jobs], [j.folder for j in jobs], results)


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


def _work(
    jobs: Sequence[Job], total: int, folder: Path, scheduler: str | None, bar: Bar
) -> dict[Path, Exception]:
    failures: dict[Path, Exception] = {}
    with interrupts.deferred(), ExitStack() as stack:
        executor: Executor
        if scheduler:
            executor = Cluster(scheduler, bundle(*(job.spec for job in jobs)), None)
        else:
            widest = max(job.spec.train.cores or 1 for job in jobs)
            executor = Workers(min(len(jobs), max(1, cores() // widest)), apart=True)
        stack.callback(executor.shutdown)

        def submit(job: Job) -> Future[Any]:
            if scheduler:
                return executor.submit(_train_afar, _placeless(job.spec), _files(job.folder))
            return executor.submit(_train, job.spec, job.folder.absolute(), folder.absolute())

        running = {submit(job): job for job in jobs}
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
                bar.reach(total - len(running))
    return failures


def _train(spec: Spec, folder: Path, sweep_folder: Path | None) -> None:
    """In a worker. Of workers that start together, one compiles and the others find its work."""
    from tailbound.runs.task import Workshop
    from tailbound.runs.training import train_in

    while len(_compiled) > 4:
        del _compiled[next(iter(_compiled))]
    with Workshop.opened(False, compiled=_compiled, turns=sweep_folder) as workshop:
        train_in(workshop, spec, folder, resume=True)


def _train_afar(spec: Spec, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """With no shared disk, the run folder travels there and back."""
    with tempfile.TemporaryDirectory() as place:
        _unpack(Path(place), files)
        _train(load_spec(spec), Path(place), None)
        return _files(Path(place))


def _placeless(spec: Spec) -> Spec:
    return spec.model_copy(update={"env": spec.env.model_copy(update={"folder": None})})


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
        files[name] = load_spec(tables, {"env.folder": job.spec.env.folder}).to_toml().encode()
    _unpack(job.folder, files)
