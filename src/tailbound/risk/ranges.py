"""With no range, no sample can bound a mean or a CVaR. So ask which ranges would show it.

The bound need not grow with the range at every point. So ranges are tried on a fixed ladder, from
the highest value seen upwards, and a rung counts only if all under it do. The true range has one
rung just above it, and a wrong `met` needs that one test to err. Choosing a range after seeing the
answer therefore costs no further error.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailbound.risk.bounds import Betting
from tailbound.risk.constraints import Constraint, Evidence
from tailbound.risk.limits import Limit
from tailbound.risk.samples import sample_range, signal_end

Ends = tuple[float | None, float | None]  # None where an end is open

_REMEDY = (
    "If that holds, add the signal's range = [low, high] to the limit and run again with --resume, "
    "which trains nothing"
)
_RUNG = 1.05  # the factor between two rungs' distances from the limit
_FIRST_RUNG = 0.01  # of the gap between the estimate and the limit
_ROUNDING = 0.02  # the share of the room over the highest value seen that a round number may lose


@dataclass(frozen=True)
class Widest:
    """The widest range under which one component's evidence shows its limit to be met."""

    constraint: Constraint
    evidence: Evidence
    error: float
    extremes: tuple[float, float]  # of the raw signal

    @property
    def _components(self) -> int:
        return len(self.constraint.signals[self.constraint.limit.events[0].signal].components)

    def _rung_over(self, highest: float) -> float:
        ceiling = self.constraint.ceiling
        if not ceiling < highest < math.inf:
            return highest
        return ceiling + _RUNG ** math.ceil(math.log(highest - ceiling, _RUNG))

    @cached_property
    def _crossing(self) -> tuple[float, float]:
        """Of the highest possible sample: the last rung that shows the limit, and the next."""
        constraint, (costs, alpha) = self.constraint, self.evidence
        limit, ceiling = constraint.limit, constraint.ceiling
        side, horizon = limit.sides[0], constraint.horizon
        seen = sample_range(limit, side, self.extremes, self._components, horizon)[1]
        shown = ceiling if seen <= ceiling else -math.inf
        if math.isinf(seen) or not costs.weights.any() or costs.estimate >= ceiling:
            return shown, seen
        betting, first = Betting(costs, self.error), _FIRST_RUNG * (ceiling - costs.estimate)
        room = self._rung_over(max(seen, ceiling + first)) - ceiling
        while room > 0 and betting.refutes(ceiling, constraint.cost_of(ceiling + room, alpha)):
            shown, room = ceiling + room, room * _RUNG
        return shown, ceiling + room

    def upper(self, highest: float) -> float:
        """The bound under a range that was chosen afterwards, and allows samples up to this."""
        (shown, failed), constraint = self._crossing, self.constraint
        if highest <= shown:
            bound = constraint.upper(self.evidence, self._rung_over(highest), self.error)
            return min(bound, constraint.ceiling)
        rungs = (failed, self._rung_over(highest))
        bounds = [constraint.upper(self.evidence, rung, self.error) for rung in rungs]
        return max(*bounds, math.nextafter(constraint.ceiling, math.inf))

    @property
    def worst_seen(self) -> float:
        """As a single value on the limit's side, where higher is worse."""
        limit = self.constraint.limit
        return sample_range(
            limit.model_copy(update={"per": "step"}), limit.sides[0], self.extremes, 1, 1
        )[1]

    def worst_allowed(self) -> float | None:
        """The same of the widest range, as a round number. None if no range would do."""
        constraint, shown = self.constraint, self._crossing[0]
        if not math.isfinite(shown):
            return None
        end = signal_end(constraint.limit, shown, self._components, constraint.horizon)
        if (spare := end - self.worst_seen) <= 0:
            return self.worst_seen
        digits = -math.floor(math.log10(_ROUNDING * spare))
        return round((math.ceil(end * 10**digits) - 1) / 10**digits, digits)


def range_needed(widest: Widest) -> tuple[Ends | None, str]:
    """The widest range of the raw signal, and the sentence that asks for one."""
    limit = widest.constraint.limit
    event, end = limit.events[0], widest.worst_allowed()
    if end is None:
        return None, (
            f"no range of {event.signal} would show it met on these episodes; it needs a range, "
            "and more episodes or a safer policy"
        )
    low, high = (_finite(e) for e in widest.constraint.signals[event.signal].range)
    centre = event.deviation_from
    if limit.change or isinstance(centre, tuple):
        low, high = _ends_allowing(limit, end, widest.extremes)
        return (low, high), (
            f"met if {event.signal} can never leave {low:,.10g} to {high:,.10g}; it ran from "
            f"{widest.extremes[0]:,.4g} to {widest.extremes[1]:,.4g}. {_REMEDY}"
        )
    if centre is not None:
        distance = f"{event.signal}'s distance from {centre:.10g}"
        low, high, claim = centre - end, centre + end, f"{distance} can never pass"
    elif limit.sign > 0:
        high, claim = end, f"{event.signal} can never pass"
    else:
        low, claim = -end, f"{event.signal} can never fall below"
    worst = "highest" if limit.sign > 0 else "lowest"
    return (low, high), (
        f"met if {claim} {limit.sign * end + 0.0:,.10g}; the {worst} seen is "
        f"{limit.sign * widest.worst_seen + 0.0:,.4g}. {_REMEDY}"
    )


def _ends_allowing(limit: Limit, end: float, seen: tuple[float, float]) -> tuple[float, float]:
    """A range of the raw signal that keeps each value to `end`."""
    centres = np.atleast_1d(limit.events[0].deviation_from or 0.0)
    if not limit.change:
        return float(centres.max() - end), float(centres.min() + end)
    middle, reach = sum(seen) / 2, (end - float(abs(centres).max())) / 2
    return middle - reach, middle + reach


def _finite(end: float) -> float | None:
    return end if math.isfinite(end) else None
