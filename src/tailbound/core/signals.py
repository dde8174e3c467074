"""Signals: the numbers that a simulator reports, and that limits are about."""

from __future__ import annotations

import math
from typing import NamedTuple

from tailbound.core.arrays import Array, Bool, Float


class SignalInfo(NamedTuple):
    """What is known of a signal before any episode."""

    components: tuple[str, ...]  # a label for each; a number has one
    range: tuple[float, float] = (-math.inf, math.inf)


class Signal(NamedTuple):
    """What a simulator reported. `lingering` marks a component whose agent has left."""

    values: Float[Array, "time component episode"]
    reported: Bool[Array, "time component episode"]
    lingering: Bool[Array, "time component episode"] | None = None
