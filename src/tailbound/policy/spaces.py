"""Action spaces, each with the distribution that a network's outputs describe on it.

Arrays are `[agent, feature, sample]`. `sample` turns a network's outputs and standard noise into a
raw action, and `actions` turns that into what the simulator is given.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from operator import add, getitem
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tailbound.core.arrays import TINY, Array, clipped, namespace
from tailbound.core.errors import InputError

_FORBIDDEN = -1e30
_INTEGERS, _FLOATS = "int64", "float32"  # the usual types of the actions that a stored policy gives
_LOG_STDS = (math.log(0.01), math.log(1.0))  # in half-widths of the box

Path: TypeAlias = tuple[str | int, ...]  # the keys that lead into dictionaries and tuples


class MultiDiscrete:
    """Several choices at once: entry i is one of the `counts[i]` numbers from `start[i]` up.

    Each entry has a categorical distribution. A mask has one flag for each option,
    with the entries' options side by side.
    """

    noise = "uniform"

    def __init__(self, counts: ArrayLike, start: ArrayLike = 0, dtype: str = _INTEGERS) -> None:
        sizes, self.dtype = np.asarray(counts), dtype
        if not sizes.size or (sizes < 1).any() or (sizes % 1).any():
            raise InputError(f"a discrete action needs one option or more, not {sizes.tolist()}.")
        self.counts: list[int] = sizes.astype(int).ravel().tolist()
        self.shape: tuple[int, ...] = sizes.shape
        self.start = np.broadcast_to(np.asarray(start, np.int32), self.shape)
        self.draws = sizes.size
        self.outputs = self.width = self.options = sum(self.counts)

    def describe(self) -> dict[str, Any]:
        counts = np.reshape(self.counts, self.shape).tolist()
        return {"type": "MultiDiscrete", "counts": counts, "start": self.start.tolist()} | _unusual(
            self.dtype, _INTEGERS
        )

    def contains(self, action: Any) -> bool:
        values = np.asarray(action)
        if values.shape != self.shape or values.dtype.kind not in "biu":
            return False
        return bool(
            ((values >= self.start) & ((values - self.start).ravel() < self.counts).all()).all()
        )

    def sample_uniform(self, mask: Array | None, noise: Array) -> Array:
        """A draw in which every allowed action is as likely."""
        return self.sample(0 * noise[:, :1].repeat(self.outputs, 1), mask, noise)

    def entries(self, values: Array) -> Iterator[Array]:
        """Each entry's share of an array that has one feature for each option."""
        for start, stop in pairwise([0, *accumulate(self.counts)]):
            yield values[:, start:stop]

    def probs(self, outputs: Array, mask: Array | None) -> Array:
        xp = namespace(outputs)
        odds = map(xp.exp, self.logits(outputs, mask))
        return xp.concatenate([own / own.sum(1, keepdims=True) for own in odds], 1)

    def features(self, raw_actions: Array) -> Array:
        """The one-hot code that a critic reads, `width` numbers wide."""
        flags = [
            raw_actions[:, i : i + 1] == np.arange(n)[:, None] for i, n in enumerate(self.counts)
        ]
        return namespace(raw_actions).concatenate(flags, 1).astype(np.float32)

    def logits(self, outputs: Array, mask: Array | None) -> Iterator[Array]:
        if mask is not None:
            outputs = namespace(outputs).where(mask, outputs, _FORBIDDEN)
        for logits in self.entries(outputs):
            yield logits - logits.max(1, keepdims=True)

    def sample(
        self, outputs: Array, mask: Array | None, noise: Array, temperature: Any = 1
    ) -> Array:
        xp = namespace(outputs)
        choices = []
        for entry, logits in enumerate(self.logits(outputs * (1 / temperature), mask)):
            odds = xp.exp(logits)
            reach = odds.cumsum(1)
            passed = (reach - odds <= noise[:, entry : entry + 1] * reach[:, -1:]) & (odds > 0)
            # The last allowed option that the draw has reached: rounding cannot pick a masked one.
            choices.append((passed * xp.arange(odds.shape[1])[:, None]).max(1, keepdims=True))
        return xp.concatenate(choices, 1)

    def log_prob_and_entropy(
        self, outputs: Array, mask: Array | None, raw_actions: Array
    ) -> tuple[Array, Array]:
        """`log π(a)` and `-Σ π log π`, summed over the entries, each `[agent, sample]`."""
        xp = namespace(outputs)
        log_prob: Any = 0
        entropy: Any = 0
        for entry, logits in enumerate(self.logits(outputs, mask)):
            odds = xp.exp(logits)
            total = odds.sum(1)
            chosen = xp.arange(logits.shape[1])[:, None] == raw_actions[:, entry : entry + 1]
            log_prob += xp.where(chosen, logits, 0).sum(1) - xp.log(total)
            entropy += xp.log(total) - (odds * xp.maximum(logits, -100)).sum(1) / total
        return log_prob, entropy

    def actions(self, raw_actions: Array) -> Array:
        """What the simulator is given, as `[agent, *shape, sample]`."""
        return raw_actions.reshape(len(raw_actions), *self.shape, -1) + self.start[..., None]

    def raw_actions(self, actions: Array) -> Array:
        """The inverse of `actions`."""
        return (actions - self.start[..., None]).reshape(len(actions), self.draws, -1)


