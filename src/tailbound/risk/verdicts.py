"""From fresh episodes to `met`, `not met` or `undecided`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from tailbound.core.arrays import Array
from tailbound.core.errors import RunError
from tailbound.risk.blame import Why
from tailbound.risk.bounds import faultless_upper
from tailbound.risk.constraints import Constraint, Later
from tailbound.risk.limits import Event, Limit
from tailbound.risk.measures import cvar
from tailbound.risk.ranges import Ends, Widest, range_needed
from tailbound.risk.samples import Samples, component, sample_weights

Verdict = Literal["met", "not met", "undecided"]

_READABLE = 0.1  # a standard error, as a share of the estimate or the limit


class Tail(BaseModel):
    """How bad one side of a limit gets, in the signal's units."""

    of: str
    side: Literal["highest", "lowest"]
    level: float
    cvar: float
    worst: float


class NewScenarios(BaseModel):
    """The bounds for scenarios like those checked, with each scenario as one sample."""

    scenarios: int
    verdict: Verdict
    estimate: float | None
    lower: float | None
    upper: float | None
    scenarios_needed: int | None  # about how many would settle it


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
    met_within: Ends | None = None  # with no range, the widest under which it would be met
    new_scenarios: NewScenarios | None = None
    why: Why | None = None


class Premises(NamedTuple):
    """What a check found of the assumptions under a limit's bounds."""

    covers: str = ""  # the end of the limit's words, where they hold for a part of the task only
    doubt: str | None = None  # what rules out `met`, and what would settle it
    independent: bool = True  # without which there are no bounds at all
    extremes: tuple[float, float] | None = None  # of the raw signal
    firsts: Array | None = None  # one episode of each scenario, where those were new to the policy


class _Bounds(NamedTuple):
    """In the standard form, where higher is worse."""

    estimate: float = math.nan
    lower: float = -math.inf
    upper: float = math.inf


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


def judge(
    constraint: Constraint,
    samples: Samples,
    error: float,
    check_number: int = 1,
    premises: Premises = Premises(),  # noqa: B008 - it cannot change
) -> list[LimitResult]:
    """A result for each component, from the counted samples of finished episodes."""
    return [
        judge_row(constraint, index, component(samples, index), error, check_number, premises)
        for index in range(len(constraint.components))
    ]


class Standing(NamedTuple):
    """Of one row, part of the way through a check."""

    verdict: Verdict
    readable: bool  # whether its estimate is precise enough to report
    needed: int | None  # about how many episodes would settle it, if it is undecided and any could


def standing(constraint: Constraint, samples: Samples, error: float) -> Standing:
    bounds = _bounds(constraint, samples, error)
    if math.isnan(bounds.estimate):
        return Standing("undecided", False, None)
    verdict, seen = verdict_on(*bounds[1:], constraint.ceiling), _episodes(constraint, samples)
    noise = constraint.risk(samples).residuals.std() / math.sqrt(seen)
    size = max(
        abs(bounds.estimate), abs(constraint.ceiling), abs(bounds.estimate - constraint.ceiling)
    )
    open_ = verdict == "undecided" and constraint.bounded
    needed = _needed(constraint, bounds, seen, error, 1) if open_ else None
    return Standing(verdict, bool(noise <= _READABLE * size), needed)


def _episodes(constraint: Constraint, samples: Samples) -> int:
    return samples.values.shape[-1] + constraint.later.episodes


def judge_row(
    constraint: Constraint,
    index: int,
    samples: Samples,
    error: float,
    number: int,
    premises: Premises,
) -> LimitResult:
    limit, bounds = constraint.limit, _bounds(constraint, samples, error)
    label, episodes = constraint.components[index], _episodes(constraint, samples)
    note = "the signal was never reported" if math.isnan(bounds.estimate) else premises.doubt
    if note:
        bounds = _Bounds(bounds.estimate, bounds.lower if premises.independent else -math.inf)
    verdict = verdict_on(bounds.lower, bounds.upper, constraint.ceiling)
    within = needed = new = None
    if verdict == "undecided" and not (note or constraint.bounded):
        extremes = premises.extremes or (-math.inf, math.inf)
        widest = Widest(constraint, constraint.evidence(samples), error, extremes)
        within, note = range_needed(widest)
    elif verdict == "undecided" and not note:
        # The next check is stricter.
        stricter = math.log(error * number / (number + 2)) / math.log(error)
        needed = _needed(constraint, bounds, episodes, error, stricter)
    if premises.firsts is not None:
        firsts = samples.of(premises.firsts[premises.firsts < samples.values.shape[-1]])
        new = _new_scenarios(replace(constraint, later=Later()), firsts, error)
        new.verdict = "undecided" if premises.doubt and new.verdict == "met" else new.verdict

    own = limit.of_component(index) if label else limit
    subjects = [_subject(constraint, own, event, label) for event in own.events]
    violating = constraint.violations(samples).any(0).sum() + constraint.later.violating
    lower, upper = shown_ends(constraint, bounds.lower, bounds.upper)
    return LimitResult(
        name=constraint.row_name(label),
        words=own.words(subjects) + premises.covers,
        kind=limit.kind,
        per=limit.per or "step",
        relation=limit.relation,
        bound=limit.bound,
        verdict=verdict,
        estimate=_finite(constraint.shown(bounds.estimate)),
        lower=lower,
        upper=upper,
        approximate=not constraint.bounded,
        tails=_tails(constraint, samples),
        episodes_with_violation=float(violating / episodes),
        note=note,
        episodes_needed=needed,
        met_within=within,
        new_scenarios=new,
    )


