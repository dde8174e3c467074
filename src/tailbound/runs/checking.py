"""Judge a saved policy, a user's controllers or a log."""

import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, overload

from tailbound.core.errors import InputError
from tailbound.core.files import write
from tailbound.core.spreadsheet import as_csv
from tailbound.policy.stored import Policy, load_policy
from tailbound.risk.binding import bind
from tailbound.risk.verdicts import error_for_each
from tailbound.rollout.actors import ControllerActor
from tailbound.runs import folder as run_folder
from tailbound.runs import settling
from tailbound.runs.budgets import episodes_for
from tailbound.runs.comparing import baselines_of, compared, find_controller
from tailbound.runs.prepared import Checked, PreparedCheck
from tailbound.runs.provenance import changes_since, load_history, stored_spec
from tailbound.runs.report.later import list_later_checks
from tailbound.runs.report.record import Report
from tailbound.runs.spec import Spec, SpecLike, load_spec
from tailbound.runs.task import Task, TaskFactory

TABLE = "checks.csv"
_MOST_VARIED = 1_000


@overload
def check(run: SpecLike | None = None, *, vary: None = None, **others: Any) -> Report: ...
@overload
def check(
    run: SpecLike | None = None, *, vary: Mapping[str, Sequence[Any]], **others: Any
) -> list[Report]: ...
def check(  # type: ignore[misc]
    run: SpecLike | None = None,
    *,
    episodes: float | None = None,
    spec: SpecLike | None = None,
    controller: Any = None,
    log: Any = None,
    overrides: Mapping[str, Any] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    out: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    env: Any = None,
    progress: bool = False,
) -> Report | list[Report]:
    """Judge the policy in `run` again, under its own spec or another, and record that in `run`.

    Every check uses up part of the run's chance of error, so a later one has wider bounds. A spec
    that only adds the range that the latest check asked for settles that check instead.

    With a `controller` or a `log`, judge that instead. `run` may then be a spec, and nothing is
    recorded in it. A controller is a function or its `module:function`, and several may come in a
    list or by name. They play the episodes that the run's report rests on. A log is a path, a
    DataFrame, or arrays by name.

    `vary` gives values for keys of the spec, and a list of reports comes back, one for each
    combination. `out` is a new folder for the report and its page.
    """
    path = Path(run) if isinstance(run, str | os.PathLike) else None
    if log is not None and (controller is not None or episodes is not None):
        raise InputError("a log is judged whole, and takes no controller and no episodes.")
    policy = load_policy(path) if path and controller is None and log is None else None
    folder = path.absolute() if path and path.is_dir() else None
    own = folder and (load_spec(folder / run_folder.SPEC) if spec else stored_spec(folder))
    if not (source := spec or own or run) or (controller is None and log is None and not policy):
        raise InputError("check needs a run folder, or a spec with a controller or a log.")
    fixed: dict[str, Any] = {} if episodes is None else {"check.episodes": episodes}
    # Under another spec a run keeps its seed, on which the numbering of its checks rests.
    fixed |= {"train.seed": own.train.seed} if own else {}
    settings = [{**(overrides or {}), **varied} for varied in _combinations(vary or {})]
    specs = [_changed(source, changes | fixed) for changes in settings]
    if out is not None:
        run_folder.require_unused(out := Path(out).absolute())

    reports = []
    with run_folder.locked(out) if out else nullcontext():
        for number, (used, changes) in enumerate(zip(specs, settings, strict=True), 1):
            place = out and (out / str(number) if vary else out)
            with TaskFactory.opened(progress, env, scheduler) as factory:
                job = _Job(
                    factory,
                    used,
                    folder,
                    changes,
                    place,
                    episodes is not None or "check.episodes" in changes,
                    len(specs),
                )
                if log is not None:
                    reports.append(job.of_log(log))
                elif path and policy:
                    reports.append(job.of_policy(policy).model_copy(update={"folder": path}))
                else:
                    reports.append(job.of_controllers(controller, source))
            if out and vary:
                write(out / TABLE, as_csv([_row(n, own) for n, own in enumerate(reports, 1)]))
    return reports[0] if vary is None else reports