class Discrete(MultiDiscrete):
    """One of the `count` numbers from `start` up."""

    def __init__(self, count: int, start: int = 0, dtype: str = _INTEGERS) -> None:
        super().__init__(count, start, dtype)

    def describe(self) -> dict[str, Any]:
        return {"type": "Discrete", "count": self.counts[0], "start": int(self.start)} | _unusual(
            self.dtype, _INTEGERS
        )


class Box:
    """Numbers between finite bounds: a diagonal Gaussian, clipped so that it can reach them."""

    noise, options = "normal", 0

    def __init__(
        self, low: ArrayLike, high: ArrayLike, shape: Sequence[int] = (), dtype: str = _FLOATS
    ) -> None:
        self.dtype = dtype
        self.shape = np.broadcast_shapes(np.shape(low), np.shape(high), tuple(shape))
        self.low, self.high = _rounded(low, 1, self.shape), _rounded(high, -1, self.shape)
        self.high = np.where(np.equal(low, high), self.low, self.high)
        if not (np.isfinite(self.low) & np.isfinite(self.high) & (self.low <= self.high)).all():
            raise InputError(f"a Box needs finite bounds with low <= high, not {low!s}, {high!s}.")
        self.draws = self.width = math.prod(self.shape)
        self.outputs = 2 * self.draws
        self._ends = self.low[..., None], self.high[..., None]
        self._half_width = (self.high - self.low)[..., None] / 2

    def describe(self) -> dict[str, Any]:
        return {"type": "Box", "low": self.low.tolist(), "high": self.high.tolist()} | _unusual(
            self.dtype, _FLOATS
        )

    def contains(self, action: Any) -> bool:
        values, slack = np.asarray(action), 1e-6 * np.maximum(np.abs(self.low), np.abs(self.high))
        if values.shape != self.shape or values.dtype.kind not in "biuf":
            return False
        return bool(((self.low - slack <= values) & (values <= self.high + slack)).all())

    def sample_uniform(self, mask: Array | None, noise: Array) -> Array:
        """Within 0.002 of the normal distribution function, stretched over the box."""
        return namespace(noise).tanh(0.7988 * noise * (1 + 0.04417 * noise**2))

    def features(self, raw_actions: Array) -> Array:
        return raw_actions.clip(-1, 1)

    def normal(self, outputs: Array) -> tuple[Array, Array]:
        """The mean and the log standard deviation, in half-widths of the box.

        The mean cannot drift far past a bound, where every draw would act alike.
        """
        xp = namespace(outputs)
        least, most = _LOG_STDS
        openness = (1 + xp.tanh(outputs[:, self.draws :] / 2 + 1)) / 2
        return 1.5 * xp.tanh(outputs[:, : self.draws] / 1.5), least + (most - least) * openness

    def sample(
        self, outputs: Array, mask: Array | None, noise: Array, temperature: Any = 1
    ) -> Array:
        mean, log_std = self.normal(outputs)
        return mean + namespace(outputs).exp(log_std) * noise * temperature

    def log_prob_and_entropy(
        self, outputs: Array, mask: Array | None, raw_actions: Array
    ) -> tuple[Array, Array]:
        """The log-density of the unclipped draw and the entropy, each up to a constant."""
        mean, log_std = self.normal(outputs)
        distance = (raw_actions - mean) * namespace(outputs).exp(-log_std)
        return -(distance**2 / 2 + log_std).sum(1), log_std.sum(1)

    def actions(self, raw_actions: Array) -> Array:
        unit = raw_actions.reshape(len(raw_actions), *self.shape, -1)
        return clipped(self._ends[0] + (unit + 1) * self._half_width, *self._ends)

    def raw_actions(self, actions: Array) -> Array:
        low, width = self.low[..., None], np.maximum(self.high - self.low, TINY)[..., None]
        return (2 * (actions - low) / width - 1).reshape(len(actions), self.draws, -1)


