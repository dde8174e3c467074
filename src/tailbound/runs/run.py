"""One run: train with checkpoints, choose a policy, check it, and write all of that down."""

import contextlib
import platform
import time
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tailbound.core import interrupts
from tailbound.core.errors import InputError, RunError, import_extra
from tailbound.core.files import write, write_json
from tailbound.core.spreadsheet import as_csv
from tailbound.evaluate.measurement import measure
from tailbound.learn.loop import TrainingState
from tailbound.learn.selection import Prospect
from tailbound.learn.settings import Ending
from tailbound.learn.trainer import ComingPlayer, Trainer
from tailbound.policy import stored
from tailbound.policy.fitting import fitted
from tailbound.rollout.actors import PolicyActor
from tailbound.rollout.collector import Episodes, Player, Stream
from tailbound.rollout.history import History
from tailbound.runs import checkpoint
from tailbound.runs import folder as run_folder
from tailbound.runs.budgets import episodes_for, training_seconds
from tailbound.runs.comparing import baselines_of, compared, prepare_rules
from tailbound.runs.planning import expected_time, new_history, plan_run, too_slow_to_show
from tailbound.runs.prepared import Checked, PreparedCheck
from tailbound.runs.provenance import save_history
from tailbound.runs.report import metrics
from tailbound.runs.report.record import Report
from tailbound.runs.spec import Spec
from tailbound.runs.start import Start
from tailbound.runs.task import Task, TaskFactory
from tailbound.workers.devices import claim_devices

_SAVE_EVERY = 2.0  # seconds, or longer where saving would take over its share of the time
_SAVING_SHARE = 0.02


class _Chosen(NamedTuple):
    """What the report says of the policy's training."""

    steps: int
    seconds: float
    multipliers: Mapping[str, float | None]
    sharing: dict[str, float] | None
    probably_within: bool
    ending: Ending | None

    @classmethod
    def of(cls, report: Report) -> _Chosen:
        multipliers = {limit.name: limit.multiplier for limit in report.limits}
        return cls(
            report.env_steps,
            report.seconds["train"],
            multipliers,
            report.sharing,
            report.probably_within,
            report.ending,
        )


