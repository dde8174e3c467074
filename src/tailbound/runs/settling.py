"""Keep a check's evidence on the limits with no range, and settle them once a range is given."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tailbound.core.errors import InputError
from tailbound.core.tensors import pack, unpack
from tailbound.evaluate.judging import Evaluation
from tailbound.risk.bounds import Average, Sums
from tailbound.risk.constraints import Constraint, Evidence, Later, by_row
from tailbound.risk.ranges import Ends, Widest, range_needed
from tailbound.risk.verdicts import (
    LimitResult,
    NewScenarios,
    overall,
    shown_ends,
)
from tailbound.runs.report.record import Report
from tailbound.runs.spec import Spec
from tailbound.runs.task import Task

FORMAT = 1


def evidence_path(check: Path) -> Path:
    return check.with_suffix(".safetensors")


def ranges_of(constraints: Sequence[Constraint]) -> dict[str, Ends]:
    def end(value: float) -> float | None:
        return value if math.isfinite(value) else None

    watched = {name: c.signals[name].range for c in constraints for name in c.limit.signals}
    return {name: (end(low), end(high)) for name, (low, high) in watched.items()}


def _question(spec: Spec) -> str:
    """All of a spec that a check's episodes and verdict depend on, but for the ranges."""
    env = spec.env.model_dump(exclude={"folder", "python", "timeout", "files"})
    limits = [limit.without_ranges().model_dump(exclude={"margin"}) for limit in spec.limits]
    return str((env, limits, spec.check.model_dump(exclude={"episodes", "baselines"})))


def packed_evidence(spec: Spec, evaluation: Evaluation) -> bytes | None:
    """For each row that only lacks a range. None if there is no such row."""
    limits, measured, found, constraints, *_ = evaluation
    tensors, alphas = dict[str, Any](), {}
    for row, (constraint, samples) in enumerate(measured.rows(constraints)):
        if limits[row].met_within is None:
            continue
        parts = {f"{row}": constraint.evidence(samples)}
        if found.firsts is not None:
            firsts = samples.of(found.firsts[found.firsts < samples.values.shape[-1]])
            parts[f"{row} new"] = replace(constraint, later=Later()).evidence(firsts)
        for name, ((totals, weights, _, later), alphas[name]) in parts.items():
            own = {"totals": totals, "weights": weights, "later": np.array(later, float)}
            tensors |= {f"{name} {key}": array for key, array in own.items()}
    header = {
        "format": FORMAT,
        "question": _question(spec),
        "alphas": {name: float(alpha) for name, alpha in alphas.items()},
        "extremes": measured.extremes,
        "spans": [c.span[1] if c.bounded else None for c in constraints],
    }
    return pack(header, tensors) if tensors else None


def settle(spec: Spec, task: Task, report: Report, check: Path) -> Report | None:
    """The report under the spec's ranges. None if they ask for more than the evidence holds."""
    if not evidence_path(check).exists():
        return None
    header, tensors = unpack(evidence_path(check), FORMAT)
    constraints, ranges = (
        task.evaluator.as_measured(report.check.longest or 0),
        ranges_of(task.constraints),
    )
    changed = {name for name, ends in ranges.items() if ends != report.check.ranges.get(name)}
    if header["question"] != _question(spec) or not changed <= header["extremes"].keys():
        return None
    if any(s not in (None, c.span[1]) for s, c in zip(header["spans"], constraints, strict=True)):
        return None
    _require_inside(constraints, header["extremes"])

    def widest(constraint: Constraint, name: str) -> Widest:
        costs = Average(
            tensors[f"{name} totals"],
            tensors[f"{name} weights"],
            constraint.heaviest,
            Sums(*tensors[f"{name} later"].tolist()),
        )
        extremes = header["extremes"][constraint.limit.events[0].signal]
        evidence = Evidence(costs, header["alphas"][name])
        return Widest(constraint, evidence, report.check.error_for_each_bound, extremes)

    settled = report.model_copy(deep=True)
    for row, (constraint, result) in enumerate(
        zip(by_row(constraints), settled.limits, strict=True)
    ):
        if f"{row}" in header["alphas"]:
            _bound(result, own := widest(constraint, f"{row}"))
            result.approximate = not constraint.bounded
            result.note = None if result.verdict == "met" else range_needed(own)[1]
            if result.new_scenarios and result.new_scenarios.verdict != "not met":
                _bound(result.new_scenarios, widest(constraint, f"{row} new"))
    settled.verdict = overall(result.verdict for result in settled.limits)
    settled.check.ranges = ranges
    return settled


def _bound(result: LimitResult | NewScenarios, widest: Widest) -> None:
    constraint = widest.constraint
    upper = widest.upper(constraint.span[1]) if constraint.bounded else math.inf
    result.verdict = "met" if upper <= constraint.ceiling else "undecided"
    lower, upper_end = shown_ends(constraint, -math.inf, upper)
    if constraint.limit.sign > 0:
        result.upper = upper_end
    else:
        result.lower = lower


def _require_inside(constraints: Sequence[Constraint], extremes: dict[str, Any]) -> None:
    for name, seen in extremes.items():
        low, high = constraints[0].signals[name].range
        # Single precision may round a value that lies on an end to just outside it.
        if seen[0] < low - 1e-7 * abs(low) or seen[1] > high + 1e-7 * abs(high):
            raise InputError(
                f"the range [{low:.10g}, {high:.10g}] of '{name}' is not true: in the check it ran "
                f"from {seen[0]:.6g} to {seen[1]:.6g}."
            )
