"""Helpers for code that is written once for NumPy and JAX.

Batched arrays put the episode on the last axis and time, where there is any, on the first:
`[time, agent, feature, episode]`. The long last axis is what a CPU vectorises over.
"""

from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = Any

TINY = 1e-30


def namespace(array: Array) -> Any:
    """`numpy` or `jax.numpy`, whichever made the array."""
    return array.__array_namespace__()


def ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom` for a `bottom` that is never negative, and zero only where `top` is."""
    return top / namespace(bottom).maximum(bottom, TINY)


def blend(old: Array, new: Array, rate: Array) -> Array:
    """One step of a moving average."""
    return old + rate * (new - old)


class Moments(NamedTuple):
    """A mean and a variance."""

    mean: Array
    variance: Array

    @classmethod
    def of(cls, values: Array, weights: Array, axes: tuple[int, ...]) -> "Moments":
        """Weighted moments over `axes`, which are kept with length one."""
        total = namespace(values).broadcast_to(weights, values.shape).sum(axes, keepdims=True)
        mean = ratio((weights * values).sum(axes, keepdims=True), total)
        return cls(mean, ratio((weights * (values - mean) ** 2).sum(axes, keepdims=True), total))

    def absorb(self, new: "Moments", share: Array) -> "Moments":
        """The moments of a mixture in which `new` has the given share."""
        between = share * (1 - share) * (new.mean - self.mean) ** 2
        return Moments(
            blend(self.mean, new.mean, share), blend(self.variance, new.variance, share) + between
        )

    @property
    def spread(self) -> Array:
        """The standard deviation, kept above the rounding noise of a constant."""
        return (self.variance + (1e-5 * self.mean) ** 2 + TINY) ** 0.5
