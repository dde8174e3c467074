"""From raw signals to the samples that a limit is about: deviation, `over` and `per`."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tailbound.arrays import Array, namespace
from tailbound.risk.limits import Limit, Side


class Signal(NamedTuple):
    """What a simulator reported, as `[time, component, episode]`."""

    values: Array
    reported: Array  # false after the episode, or the component's agent, has ended


class Samples(NamedTuple):
    """A limit's values as `[side, time, component, episode]`, signed so that higher is worse.

    For a limit on whole episodes, `values` is the running sum, worst or latest value, and the
    last time step holds the episode's one sample.
    """

    values: Array
    known: Array  # where `values` holds anything

    def final(self) -> "Samples":
        return Samples(self.values[:, -1:], self.known[:, -1:])


def take_samples(limit: Limit, signals: Mapping[str, Signal]) -> Samples:
    sides = [_side(limit, side, signals[side.event.signal]) for side in limit.sides]
    xp = namespace(sides[0][0])
    return Samples(xp.stack([side[0] for side in sides]), xp.stack([side[1] for side in sides]))


def counted(limit: Limit, samples: Samples) -> Samples:
    """The samples that the limit counts: every step, or each episode's last."""
    return samples if limit.per_step else samples.final()


def time_weights(limit: Limit, steps: int) -> Array:
    """`discount**t`, as `[time, 1, 1]`."""
    return (limit.discount ** np.arange(steps))[:, None, None]


def sample_weights(limit: Limit, samples: Samples) -> Array:
    """The weight of each counted sample, as `[time, component, episode]`."""
    return samples.known.any(0) * time_weights(limit, samples.known.shape[1])


def _side(limit: Limit, side: Side, signal: Signal) -> tuple[Array, Array]:
    xp = namespace(signal.values)
    values, known = signal.values, xp.broadcast_to(signal.reported, signal.values.shape)
    if side.event.deviation_from is not None:
        values = abs(values - side.event.deviation_from)
    values = side.sign * values

    if limit.over != "each" and values.shape[1] > 1:
        if limit.over == "sum":
            values = xp.where(known, values, 0).sum(1, keepdims=True)
        else:
            values = xp.where(known, values, -math.inf).max(1, keepdims=True)
        known = known.any(1, keepdims=True)

    if limit.per == "episode_sum":
        values = xp.cumsum(xp.where(known, values, 0) * time_weights(limit, len(values)), 0)
    elif limit.per == "episode_worst":
        values = xp.maximum.accumulate(xp.where(known, values, -math.inf), 0)
    elif limit.per == "episode_end":
        latest = xp.maximum.accumulate(known * xp.arange(len(values))[:, None, None], 0)
        values = xp.take_along_axis(values, latest, 0)
    if not limit.per_step:
        known = xp.logical_or.accumulate(known, 0)
    return xp.where(known, values, 0), known


def sample_range(
    limit: Limit, side: Side, raw: tuple[float, float], components: int, horizon: int
) -> tuple[float, float]:
    """The range of a side's samples, given that of the raw signal."""
    low, high = raw
    if (centre := side.event.deviation_from) is not None:
        low, high = max(low - centre, centre - high, 0), max(centre - low, high - centre)
    if side.sign < 0:
        low, high = -high, -low
    # A sum may have anything from one term to all of them, since agents and episodes can end.
    terms = float(components if limit.over == "sum" else 1)
    low, high = min(low, terms * low), max(high, terms * high)
    if limit.per == "episode_sum":
        weights = time_weights(limit, horizon)
        least, most = float(weights.min()), float(weights.sum())
        low, high = (min(_times(least, low), most * low), max(_times(least, high), most * high))
    return low, high


def _times(weight: float, end: float) -> float:
    """A discount can underflow to zero, and zero times infinity is not a number."""
    return weight * end if math.isfinite(end) else end
