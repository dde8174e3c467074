"""From a spec to a finished run folder."""

import contextlib
import os
import platform
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tailbound import interrupts
from tailbound.errors import InputError, RunError, import_extra
from tailbound.files import write, write_json
from tailbound.learn.holdout import HeldOut
from tailbound.learn.loop import Course, Loop
from tailbound.learn.measurement import measure
from tailbound.learn.selection import choose
from tailbound.learn.simulator import Purpose
from tailbound.policy import stored
from tailbound.runs import checkpoint, metrics
from tailbound.runs import folder as run_folder
from tailbound.runs.checking import run_check
from tailbound.runs.planning import check_episodes, plan_run, training_seconds
from tailbound.runs.report import Report
from tailbound.runs.resuming import reconcile
from tailbound.runs.spec import Spec, SpecLike, load_spec
from tailbound.runs.spreadsheet import as_csv
from tailbound.runs.task import Workshop

_SAVE_EVERY = 2.0  # seconds, or longer where saving would take over its share of the time
_SAVING_SHARE = 0.02


def train(
    spec: SpecLike,
    out: str | os.PathLike[str] | None = None,
    *,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    env: Any = None,
    progress: bool = False,
) -> Report:
    """Train a policy for each agent, judge it, and write the run folder.

    `spec` is a path, a dictionary or a `Spec`. `env` stands in for `env.name`: a simulator, or a
    function that makes one from the options. Without `out` the run goes below `runs/`.
    `resume` goes on with the run in `out`, and with a larger budget extends a finished one.
    """
    stem = Path(spec).stem if isinstance(spec, str | os.PathLike) else "run"
    spec = load_spec(spec, {**(overrides or {}), **({} if seed is None else {"train.seed": seed})})
    if env is not None:
        # A later check must not take the simulator that the spec names for the one trained on.
        spec = spec.model_copy(update={"env": spec.env.model_copy(update={"name": None})})
    if resume and out is None:
        raise InputError("--resume needs the run's folder as --out.")
    folder = run_folder.unused_folder(stem) if out is None else Path(out)
    with Workshop.opened(progress, env, scheduler) as workshop:
        return train_in(workshop, spec, folder, resume)


def train_in(workshop: Workshop, spec: Spec, folder: Path, resume: bool) -> Report:
    saved, extended = None, False
    with ExitStack() as held:
        if resume := resume and (folder / run_folder.SPEC).exists():
            held.enter_context(run_folder.locked(folder))
            saved = checkpoint.load(folder)
            latest = load_spec(folder / run_folder.SPEC)
            spec, extended = reconcile(spec, saved.spec if saved else latest)
            if (folder / run_folder.REPORT).exists():
                if not extended:
                    return Report.load(folder)
                if saved is None:
                    raise InputError(f"{folder} has no checkpoint to extend the run from.")
        else:
            run_folder.require_unused(folder)

        run = Run(workshop, spec, folder, saved, extended)
        if not resume:
            held.enter_context(run_folder.locked(folder))
            run_folder.require_unused(folder)
        elif (folder / run_folder.REPORT).exists():
            run_folder.retire(folder, Report.load(folder).check.number)
        run.open()
        run.learn()
        return run.conclude()


