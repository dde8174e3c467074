"""From fresh episodes to `met`, `not met` or `undecided`."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from tailbound.errors import RunError
from tailbound.risk.constraints import Constraint
from tailbound.risk.limits import Event
from tailbound.risk.measures import cvar
from tailbound.risk.samples import Samples, sample_weights

Verdict = Literal["met", "not met", "undecided"]


class Tail(BaseModel):
    """How bad one side of a limit gets, in the signal's units."""

    of: str
    side: Literal["highest", "lowest"]
    level: float
    cvar: float
    worst: float


class LimitResult(BaseModel):
    """The verdict on one limit, or on one component with `over = "each"`."""

    name: str
    words: str
    kind: str
    per: str
    relation: Literal["at_most", "at_least"]
    bound: float
    verdict: Verdict
    estimate: float | None  # None if the signal was never reported
    lower: float | None  # None where nothing can be said
    upper: float | None
    approximate: bool
    tails: list[Tail]
    episodes_with_violation: float
    note: str | None = None
    episodes_needed: int | None = None  # about how many would settle an undecided limit
    multiplier: float | None = None


def error_for_each(
    confidence: float, check_number: int, constraints: Sequence[Constraint]
) -> float:
    return allowed_error(confidence, check_number, sum(len(c.components) for c in constraints))


def allowed_error(confidence: float, check_number: int, bounds: int) -> float:
    """The chance of error that one bound may use.

    Check k gets `1 / (k (k + 1))` of the run's allowance, which sums to 1 over any number of
    checks, and shares it equally among all limits and components.
    """
    return (1 - confidence) / (check_number * (check_number + 1)) / max(bounds, 1)


def verdict_on(lower: float, upper: float, ceiling: float) -> Verdict:
    return "met" if upper <= ceiling else "not met" if lower > ceiling else "undecided"


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "not met" if "not met" in found else "undecided" if "undecided" in found else "met"


def component(samples: Samples, index: int) -> Samples:
    return Samples(*(part[:, :, index : index + 1] for part in samples))


def judge(
    constraint: Constraint, samples: Samples, error: float, check_number: int = 1
) -> list[LimitResult]:
    """A result for each component, from the counted samples of independent, finished episodes."""
    if not np.isfinite(samples.values).all():
        raise RunError(f"the value of '{constraint.name}' is not finite.")
    return [
        _judge(constraint, label, component(samples, index), error, check_number)
        for index, label in enumerate(constraint.components)
    ]


def _judge(
    constraint: Constraint, label: str, samples: Samples, error: float, number: int
) -> LimitResult:
    limit, estimate, lower, upper = constraint.limit, math.nan, -math.inf, math.inf
    note: str | None = "the signal was never reported"
    if sample_weights(limit, samples).any():
        estimate = constraint.risk(samples).estimate
        lower, upper, doubt = constraint.interval(samples, error)
        lower, upper, note = min(lower, estimate), max(upper, estimate), None
        if doubt and lower <= constraint.ceiling:
            upper = math.inf
            note = f"{doubt}, so a rare spike could hide in it; give the signal a range"

    verdict, needed = verdict_on(lower, upper, constraint.ceiling), None
    if verdict == "undecided" and not note:
        gap = constraint.ceiling - estimate
        width = upper - estimate if gap > 0 else estimate - lower
        needed = _episodes_needed(samples.values.shape[-1], width, abs(gap), error, number)

    ends = [_finite(constraint.shown(end)) for end in (lower, upper)][:: limit.sign]
    subjects = [_subject(constraint, event, label) for event in limit.events]
    return LimitResult(
        name=constraint.row_name(label),
        words=limit.words(subjects),
        kind=limit.kind,
        per=limit.per or "step",
        relation=limit.relation,
        bound=limit.bound,
        verdict=verdict,
        estimate=_finite(constraint.shown(estimate)),
        lower=ends[0],
        upper=ends[1],
        approximate=not math.isfinite(constraint.span[1]),
        tails=_tails(constraint, samples),
        episodes_with_violation=float(constraint.violations(samples).any(0).mean()),
        note=note,
        episodes_needed=needed,
    )


def _episodes_needed(seen: int, width: float, gap: float, error: float, number: int) -> int | None:
    """Enough for the next check, which is stricter, to clear the gap with room for its noise."""
    if not (gap > 0 and math.isfinite(width)):
        return None
    stricter = math.log(error * number / (number + 2)) / math.log(error)
    return int(float(f"{2 * seen * stricter * (width / gap) ** 2:.2g}"))


def _tails(constraint: Constraint, samples: Samples) -> list[Tail]:
    tails = []
    for side, values, known in zip(constraint.limit.sides, *samples, strict=True):
        weights = sample_weights(constraint.limit, Samples(values[None], known[None]))
        if weights.any():
            tails.append(
                Tail(
                    of=side.event.quantity(),
                    side="highest" if side.sign > 0 else "lowest",
                    level=constraint.tail_level,
                    cvar=side.sign * cvar(values, constraint.tail_level, weights),
                    worst=side.sign * float(values[known].max()),
                )
            )
    return tails


def _subject(constraint: Constraint, event: Event, label: str) -> str:
    if label:
        return event.model_copy(update={"signal": f"{event.signal}[{label}]"}).quantity()
    if len(constraint.signals[event.signal].components) == 1:
        return event.quantity()
    return f"the {'summed' if constraint.limit.over == 'sum' else 'worst'} {event.quantity()}"


def _finite(value: float) -> float | None:
    return float(value) + 0.0 if math.isfinite(value) else None
