"""Action spaces, each with the distribution that a network's outputs describe on it.

Arrays are `[agent, feature, sample]`. The random draw is an argument, so one piece of code acts
in training, in the check and in deployment.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tailbound.arrays import Array, namespace
from tailbound.errors import InputError

_FORBIDDEN = -1e30
_LOG_SPREADS = (math.log(0.01), math.log(1.0))  # in half-widths of the box


class MultiDiscrete:
    """Several choices at once: entry i is one of `0 ... counts[i] - 1`.

    A mask has one flag for each option, with the entries' options side by side.
    """

    noise = "uniform"

    def __init__(self, counts: Sequence[int]) -> None:
        if not len(counts) or any(count < 1 or count != int(count) for count in counts):
            raise InputError(f"a discrete action needs one option or more, not {list(counts)}.")
        self.counts = tuple(int(count) for count in counts)
        self.shape: tuple[int, ...] = (len(counts),)
        self.draws = len(counts)
        self.outputs = sum(self.counts)

    def describe(self) -> dict[str, Any]:
        return {"type": "MultiDiscrete", "counts": list(self.counts)}

    def _logits(self, outputs: Array, mask: Array | None) -> Iterator[Array]:
        if mask is not None:
            outputs = namespace(outputs).where(mask, outputs, _FORBIDDEN)
        for start, stop in pairwise([0, *accumulate(self.counts)]):
            logits = outputs[:, start:stop]
            yield logits - logits.max(1, keepdims=True)

    def sample(self, outputs: Array, mask: Array | None, noise: Array) -> Array:
        xp = namespace(outputs)
        choices = []
        for entry, logits in enumerate(self._logits(outputs, mask)):
            odds = xp.exp(logits)
            reach = odds.cumsum(1)
            passed = (reach - odds <= noise[:, entry : entry + 1] * reach[:, -1:]) & (odds > 0)
            # The last allowed option that the draw has reached: rounding cannot pick a masked one.
            choices.append((passed * xp.arange(odds.shape[1])[:, None]).max(1))
        return xp.stack(choices, 1)

    def assess(self, outputs: Array, mask: Array | None, drawn: Array) -> tuple[Array, Array]:
        """The log-probability of what was drawn and the entropy, each `[agent, sample]`."""
        xp = namespace(outputs)
        log_probability = entropy = 0
        for entry, logits in enumerate(self._logits(outputs, mask)):
            odds = xp.exp(logits)
            total = odds.sum(1)
            chosen = xp.arange(logits.shape[1])[:, None] == drawn[:, entry : entry + 1]
            log_probability += xp.where(chosen, logits, 0).sum(1) - xp.log(total)
            entropy += xp.log(total) - (odds * xp.maximum(logits, -100)).sum(1) / total
        return log_probability, entropy

    def actions(self, drawn: Array) -> Array:
        """What the simulator is given, as `[agent, *shape, sample]`."""
        return drawn.reshape(len(drawn), *self.shape, -1)


class Discrete(MultiDiscrete):
    """One of `0 ... count - 1`."""

    def __init__(self, count: int) -> None:
        super().__init__([count])
        self.shape = ()

    def describe(self) -> dict[str, Any]:
        return {"type": "Discrete", "count": self.counts[0]}


class Box:
    """Numbers between finite bounds: a normal draw, clipped so that the bounds can be reached."""

    noise = "normal"

    def __init__(self, low: ArrayLike, high: ArrayLike, shape: Sequence[int] = ()) -> None:
        self.shape = np.broadcast_shapes(np.shape(low), np.shape(high), tuple(shape))
        self.low = np.broadcast_to(np.asarray(low, np.float32), self.shape)
        self.high = np.broadcast_to(np.asarray(high, np.float32), self.shape)
        if not (np.isfinite(self.low) & np.isfinite(self.high) & (self.low <= self.high)).all():
            raise InputError(f"a Box needs finite bounds with low <= high, not {low!s}, {high!s}.")
        self.draws = math.prod(self.shape)
        self.outputs = 2 * self.draws

    def describe(self) -> dict[str, Any]:
        return {"type": "Box", "low": self.low.tolist(), "high": self.high.tolist()}

    def _normal(self, outputs: Array) -> tuple[Array, Array]:
        """The mean cannot drift far past a bound, where every draw would act alike."""
        xp = namespace(outputs)
        least, most = _LOG_SPREADS
        openness = (1 + xp.tanh(outputs[:, self.draws :] / 2 + 1)) / 2
        return 1.5 * xp.tanh(outputs[:, : self.draws] / 1.5), least + (most - least) * openness

    def sample(self, outputs: Array, mask: None, noise: Array) -> Array:
        mean, log_spread = self._normal(outputs)
        return mean + namespace(outputs).exp(log_spread) * noise

    def assess(self, outputs: Array, mask: None, drawn: Array) -> tuple[Array, Array]:
        """The log-density of the unclipped draw and the entropy, each up to a constant."""
        mean, log_spread = self._normal(outputs)
        distance = (drawn - mean) * namespace(outputs).exp(-log_spread)
        return -(distance**2 / 2 + log_spread).sum(1), log_spread.sum(1)

    def actions(self, drawn: Array) -> Array:
        low, high = self.low[..., None], self.high[..., None]
        unit = drawn.reshape(len(drawn), *self.shape, -1)
        return (low + (unit + 1) * ((high - low) / 2)).clip(low, high)


Space: TypeAlias = MultiDiscrete | Box


def space_from(description: dict[str, Any]) -> Space:
    """The inverse of `describe`."""
    arguments = dict(description)
    spaces = {"Discrete": Discrete, "MultiDiscrete": MultiDiscrete, "Box": Box}
    return spaces[arguments.pop("type")](**arguments)
