"""Signals from the nested dictionaries of arrays that a traced step gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tailbound.core.errors import InputError
from tailbound.envs.foreign import numbers


class Reports(NamedTuple):
    values: dict[str, jax.Array]
    labels: dict[str, list[str]]  # of those that were dictionaries


def flattened(info: Mapping[Any, Any], prefix: str = "") -> Reports:
    """Under dotted names. A dictionary of single numbers is a signal too, with named entries."""
    found = Reports({}, {})
    for key, value in info.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            inner = flattened(value, f"{name}.")
            parts = [inner.values.get(f"{name}.{own}") for own in value]
            if parts and all(part is not None and part.size == 1 for part in parts):
                found.values[name] = jnp.stack([part.reshape(()) for part in parts])  # type: ignore[union-attr]
                found.labels[name] = list(map(str, value))
            found.values.update(inner.values)
            found.labels.update(inner.labels)
        elif (array := as_array(value)) is not None:
            found.values[name] = array
    return found


def as_array(value: Any) -> jax.Array | None:
    """None for anything but numbers."""
    if isinstance(value, list | tuple) and value:
        parts = [part for part in map(as_array, value) if part is not None]
        alike = len(parts) == len(value) and len({part.shape for part in parts}) == 1
        return jnp.stack(parts) if alike else None
    array = None if isinstance(value, Mapping) else numbers(value)
    return jnp.asarray(array) if array is not None and array.size else None


def computed_signals(function: Any, *arguments: Any) -> Mapping[str, Any]:
    if not isinstance(computed := function(*arguments), Mapping):
        raise InputError("env.signals must return a dictionary of signals by name.")
    return computed


def declared_ranges(owner: Any, signals: Any = None) -> dict[str, Any]:
    own, given = getattr(owner, "ranges", None), getattr(signals, "ranges", {})
    if not isinstance(given, Mapping):
        raise InputError("the ranges of env.signals must be a dictionary of (low, high) by signal.")
    return {**(own if isinstance(own, Mapping) else {}), **given}
