"""Judge a saved policy on fresh episodes."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tailbound.errors import InputError
from tailbound.learn.compiled import Evaluator, Purpose
from tailbound.learn.episodes import Outcomes
from tailbound.learn.measurement import measure
from tailbound.policy.stored import Policy, TeamLayout, load_policy
from tailbound.risk.sizing import default_episodes, require_room
from tailbound.risk.verdicts import error_for_each, judge, overall
from tailbound.runs import folder as run_folder
from tailbound.runs.progress import Bar
from tailbound.runs.report import CheckRecord, Report
from tailbound.runs.spec import Spec, SpecLike, load_spec
from tailbound.runs.task import EnvLike, Task, build_task


def check(
    run: str | os.PathLike[str],
    *,
    episodes: float | None = None,
    spec: SpecLike | None = None,
    env: EnvLike | None = None,
    progress: bool = False,
) -> Report:
    """Judge the policy in `run` again, under its own spec or another, and record that in `run`.

    Every check uses up part of the run's chance of error, so a later one has wider bounds.
    """
    started, folder = time.perf_counter(), Path(run)
    policy = load_policy(folder)
    own = load_spec(folder / run_folder.SPEC)
    used = load_spec(spec or own, {} if episodes is None else {"check.episodes": episodes})
    with Bar(progress) as bar:
        bar.stage("Compiling")
        task = build_task(used, env, for_check=True)
        require_fit(policy.teams, task)
        count = check_episodes(used, task)
        evaluator = task.simulator.evaluator(policy.networks, count)()
        seconds = {"compile": time.perf_counter() - started}
        number, path = run_folder.claim_check(folder)
        report = run_check(used, task, evaluator, policy, own.train.seed, number, count, bar)
    report.seconds, report.folder = seconds | report.seconds, folder
    save_report(path, report)
    return report


def check_episodes(spec: Spec, task: Task) -> int:
    layout, error = task.layout, error_for_each(spec.check.confidence, 1, task.constraints)
    episodes = spec.check.episodes or default_episodes(
        task.constraints, layout.horizon * len(layout.agents), error
    )
    require_room(task.constraints, episodes)
    return episodes


def require_fit(teams: Sequence[TeamLayout], task: Task) -> None:
    """The check's simulator must have the agents and spaces that the policy was made for."""
    if len(teams) != len(task.layout.teams):
        raise InputError(
            f"the policy has {len(teams)} teams, and the simulator {len(task.layout.teams)}."
        )
    for ours, theirs in zip(teams, task.layout.teams, strict=True):
        for key, value in ours.describe().items():
            if value != (other := theirs.describe()[key]):
                raise InputError(
                    f"the policy does not fit the check's simulator: its {key} is {value}, "
                    f"and the simulator's {other}."
                )


def run_check(
    spec: Spec,
    task: Task,
    evaluator: Evaluator,
    policy: Policy,
    seed: int,
    number: int,
    episodes: int,
    bar: Bar,
) -> Report:
    started = time.perf_counter()
    bar.stage("Checking", episodes)

    def chunks() -> Iterator[Outcomes]:
        done = 0
        purpose = Purpose.CHECK + number
        for chunk in evaluator.outcomes(policy.networks, seed, purpose, episodes, "in the check"):
            done += chunk.rewards.shape[-1]
            bar.reach(done)
            yield chunk

    measured = measure(task.constraints, chunks())
    error = error_for_each(spec.check.confidence, number, task.constraints)
    limits = [
        result
        for constraint, samples in zip(task.constraints, measured.samples, strict=True)
        for result in judge(constraint, samples, error)
    ]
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
        ),
        seconds={"check": time.perf_counter() - started},
    )


def save_report(path: Path, report: Report) -> None:
    run_folder.write(path, (report.model_dump_json(indent=2) + "\n").encode())
