"""What a limit makes of each component over time: `when`, `window` and `change`."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, Bool, Float, before, namespace
from tailbound.core.signals import Signal
from tailbound.risk.limits import Limit

type Unfinished = Bool[Array, " episode"] | None  # the episodes that go on after their last row


class Series(NamedTuple):
    values: Float[Array, "time component episode"]
    known: Bool[Array, "time component episode"]
    size: Array | None = None  # of the raw values behind each, if it took arithmetic


def series(
    limit: Limit, name: str, signals: Mapping[str, Signal], unfinished: Unfinished = None
) -> Series:
    """A window's sample lies at its last step. An episode's last window may be a short one."""
    values, known, lingering = signals[name]
    xp = namespace(values)
    known = xp.broadcast_to(known, values.shape)
    if limit.per == "episode_end" and lingering is not None:
        known = known & ~lingering
    if limit.when:
        known = known & signals[limit.when].reported & (signals[limit.when].values != 0)
    if not (limit.window or limit.change):
        return Series(values, known)

    values = xp.where(known, values.astype(float) if xp is np else values, 0)
    size, length = xp.abs(values), min(limit.window or 1, len(values))
    if limit.window:
        counts = _in_blocks(known, length).sum(1)
        values, size = (
            _in_blocks(own, length).sum(1) / xp.maximum(counts, 1) for own in (values, size)
        )
        known = counts > 0
    if limit.change:
        values, size, known = values - before(values), size + before(size), known & before(known)
    if not limit.window:
        return Series(values, known, size)

    reported = running(limit, signals)
    places = np.arange(length)[:, None, None]
    closing = places == (_in_blocks(reported, length) * (places + 1)).max(1, keepdims=True) - 1
    if unfinished is not None:
        closing = closing & ((places == limit.window - 1) | ~unfinished)
    values, size, known = (own.repeat(length, 0)[: len(reported)] for own in (values, size, known))
    return Series(values, known & closing.reshape(-1, *reported.shape[1:])[: len(reported)], size)


def running(limit: Limit, signals: Mapping[str, Signal]) -> Bool[Array, "time 1 episode"]:
    """The steps at which any of the limit's signals is reported."""
    own = [signals[event.signal] for event in limit.events]
    xp = namespace(own[0].values)
    return reduce(or_, (xp.broadcast_to(s.reported, s.values.shape).any(1)[:, None] for s in own))


def _in_blocks(array: Array, length: int) -> Any:
    """As `[block, step, ...]`."""
    padded = namespace(array).pad(array, [(0, -len(array) % length), (0, 0), (0, 0)])
    return padded.reshape(-1, length, *array.shape[1:])