def _combinations(vary: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    if not 0 < math.prod(map(len, vary.values())) <= _MOST_VARIED:
        raise InputError(f"vary needs from 1 to {_MOST_VARIED:,} combinations of values.")
    return [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]


def _changed(source: SpecLike, changes: Mapping[str, Any]) -> Spec:
    """An option that is set for this check wins over the spec's own `check.options`."""
    spec = load_spec(source, changes)
    hidden = {
        k: v
        for k, v in spec.env.options.items()
        if k in spec.check.options and f"env.options.{k}" in changes
    }
    return load_spec(spec, {"check.options": spec.check.options | hidden}) if hidden else spec


def _row(number: int, report: Report) -> dict[str, Any]:
    settings = {
        k: v if isinstance(v, int | float) else str(v) for k, v in report.check.settings.items()
    }
    row = {"folder": number, **settings, "verdict": report.verdict}
    for limit in report.limits:
        row |= {
            f"{limit.name}: {key}": getattr(limit, key)
            for key in ("verdict", "estimate", "lower", "upper")
        }
    return row | {"total return": sum(report.returns.values()) if report.returns else None}


class _Job(NamedTuple):
    factory: TaskFactory
    spec: Spec
    run: Path | None
    settings: Mapping[str, Any]  # that were changed for this check
    out: Path | None
    sized: bool  # whether the number of episodes was asked for in the call
    variants: int  # of the call, each of which is one more chance of a wrong `met`

    def of_policy(self, policy: Policy) -> Report:
        started, (factory, spec, run, *_) = time.perf_counter(), self
        assert run is not None
        baselines_of(spec)
        prepared = PreparedCheck.of_policy(factory, spec, policy, run)
        if not (self.out or self.sized) and (settled := _settled(spec, prepared.task, policy, run)):
            list_later_checks(run)
            return settled
        seconds = {"compile": time.perf_counter() - started}
        number, path = run_folder.claim_check(run)
        checked = self._noted(prepared.run(factory.bar, number, policy))
        checked.report.seconds = seconds | checked.report.seconds
        if (run / run_folder.REPORT).exists():
            checked.report.check.changed = changes_since(Report.load(run), spec, prepared.task)
        checked.save(path)
        list_later_checks(run)
        checked = compared(prepared, checked, factory.bar, own_rules=bool(self.out))
        checked.report.save(path)
        return self._written(checked)

    def of_controllers(self, given: Any, source: SpecLike) -> Report:
        factory, spec, run, *_ = self
        named = _by_name(given)
        (subject, first), *others = (
            (n, find_controller(c, spec, source)) for n, c in named.items()
        )
        task, actor = factory.task(spec, for_check=True), ControllerActor(first)
        record = Report.load(run).check if run and (run / run_folder.REPORT).exists() else None
        episodes = spec.check.episodes or (
            record.episodes if record else episodes_for(spec, task, actor)
        )
        episodes = episodes if self.sized else task.collector.affordable(actor, episodes)
        number = record.number if record else 1
        # Each controller is one more chance of a wrong `met`.
        error = error_for_each(spec.check.confidence, number, task.constraints)
        # Where the run's check stopped depended on these very episodes.
        error = min(error, record.error_for_each_bound if record else 1)
        error /= len(named) * self.variants
        player, history = task.collector.player(actor, episodes), load_history(run) if run else None
        prepared = PreparedCheck(
            spec, task, actor, player, episodes, history, bool(record or others), error
        )
        checked = self._noted(prepared.run(factory.bar, number))
        checked = compared(prepared, checked, factory.bar, subject, dict(others), bool(self.out))
        return self._written(checked)

    def of_log(self, source: Any) -> Report:
        from tailbound.evaluate.logged import judge_log
        from tailbound.rollout.logs.episodes import read_log

        started, spec = time.perf_counter(), self.spec
        if not spec.limits:
            raise InputError("the spec has no limits to judge the log on.")
        self.factory.bar.stage("Reading")
        log = read_log(source, list(dict.fromkeys(n for own in spec.limits for n in own.signals)))
        constraints = bind(spec.limits, log.signals, len(log.outcomes.acting))
        evaluation = judge_log(
            log, constraints, error_for_each(spec.check.confidence, 1, constraints) / self.variants
        )
        record: dict[str, Any] = {"number": 1, "env": None, "options": {}, "policy": None}
        checked = Checked.of(spec, evaluation, log.agents, started, log=log.table.name, **record)
        return self._written(self._noted(checked))

    def _noted(self, checked: Checked) -> Checked:
        checked.report.check.settings = json.loads(json.dumps(self.settings, default=str))
        return checked

    def _written(self, checked: Checked) -> Report:
        if self.out:
            from tailbound.runs.report.page import write_page

            self.factory.bar.stage("Reporting")
            self.out.mkdir(exist_ok=True)
            checked.report.folder = self.out
            checked.report.save(self.out / run_folder.REPORT)
            write_page(checked)
        return checked.report


def _by_name(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    listed = given if isinstance(given, list | tuple) else [given]
    names = [c if isinstance(c, str) else getattr(c, "__name__", type(c).__name__) for c in listed]
    if not names:
        raise InputError("the list of controllers is empty.")
    return {
        f"{name} ({place + 1})" if names.count(name) > 1 else name: controller
        for place, (name, controller) in enumerate(zip(names, listed, strict=True))
    }


def _settled(spec: Spec, task: Task, policy: Policy, folder: Path) -> Report | None:
    """The latest check, if the spec only adds a range to it."""
    path = run_folder.check_path(folder, run_folder.latest_check(folder))
    if not settling.evidence_path(path).exists():
        return None
    record = run_folder.settled_path(path)
    latest = Report.read(record if record.exists() else path)
    same = latest.check.policy == policy.digest and not changes_since(latest, spec, task)
    if not same or latest.check.ranges == settling.ranges_of(task.constraints):
        return None
    if spec.check.episodes not in (None, latest.check.episodes):
        return None
    if settled := settling.settle(spec, task, latest, path):
        settled.save(record)
    return settled
