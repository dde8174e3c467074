"""One-sided confidence bounds on an average, with whole episodes as the independent samples."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
import scipy  # which loads `special` only when it is first used
from numpy.typing import ArrayLike

from tailbound.risk.measures import Vector

MOST_KEPT = 200_000  # episodes, after which a check only keeps sums

_BOLDEST_BET = 0.95  # the share of the capital that one worst-case episode may lose
_BLOCK = 16_384  # episodes that are bet on at a time, since the first ones often decide
_SPIKES = 1.5  # unseen spikes allowed for, for each unit of log(1 / error); set by calibration
_SKEWED_SPIKES = 30  # more of them, where a small sample is skewed


class Interval(NamedTuple):
    lower: float
    upper: float


class Sums(NamedTuple):
    """All that a bound needs of episodes that are not kept."""

    episodes: float = 0
    totals: float = 0
    weights: float = 0
    squared_totals: float = 0
    products: float = 0
    squared_weights: float = 0

    def plus(self, totals: Vector, weights: Vector) -> Sums:
        totals, weights = np.asarray(totals, float), np.asarray(weights, float)
        parts = totals, weights, totals**2, totals * weights, weights**2
        return Sums(*np.add(self, [len(totals), *map(np.sum, parts)]).tolist())


NO_SUMS = Sums()


class Bound(Protocol):
    """On `E[total] / E[weight]`, from one total and one weight for each episode."""

    def update(self, totals: Vector, weights: Vector, later: Sums = ...) -> None:
        """Take in a chunk of episodes, and after the last chunk the sums of any more."""

    def interval(self, error: float) -> Interval:
        """Each end is wrong with probability at most `error`."""


@dataclass
class ClopperPearson:
    """Exact for a chance: after k events in n trials, `Beta⁻¹(1 - error; k + 1, n - k)`."""

    events: int = 0
    trials: int = 0

    def update(self, totals: Vector, weights: Vector, later: Sums = NO_SUMS) -> None:
        self.events += round(totals.sum() + later.totals)
        self.trials += round(weights.sum() + later.weights)

    def interval(self, error: float) -> Interval:
        def upper(events: int) -> float:
            if events == self.trials:
                return 1.0
            return float(scipy.special.betaincinv(events + 1, self.trials - events, 1 - error))

        return Interval(1 - upper(self.trials - self.events), upper(self.events))


@dataclass
class BettingBound:
    """For values from `low` to `high`. It sizes its bets for all chunks, so it keeps them."""

    low: float
    high: float
    heaviest: float
    _chunks: list[tuple[Vector, Vector]] = field(default_factory=list)
    _later: Sums = NO_SUMS

    def update(self, totals: Vector, weights: Vector, later: Sums = NO_SUMS) -> None:
        self._chunks.append((totals, weights))
        self._later = later

    def interval(self, error: float) -> Interval:
        totals, weights = np.hstack(self._chunks)
        average = Average(totals, weights, self.heaviest, self._later)
        return Interval(average.lower(self.low, error), average.upper(self.high, error))


class Average(NamedTuple):
    """An estimate of `E[total] / E[weight]` from one total and one weight for each episode."""

    totals: Vector
    weights: Vector
    heaviest: float  # the most that any episode could weigh
    later: Sums = NO_SUMS  # of the episodes after these

    @property
    def estimate(self) -> float:
        return float(
            (self.totals.sum() + self.later.totals) / (self.weights.sum() + self.later.weights)
        )

    @property
    def residuals(self) -> Vector:
        """Each episode's pull on the estimate. They average zero."""
        return (self.totals - self.estimate * self.weights) / self.weights.mean()

    def upper(self, high: float, error: float) -> float:
        """A number that the true average exceeds with probability at most `error`.

        No value may exceed `high`. If that is infinite, so is the bound: no sample can rule out
        a spike that is rare and high enough.
        """
        if not (self.weights.any() and math.isfinite(high)):
            return high
        return Betting(self, error).upper(high)

    def lower(self, low: float, error: float) -> float:
        """The mirror of `upper`, but approximate if `low` is infinite. It never gives a `met`."""
        later = self.later._replace(totals=-self.later.totals, products=-self.later.products)
        mirrored = self._replace(totals=-self.totals, later=later)
        if self.weights.any() and not math.isfinite(low):
            return -_skew_aware(mirrored._replace(later=NO_SUMS), error)
        return -mirrored.upper(-low, error)


