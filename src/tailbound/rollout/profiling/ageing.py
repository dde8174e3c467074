"""State in a simulator that may outlast a reset, such as a day, wear or a regime.

It may change too slowly to show in any episodes that can be played. Winding counters on shows what
the simulator would do far in the future, and upsetting its variables shows whether to look longer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from tailbound.envs.python.contents import Member, assigned, members, nested
from tailbound.envs.sources import is_users

_LOOKS = 4  # episodes, of seeds a, b, a, b, so that what follows from the seed goes up and down
_LARGEST = 10_000  # entries of an array


class Counters:
    def __init__(self, root: Any) -> None:
        self._root, self._looks = root, list[dict[str, Any]]()

    def note(self) -> None:
        """Call after each episode."""
        if len(self._looks) < _LOOKS:
            self._looks.append(
                {n: np.array(m.value, float) for n, m in _numbers(self._root).items()}
            )

    def _rates(self) -> dict[str, Any]:
        """How far each counter moves in an episode."""
        rates = {}
        for path, last in self._looks[-1].items():
            values = [look[path] for look in self._looks if path in look]
            if len(values) == _LOOKS and all(value.shape == last.shape for value in values):
                moves = np.diff(np.nan_to_num(values, posinf=0, neginf=0), axis=0)
                steady = (moves > 0).all(0) | (moves < 0).all(0)
                # A solver's warm start also creeps one way, but ever more slowly.
                steady &= abs(moves[-1]) > abs(moves[0]) / 2
                if steady.any():
                    rates[path] = np.where(steady, moves[-2:].mean(0), 0)
        return rates

    @contextmanager
    def winding(self, root: Any) -> Iterator[Callable[[int], None] | None]:
        """A function that sets a build's counters so many episodes ahead, if it has any."""
        rates, numbers = self._rates(), _numbers(root)
        counters = [
            (member, np.array(member.value), rates[path])
            for path, member in numbers.items()
            if path in rates and np.shape(member.value) == rates[path].shape
        ]

        def wind(episodes: int) -> None:
            for member, start, rate in counters:
                later = (start + episodes * rate).astype(start.dtype)
                is_array = isinstance(member.value, np.ndarray)
                member.put(later if is_array else type(member.value)(later))

        yield wind if counters else None
        wind(0)


def _numbers(root: Any) -> dict[str, Member]:
    return {member.path: member for member in members(root) if _is_number(member.value)}


@contextmanager
def upset(root: Any) -> Iterator[bool]:
    """Change each variable that a reset or a step may set, and say whether there was any."""
    found = list(members(root))
    functions = [m.value for m in found if isinstance(m.value, FunctionType)]
    waiting = [own for own in functions if is_users(own.__code__.co_filename)]
    called, names = {"reset", "step"}, set[str]()
    while reached := [own for own in waiting if own.__name__ in called]:
        waiting = [own for own in waiting if own not in reached]
        for own in reached:
            called |= {name for code in nested(own.__code__) for name in code.co_names}
            names |= assigned(own)
    variables = [
        m
        for m in found
        if isinstance(m.key, str) and m.key in names and _other(m.value) is not None
    ]
    for member in variables:
        member.put(_other(member.value))
    try:
        yield bool(variables)
    finally:
        for member in variables:
            member.put(member.value)


def _other(value: Any) -> Any:
    if isinstance(value, bool | np.bool_) or getattr(value, "dtype", None) == np.bool_:
        return value ^ True
    return f"{value}?" if isinstance(value, str) else value + 1 if _is_number(value) else None


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "if" and value.size <= _LARGEST
    return isinstance(value, float | np.number) or (type(value) is int and abs(value) < 2**53)
