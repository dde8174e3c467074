"""From a measurement, and what was found of its premises, to each limit's result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tailbound.evaluate.measurement import Measurement
from tailbound.evaluate.premises import Findings
from tailbound.risk.constraints import Constraint
from tailbound.risk.verdicts import LimitResult, judge_row, standing
from tailbound.rollout.trajectories import Outcomes

_HOPE = 2  # times its budget, up to which a check goes on though it looks too small


class Evaluation(NamedTuple):
    limits: list[LimitResult]
    measured: Measurement
    found: Findings
    constraints: Sequence[Constraint]  # as they were measured
    error: float  # the chance with which each bound may be wrong
    episode: Callable[[int], Outcomes] | None = None  # gives one again, by its number


def as_measured(constraints: Sequence[Constraint], longest: int) -> list[Constraint]:
    """A bound needs the most that an episode can weigh: that of the longest that it covers."""
    return [replace(constraint, horizon=longest) for constraint in constraints]


def judge_all(
    constraints: Sequence[Constraint],
    measured: Measurement,
    found: Findings,
    error: float,
    number: int,
) -> Evaluation:
    constraints = _covering(constraints, measured, found)
    places = [(n, i) for n, own in enumerate(constraints) for i in range(len(own.components))]
    results = []
    for (limit, index), (constraint, samples) in zip(
        places, measured.rows(constraints), strict=True
    ):
        extremes = measured.extremes.get(constraint.limit.events[0].signal)
        premises = found.premises(constraint)._replace(extremes=extremes)
        results.append(result := judge_row(constraint, index, samples, error, number, premises))
        if measured.blames:
            result.why = measured.blames[limit].why(index, samples, found.names)
    return Evaluation(results, measured, found, constraints, error)


def _covering(
    constraints: Sequence[Constraint], measured: Measurement, found: Findings
) -> list[Constraint]:
    found.longest = max(found.longest, measured.lengths[1])
    found.gaps |= measured.gaps
    return as_measured(constraints, max(found.longest_possible or 0, found.longest))


def worth_going_on(
    constraints: Sequence[Constraint],
    measured: Measurement,
    found: Findings,
    error: float,
    budget: int | None,
) -> bool:
    """Before a check's usual size, unless all is clear. After it, if its `budget` may settle it."""
    rows = measured.rows(_covering(constraints, measured, found))
    if budget is None:
        # Drawn one at a time, since the first that is unclear decides.
        clear = (standing(constraint, samples, error) for constraint, samples in rows)
        return not all(own.verdict != "undecided" and own.readable for own in clear)
    if any(found.premises(constraint).doubt for constraint in constraints):
        return False
    standings = [standing(constraint, samples, error) for constraint, samples in rows]
    if any(own.verdict == "not met" for own in standings):
        return False
    return any(own.needed and own.needed <= _HOPE * budget for own in standings)