@cache
def faultless_upper(episodes: int, error: float) -> float:
    """The exact bound on values from 0 to 1, when all that were seen are 0."""
    kept = min(episodes, MOST_KEPT)
    later = Sums(episodes - kept, weights=episodes - kept, squared_weights=episodes - kept)
    return Average(np.zeros(kept), np.ones(kept), 1, later).upper(1, error)


def half_width(values: ArrayLike) -> Vector:
    """Of Student's two-sided 95% interval for the mean over the first axis."""
    count = len(np.asarray(values))
    return (
        scipy.special.stdtrit(count - 1, 0.975) * np.std(np.asarray(values), 0, ddof=1) / count**0.5
    )


class Betting:
    """The betting bound of Waudby-Smith and Ramdas (2024), carried over to a ratio of means.

    Against each candidate m, bet on each episode in turn that it comes in lower:

        K_n(m) = Π_i (1 + b_i (m weight_i - total_i) / (high - m))

    If the true average is at least m, the capital K is a supermartingale, and by Ville's
    inequality reaches `1 / error` with probability at most `error`. The bet
    `b_i = √(2 log(1 / error) / (n σ²))` takes its variance from earlier episodes only.

    Episodes that are known by their sums alone all get the last bet. Their capital is at least
    `exp(b Σx + (log(1 - b) + b) Σx²)` for gains x (Fan, Grama and Liu, 2015).
    """

    def __init__(self, average: Average, error: float) -> None:
        totals, weights = average.totals / average.heaviest, average.weights / average.heaviest
        seen = np.arange(1, len(totals) + 1)
        running = np.cumsum(totals) / np.maximum(np.cumsum(weights), 1e-300)
        variance = np.append(0, np.cumsum((totals - running * weights) ** 2)[:-1]) / seen
        self._episodes = np.stack([totals, weights, variance, 0.25 / seen])
        self._goal, self._estimate = -math.log(error), average.estimate
        self._later, self._heaviest = average.later, average.heaviest

    def refutes(self, candidate: float, high: float) -> bool:
        """Whether the average is shown to lie under `candidate`, if no value can exceed `high`."""
        room, capital, kept, later = high - candidate, 0.0, self._episodes.shape[1], self._later
        count = kept + later.episodes
        if room <= 0:
            return True
        for start in range(0, kept, _BLOCK):
            totals, weights, variance, prior = self._episodes[:, start : start + _BLOCK]
            bets = np.sqrt(2 * self._goal / count / (variance / room**2 + prior))
            gains = np.maximum((candidate * weights - totals) / room, -1)
            path = capital + np.cumsum(np.log1p(np.minimum(bets, _BOLDEST_BET) * gains))
            if path.max() >= self._goal:
                return True
            capital = path[-1]
        bet, scale = min(bets[-1], _BOLDEST_BET), self._heaviest * room
        gain = (candidate * later.weights - later.totals) / scale
        squares = candidate**2 * later.squared_weights - 2 * candidate * later.products
        squares = (squares + later.squared_totals) / scale**2
        return bool(capital + bet * gain + (math.log1p(-bet) + bet) * squares >= self._goal)

    def upper(self, high: float) -> float:
        """The capital rises with the candidate, so bisection finds the least that is refuted."""
        kept, bound = min(self._estimate, high), high
        for _ in range(60):
            middle = (kept + bound) / 2
            if not kept < middle < bound or bound - kept < 1e-4 * (kept - self._estimate):
                break
            kept, bound = (kept, middle) if self.refutes(middle, high) else (middle, bound)
        return bound


def _skew_aware(average: Average, error: float) -> float:
    """`mean + (t + skew (2t² + 1) / (6√n)) s / √n`, plus spikes that the sample may have missed.

    That is Student's bound with the Cornish-Fisher term for a long upper tail.
    """
    residuals = average.residuals
    count = len(residuals)
    if count < 2:
        return math.inf
    std = float(residuals.std(ddof=1))
    skew = float(((residuals / std) ** 3).mean()) if std > 0 else 0.0
    quantile = -float(scipy.special.stdtrit(count - 1, error))
    quantile += max(skew, 0) * (2 * quantile**2 + 1) / (6 * math.sqrt(count))
    missed = (_SPIKES + _SKEWED_SPIKES * max(skew, 0) / count) * -math.log(error)
    spikes = missed * float(residuals.max()) / count
    return average.estimate + quantile * std / math.sqrt(count) + spikes
