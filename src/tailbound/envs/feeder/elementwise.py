"""Choices between arrays, for code that runs on NumPy, on JAX and on the ONNX tracer."""

from typing import Any

import numpy as np

from tailbound.core.arrays import Array, namespace


def common_namespace(*arrays: Any) -> Any:
    """Any of them may be a NumPy constant among traced arrays."""
    return next((xp for xp in map(namespace, arrays) if xp is not np), np)


def where(condition: Array | bool, chosen: Array | float, other: Array | float) -> Array:
    return common_namespace(condition, chosen, other).where(condition, chosen, other)


def magnitude(value: Any) -> Array:
    """`abs`, whose result a type checker loses on a union of arrays."""
    return abs(value)


# `jnp.maximum` and its kin split the gradient at ties, which slows a step's backward pass a lot.
def maximum(first: Array | float, second: Array | float) -> Array:
    return where(first > second, first, second)


def minimum(first: Array | float, second: Array | float) -> Array:
    return where(first < second, first, second)


def clip(value: Array, low: Array | float, high: Array | float) -> Array:
    return minimum(high, maximum(low, value))
