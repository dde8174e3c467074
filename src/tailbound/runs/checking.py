"""Judge a saved policy, or a user's controller, on fresh episodes."""

import json
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailbound.envs.base import Rule
from tailbound.errors import InputError
from tailbound.learn.episodes import Outcomes
from tailbound.learn.measurement import Measurement, measure
from tailbound.learn.simulator import Evaluator, Purpose
from tailbound.policy.stored import Policy, load_policy
from tailbound.risk.verdicts import LimitResult, error_for_each, judge, overall
from tailbound.runs import folder as run_folder
from tailbound.runs.planning import check_episodes, require_fit
from tailbound.runs.progress import Bar
from tailbound.runs.report import CheckRecord, Report
from tailbound.runs.spec import Spec, SpecLike, load_spec
from tailbound.runs.task import Task, Workshop
from tailbound.simulators.episode import Function

_CONTROLLED_AGENT_STEPS = 500_000  # by default, where Python is called from a compiled rollout
_OPEN_ENDED = "a rare, far longer episode could hide; state env.horizon to make the bound exact"


def check(
    run: SpecLike | None = None,
    *,
    episodes: float | None = None,
    spec: SpecLike | None = None,
    controller: Any = None,
    scheduler: str | None = None,
    env: Any = None,
    progress: bool = False,
) -> Report:
    """Judge the policy in `run` again, under its own spec or another, and record that in `run`.

    Every check uses up part of the run's chance of error, so a later one has wider bounds.

    With a `controller`, a function or its `module:function`, judge that instead. `run` may then
    be a spec. It plays the episodes that the run's report rests on, and nothing is recorded.
    """
    path = Path(run) if isinstance(run, str | os.PathLike) else None
    policy = load_policy(path) if path and controller is None else None
    folder = path if path and path.is_dir() else None
    own = folder and load_spec(folder / run_folder.SPEC)
    if not (source := spec or own or run) or (controller is None and policy is None):
        raise InputError("check needs a run folder, or a controller and a spec.")
    changes = {} if episodes is None else {"check.episodes": episodes}
    # Under another spec a run keeps its seed, on which the numbering of its checks rests.
    used = load_spec(source, changes | ({"train.seed": own.train.seed} if own else {}))

    with Workshop.opened(progress, env, scheduler) as workshop:
        if policy and folder:
            return _check_policy(workshop, used, policy, folder)
        function = _find(controller, used, source)
        return _check_controller(workshop, used, function, folder, sized=episodes is not None)


def _check_policy(workshop: Workshop, spec: Spec, policy: Policy, folder: Path) -> Report:
    started, task = time.perf_counter(), workshop.task(spec, for_check=True)
    episodes = check_episodes(spec, task)
    require_fit(policy.teams, task)
    evaluator = task.simulator.evaluator(policy.networks, episodes)
    seconds = {"compile": time.perf_counter() - started}
    number, path = run_folder.claim_check(folder)
    report, _ = run_check(spec, task, evaluator, policy, number, episodes, workshop.bar)
    report.seconds, report.folder = seconds | report.seconds, folder
    report.save(path)
    return report


def _check_controller(
    workshop: Workshop, spec: Spec, controller: Function, folder: Path | None, sized: bool
) -> Report:
    task = workshop.task(spec, for_check=True)
    episodes = check_episodes(spec, task)
    if task.env and not sized and not isinstance(controller.load(), Rule):
        each = task.layout.horizon * len(task.layout.agents)
        episodes = min(episodes, max(_CONTROLLED_AGENT_STEPS // each, 100))
    finished = folder and (folder / run_folder.REPORT).exists()
    number = Report.load(folder).check.number if folder and finished else 1
    evaluator = task.simulator.controlled(controller, episodes)
    return run_check(spec, task, evaluator, None, number, episodes, workshop.bar)[0]


def _find(controller: Any, spec: Spec, source: SpecLike) -> Function:
    """Beside the spec first, and then where the command runs."""
    if not isinstance(controller, str):
        return Function(None, given=controller)
    module = controller.partition(":")[0].partition(".")[0]
    beside = Path(source).absolute().parent if isinstance(source, str | os.PathLike) else None
    folders = [Path(folder) for folder in (spec.env.folder, beside, Path.cwd()) if folder]
    holds = (f for f in folders if (f / f"{module}.py").exists() or (f / module).is_dir())
    return Function(controller, str(next(holds, folders[0])))


def run_check(
    spec: Spec,
    task: Task,
    evaluator: Evaluator,
    policy: Policy | None,
    number: int,
    episodes: int,
    bar: Bar,
) -> tuple[Report, Measurement]:
    started = time.perf_counter()
    bar.stage("Checking", episodes)

    def chunks() -> Iterator[Outcomes]:
        done, actors, purpose = 0, policy.networks if policy else None, Purpose.CHECK + number
        for chunk in evaluator(actors, spec.train.seed, purpose, episodes, "in the check"):
            done += chunk.rewards.shape[-1]
            bar.reach(done)
            yield chunk

    measured = measure(task.constraints, chunks())
    error = error_for_each(spec.check.confidence, number, task.constraints)
    limits = judge_all(task, measured, error, number)
    return Report(
        verdict=overall(limit.verdict for limit in limits),
        env_steps=0,
        limits=limits,
        returns=dict(zip(task.layout.agents, measured.returns.tolist(), strict=True)),
        check=CheckRecord(
            number=number,
            episodes=episodes,
            confidence=spec.check.confidence,
            error_for_each_bound=error,
            env=spec.env.name,
            options=json.loads(json.dumps(task.options, default=str)),
            policy=policy.digest if policy else None,
            scope=task.layout.scope,
        ),
        seconds={"check": time.perf_counter() - started},
    ), measured


def judge_all(task: Task, measured: Measurement, error: float, number: int) -> list[LimitResult]:
    """An exact bound needs the longest that an episode could be, which is not always known."""
    longest, known = measured.lengths[1], task.layout.longest
    open_ended = known is None or longest > known
    results = []
    for constraint, samples in zip(task.constraints, measured.samples, strict=True):
        constraint = replace(constraint, horizon=max(constraint.horizon, longest))
        for result in judge(constraint, samples, error, number):
            limit = constraint.limit
            by_length = limit.per_step or (limit.per == "episode_sum" and limit.kind != "chance")
            if open_ended and by_length and not result.approximate:
                result.approximate, result.note = True, result.note or _OPEN_ENDED
            results.append(result)
    return results
