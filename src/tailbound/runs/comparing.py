"""Other controllers on a check's own episodes, and their paired differences from its subject."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailbound.core.progress import Bar
from tailbound.envs.python.factory import FunctionRef
from tailbound.evaluate.judging import Evaluation
from tailbound.risk.bounds import half_width
from tailbound.risk.verdicts import overall
from tailbound.rollout.actors import ControllerActor
from tailbound.runs.prepared import Checked, PreparedCheck
from tailbound.runs.provenance import holds_module
from tailbound.runs.report.record import Comparison, Estimate
from tailbound.runs.spec import Spec, SpecLike
from tailbound.runs.task import Task

LEARNED = "learned"
_GLANCE = 500  # episodes for a simulator's own rule, unless it may be the better one


def find_controller(controller: Any, spec: Spec, source: SpecLike) -> FunctionRef:
    """Beside the spec first, and then where the command runs."""
    if not isinstance(controller, str):
        return FunctionRef(None, given=controller)
    beside = Path(source).absolute().parent if isinstance(source, str | os.PathLike) else None
    folders = [Path(folder) for folder in (spec.env.folder, beside, Path.cwd()) if folder]
    holds = (folder for folder in folders if holds_module(folder, controller))
    return FunctionRef(controller, str(next(holds, folders[0])))


def baselines_of(spec: Spec) -> dict[str, FunctionRef]:
    """They are loaded now, so that a slip in a name costs no training."""
    found = {name: find_controller(name, spec, spec) for name in spec.check.baselines or ()}
    for baseline in () if spec.env.python else found.values():
        baseline.load()
    return found


def _own_rules(task: Task) -> dict[str, ControllerActor]:
    rules = task.env_spec.baselines if task.constraints else {}
    return {name: ControllerActor(FunctionRef(None, given=rule)) for name, rule in rules.items()}


def prepare_rules(task: Task) -> None:
    """A fault in one shows again when it is played, where it cannot cost the run."""
    for actor in _own_rules(task).values():
        task.collector.player(actor, _GLANCE)


def compared(
    prepared: PreparedCheck,
    checked: Checked,
    bar: Bar,
    subject: str = LEARNED,
    controllers: Mapping[str, FunctionRef] = {},
    own_rules: bool = False,
) -> Checked:
    """With further `controllers`, the spec's baselines, and maybe the simulator's `own_rules`."""
    everything, task = checked.report.check.episodes, prepared.task
    rivals = {
        name: prepared.beside(
            checked, ControllerActor(function), None if name in controllers else everything, bar
        )
        for name, function in {**baselines_of(prepared.spec), **controllers}.items()
        if name != subject
    }
    for name, actor in (_own_rules(task) if own_rules else {}).items():
        if any(given.endswith(f":{name}") for given in (subject, *rivals)):
            continue
        rivals[name] = own = prepared.beside(checked, actor, _GLANCE, bar)
        if own.measured.episodes < everything and _may_be_better(own, checked.evaluation):
            rivals[name] = prepared.beside(checked, actor, everything, bar)
    if rivals:
        everyone = {subject: checked.evaluation} | rivals
        common = min(own.measured.episode_returns.shape[1] for own in everyone.values())
        checked.report.comparisons = [
            _comparison(name, own, checked.evaluation, common, name not in (subject, *controllers))
            for name, own in everyone.items()
        ]
    return checked._replace(rivals=rivals)


def _totals(evaluation: Evaluation, episodes: int) -> Any:
    return evaluation.measured.episode_returns[:, :episodes].sum(0)


def _may_be_better(rule: Evaluation, subject: Evaluation) -> bool:
    episodes = rule.measured.episode_returns.shape[1]
    earns_more = _totals(rule, episodes).mean() > _totals(subject, episodes).mean()
    return earns_more and overall(limit.verdict for limit in rule.limits) == "undecided"


def _comparison(
    name: str, own: Evaluation, first: Evaluation, episodes: int, baseline: bool
) -> Comparison:
    totals = _totals(own, episodes)
    differences = totals - _totals(first, episodes)
    errors = [
        float(half_width(values)) if episodes > 1 else None for values in (totals, differences)
    ]
    return Comparison(
        name=name,
        baseline=baseline,
        verdict=overall(limit.verdict for limit in own.limits),
        limits=[Estimate(**limit.model_dump()) for limit in own.limits],
        episodes=episodes,
        total=totals.mean(),
        total_error=errors[0],
        difference=differences.mean(),
        difference_error=errors[1],
    )