@dataclass
class Run:
    factory: TaskFactory
    spec: Spec  # with every choice made
    folder: Path
    judged: Task
    history: History
    trainer: Trainer
    checker: Player
    compile_seconds: float
    start: Start | None
    free: Report | None = None  # of the same run without limits

    @classmethod
    def prepare(
        cls,
        factory: TaskFactory,
        asked: Spec,
        folder: Path,
        saved: checkpoint.Checkpoint | None,
        extended: bool,
        history: History | None,
    ) -> Run:
        """Everything that can be refused is refused here, before anything is written."""
        started, background = time.perf_counter(), factory.background
        factory.bar.stage("Compiling")
        if asked.train.tensorboard:
            import_extra("tensorboardX")
        if (start := Start.of(asked, folder, bool(saved))) and start.policy:
            factory.suit(start.policy.teams)
        factory.inner_state = history is None or history.inner_state
        baselines_of(asked)
        task, judged = factory.tasks(asked)
        asked = start.fitted(asked, task) if start else asked
        if history is None:
            history = new_history(asked, task)
            history = start.inherited(asked, history) if start else history
        spec, learner = plan_run(asked, task, judged, history, saved and saved.segmented)
        spec.to_toml(folder)  # which refuses options that no file can hold
        if extended or not saved:
            for warning in (*judged.evaluator.forewarnings(), *too_slow_to_show(judged, learner)):
                factory.bar.tell(warning)
        learner, state = saved.restore(learner) if saved else (learner, TrainingState.init(learner))
        if (forecast := expected_time(task, judged, learner, state.steps)) and not state.ended:
            factory.bar.announce(forecast)
        state = start.state(learner, task, state) if start and not saved else state
        state = state._replace(ended=state.ended and not extended)
        other = None if judged.collector is task.collector else judged.env_spec
        like = PolicyActor(fitted(state.learner.params, task.env_spec.teams, judged.env_spec.teams))
        trainer = Trainer.prepare(task.collector, learner, state, background, other)
        checker = ComingPlayer(judged.collector, like, learner.plan.selection_episodes, background)

        def compile_players() -> None:
            for player in filter(None, (trainer.player, trainer.held_out, checker)):
                player.start()
            background.submit(prepare_rules, judged)

        # Where training leaves a core free they wait for that, and do not hold up its compiler.
        if not (core_free := learner.plan.devices < len(claim_devices(spec.train.cores))):
            compile_players()
        with factory.turn():
            trainer.loop.first_batch()
        if core_free:
            compile_players()
        # Matplotlib is slow to load. Any sooner, it would add to the compiler's peak of memory.
        background.submit(import_module, "tailbound.runs.report.page")
        spent = time.perf_counter() - started
        trainer.loop.seconds = training_seconds(spec, judged, spent)
        return cls(factory, spec, folder, judged, history, trainer, checker, spent, start)

    def open(self) -> None:
        self.spec.save_frames(self.folder)
        write(self.folder / run_folder.SPEC, self.spec.to_toml(self.folder).encode())
        packages, devices = (
            ("tailbound", "jax", "jaxlib", "numpy", "scipy"),
            claim_devices(self.spec.train.cores),
        )
        versions = {"format": 1} | {name: version(name) for name in packages}
        machine = {"python": platform.python_version(), "system": platform.platform()}
        hardware = {"device": devices[0].device_kind, "devices": len(devices)}
        write_json(self.folder / run_folder.VERSIONS, versions | machine | hardware)
        if self.start:
            self.start.keep(self.folder)

    def compare_with(self, free: Report) -> None:
        self.free, loop = free, self.trainer.loop
        if self.spec.train.sharing == "even":
            episodes = max(loop.learner.plan.selection_episodes, free.check.episodes // 4)
            which = Episodes(self.spec.train.seed, Stream.STUDY, episodes, "without limits")
            chunks = self.trainer.player(PolicyActor(stored.load_policy(free.folder).params), which)
            returns, learner = measure((), chunks).returns.astype(np.float32), loop.state.learner
            sharing = learner.sharing._replace(free_returns=returns[:, None])
            loop.state = loop.state._replace(learner=learner._replace(sharing=sharing))

    def train(self) -> None:
        loop, bar, board = self.trainer.loop, self.factory.bar, None
        shown, due = len(loop.state.windows), 0.0

        def on_progress(state: TrainingState) -> None:
            nonlocal shown, due
            bar.reach(state.steps, loop.goal)
            for window in state.windows[shown:]:
                bar.say(metrics.status(loop.learner, window))
                if board:
                    for name, value in metrics.table(loop.learner, state.windows)[shown].items():
                        board.add_scalar(name.replace(": ", "/", 1), value, window.steps)
                shown += 1
            interrupts.poll()
            due = self._save() if time.perf_counter() > due else due

        bar.stage("Training", loop.goal, loop.state.steps)
        with interrupts.deferred(), contextlib.ExitStack() as stack:
            if self.spec.train.tensorboard:
                writer = import_extra("tensorboardX").SummaryWriter(
                    str(self.folder / "tensorboard")
                )
                board = stack.enter_context(writer)
            due = self._save()
            try:
                loop.train(on_progress)
            except BaseException:
                with contextlib.suppress(RunError):  # The first cause is the one to report.
                    self._save()
                raise
            self._save()

    def _save(self) -> float:
        """Returns when to save next."""
        started, learner, state = (
            time.perf_counter(),
            self.trainer.loop.learner,
            self.trainer.loop.state,
        )
        save_history(self.folder, self.history)  # first, so that it never knows less
        checkpoint.save(self.folder, self.spec, learner, state)
        if rows := metrics.table(learner, state.windows):
            write(self.folder / run_folder.METRICS, as_csv(rows))
        return started + max(_SAVE_EVERY, (time.perf_counter() - started) / _SAVING_SHARE)

    def conclude(self, kept: Report | None = None) -> Report:
        """With the report that was `kept` until now, its policy is judged again as it is."""
        folder, spec, judged = self.folder, self.spec, self.judged
        chosen = _Chosen.of(kept) if kept else self._choose()
        policy = stored.load_policy(folder)  # What is judged is the file that ships.
        actor = PolicyActor(policy.fitted(judged.env_spec.teams))
        episodes = episodes_for(spec, judged, actor)
        write(folder / run_folder.SPEC, spec.to_toml(folder).encode())
        self._save()
        plan = f"{policy.digest} on {episodes} episodes of {judged.fingerprint.digest}"
        number, path = run_folder.claim_check(folder, plan)
        prepared = PreparedCheck(spec, judged, actor, self.checker, episodes, self.history)
        checked = prepared.run(self.factory.bar, number, policy)
        report = checked.report
        report.env_steps, report.sharing, report.folder = chosen.steps, chosen.sharing, folder
        report.seconds = {"compile": self.compile_seconds, "train": chosen.seconds} | report.seconds
        for limit in report.limits:
            limit.multiplier = chosen.multipliers.get(limit.name)
        if self.free:
            report.prices = {a: self.free.returns[a] - own for a, own in report.returns.items()}
        report.probably_within, report.ending = chosen.probably_within, chosen.ending
        report.gain = self.start.gain(prepared, checked, self.factory.bar) if self.start else None
        report.save(folder / run_folder.REPORT)
        checked.save(path)
        try:
            checked = compared(prepared, checked, self.factory.bar, own_rules=True)
        except (InputError, RunError) as error:  # A baseline's fault must not cost the run.
            self.factory.bar.tell(f"the baselines are left out, since {error}")
        for own in (folder / run_folder.REPORT, path) if report.comparisons else ():
            report.save(own)
        self._draw(checked)
        return report

    def _choose(self) -> _Chosen:
        started, learner, state = (
            time.perf_counter(),
            self.trainer.loop.learner,
            self.trainer.loop.state,
        )
        self.factory.bar.stage("Choosing")
        start = self.start and self.start.policy
        chosen, prospect, steps = self.trainer.select(start.params if start else None)
        save_history(self.folder, self.history)
        policy = stored.Policy(learner.env_spec.teams, chosen.params)
        write(self.folder / stored.FILE_NAME, policy.to_bytes())
        sharing = dict(zip(policy.agents, chosen.sharing.tolist(), strict=True))
        return _Chosen(
            state.steps + steps,
            state.seconds + time.perf_counter() - started,
            dict(zip(metrics.row_names(learner), chosen.multipliers.tolist(), strict=True)),
            sharing if self.spec.train.sharing else None,
            prospect == Prospect.PROBABLY_WITHIN,
            self.trainer.loop.budget.ending,
        )

    def _draw(self, checked: Checked) -> None:
        """The verdict is safe by now, and no fault in a picture may cost it."""
        from tailbound.runs.report.page import write_page, write_verdicts

        self.factory.bar.stage("Reporting")
        try:
            write_verdicts(self.spec, checked.report)
            loop = self.trainer.loop
            write_page(
                checked,
                loop.state.windows,
                metrics.row_names(loop.learner),
                metrics.table(loop.learner, loop.state.windows),
            )
        except Exception as error:
            self.factory.bar.tell(f"{run_folder.PAGE} lacks its pictures: {error!r}.")
