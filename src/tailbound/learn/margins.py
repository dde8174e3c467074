"""How far inside a limit a policy must be for the check to show it."""

import math
from typing import NamedTuple

from tailbound.arrays import Array, namespace
from tailbound.learn.settings import Plan
from tailbound.risk.constraints import Constraint

_SURE = 2.0  # standard errors by which a chosen policy should clear the check's interval
_AIM = 2.7  # more, so that the final policy usually does
_WANDER = 2.0  # how far training strays from its target, in step spreads over batches
_OTHER_SCENARIOS = 2.0  # the margin's factor when the check does not use training's options


class Margin(NamedTuple):
    """`spread` is always the standard deviation of the risk as one episode measures it."""

    constraint: Constraint
    plan: Plan
    check_episodes: int
    error: float
    same_scenarios: bool

    def _width(self, spread: Array, known_from: float, standard_errors: float) -> Array:
        """The check's interval, plus the noise of the check and of our own knowledge."""
        evidence = -math.log(self.error) / self.check_episodes
        noise = math.sqrt(1 / known_from + 1 / self.check_episodes)
        reach = max(self.constraint.worst_cost - self.constraint.ceiling, 0)
        width = (math.sqrt(2 * evidence) + standard_errors * noise) * spread
        width += reach * evidence if math.isfinite(reach) else 0
        return width * (1 if self.same_scenarios else _OTHER_SCENARIOS)

    def target(self, spread: Array, step_spread: Array) -> Array:
        """The risk that training aims at. It gives up at most half the room under the limit."""
        ceiling, fixed = self.constraint.ceiling, self.constraint.limit.margin
        if fixed is not None:
            return 0 * spread + (ceiling - fixed)
        episodes = self.plan.steps / self.constraint.horizon
        width = self._width(spread, episodes / 10 + self.plan.selection_episodes, _AIM)
        width += _WANDER * step_spread * self.plan.batch / episodes
        room = ceiling - self.constraint.span[0]
        return ceiling - namespace(spread).minimum(width, room / 2 if room > 0 else math.inf)

    def shortfall(self, risk: float, spread: float, episodes: int) -> float:
        """How far a measured risk is from being safely shown. It is negative if it is."""
        asked = (self.constraint.limit.margin or 0) - _SURE * spread / math.sqrt(episodes)
        return risk + max(self._width(spread, episodes, _SURE), asked) - self.constraint.ceiling
