"""Helpers for code that is written once for NumPy and JAX.

Types give their shapes in jaxtyping's notation, as in `Float[Array, "time agent episode"]`. The
episode is always the last axis, since a long last axis is what a CPU vectorises over.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

# To a type checker jaxtyping's names are just this, and importing it would slow every worker.
from typing import Annotated as Bool
from typing import Annotated as Complex
from typing import Annotated as Float
from typing import Annotated as Int

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import jax

    Array: TypeAlias = NDArray[Any] | jax.Array
else:
    Array = Any

__all__ = ["Array", "Bool", "Complex", "Float", "Int", "NDArray"]

TINY = 1e-30


def namespace(array: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever made the array."""
    try:
        return array.__array_namespace__()
    except AttributeError:  # NumPy 1, under `env.python`
        return np


def ratio(top: Array | float, bottom: Array) -> Array:
    """`top / bottom` for a `bottom` that is never negative, and zero only where `top` is."""
    return top / namespace(bottom).maximum(bottom, TINY)


def clipped(values: Array, low: Any, high: Any) -> Array:
    """NumPy's own `clip` takes several times as long on the small arrays of one step."""
    if isinstance(values, np.ndarray):
        return np.minimum(np.maximum(values, low), high)
    return values.clip(low, high)


def lerp(old: Array | float, new: Array | float, rate: Array | float) -> Any:
    """`(1 - rate) * old + rate * new`: one step of a moving average."""
    return old + rate * (new - old)


def before(series: Float[Array, "time ..."]) -> Array:
    """At each step, the value of the step before. The first is zero."""
    xp = namespace(series)
    return xp.concatenate([xp.zeros_like(series[:1]), series[:-1]])


def following(series: Float[Array, "time ..."]) -> Array:
    """At each step, the value of the next. The last is zero."""
    xp = namespace(series)
    return xp.concatenate([series[1:], xp.zeros_like(series[:1])])


def last_step(running: Bool[Array, "time ..."]) -> Array:
    return running & ~following(running)


def joined(parts: Sequence[Array], steps: int = 0, time_axis: int = 0) -> NDArray[Any]:
    """Episodes side by side, padded with zeros to the longest, or to `steps` if that is more."""
    shape = [*_largest(parts)[:-1], sum(part.shape[-1] for part in parts)]
    shape[time_axis] = max(steps, shape[time_axis])
    whole, start = np.zeros(shape, parts[0].dtype), 0
    for part in parts:
        whole[(*map(slice, part.shape[:-1]), slice(start, start + part.shape[-1]))] = part
        start += part.shape[-1]
    return whole


def stacked_to_fit(parts: Sequence[Array]) -> NDArray[Any]:
    """On a new first axis, with the smaller ones padded with zeros."""
    if len({part.shape for part in parts}) == 1:
        return np.array(parts)
    whole = np.zeros((len(parts), *_largest(parts)), parts[0].dtype)
    for own, part in zip(whole, parts, strict=True):
        own[tuple(map(slice, part.shape))] = part
    return whole


def _largest(parts: Sequence[Array]) -> list[int]:
    return [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]


def padded(array: Array, size: int, axis: int) -> Array:
    """With zeros at the end of one axis."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, size - array.shape[axis]
    return namespace(array).pad(array, widths) if widths[axis][1] else array


def divisor(number: int, at_most: int) -> int:
    """The largest of its divisors up to `at_most`, and at least 1."""
    return max(n for n in range(1, max(at_most, 1) + 1) if number % n == 0)


def occurrence(groups: NDArray[Any]) -> NDArray[Any]:
    """For each entry, how many before it are in its group. Groups are numbered from 0."""
    order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(order)) - (counts.cumsum() - counts).repeat(counts)
    return earlier


def tree_map(function: Callable[..., Any], *trees: Any) -> Any:
    """`jax.tree.map` over tuples and dictionaries, for code that must not import JAX."""
    first = trees[0]
    if isinstance(first, dict):
        return {key: tree_map(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple):
        parts = [tree_map(function, *own) for own in zip(*trees, strict=True)]
        return getattr(first, "_make", tuple)(parts)
    return None if first is None else function(*trees)


class Moments(NamedTuple):
    """A mean and a variance."""

    mean: Array
    variance: Array

    @classmethod
    def of(cls, values: Array, weights: Array | float, axes: tuple[int, ...]) -> Moments:
        """Weighted moments over `axes`, which are kept with length one."""
        total = namespace(values).broadcast_to(weights, values.shape).sum(axes, keepdims=True)
        mean = ratio((weights * values).sum(axes, keepdims=True), total)
        return cls(mean, ratio((weights * (values - mean) ** 2).sum(axes, keepdims=True), total))

    def absorb(self, new: Moments, share: Array | float) -> Moments:
        """The moments of a mixture in which `new` has the given share."""
        between = share * (1 - share) * (new.mean - self.mean) ** 2
        return Moments(
            lerp(self.mean, new.mean, share), lerp(self.variance, new.variance, share) + between
        )

    @property
    def std(self) -> Array:
        """The standard deviation, kept above the rounding noise of a constant."""
        return (self.variance + (1e-5 * self.mean) ** 2 + TINY) ** 0.5
