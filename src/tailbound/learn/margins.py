"""How far inside a limit a policy must be for the check to show it."""

import math
from typing import NamedTuple

from tailbound.arrays import Array, namespace
from tailbound.risk.constraints import Constraint

_SURE = 2.0  # standard errors by which a chosen policy should clear the check's interval
_AIM = 3.0  # more, so that most candidates do
_WANDER = 0.004  # how far a trained policy strays from its target, in the cost's spread
_OTHER_SCENARIOS = 2.0  # the margin's factor when the check does not use training's options


class Margin(NamedTuple):
    """Each width is a multiple of `spread`, the risk's standard deviation among episodes."""

    ceiling: float
    most: float  # half the room between the ceiling and the least possible risk
    fixed: float | None
    interval: float  # the check's interval...
    offset: float  # ...and the part of it that the range adds, whatever the spread
    noise: float  # the standard error of selection and check together

    @classmethod
    def of(
        cls, constraint: Constraint, selection: int, check: int, error: float, same_scenarios: bool
    ) -> "Margin":
        evidence, factor = -math.log(error), 1 if same_scenarios else _OTHER_SCENARIOS
        room = constraint.ceiling - constraint.span[0]
        reach = max(constraint.worst_cost - constraint.ceiling, 0)
        return cls(
            constraint.ceiling,
            room / 2 if room > 0 else math.inf,
            constraint.limit.margin,
            factor * math.sqrt(2 * evidence / check),
            factor * reach * evidence / check if math.isfinite(reach) else 0,
            factor * math.sqrt(1 / selection + 1 / check),
        )

    def target(self, spread: Array, cost_spread: Array) -> Array:
        """The risk that training aims at."""
        if self.fixed is not None:
            return 0 * spread + (self.ceiling - self.fixed)
        width = (self.interval + _AIM * self.noise) * spread + self.offset + _WANDER * cost_spread
        return self.ceiling - namespace(spread).minimum(width, self.most)

    def shortfall(self, risk: float, spread: float) -> float:
        """How far a risk measured in selection is from being safely shown. Negative if it is."""
        needed = (self.interval + _SURE * self.noise) * spread + self.offset
        asked = (self.fixed or 0) - _SURE * self.noise * spread
        return risk + max(needed, asked) - self.ceiling
