"""The parts of an observation: arrays of a fixed shape, and sets of any size."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, Bool, Float, namespace, stacked_to_fit
from tailbound.policy.spaces import Path

MOST_MEMBERS = 2_000


class Part(NamedTuple):
    """One array of an observation. Categories have `options`: each entry's possible values."""

    path: Path
    shape: tuple[int, ...]
    options: tuple[range, ...] = ()

    @property
    def size(self) -> int:
        return sum(map(len, self.options)) or math.prod(self.shape)

    def describe(self) -> dict[str, Any]:
        options = [[own[0], own[-1]] for own in self.options]
        return {"path": list(self.path), "shape": list(self.shape), "options": options}

    @classmethod
    def described(cls, part: Mapping[str, Any]) -> Part:
        options = tuple(range(first, last + 1) for first, last in part["options"])
        return cls(tuple(part["path"]), tuple(part["shape"]), options)

    def encode(self, values: Array) -> Array:
        """From `[batch, *shape]` to `[batch, size]`, with one flag for each option."""
        values = values.reshape(-1, math.prod(self.shape))
        if not self.options:
            return values
        flags = [values[:, i : i + 1] == np.array(o) for i, o in enumerate(self.options)]
        return namespace(values).concatenate(flags, 1).astype(np.float32)

    def known(self, flags: Array) -> Array:
        """For each row of encoded categories, whether every entry was one of its options."""
        return flags.sum(1) == len(self.options)

    def read(self, values: Array, batch: tuple[int, ...], within: Path = ()) -> Array:
        """`encode`, with a `ValueError` that finishes the sentence "the observation ..."."""
        if values.shape != batch + self.shape:
            raise ValueError(f"has shape {values.shape}{at(within + self.path)}, not {self.shape}")
        encoded = self.encode(values)
        if self.options and not self.known(encoded).all():
            raise ValueError(f"has a value outside its discrete space{at(within + self.path)}")
        return encoded


class Padded(NamedTuple):
    """A set in an array with room to spare. Its order, and the rows that are masked, never count.

    `members` is `[..., slot, *shape]`, or a dictionary of such arrays.
    """

    members: Any
    mask: Bool[Array, "... slot"]  # true where a slot holds a member


class SetPart(NamedTuple):
    """Members that are all alike, in any number and order."""

    path: Path
    member: tuple[Part, ...]
    stacked: bool = True  # whether members that are tuples come as one tuple of arrays

    @property
    def size(self) -> int:
        """Of one slot: a member's inputs, and last a flag that it is there."""
        return sum(part.size for part in self.member) + 1

    def describe(self) -> dict[str, Any]:
        member = [part.describe() for part in self.member]
        return {"path": list(self.path), "member": member, "stacked": self.stacked}

    @classmethod
    def described(cls, part: Mapping[str, Any]) -> SetPart:
        return cls(tuple(part["path"]), tuple(map(Part.described, part["member"])), part["stacked"])

    def read(self, given: Any, batched: bool | None) -> Float[Array, "*batch slot feature"]:
        """With `batched` unknown, it is one set if it can be read as one."""
        if isinstance(given, Padded):
            return self._padded(given)
        if batched:
            return self._batch(given)
        try:
            return self._members(given)
        except ValueError:
            with suppress(ValueError):
                if batched is None:
                    return self._batch(given)
            raise

    def _batch(self, given: Any) -> Array:
        listed = isinstance(given, list | tuple | np.ndarray) and not hasattr(given, "nodes")
        if not (listed and getattr(given, "ndim", None) != 0 and len(given)):
            raise ValueError(f"has no set for each sample{at(self.path)}")
        return stacked_to_fit([self._members(own) for own in given])

    def _members(self, given: Any) -> Array:
        given = getattr(given, "nodes", given)  # of a graph
        if not isinstance(given, Mapping) and not self.stacked and np.iterable(given):
            columns = [[find(own, part.path, self.path) for own in given] for part in self.member]
        else:
            columns = [find(given, part.path, self.path) for part in self.member]
        try:
            arrays = [np.asarray(column, np.float32) for column in columns]
            count = len(arrays[0])
        except (TypeError, ValueError):
            raise ValueError(f"has no set of like members{at(self.path)}") from None
        if not any(map(len, arrays)):
            return np.zeros((0, self.size), np.float32)
        return self._encoded(arrays, count)

    def _padded(self, given: Padded) -> Array:
        mask = np.asarray(given.mask, bool)
        arrays = [np.asarray(find(given.members, p.path, self.path)) for p in self.member]
        if not mask.ndim or any(own.shape[: mask.ndim] != mask.shape for own in arrays):
            raise ValueError(f"has a mask of shape {mask.shape}{at(self.path)}, unlike its members")
        slots = np.zeros((*mask.shape, self.size), np.float32)
        slots[mask] = self._encoded([own[mask] for own in arrays], mask.shape[-1], mask.sum())
        return slots

    def _encoded(self, arrays: Sequence[Array], slots: int, count: int | None = None) -> Array:
        if slots > MOST_MEMBERS:
            raise ValueError(
                f"has a set of {slots:,} members{at(self.path)}, and the most is {MOST_MEMBERS:,}"
            )
        rows = slots if count is None else int(count)
        pairs = zip(self.member, arrays, strict=True)
        columns = [part.read(own, (rows,), self.path) for part, own in pairs]
        return np.concatenate([*columns, np.ones((rows, 1))], 1, dtype=np.float32)


def find(seen: Any, path: Path, within: Path = ()) -> Any:
    try:
        for key in path:
            seen = seen[key]
    except (LookupError, TypeError):
        raise ValueError(f"has nothing{at(within + path)}") from None
    return seen


def at(path: Path) -> str:
    return " at " + "".join(f"[{key!r}]" for key in path) if path else ""
