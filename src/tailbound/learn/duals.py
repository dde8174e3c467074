"""Rules that move the multipliers. Every entry is `[constraint, 1]`, over all limits."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tailbound.arrays import TINY, Array, blend
from tailbound.learn.settings import Gains

_HIGHEST_LEVEL = 1e3


class Dual(NamedTuple):
    multipliers: Array  # in the user's units
    unit: Array
    level: Array  # the integral of the error, without units
    error: Array  # smoothed, without units
    size: Array  # the recent mean square of the error


class Pressure(NamedTuple):
    """What a rule is told after each batch."""

    error: Array  # the batch's risk minus the target, in the limit's units
    spread: Array  # the cost's standard deviation among samples
    unit: Array  # the multiplier at which penalty and reward vary alike


def new_dual(count: int) -> Dual:
    return Dual(*np.zeros((5, count, 1), np.float32))


def _unitless(dual: Dual, pressure: Pressure, rate: Array) -> tuple[Array, Array]:
    """The error in units of the cost's spread, or of its own size while that is larger."""
    size = blend(dual.size, pressure.error**2, rate)
    return pressure.error / jnp.sqrt(pressure.spread**2 + size + TINY), size


def damped(dual: Dual, pressure: Pressure, gains: Gains, rate: Array, left: Array) -> Dual:
    """Proportional-integral control of `log(multiplier / unit + floor)`.

    On a log scale the gains fit any size of multiplier. The floor lets a slack one reach zero.
    """
    error, size = _unitless(dual, pressure, rate)
    smoothed = blend(dual.error, error, gains.smooth)
    step = gains.integral * (0.05 + left) ** gains.dual_power
    level = jnp.clip(jnp.where(rate == 1, gains.start, dual.level) + step * error, 0, np.log(_HIGHEST_LEVEL))
    push = jnp.maximum(level + jnp.clip(gains.proportional * smoothed, -2, 2), 0)
    return Dual(pressure.unit * gains.floor * jnp.expm1(push), pressure.unit, level, smoothed, size)


def plain(dual: Dual, pressure: Pressure, gains: Gains, rate: Array, left: Array) -> Dual:
    """The paper's projected dual ascent."""
    error, size = _unitless(dual, pressure, rate)
    step = jnp.where(
        gains.dual_step > 0, gains.dual_step * pressure.error, gains.integral * pressure.unit * error
    )
    multipliers = jnp.maximum(dual.multipliers + step, 0)
    return Dual(multipliers, pressure.unit, dual.level, error, size)


RULES: dict[str, Callable[[Dual, Pressure, Gains, Array, Array], Dual]] = {
    "damped": damped,
    "plain": plain,
}
