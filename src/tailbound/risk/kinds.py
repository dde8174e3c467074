"""The three kinds of limit, with the penalties of Tabas, Zamzam and Zhang (2023)."""

import math
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import TINY, Array, lerp, namespace, ratio
from tailbound.risk.bounds import Bound, ClopperPearson, Interval
from tailbound.risk.constraints import ByComponent, Constraint, Cost, Evidence, Progress, Risk
from tailbound.risk.measures import value_at_risk
from tailbound.risk.samples import Samples, sample_weights

_FEWEST_IN_TAIL = 20  # episodes, for a CVaR with no range
_SOFTNESS = 0.2  # the width of a smoothed step, in standard deviations of the signal
_NARROWING = 0.3, 0.15  # likewise, at the start and the end; see benchmarks/swarm.py
# Under this share of episodes near misses begin to count, and at a tenth of it they reach this many
# standard deviations. Further is less noise and more bias: see `Cliff` in benchmarks/optima.py.
_RARE, _NEAR = 0.1, 0.4
_TRACKING = 0.2  # how fast α follows the value at risk, for each batch


class Mean(Constraint):
    """The cost is the value `c` itself."""

    def cost(self, samples: Samples, memory: Any) -> Array:
        return samples.values[0]


class Chance(Constraint):
    """The cost is `1[c > line]` for the unwanted outcome: for `at_least`, the event's absence."""

    @property
    def ceiling(self) -> float:
        return self.shown(self.limit.bound)

    def shown(self, risk: Risk) -> Risk:
        return risk if self.limit.sign > 0 else 1 - risk

    @property
    def span(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def tail_level(self) -> float:
        return min(max(0.9, 1 - self.ceiling), 1 - 1e-9)

    def start(self) -> Array:
        """The lines, as `[side, 1, 1, 1]`."""
        return np.array([side.line for side in self.limit.sides])[:, None, None, None]

    def lines(self, memory: Array, target: Array) -> list[Array]:
        return list(memory[:, 0, 0, 0])

    def _past(self, samples: Samples, lines: Array) -> Array:
        # In the signal's own precision, a float32 0.1 is not above 0.1.
        return samples.values - lines.astype(samples.values.dtype)

    def _unwanted(self, samples: Samples, lines: Array) -> Array:
        past, known, xp = self._past(samples, lines), samples.known, namespace(samples.known)
        if self.limit.sign > 0:
            return xp.any(known & (past > 0), 0)
        return xp.any(known, 0) & (~known | (past >= 0)).all(0)

    def _deciding(self, by_side: Array) -> Array:
        return by_side.max(0) if self.limit.sign > 0 else by_side.min(0)

    def violations(self, samples: Samples) -> Array:
        return self._unwanted(samples, self.start())

    def past_the_line(self, samples: Samples, memory: Array, progress: Progress) -> Array:
        return self._unwanted(samples, memory)

    def cost(self, samples: Samples, memory: Array) -> Array:
        return self._unwanted(samples, memory) * 1.0

    def guide(self, samples: Samples, memory: Array, progress: Progress) -> Array:
        """Where few episodes cross the line, near misses count too, and less the further off.

        A flag has no near misses, and is far from its line in standard deviations.
        """
        guide, xp = self._sloped(samples, memory, progress), namespace(samples.values)
        if self.limit.per_step or self.limit.sign < 0:
            return guide
        rarity = xp.clip(xp.log10(_RARE / xp.maximum(progress.target, TINY)), 1e-3, 1)
        short = xp.maximum(-self._past(samples, memory), 0) / progress.values.std
        near = samples.known * (short > 0) * xp.exp(-short / (_NEAR * rarity))
        return xp.maximum(guide, near.max(0))

    def _sloped(self, samples: Samples, memory: Array, progress: Progress) -> Array:
        """Far outside, every sample costs 1. So add the distance, and fade it out at the limit."""
        xp = namespace(samples.values)
        past = samples.known * xp.maximum(self._past(samples, memory), 0) / progress.values.std
        outside = ratio(xp.maximum(progress.risk - progress.target, 0), progress.risk)
        return self.cost(samples, memory) + outside**2 * self._deciding(past)

    def smooth_guide(
        self, samples: Samples, memory: Array, progress: Progress, done: Array
    ) -> Array:
        """A sigmoid lends the step a gradient.

        On steps its tails are long. An episode's worst value is often near the line in any case,
        so there they are short, and the sigmoid narrows as the policy grows precise.
        """
        xp, past = namespace(samples.values), self._past(samples, memory) / progress.values.std
        if self.limit.per == "episode_worst":
            first, last = _NARROWING
            step = xp.tanh(past / (2 * first * (last / first) ** done))
        else:
            step = past / (_SOFTNESS + xp.abs(past))
        return self._sloped(samples, memory, progress) + self._deciding(
            samples.known * (1 + step) / 2
        )

    def least_std(self, target: Array) -> Array:
        return target * (1 - target)

    def bound(self) -> Bound:
        return super().bound() if self.limit.per_step or self.block > 1 else ClopperPearson()

    def best_showable(self, episodes: int, error: float) -> float:
        if self.limit.per_step:
            return super().best_showable(episodes, error)
        return ClopperPearson(0, episodes).interval(error).upper


class Quantile(NamedTuple):
    """A tracker of the value at risk."""

    alpha: ByComponent
    tail: ByComponent  # 1 - level
    share: ByComponent  # the recent share of samples above alpha
    excess: ByComponent  # their recent summed distance from it


class CVaR(Constraint):
    """The cost is `α + max(c - α, 0) / (1 - level)` (Rockafellar and Uryasev, 2000).

    Its average is least where α is the value at risk, and is the CVaR there.
    """

    @property
    def reach_factor(self) -> float:
        """Its bound spends a tenth of the episodes on α, and cannot bet all on the rest."""
        return 1.4

    @property
    def tail_level(self) -> float:
        assert self.limit.level is not None
        return self.limit.level

    @property
    def _tail(self) -> float:
        return 1 - self.tail_level

    def _cost(self, values: Array | float, alpha: Array | float, tail: Array | None = None) -> Any:
        return alpha + (values - alpha) * (values > alpha) / (self._tail if tail is None else tail)

    def cost_of(self, value: float, alpha: float) -> float:
        return float(self._cost(value, alpha))

    def start(self) -> Quantile:
        zeros = np.zeros((len(self.components), 1), np.float32)
        alpha = self.ceiling if self.limit.alpha is None else self.limit.sign * self.limit.alpha
        return Quantile(zeros + alpha, zeros + self._tail, zeros, zeros)

    def observe(self, samples: Samples, memory: Quantile, weights: Array) -> Any:
        past = samples.values[0] - memory.alpha
        above = weights * (past > 0)
        return [part.sum((0, 2))[:, None] for part in (weights, above, above * past)]

    def adapt(self, memory: Quantile, seen: Any, progress: Progress) -> Quantile:
        """A damped Newton step toward the quantile, taking the tail to be exponential."""
        if self.limit.alpha is not None:
            return memory
        xp, tail = namespace(memory.alpha), memory.tail
        share, excess = ratio(seen[1], seen[0]), ratio(seen[2], seen[0])
        recent = lerp(memory.share, share, _TRACKING), lerp(memory.excess, excess, _TRACKING)
        mean, std = progress.values.mean[0, 0], progress.values.std[0, 0]
        # The second term takes over when alpha has been left above every sample.
        stride = ratio(recent[1], recent[0]) + 0.1 * std * xp.exp(-3 * recent[0] / tail)
        alpha = memory.alpha + _TRACKING * stride * xp.minimum(share / tail - 1, 4)
        # By Cantelli's inequality the value at risk lies in this interval.
        highest = mean + std * xp.sqrt((1 - tail) / tail)
        moved = Quantile(xp.clip(alpha, mean - std, highest), tail, *recent)
        return Quantile(
            *(xp.where(seen[0] > 0, new, old) for new, old in zip(moved, memory, strict=True))
        )

    def cost(self, samples: Samples, memory: Quantile) -> Array:
        return self._cost(samples.values[0], memory.alpha, memory.tail)

    def guide(self, samples: Samples, memory: Quantile, progress: Progress) -> Array:
        """Keep α inside the limit: where the whole tail is one value, nothing exceeds VaR."""
        alpha = namespace(memory.alpha).minimum(memory.alpha, progress.target)
        return self._cost(samples.values[0], alpha, memory.tail)

    def _quantile(self, samples: Samples, level: float) -> np.float64:
        return np.float64(
            value_at_risk(samples.values[0], level, sample_weights(self.limit, samples))
        )

    def fitted(self, samples: Samples) -> Quantile:
        return Quantile(
            *map(np.array, (self._quantile(samples, self.tail_level), self._tail, 0, 0))
        )

    def _split(self, samples: Samples) -> tuple[Samples, Samples]:
        pilot = _pilot_size(math.ceil(samples.values.shape[-1] / self.block)) * self.block
        return samples.of(np.s_[:pilot]), samples.of(np.s_[pilot:])

    def _alpha(self, pilot: Samples) -> np.float64:
        return (
            self._quantile(pilot, self.tail_level)
            if pilot.known.any()
            else np.float64(self.ceiling)
        )

    def _at(self, alpha: np.float64) -> Cost:
        return lambda own: self._cost(own.values[0], alpha)

    def costs(self, samples: Samples) -> dict[str, Cost]:
        pilot, rest = self._split(samples)
        costs = {"upper": self._at(self._alpha(pilot))}
        if pilot.known.any() and rest.known.any():
            costs |= {name: line for name, (line, _) in self._lines_under(pilot, rest).items()}
        return costs | (super().costs(samples) if samples.known.any() else {})

    def evidence(self, samples: Samples) -> Evidence:
        """α comes from the first tenth of the kept episodes, and the costs from all others."""
        pilot, rest = self._split(samples)
        alpha = self._alpha(pilot)
        return Evidence(self.average(rest, self._at(alpha), "upper"), alpha)

    def interval(self, samples: Samples, error: float) -> Interval:
        pilot, rest = self._split(samples)
        if not (pilot.known.any() and rest.known.any()):
            return Interval(*self.span)
        lines = self._lines_under(pilot, rest).items()
        lower = min(self.average(rest, line, name).lower(low, error) for name, (line, low) in lines)
        upper = self.upper(self.evidence(samples), self.span[1], error)
        return Interval(max(lower, self.span[0]), upper)

    def _lines_under(self, pilot: Samples, rest: Samples) -> dict[str, tuple[Cost, float]]:
        """Cut α's range in three, and in each piece put a straight line under the average cost.

        The true VaR lies in one piece, where the CVaR is at least the line's lower end. Which end
        of which piece that is does not depend on `rest`, so the least of the six bounds holds.
        Each comes with the least that it can cost.
        """
        seen = rest.values[0][rest.known[0]]
        low = self.span[0] if math.isfinite(self.span[0]) else float(seen.min())
        left = self._quantile(pilot, 1 - 2 * self._tail)
        right = self._quantile(pilot, 1 - self._tail / 2)
        # Beyond the sample a line rises, so with no range its last value can stand for the end.
        high = self.span[1] if math.isfinite(self.span[1]) else float(seen.max())

        def line(end: Any, cut: Any, counts: Any) -> tuple[Cost, float]:
            def cost(samples: Samples) -> Array:
                values = np.asarray(samples.values[0], float)
                return end + counts(values, cut) * (values - end) / self._tail

            return cost, end + min(cut - end, 0) / self._tail

        pieces = {
            "low": ((min(low, left), left), left, np.greater_equal),
            "middle": ((left, right), self._alpha(pilot), np.greater),
            "high": ((right, max(high, right)), right, np.greater),
        }
        return {
            f"{name} {side}": line(end, cut, counts)
            for name, (ends, cut, counts) in pieces.items()
            for side, end in enumerate(ends)
        }

    def best_showable(self, episodes: int, error: float) -> float:
        low = self.span[0]
        if not math.isfinite(low):
            return low
        used = max(episodes - _pilot_size(episodes), 1)
        return low + (super().best_showable(used, error) - low) / self._tail

    def fewest_episodes(self) -> int:
        if self.bounded:
            return 2
        reaching = 1 if self.limit.per_step else self._tail
        return math.ceil(_FEWEST_IN_TAIL / reaching / 0.9) + 2


def _pilot_size(episodes: int) -> int:
    return math.ceil(episodes / 10)


KINDS: dict[str, type[Constraint]] = {"mean": Mean, "chance": Chance, "cvar": CVaR}
