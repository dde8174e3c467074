"""What a team observes, and how that becomes a network's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, Float, Moments, namespace, padded
from tailbound.policy.networks import unpacked
from tailbound.policy.parts import Part, SetPart, at, find
from tailbound.policy.spaces import Composite, MultiDiscrete, Path, Space, space_from


class TeamSpec(NamedTuple):
    """Agents that observe and act alike.

    Their inputs are those of the plain parts, and then slots, each with one member of every set.
    So zeros at the end are empty slots, and a network takes any number of them.
    """

    agents: tuple[str, ...]
    observation: tuple[Part, ...]
    actions: Space
    mask: Path | None
    sets: tuple[SetPart, ...] = ()
    slots: int = 1  # to which training pads its sets
    takes_turns: bool = False  # whether an agent that is not asked to act is only waiting

    @property
    def plain_inputs(self) -> int:
        return sum(part.size for part in self.observation)

    @property
    def member_inputs(self) -> int:
        return sum(part.size for part in self.sets)

    @property
    def inputs(self) -> int:
        return self.plain_inputs + self.slots * self.member_inputs

    def describe(self) -> dict[str, Any]:
        rare = {"sets": [part.describe() for part in self.sets], "takes_turns": self.takes_turns}
        return {
            "agents": list(self.agents),
            "observation": [part.describe() for part in self.observation],
            "actions": self.actions.describe(),
            "mask": self.mask and list(self.mask),
        } | {key: value for key, value in rare.items() if value}

    @property
    def interface(self) -> dict[str, Any]:
        """All that a policy and a simulator must agree on."""
        whole = self.describe()
        return {
            "observation": whole["observation"] + whole.get("sets", []),
            "actions": _untyped(whole["actions"]),
            "mask": whole["mask"],
        }

    @classmethod
    def described(cls, team: dict[str, Any]) -> TeamSpec:
        return cls(
            tuple(team["agents"]),
            tuple(map(Part.described, team["observation"])),
            space_from(team["actions"]),
            team["mask"] and tuple(team["mask"]),
            tuple(map(SetPart.described, team.get("sets", ()))),
            takes_turns=team.get("takes_turns", False),
        )

    def read(self, seen: Any) -> tuple[Array, Array | None, tuple[int, ...]]:
        """The inputs and the mask as `[sample, feature]`, and the shape of the batch.

        A `ValueError` finishes the sentence "the observation ...".
        """
        columns, batch = [], None
        for part in self.observation:
            values = np.asarray(find(seen, part.path), np.float32)
            batch = values.shape[: values.ndim > len(part.shape)] if batch is None else batch
            columns.append(part.read(values, batch))
        if self.sets:
            slots, batch = self._slots(seen, batch)
            columns.append(slots.reshape(math.prod(batch), -1))
        assert batch is not None
        inputs = columns[0] if len(columns) == 1 else np.concatenate(columns, 1)
        mask = read_mask(find(seen, self.mask), self.actions, batch) if self.mask else None
        return inputs, mask, batch

    def read_each(self, observations: Sequence[Any]) -> Any:
        """The plain inputs of many single observations, as `[sample, feature]`."""
        columns = []
        for part in self.observation:
            own = [find(seen, part.path) for seen in observations] if part.path else observations
            columns.append(part.read(np.array(own, np.float32), (len(own),)))
        return columns[0] if len(columns) == 1 else np.concatenate(columns, 1)

    def _slots(self, seen: Any, batch: tuple[int, ...] | None) -> tuple[Array, tuple[int, ...]]:
        found = []
        for part in self.sets:
            found.append(part.read(find(seen, part.path), None if batch is None else bool(batch)))
            batch = found[0].shape[:-2][:1] if batch is None else batch
            if found[-1].shape[:-2] != batch:
                raise ValueError(f"has sets in the shape {found[-1].shape[:-2]}{at(part.path)}")
        slots = max(1, *(own.shape[-2] for own in found))
        return np.concatenate([padded(own, slots, -2) for own in found], -1), found[0].shape[:-2]

    def outline(self, inputs: Float[Array, "... feature"]) -> Array:
        """With the slots summed, so that inputs can be compared however they were padded."""
        if not self.sets:
            return inputs
        plain, slots = np.split(inputs, [self.plain_inputs], -1)
        slots = slots.reshape(*slots.shape[:-1], -1, self.member_inputs)
        return np.concatenate([plain, slots.sum(-2)], -1)

    def moments(self, inputs: Float[Array, "time agent feature episode"], acting: Array) -> Moments:
        """As `[agent, feature, 1]`, with one slot for all. A flag is scaled by the usual count."""
        plain = inputs[..., : self.plain_inputs, :]
        found, start = [[own[0] for own in Moments.of(plain, acting, (0, 3))]], 0
        for part in self.sets:
            _, slots = unpacked(inputs, self.plain_inputs, self.member_inputs)
            own, start = slots[..., start : start + part.size, :], start + part.size
            members = Moments.of(own[..., :-1, :], own[..., -1:, :], (0, 2, 4))
            counts = Moments.of(own[..., -1:, :].sum(2) ** 2, acting, (0, 3)).mean[0]
            found += [[moment[0, :, 0] for moment in members], [0 * counts, counts.clip(1)]]
        return Moments(*(namespace(inputs).concatenate(own, 1) for own in zip(*found, strict=True)))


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
