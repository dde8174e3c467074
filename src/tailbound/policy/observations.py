"""What a team observes, and how that becomes a network's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, namespace
from tailbound.policy.spaces import Composite, MultiDiscrete, Path, Space, space_from


class Part(NamedTuple):
    """One array of an observation. Categories have `options`: each entry's possible values."""

    path: Path
    shape: tuple[int, ...]
    options: tuple[range, ...] = ()

    @property
    def size(self) -> int:
        return sum(map(len, self.options)) or math.prod(self.shape)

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


class TeamSpec(NamedTuple):
    """Agents that observe and act alike."""

    agents: tuple[str, ...]
    observation: tuple[Part, ...]
    actions: Space
    mask: Path | None

    @property
    def inputs(self) -> int:
        return sum(part.size for part in self.observation)

    def describe(self, typed: bool = True) -> dict[str, Any]:
        actions = self.actions.describe()
        parts = [
            {"path": list(path), "shape": list(shape), "options": [[o[0], o[-1]] for o in options]}
            for path, shape, options in self.observation
        ]
        return {
            "agents": list(self.agents),
            "observation": parts,
            "actions": actions if typed else _untyped(actions),
            "mask": self.mask and list(self.mask),
        }

    @classmethod
    def described(cls, team: dict[str, Any]) -> TeamSpec:
        parts = tuple(
            Part(
                tuple(p["path"]), tuple(p["shape"]), tuple(range(a, b + 1) for a, b in p["options"])
            )
            for p in team["observation"]
        )
        mask = team["mask"] and tuple(team["mask"])
        return cls(tuple(team["agents"]), parts, space_from(team["actions"]), mask)

    def read(self, seen: Any) -> tuple[Array, Array | None, tuple[int, ...]]:
        """The inputs and the mask as `[sample, feature]`, and the shape of the batch.

        A `ValueError` finishes the sentence "the observation ...".
        """
        columns, batch = [], None
        for part in self.observation:
            values = np.asarray(_find(seen, part.path), np.float32)
            batch = values.shape[: values.ndim > len(part.shape)] if batch is None else batch
            if values.shape != batch + part.shape:
                raise ValueError(f"has shape {values.shape}{at(part.path)}, not {part.shape}")
            columns.append(part.encode(values))
            if part.options and not part.known(columns[-1]).all():
                raise ValueError(f"has a value outside its discrete space{at(part.path)}")
        assert batch is not None
        inputs = columns[0] if len(columns) == 1 else np.concatenate(columns, 1)
        mask = read_mask(_find(seen, self.mask), self.actions, batch) if self.mask else None
        return inputs, mask, batch


def _untyped(space: dict[str, Any]) -> dict[str, Any]:
    plain = {key: value for key, value in space.items() if key != "dtype"}
    return plain | ({"parts": list(map(_untyped, space["parts"]))} if "parts" in space else {})


def read_mask(given: Any, space: Space, batch: tuple[int, ...] = ()) -> Array:
    """As `[sample, output]`. The flags for a box's outputs mean nothing, and need not be given."""
    mask = _flags(given, space, batch)
    if mask.shape != (*batch, space.outputs):
        _require_options(mask, space, batch)
        mask = np.concatenate([mask, np.ones((*batch, space.outputs - space.options), bool)], -1)
    return mask.reshape(-1, space.outputs)


def _flags(given: Any, space: Space, batch: tuple[int, ...]) -> Array:
    """Side by side, if they come part by part or entry by entry."""
    listed = isinstance(given, tuple) or (isinstance(given, list) and not batch)
    nested = listed and len(given) > 0 and not _is_flag(given[0])
    if isinstance(space, Composite) and (nested or isinstance(given, Mapping)):
        own = dict(zip(space.parts, given, strict=False)) if nested else given
        if len(given) > len(space.parts) or not own.keys() <= space.parts.keys():
            raise ValueError("has an action mask with a part that the action lacks")
        parts = [_part_flags(own.get(key), part, batch) for key, part in space.parts.items()]
        return np.concatenate(parts, -1)
    if is_binary(space) and np.shape(given) in ((*batch, *space.shape), (*batch, *space.shape, 2)):
        return _binary_flags(np.asarray(given), space, batch)
    return np.asarray(np.concatenate(given, -1) if nested else given, bool)


def is_binary(space: Space) -> bool:
    return type(space) is MultiDiscrete and set(space.counts) == {2}


def _binary_flags(mask: Any, space: Space, batch: tuple[int, ...]) -> Array:
    """Gymnasium's integers force a 0 or a 1, or with 2 leave it free. A bool allows a 1."""
    if mask.shape == (*batch, *space.shape):
        off = np.ones_like(mask) if mask.dtype == bool else mask != 1
        mask = np.stack([off, mask != 0], -1)
    return mask.reshape(*batch, -1) != 0


def _is_flag(entry: Any) -> bool:
    return np.isscalar(entry) or getattr(entry, "ndim", None) == 0


def _part_flags(given: Any, space: Space, batch: tuple[int, ...]) -> Array:
    if given is None or not space.options:
        return np.ones((*batch, space.options), bool)
    flags = _flags(given, space, batch)
    _require_options(flags, space, batch)
    return flags


def _require_options(mask: Array, space: Space, batch: tuple[int, ...]) -> None:
    if mask.shape != (wanted := (*batch, space.options)):
        raise ValueError(f"has an action mask of shape {mask.shape}, not {wanted}")


def _find(seen: Any, path: Path) -> Any:
    try:
        for key in path:
            seen = seen[key]
    except (LookupError, TypeError):
        raise ValueError(f"has nothing{at(path)}") from None
    return seen


def at(path: Path) -> str:
    return " at " + "".join(f"[{key!r}]" for key in path) if path else ""