def _bounds(constraint: Constraint, samples: Samples, error: float) -> _Bounds:
    if not np.isfinite(samples.values).all():
        raise RunError(f"the value of '{constraint.name}' is not finite.")
    if not sample_weights(constraint.limit, samples).any():
        return _Bounds()
    estimate = constraint.risk(samples).estimate
    lower, upper = constraint.interval(samples, error)
    lower, ceiling = min(lower, estimate), constraint.ceiling
    if lower - ceiling <= np.finfo(samples.values.dtype).eps * abs(ceiling):
        lower = min(lower, ceiling)  # A signal that stays on the line is not over it.
    return _Bounds(estimate, lower, max(upper, estimate))


def _new_scenarios(constraint: Constraint, samples: Samples, error: float) -> NewScenarios:
    bounds, count = _bounds(constraint, samples, error), samples.values.shape[-1]
    verdict = verdict_on(bounds.lower, bounds.upper, constraint.ceiling)
    lower, upper = shown_ends(constraint, bounds.lower, bounds.upper)
    return NewScenarios(
        scenarios=count,
        verdict=verdict,
        estimate=_finite(constraint.shown(bounds.estimate)),
        lower=lower,
        upper=upper,
        scenarios_needed=(
            _needed(constraint, bounds, count, error, 1) if verdict == "undecided" else None
        ),
    )


def shown_ends(constraint: Constraint, lower: float, upper: float) -> Ends:
    """Bounds on the risk, in the user's terms."""
    ends = [_finite(constraint.shown(end)) for end in (lower, upper)][:: constraint.limit.sign]
    return ends[0], ends[1]


def _needed(
    constraint: Constraint, bounds: _Bounds, seen: int, error: float, stricter: float
) -> int | None:
    """About how many samples would clear the gap, with room for their noise.

    The part of the width that even faultless samples leave falls as 1/n, and the rest as 1/√n.
    """
    gap = constraint.ceiling - bounds.estimate
    width = bounds.upper - bounds.estimate if gap > 0 else bounds.estimate - bounds.lower
    if not (abs(gap) > 0 and math.isfinite(width)):
        return None
    reach = constraint.worst_cost - bounds.estimate if gap > 0 else 0
    linear = min(width, reach * faultless_upper(seen, error))
    root, linear = math.sqrt(2) * (width - linear), 1.25 * linear
    factor = ((root + math.sqrt(root**2 + 4 * abs(gap) * linear)) / (2 * abs(gap))) ** 2
    return int(float(f"{seen * stricter * factor:.2g}"))


def _tails(constraint: Constraint, samples: Samples) -> list[Tail]:
    tails = []
    later = np.broadcast_to(constraint.later.highest, len(samples.values))
    for side, highest, values, known in zip(constraint.limit.sides, later, *samples, strict=True):
        weights = sample_weights(constraint.limit, Samples(values[None], known[None]))
        if weights.any():
            tails.append(
                Tail(
                    of=constraint.limit.quantity(side),
                    side="highest" if side.sign > 0 else "lowest",
                    level=constraint.tail_level,
                    cvar=side.sign * cvar(values, constraint.tail_level, weights),
                    worst=side.sign * float(max(values[known].max(), highest)),
                )
            )
    return tails


def _subject(constraint: Constraint, limit: Limit, event: Event, label: str) -> str:
    subject = limit.subject(event, label)
    if label or len(constraint.signals[event.signal].components) == 1:
        return "the " * bool(limit.window or limit.change) + subject
    return f"the {'summed' if limit.over == 'sum' else 'worst'} {subject}"


def _finite(value: float) -> float | None:
    return float(value) + 0.0 if math.isfinite(value) else None
