"""A limit applied to one simulator's signals, in a standard form: average cost <= ceiling."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tailbound.core.arrays import Array, Float, Moments, NDArray
from tailbound.core.signals import SignalInfo
from tailbound.risk.bounds import (
    NO_SUMS,
    Average,
    BettingBound,
    Bound,
    Interval,
    Sums,
    faultless_upper,
)
from tailbound.risk.limits import Limit
from tailbound.risk.samples import Samples, most_weight, sample_range, sample_weights

Risk = TypeVar("Risk", float, NDArray[Any])
type ByComponent = Float[Array, "component 1"]


class Evidence(NamedTuple):
    """All that an upper bound needs of a check's episodes, whatever the signal's range."""

    costs: Average
    alpha: float = 0.0  # that a CVaR's costs were worked out with


class Later(NamedTuple):
    """Of the episodes of one row that came after those whose samples are kept."""

    sums: Mapping[str, Sums] = {}  # by the name of the cost
    episodes: int = 0
    violating: int = 0  # episodes
    highest: Any = -math.inf  # for each side


type Cost = Callable[[Samples], Array]


class Progress(NamedTuple):
    """Where training stands on a limit."""

    risk: ByComponent
    target: ByComponent
    values: Moments  # `[side, 1, component, 1]`


@dataclass(frozen=True)
class Constraint(ABC):
    """A kind of limit subclasses this. Higher is always worse here, whatever the user wrote.

    Methods that take `memory` run on NumPy and JAX alike. Those for judging take the counted
    samples of one component, on NumPy.
    """

    limit: Limit
    name: str
    signals: Mapping[str, SignalInfo]
    horizon: int
    block: int = 1  # episodes in a row that make one sample, where neighbours depend on each other
    later: Later = Later()  # noqa: RUF009 - it cannot change

    @cached_property
    def components(self) -> tuple[str, ...]:
        """One label for each multiplier and verdict; empty for the only one."""
        labels = self.signals[self.limit.events[0].signal].components
        return labels if self.limit.over == "each" and len(labels) > 1 else ("",)

    def row_name(self, component: str) -> str:
        return f"{self.name} [{component}]" if component else self.name

    @cached_property
    def heaviest(self) -> float:
        """The most that one episode's samples can weigh, or one block's."""
        return self.block * most_weight(self.limit, self.horizon if self.limit.per_step else 1)

    @property
    def ceiling(self) -> float:
        return self.limit.sign * self.limit.bound

    def shown(self, risk: Risk) -> Risk:
        """A risk in the user's terms."""
        return self.limit.sign * risk

    @cached_property
    def span(self) -> tuple[float, float]:
        """The least and the most that the risk could be."""
        side = self.limit.sides[0]
        components, raw = self.signals[side.event.signal]
        return sample_range(self.limit, side, raw, len(components), self.horizon)

    @property
    def bounded(self) -> bool:
        """Whether a bound on the risk can be exact, which `met` needs."""
        return math.isfinite(self.span[1])

    def cost_of(self, value: float, alpha: float) -> float:
        return value

    @property
    def reach_factor(self) -> float:
        """How much more its range widens its bound than it would widen Bernstein's."""
        return 1

    @property
    def worst_cost(self) -> float:
        """The highest cost of one sample, for a policy near the limit."""
        return self.cost_of(self.span[1], self.ceiling)

    @property
    def tail_level(self) -> float:
        """The level at which the report describes the tail."""
        return 0.9

    def violations(self, samples: Samples) -> Array:
        """Which samples are over the line."""
        return samples.known[0] & (samples.values[0] > self.ceiling)

    # Training

    def start(self) -> Any:
        """What this kind remembers between batches."""
        return ()

    def lines(self, memory: Any, target: Array) -> list[Array]:
        """Each side's line, from numbers that a compiled program is given. NaN is no line."""
        return [math.nan * target[0, 0]]

    def observe(self, samples: Samples, memory: Any, weights: Array) -> Any:
        """Sums over a part of a batch. `adapt` gets their average over the parts."""
        return ()

    def adapt(self, memory: Any, seen: Any, progress: Progress) -> Any:
        return memory

    @abstractmethod
    def cost(self, samples: Samples, memory: Any) -> Float[Array, "time component episode"]:
        """The cost of each sample. Its weighted average is the risk."""

    def guide(self, samples: Samples, memory: Any, progress: Progress) -> Array:
        """The cost that the policy is trained on: `cost`, shaped where that is flat."""
        return self.cost(samples, memory)

    def smooth_guide(self, samples: Samples, memory: Any, progress: Progress, done: Array) -> Array:
        """A stand-in for `guide` that has a useful gradient, given the share of training `done`.

        It never moves a multiplier.
        """
        return self.guide(samples, memory, progress)

    def past_the_line(self, samples: Samples, memory: Any, progress: Progress) -> Array:
        """Like `violations`, from numbers that a compiled program is given."""
        return samples.known[0] & (samples.values[0] > progress.target)

    def least_std(self, target: Array) -> Array:
        """A natural size for the cost, for when its samples do not vary."""
        return 0 * target

    # Judging

    def fitted(self, samples: Samples) -> Any:
        """The memory that suits these samples best."""
        return self.start()

    def costs(self, samples: Samples) -> dict[str, Cost]:
        """By name, each cost whose average the estimate or a bound needs."""
        return {"risk": self._fitted_cost(samples)}

    def _fitted_cost(self, samples: Samples) -> Cost:
        memory = self.fitted(samples)
        return lambda own: self.cost(own, memory)

    def average(self, samples: Samples, cost: Cost, name: str = "") -> Average:
        """With the later episodes of the cost that has this `name`."""
        weights = sample_weights(self.limit, samples)
        totals, weight = np.einsum("tce,tce->e", weights, cost(samples)), np.sum(weights, (0, 1))
        if self.block > 1:
            totals, weight = np.add.reduceat([totals, weight], range(0, len(totals), self.block), 1)
        return Average(totals, weight, self.heaviest, self.later.sums.get(name, NO_SUMS))

    def risk(self, samples: Samples) -> Average:
        return self.average(samples, self._fitted_cost(samples), "risk")

    def evidence(self, samples: Samples) -> Evidence:
        return Evidence(self.risk(samples))

    def upper(self, evidence: Evidence, highest: float, error: float) -> float:
        """The bound, if no sample can exceed `highest`."""
        return min(evidence.costs.upper(self.cost_of(highest, evidence.alpha), error), highest)

    def bound(self) -> Bound:
        return BettingBound(*self.span, self.heaviest)

    def interval(self, samples: Samples, error: float) -> Interval:
        """Bounds on the risk, each wrong with probability at most `error`."""
        bound = self.bound()
        totals, weights, _, later = self.risk(samples)
        bound.update(totals, weights, later)
        return bound.interval(error)

    def best_showable(self, episodes: int, error: float) -> float:
        """The upper bound that a faultless policy would get from this many episodes."""
        low, high = self.span
        if not (math.isfinite(low) and math.isfinite(high)):
            return low
        return low + (high - low) * faultless_upper(episodes, error)

    def fewest_episodes(self) -> int:
        """The fewest episodes that could show anything."""
        return 1


def by_row(constraints: Sequence[Constraint]) -> list[Constraint]:
    """The owner of each row. A row is one component of a limit, with its multiplier and verdict."""
    return [constraint for constraint in constraints for _ in constraint.components]
