"""How far inside a limit a policy must be for the check to show it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tailbound.core.arrays import Array, namespace, ratio
from tailbound.learn.plan import Plan
from tailbound.risk.constraints import Constraint

_SURE = 2.0  # standard errors by which a chosen policy should clear the check's interval
_AIM = 2.7  # more, so that the final policy usually does
ALLOWED = _SURE / _AIM  # the share of an allowance that a chosen policy must keep
_WANDER = 2.0  # how far training strays from its target, in step standard deviations over batches
_OTHER_SCENARIOS = 2.0  # the margin's factor when the check does not use training's options
_UNSTATED_REACH = 10  # standard deviations past the limit, for a range that is added later


class ComingCheck(NamedTuple):
    """What training knows of the check."""

    size: Callable[[int], int]  # its episodes, given how long they are
    error: float
    same_scenarios: bool


class Aim(NamedTuple):
    """The risk that training aims at, as numbers that a compiled program can be given."""

    ceiling: Any
    most: float  # that the margin may be
    most_if_unsigned: float = math.inf  # while no sample has been under zero
    fixed: float = 0.0
    by_std: float = 0.0
    by_step_std: float = 0.0
    by_weight: float = 0.0  # divided by an episode's usual weight: short ones show less

    def target(
        self, std: Array, step_std: Array, weight: Array, allowance: Array, signed: Array
    ) -> Array:
        width = self.fixed + self.by_std * std + self.by_step_std * step_std
        width += ratio(self.by_weight * (weight > 0), weight) + allowance
        xp = namespace(std)
        most = xp.minimum(self.most, xp.where(signed > 0, math.inf, self.most_if_unsigned))
        return self.ceiling - xp.minimum(width, most)


class Margin(NamedTuple):
    """`std` is always the standard deviation of the risk as one episode measures it."""

    constraint: Constraint
    plan: Plan
    check: ComingCheck
    episodes: int  # of the check

    def _width(self, known_from: float, standard_errors: float) -> tuple[float, float]:
        """The check's interval and the noise, as a multiple of `std` and a constant.

        The interval is taken to be Bernstein's, `std √(2 log(1/δ) / n) + reach log(1/δ) / n`,
        where `reach` is how far one sample can lie past the limit.
        """
        episodes, (_, error, same_scenarios) = self.episodes, self.check
        evidence = -math.log(error) / episodes
        noise = math.sqrt(1 / known_from + 1 / episodes)
        reach = max(self.constraint.worst_cost - self.constraint.ceiling, 0)
        multiple = math.sqrt(2 * evidence) + standard_errors * noise
        factor = 1 if same_scenarios else _OTHER_SCENARIOS
        if math.isfinite(reach):
            return factor * multiple, max(factor, self.constraint.reach_factor) * reach * evidence
        return factor * (multiple + _UNSTATED_REACH * evidence), 0

    @property
    def _room_for_a_range(self) -> float:
        """In a step's standard deviations. A sum's grows only with the root of its terms."""
        constraint, limit = self.constraint, self.constraint.limit
        if constraint.bounded:
            return 0.0
        terms = constraint.horizon if limit.per == "episode_sum" else 1
        if limit.over == "sum":
            terms *= len(constraint.signals[limit.events[0].signal].components)
        reach = _UNSTATED_REACH * math.sqrt(terms / (1 - (limit.level or 0)))
        return min(reach * -math.log(self.check.error) / self.episodes, 1)

    @property
    def aim(self) -> Aim:
        """A margin that we choose gives up at most half the room under the limit."""
        ceiling, fixed = self.constraint.ceiling, self.constraint.limit.margin
        if fixed is not None:
            return Aim(ceiling, fixed, fixed=fixed)
        episodes = self.plan.steps / self.plan.length / self.plan.repeats
        multiple, constant = self._width(episodes / 10 + self.plan.selection_episodes, _AIM)
        room = ceiling - self.constraint.span[0]
        return Aim(
            ceiling,
            most=room / 2 if room > 0 else math.inf,
            most_if_unsigned=ceiling / 2 if ceiling > 0 else math.inf,
            by_std=multiple,
            by_step_std=_WANDER / self.plan.batches + self._room_for_a_range,
            by_weight=constant * self.constraint.heaviest,
        )

    def shortfall(
        self, risk: float, std: float, episodes: int, allowance: float, sure: bool = True
    ) -> float:
        """How far a measured risk is from being shown, surely or at even odds. Under 0 it is."""
        asked = (self.constraint.limit.margin or 0) - _SURE * std / math.sqrt(episodes)
        multiple, constant = self._width(episodes, _SURE * sure)
        # Training only circles its aim. Asked for all of it, the last policy would lose to an
        # early, timid one half the time.
        risk += allowance * ALLOWED
        return risk + max(multiple * std + constant, asked) - self.constraint.ceiling
