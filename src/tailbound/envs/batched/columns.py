"""The infos of a batch, as nested dictionaries with an array over the copies at each leaf."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailbound.core.arrays import Bool, NDArray
from tailbound.envs.foreign import numbers

Flags: TypeAlias = Bool[NDArray[Any], " copy"]
Columns: TypeAlias = dict[Any, Any]  # each value is a `Column`, or more of these


class Column(NamedTuple):
    values: NDArray[Any]  # of objects, where they are not all numbers of one shape
    present: Flags


def from_vector(info: Mapping[Any, Any], size: int) -> Columns:
    """From Gymnasium's convention, in which `_name` says which copies gave `name`."""
    columns: Columns = {}
    for key, value in info.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in info:
            continue
        present = np.broadcast_to(np.asarray(info.get(f"_{key}", True), bool), size)
        if isinstance(value, Mapping):
            columns[key] = only(present, from_vector(value, size))
        elif (array := numbers(value)) is not None:
            if not array.ndim or len(array) == size:
                shape = size, *array.shape[1:]
                columns[key] = Column(np.broadcast_to(np.asarray(array), shape), present)
        elif isinstance(value, list | tuple | np.ndarray) and len(value) == size:
            rows = [{key: own} if given else {} for own, given in zip(value, present, strict=True)]
            columns |= from_rows(rows)
    return columns


def from_rows(rows: Sequence[Mapping[Any, Any]]) -> Columns:
    """From one dictionary for each copy."""
    columns: Columns = {}
    for key in {key: None for row in rows for key in row}:
        present = np.array([key in row for row in rows])
        given = [row[key] for row in rows if key in row]
        if all(isinstance(own, Mapping) for own in given):
            columns[key] = from_rows([row.get(key, {}) for row in rows])
            continue
        if (array := numbers(given)) is None:
            array = np.fromiter(given, object, len(given))
        values = np.zeros((len(rows), *array.shape[1:]), array.dtype)
        values[present] = array
        columns[key] = Column(values, present)
    return columns


def only(copies: Flags, columns: Any) -> Any:
    if isinstance(columns, Column):
        return columns._replace(present=columns.present & copies)
    return {key: only(copies, own) for key, own in columns.items()}


def replaced(old: Columns, copies: Flags, new: Columns) -> Columns:
    """With all that these copies gave taken from `new`."""
    merged = only(~copies, old)
    for key, own in new.items():
        before = merged.get(key)
        if isinstance(own, dict):
            merged[key] = replaced(before if isinstance(before, dict) else {}, copies, own)
        elif isinstance(before, Column) and before.values.shape == own.values.shape:
            values = where(copies, own.values, before.values)
            merged[key] = Column(values, before.present | (copies & own.present))
        else:
            merged[key] = only(copies, own)
    return merged


def where(copies: Flags, chosen: Any, others: Any) -> NDArray[Any]:
    return np.where(copies.reshape(-1, *[1] * (np.ndim(others) - 1)), chosen, others)


def of_copy(columns: Columns, copy: int) -> dict[Any, Any]:
    """The dictionary that one copy gave."""
    info = {}
    for key, own in columns.items():
        if isinstance(own, Column):
            if own.present[copy]:
                info[key] = own.values[copy]
        elif inner := of_copy(own, copy):
            info[key] = inner
    return info