def _unusual(dtype: str, usual: str) -> dict[str, Any]:
    return {} if dtype == usual else {"dtype": dtype}


def _rounded(bound: ArrayLike, inward: int, shape: tuple[int, ...]) -> Array:
    """To single precision, without leaving the box: the nearest float32 to 0.1 is above it."""
    exact = np.broadcast_to(np.asarray(bound, float), shape)
    near = exact.astype(np.float32)
    inside = np.nextafter(near, np.float32(inward * math.inf))
    return np.where(inward * near < inward * exact, inside, near)


class Composite:
    """A tuple of actions, or with `keys` a dictionary, whose parts are drawn independently.

    A network sees all the discrete parts as one `MultiDiscrete`, and after it all the continuous
    ones as one `Box`. A mask has flags for the discrete parts alone.
    """

    def __init__(self, parts: Sequence[Space], keys: Sequence[str | int] | None = None) -> None:
        self.keyed = keys is not None
        self.parts = dict(zip(keys or range(len(parts)), parts, strict=True))
        self.leaves: dict[Path, MultiDiscrete | Box] = {
            (key, *path): leaf
            for key, part in self.parts.items()
            for path, leaf in (part.leaves if isinstance(part, Composite) else {(): part}).items()
        }
        leaves = self.leaves.values()
        counts = [n for leaf in leaves if isinstance(leaf, MultiDiscrete) for n in leaf.counts]
        self.draws = sum(leaf.draws for leaf in leaves)
        self.outputs = sum(leaf.outputs for leaf in leaves)
        self.width = sum(leaf.width for leaf in leaves)
        self.options, self.shape = sum(counts), ()
        self.choices = MultiDiscrete(counts) if counts else None
        self.box = Box(-1, 1, [self.draws - len(counts)]) if self.draws > len(counts) else None
        self.noise = "uniform" if counts else "normal"

    def describe(self) -> dict[str, Any]:
        parts = [part.describe() for part in self.parts.values()]
        if self.keyed:
            return {"type": "Dict", "keys": list(self.parts), "parts": parts}
        return {"type": "Tuple", "parts": parts}

    def contains(self, action: Any) -> bool:
        if not isinstance(action, Mapping if self.keyed else tuple | list):
            return False
        given = action if isinstance(action, Mapping) else dict(enumerate(action))
        return given.keys() == self.parts.keys() and all(
            part.contains(given[key]) for key, part in self.parts.items()
        )

    def sample_uniform(self, mask: Array | None, noise: Array) -> Array:
        blank = 0 * noise[:, :1].repeat(self.outputs, 1)
        own = zip(pieces(self, blank, mask), self._noises(noise), strict=True)
        raw_actions = [space.sample_uniform(flags, draws) for (space, _, flags), draws in own]
        return _side_by_side(raw_actions)

    def features(self, raw_actions: Array) -> Array:
        return _side_by_side([space.features(own) for space, own in self._cut(raw_actions)])

    def sample(
        self, outputs: Array, mask: Array | None, noise: Array, temperature: Any = 1
    ) -> Array:
        own = zip(pieces(self, outputs, mask), self._noises(noise), strict=True)
        return _side_by_side(
            [space.sample(out, flags, u, temperature) for (space, out, flags), u in own]
        )

    def log_prob_and_entropy(
        self, outputs: Array, mask: Array | None, raw_actions: Array
    ) -> tuple[Array, Array]:
        own = zip(pieces(self, outputs, mask), self._cut(raw_actions), strict=True)
        found = [
            space.log_prob_and_entropy(out, flags, draws) for (space, out, flags), (_, draws) in own
        ]
        log_prob, entropy = (reduce(add, parts) for parts in zip(*found, strict=True))
        return log_prob, entropy

    def actions(self, raw_actions: Array) -> Array:
        """A tuple or dictionary for each `[agent, sample]`, which only NumPy can hold."""
        arrays = {path: leaf.actions(own) for path, leaf, own in by_leaf(self, raw_actions)}
        actions = np.empty((len(raw_actions), raw_actions.shape[-1]), object)
        for agent, sample in np.ndindex(actions.shape):
            alone = {path: array[agent, ..., sample][()] for path, array in arrays.items()}
            actions[agent, sample] = assembled(self, alone)
        return actions

    def raw_actions(self, actions: Array) -> Array:
        parts: dict[bool, list[Array]] = {False: [], True: []}
        for path, leaf in self.leaves.items():
            own = np.array([[reduce(getitem, path, one) for one in row] for row in actions])
            parts[isinstance(leaf, Box)].append(leaf.raw_actions(np.moveaxis(own, 1, -1)))
        return _side_by_side(parts[False] + parts[True])

    def _cut(self, values: Array) -> Iterator[tuple[MultiDiscrete | Box, Array]]:
        """An array with one feature for each draw."""
        if self.choices:
            yield self.choices, values[:, : self.choices.draws]
        if self.box:
            yield self.box, values[:, -self.box.draws :]

    def _noises(self, noise: Array) -> Iterator[Array]:
        """Callers give one kind of noise, so a box beside choices makes its own from theirs."""
        for space, own in self._cut(noise):
            yield own if space.noise == self.noise else _nearly_normal(own)