class Run:
    def __init__(
        self,
        workshop: Workshop,
        spec: Spec,
        folder: Path,
        saved: checkpoint.Checkpoint | None = None,
        extended: bool = False,
    ) -> None:
        """Everything that can be refused is refused here, before anything is written."""
        started = time.perf_counter()
        self.workshop, self.folder, self.bar = workshop, folder, workshop.bar
        self.bar.stage("Compiling")
        self.board = spec.train.tensorboard and import_extra("tensorboardX")
        task, self.judged = workshop.tasks(spec)
        self.spec, learner = plan_run(spec, task, self.judged)
        self.spec_text = self.spec.to_toml()
        learner, course = saved.restore(learner) if saved else (learner, None)
        course = course or Course.start(learner, learner.start())
        actors, episodes = course.state.actors, learner.plan.selection_episodes
        # Evaluators are not needed at first, so they are made while training compiles and runs.
        later = workshop.stack.enter_context(ThreadPoolExecutor(1))
        simulator, self.held_out = HeldOut.split(
            task.simulator, self.judged.simulator, actors, later
        )
        trainer = simulator.trainer(learner, course.state)
        self.selector = later.submit(simulator.evaluator, actors, episodes)
        self.checker = later.submit(self.judged.simulator.evaluator, actors, episodes)
        self.loop = Loop(trainer, course._replace(ended=course.ended and not extended))
        with workshop.turn():
            self.loop.look()
        self.loop.seconds = training_seconds(self.spec, self.judged, time.perf_counter() - started)
        self.devices, self.compile_seconds = simulator.devices, time.perf_counter() - started
        self.free: Report | None = None

    def open(self) -> None:
        write(self.folder / run_folder.SPEC, self.spec_text.encode())
        packages = ("tailbound", "jax", "jaxlib", "numpy", "scipy")
        versions = {"format": 1} | {name: version(name) for name in packages}
        machine = {"python": platform.python_version(), "system": platform.platform()}
        hardware = {"device": self.devices[0].device_kind, "devices": len(self.devices)}
        write_json(self.folder / run_folder.VERSIONS, versions | machine | hardware)
        if self.spec.train.prices or self.spec.train.sharing == "even":
            self._train_without_limits()

    def _train_without_limits(self) -> None:
        settings = self.spec.train.model_copy(update={"prices": False, "sharing": None})
        spec = self.spec.model_copy(update={"limits": (), "train": settings})
        self.free = train_in(self.workshop, spec, self.folder / run_folder.WITHOUT_LIMITS, True)
        if self.spec.train.sharing == "even":
            actors, course = stored.load_policy(self.free.folder).networks, self.loop.course
            episodes = max(self.loop.learner.plan.selection_episodes, self.free.check.episodes // 4)
            chunks = self.selector.result()(
                actors, settings.seed, Purpose.STUDY, episodes, "without limits"
            )
            free_returns = measure((), chunks).returns.astype(np.float32)[:, None]
            sharing = course.state.sharing._replace(free_returns=free_returns)
            self.loop.course = course._replace(state=course.state._replace(sharing=sharing))

    def learn(self) -> None:
        loop, shown = self.loop, len(self.loop.course.windows)
        self.bar.stage("Training", loop.goal, loop.course.steps)
        with interrupts.deferred(), ExitStack() as stack:
            if self.board:
                writer = self.board.SummaryWriter(str(self.folder / "tensorboard"))
                stack.callback(writer.close)
            due = self._save()
            try:
                for _ in loop.run(self.held_out.allow if self.held_out else None):
                    self.bar.reach(loop.course.steps, loop.goal)
                    for window in loop.course.windows[shown:]:
                        self.bar.say(metrics.status(loop.learner, window))
                        row = metrics.metrics(loop.learner, window) if self.board else {}
                        for name, value in row.items():
                            writer.add_scalar(name.replace(": ", "/", 1), value, window.steps)
                        shown += 1
                    interrupts.poll()
                    due = self._save() if time.perf_counter() > due else due
            except BaseException:
                with contextlib.suppress(RunError):  # The first cause is the one to report.
                    self._save()
                raise
            self._save()

    def _save(self) -> float:
        """Returns when to save next."""
        started, learner, course = time.perf_counter(), self.loop.learner, self.loop.course
        checkpoint.save(self.folder, self.spec, learner, course)
        if rows := [metrics.metrics(learner, window) for window in course.windows]:
            write(self.folder / run_folder.METRICS, as_csv(rows))
        return started + max(_SAVE_EVERY, (time.perf_counter() - started) / _SAVING_SHARE)

    def conclude(self) -> Report:
        from tailbound.runs.page import write_page

        started, folder, learner = time.perf_counter(), self.folder, self.loop.learner
        self.bar.stage("Choosing")
        chosen, steps = choose(self.loop, self.selector.result())
        policy = stored.Policy(learner.layout.teams, chosen.actors)
        write(folder / stored.FILE_NAME, policy.to_bytes())
        training = self.loop.course.seconds + time.perf_counter() - started

        policy = stored.load_policy(folder)  # What is judged is the file that ships.
        episodes = check_episodes(self.spec, self.judged)
        number, path = run_folder.claim_check(folder, f"{policy.digest} on {episodes} episodes")
        report, measured = run_check(
            self.spec, self.judged, self.checker.result(), policy, number, episodes, self.bar
        )
        report.env_steps, report.folder = self.loop.course.steps + steps, folder
        report.seconds = {"compile": self.compile_seconds, "train": training} | report.seconds
        multipliers = dict(
            zip(metrics.row_names(learner), chosen.multipliers.tolist(), strict=True)
        )
        for limit in report.limits:
            limit.multiplier = multipliers.get(limit.name)
        if self.free:
            report.prices = {a: self.free.returns[a] - own for a, own in report.returns.items()}
        if self.spec.train.sharing:
            report.sharing = dict(zip(report.returns, chosen.sharing.tolist(), strict=True))
        self.bar.stage("Reporting")
        write_page(self.spec, self.judged, report, measured, self.loop.course.windows)
        report.save(folder / run_folder.REPORT)
        report.save(path)
        return report
