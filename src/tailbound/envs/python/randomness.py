"""In a worker: make all of a simulator's randomness that we can reach follow from one seed.

That is the global generators, the entropy that an unseeded generator starts from, and the
generators that the simulator keeps. One of those with a fixed seed would otherwise give every
worker the same draws.
"""

from __future__ import annotations

import copy
import hashlib
import os
import random
import secrets
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from tailbound.envs.foreign import is_a
from tailbound.envs.python.contents import Member, members


class _Entropy:
    """Stands in for the system's, once it has a seed."""

    seed: int | None = None
    draws = 0

    def bits(self, count: int) -> int:
        if self.seed is None:
            return secrets.randbits(count)
        self.draws += 1
        drawn = hashlib.shake_128(b"%d %d" % (self.seed, self.draws)).digest((count + 7) // 8)
        return int.from_bytes(drawn, "big") >> (-count % 8)


_entropy = _Entropy()


@cache
def _supply_entropy() -> None:
    os.rmdir(tempfile.mkdtemp())  # noqa: PTH106 - so that its names still differ between workers
    np.random.bit_generator.randbits = _entropy.bits  # type: ignore[attr-defined]
    from_system = random.Random.seed

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        from_system(self, _entropy.bits(128) if a is None else a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
    random.seed = seed.__get__(random.random.__self__)  # type: ignore[attr-defined]


def seed_globals(seed: int) -> None:
    _supply_entropy()
    _entropy.seed, _entropy.draws = seed, 0
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 - the generator that old simulators draw from
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def globals_state() -> Any:
    _, keys, place, *_ = np.random.get_state()  # noqa: NPY002
    return random.getstate(), keys.tobytes(), place  # type: ignore[attr-defined]


def drawn_since(state: Any, made: Any) -> bool:
    """Whether making something drew numbers. A generator that is only made draws none."""
    kept = {id(m.value): m.value for m in members(made, code=False)}.values()
    bits = [own.bit_generator for own in kept if isinstance(own, np.random.Generator)]
    # NumPy before 1.25 has no `seed_seq`.
    unused = sum(str(own.state) == str(type(own)(own._seed_seq).state) for own in bits)  # type: ignore[attr-defined]
    return globals_state() != state or _entropy.draws > unused


class Generators:
    """Those that an object keeps."""

    def __init__(self, found: Iterable[Member] = ()) -> None:
        self._kept: dict[int, Any] = {}
        self._lazy: list[Any] = []  # Gymnasium's spaces, which make theirs on first use
        for value, key, parent in found:
            if isinstance(value, np.random.Generator):
                value = value.bit_generator
            if key == "_np_random" and parent and is_a(parent.value, "Space"):
                self._lazy.append(parent.value)
            elif _is_generator(value):
                self._kept[id(value)] = value

    @classmethod
    def of(cls, root: Any, code: bool) -> Generators:
        return cls(members(root, code))

    def without(self, others: Generators) -> Generators:
        rest = Generators()
        rest._kept = {n: own for n, own in self._kept.items() if n not in others._kept}
        rest._lazy = self._lazy
        return rest

    def reseed(self) -> None:
        """From the seed that `seed_globals` was given."""
        for space in self._lazy:
            space._np_random = None
        for generator in self._kept.values():
            if isinstance(generator, np.random.PCG64):  # the usual one, at a fifth of the cost
                state = {"state": _entropy.bits(128), "inc": _entropy.bits(128) | 1}
                generator.state = generator.state | {"state": state, "has_uint32": 0}  # type: ignore[assignment]
            elif isinstance(generator, np.random.BitGenerator):
                generator.state = type(generator)(_entropy.bits(128)).state
            else:
                seed = getattr(generator, "manual_seed", None) or generator.seed
                seed(_entropy.bits(32))

    def states(self) -> list[Any]:
        return [copy.deepcopy(generator) for generator in self._kept.values()]

    def restore(self, states: list[Any]) -> None:
        for generator, saved in zip(self._kept.values(), states, strict=True):
            if isinstance(generator, np.random.BitGenerator):
                generator.state = saved.state
            elif isinstance(generator, random.Random):
                generator.setstate(saved.getstate())
            else:
                generator.set_state(saved.get_state())


def _is_generator(value: Any) -> bool:
    if isinstance(value, np.random.BitGenerator | np.random.RandomState | random.Random):
        shared = np.random.rand.__self__, random.random.__self__  # type: ignore[attr-defined]
        return not isinstance(value, random.SystemRandom) and all(value is not s for s in shared)
    return type(value).__name__ == "Generator" and hasattr(value, "manual_seed")