def _nearly_normal(uniform: Array) -> Array:
    """Tukey's lambda distribution, since neither NumPy nor ONNX has the normal quantiles."""
    return 4.91 * (uniform**0.14 - (1 - uniform) ** 0.14)


def _side_by_side(parts: Sequence[Array]) -> Array:
    return namespace(parts[0]).concatenate([part.astype(np.float32) for part in parts], 1)


Space: TypeAlias = MultiDiscrete | Box | Composite


def usable_noise(space: Space, noise: Array) -> Array:
    """For each draw. A uniform one below zero would pick the first option, even a masked one."""
    if space.noise == "uniform":
        return (noise >= 0) & (noise <= 1)
    return namespace(noise).isfinite(noise)


def pieces(
    space: Space, outputs: Array, mask: Array | None
) -> Iterator[tuple[MultiDiscrete | Box, Array, Array | None]]:
    """The discrete and the continuous distribution, if any, each with its outputs and its mask."""
    if not isinstance(space, Composite):
        yield space, outputs, mask
        return
    if space.choices:
        flags = None if mask is None else mask[:, : space.options]
        yield space.choices, outputs[:, : space.options], flags
    if space.box:
        yield space.box, outputs[:, space.options :], None


def by_leaf(space: Space, raw_actions: Array) -> Iterator[tuple[Path, MultiDiscrete | Box, Array]]:
    """Each array of an action: where it goes, its space, and what was drawn for it."""
    if not isinstance(space, Composite):
        yield (), space, raw_actions
        return
    choice, number = 0, space.choices.draws if space.choices else 0
    for path, leaf in space.leaves.items():
        if isinstance(leaf, Box):
            yield path, leaf, raw_actions[:, number : number + leaf.draws]
            number += leaf.draws
        else:
            yield path, leaf, raw_actions[:, choice : choice + leaf.draws].astype(np.int64)
            choice += leaf.draws


def assembled(space: Space, arrays: Mapping[Path, Array], path: Path = ()) -> Any:
    """An action in the simulator's own form."""
    if not isinstance(space, Composite):
        return arrays[path]
    parts = {key: assembled(part, arrays, (*path, key)) for key, part in space.parts.items()}
    return parts if space.keyed else tuple(parts.values())


def space_from(description: dict[str, Any]) -> Space:
    """The inverse of `describe`."""
    if description["type"] in ("Tuple", "Dict"):
        return Composite(list(map(space_from, description["parts"])), description.get("keys"))
    arguments = dict(description)
    spaces = {"Discrete": Discrete, "MultiDiscrete": MultiDiscrete, "Box": Box}
    return spaces[arguments.pop("type")](**arguments)
