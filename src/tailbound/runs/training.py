"""From a spec to a finished run folder."""

import json
import os
import platform
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tailbound.learn.compiled import Evaluator, Purpose
from tailbound.learn.learner import Learner
from tailbound.learn.loop import Loop, Window
from tailbound.learn.margins import Margin
from tailbound.learn.measurement import Measurement, measure
from tailbound.learn.selection import choose
from tailbound.learn.settings import make_plan
from tailbound.policy import stored
from tailbound.risk.sizing import require_settleable
from tailbound.risk.verdicts import error_for_each
from tailbound.runs import folder as run_folder
from tailbound.runs.checking import check_episodes, require_fit, run_check, save_report
from tailbound.runs.progress import Bar
from tailbound.runs.report import Report
from tailbound.runs.spec import Spec, SpecLike, load_spec
from tailbound.runs.task import EnvLike, Task, build_task


def train(
    spec: SpecLike,
    out: str | os.PathLike[str] | None = None,
    *,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    env: EnvLike | None = None,
    progress: bool = False,
) -> Report:
    """Train a policy for each agent, judge it, and write the run folder.

    `spec` is a path, a dictionary or a `Spec`. `env` stands in for `env.name`: an environment, or
    a function that makes one from the options. Without `out` the run goes below `runs/`.
    """
    started = time.perf_counter()
    stem = Path(spec).stem if isinstance(spec, str | os.PathLike) else "run"
    spec = load_spec(spec, {**(overrides or {}), **({} if seed is None else {"train.seed": seed})})
    if env is not None:
        # A later check must not take the simulator that the spec names for the one trained on.
        spec = spec.model_copy(update={"env": spec.env.model_copy(update={"name": None})})
    if out is not None:
        run_folder.require_unused(Path(out))

    with Bar(progress) as bar:
        bar.stage("Compiling")
        task = build_task(spec, env, for_check=False)
        judged = build_task(spec, env, for_check=True) if spec.check.options else task
        spec, learner = _plan(spec, task, judged)
        full_spec = spec.to_toml()
        loop, selector, checker = _compile(spec, learner, task, judged)
        loop.look()
        folder = run_folder.unused_folder(stem) if out is None else Path(out)
        run_folder.claim(folder, full_spec)
        run_folder.write(folder / run_folder.VERSIONS, _versions(task))

        compiled = time.perf_counter()
        bar.stage("Training", loop.goal)
        for window in loop.run():
            bar.reach(loop.steps)
            if window:
                run_folder.append_metrics(folder, _metrics(task, window, compiled))
                bar.say(_status(task, window))
        bar.stage("Choosing")
        chosen, steps = choose(learner, loop.windows, lambda w: _try(learner, selector, w))
        policy = stored.Policy(task.layout.teams, chosen.actors)
        run_folder.write(folder / stored.FILE_NAME, policy.to_bytes())
        seconds = {"compile": compiled - started, "train": time.perf_counter() - compiled}

        # What is judged is the file that ships.
        policy, (number, path) = stored.load_policy(folder), run_folder.claim_check(folder)
        episodes = check_episodes(spec, judged)
        report = run_check(spec, judged, checker, policy, spec.train.seed, number, episodes, bar)

    report.env_steps, report.seconds, report.folder = (
        loop.steps + steps,
        seconds | report.seconds,
        folder,
    )
    multipliers = dict(zip(_row_names(task), chosen.multipliers.tolist(), strict=True))
    for limit in report.limits:
        limit.multiplier = multipliers.get(limit.name)
    save_report(path, report)
    save_report(folder / run_folder.REPORT, report)
    return report


def _plan(spec: Spec, task: Task, judged: Task) -> tuple[Spec, Learner]:
    """The spec with every default filled in, and its learner."""
    layout = task.layout
    require_fit(layout.teams, judged)
    episodes = check_episodes(spec, judged)
    error = error_for_each(spec.check.confidence, 1, judged.constraints)
    require_settleable(judged.constraints, episodes, error)
    plan = make_plan(spec.train, layout.horizon, layout.teams, len(task.simulator.devices))
    same_scenarios = task.options == judged.options
    margins = [
        Margin(constraint, plan, episodes, error, same_scenarios) for constraint in task.constraints
    ]
    checking = spec.check.model_copy(update={"episodes": episodes})
    full = spec.model_copy(update={"train": plan.settings, "check": checking})
    return full, Learner(layout, task.simulator.signals, task.constraints, margins, plan)


def _compile(
    spec: Spec, learner: Learner, task: Task, judged: Task
) -> tuple[Loop, Evaluator, Evaluator]:
    """Each program compiles while the next is traced."""
    state, episodes = learner.start(spec.train.seed), learner.plan.selection_episodes
    with ThreadPoolExecutor() as pool:
        selector = checker = pool.submit(task.simulator.evaluator(state.actors, episodes))
        if judged is not task:
            checker = pool.submit(judged.simulator.evaluator(state.actors, episodes))
        program = task.simulator.trainer(learner, state)()
        return Loop(learner, program, state), selector.result(), checker.result()


def _try(learner: Learner, selector: Evaluator, window: Window) -> Measurement:
    """All candidates play the same episodes, which makes them easier to tell apart."""
    plan, during = learner.plan, "while choosing the policy"
    chunks = selector.outcomes(
        window.actors, plan.settings.seed, Purpose.SELECT, plan.selection_episodes, during
    )
    return measure(learner.constraints, chunks)


def _row_names(task: Task) -> list[str]:
    return [c.row_name(label) for c in task.constraints for label in c.components]


def _metrics(task: Task, window: Window, started: float) -> dict[str, float]:
    """Each heading starts with a word of ours, so a spreadsheet never takes one for a formula."""
    row = {"steps": window.steps, "seconds": round(time.perf_counter() - started, 3)}
    row |= {f"return: {a}": r for a, r in zip(task.layout.agents, window.returns, strict=True)}
    owners = [c for c in task.constraints for _ in c.components]
    for index, (name, constraint) in enumerate(zip(_row_names(task), owners, strict=True)):
        row[f"estimate: {name}"] = constraint.shown(window.risks[index])
        row[f"target: {name}"] = constraint.shown(window.targets[index])
        row[f"multiplier: {name}"] = window.multipliers[index]
    return row


def _status(task: Task, window: Window) -> str:
    status = f"return {window.returns.sum():.4g}"
    if task.constraints:
        first = task.constraints[0]
        status += f", {first.limit.kind} {first.shown(window.risks[0]):.4g}"
    return status


def _versions(task: Task) -> bytes:
    devices = task.simulator.devices
    versions = {name: version(name) for name in ("tailbound", "jax", "jaxlib", "numpy", "scipy")}
    machine = {"python": platform.python_version(), "system": platform.platform()}
    hardware = {"device": devices[0].device_kind, "devices": len(devices)}
    return (json.dumps({"format": 1} | versions | machine | hardware, indent=2) + "\n").encode()
