"""Episodes played with a fixed stream of random actions, so that they can be compared."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailbound.core.arrays import Array
from tailbound.envs.python.episode import Episode
from tailbound.envs.python.observing import AgentSpec, observe
from tailbound.envs.python.signals import signal_values
from tailbound.policy.acting import random_action

SEEN, SIGNAL = "observation", "signal"
MOST_STEPS = 200  # that a trace keeps
_WIDEST = 256  # numbers kept of one array; an image is thinned out
_EXACT = 1e-9  # of an array's largest value
_NEAR = 0.02, 1e-4, 1e-6  # of a column's range, of its size, and of its array's size

Name: TypeAlias = tuple[str, str]  # what an agent sees, or a signal
Row: TypeAlias = dict[Name, Array]
Trace: TypeAlias = list[Row]  # the start, and then what each step led to
Column: TypeAlias = tuple[str, str, int]


class Prober(NamedTuple):
    agent_spec: Callable[[Episode, Any], AgentSpec | None]
    signals: Sequence[str]

    def rows(self, episode: Episode, stream: int = 0) -> Iterator[Row]:
        """Each row is yielded before the next step is taken."""
        rng, row = None, {}
        for _ in count():
            masks = {}
            for agent in episode.now.acting:
                agent_spec = self.agent_spec(episode, agent)
                inputs, mask = observe(episode, agent, agent_spec)
                assert agent_spec is not None
                row[SEEN, str(agent)] = thinned(agent_spec.team.outline(inputs[0]))
                masks[agent] = agent_spec, mask
            yield row
            if not masks:
                return
            rng = rng or np.random.default_rng(stream)
            moving = {agent: masks[agent] for agent in episode.now.moving}
            actions = {a: random_action(s.team.actions, rng, m) for a, (s, m) in moving.items()}
            row = episode.step(actions, self._signals)

    def _signals(self, episode: Episode) -> Row:
        return {(SIGNAL, name): _reported(episode, name) for name in self.signals}

    def trace(self, episode: Episode, stream: int = 0, steps: int = MOST_STEPS) -> Trace:
        return [row for _, row in zip(range(steps + 1), self.rows(episode, stream), strict=False)]


def thinned(values: Any) -> Any:
    """A copy, since a simulator may write its next observation into the same array."""
    return values[..., :: (values.shape[-1] - 1) // _WIDEST + 1].astype(float)


def _reported(episode: Episode, name: str) -> Array:
    arrays = map(signal_values, episode.reports(name).values())
    return thinned(np.concatenate([[0], *(np.ravel(a) for a in arrays if a is not None)]))[1:]


def digest(trace: Trace) -> int:
    return short_digest(b"".join(values.tobytes() for row in trace for values in row.values()))


def short_digest(content: bytes) -> int:
    """Under 2**53, so that it is exact in any JSON reader."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=7).digest(), "big") >> 3


def table(traces: Sequence[Trace]) -> tuple[list[Column], Array]:
    """The columns, and the values as `[trace, row, column]` with NaN where there are none."""
    widths: dict[Name, int] = {}
    for row in (row for trace in traces for row in trace):
        for name, values in row.items():
            widths[name] = max(widths.get(name, 0), len(values))
    starts = dict(zip(widths, np.cumsum([0, *widths.values()]).tolist(), strict=False))
    whole = np.full((len(traces), max(map(len, traces)), sum(widths.values())), np.nan)
    for own, trace in zip(whole, traces, strict=True):
        for line, row in zip(own, trace, strict=False):
            for name, values in row.items():
                line[starts[name] : starts[name] + len(values)] = values
    return [(*name, index) for name, width in widths.items() for index in range(width)], whole


def agree(ours: Sequence[Trace], theirs: Sequence[Trace], scale: Sequence[Trace] = ()) -> bool:
    """Pair by pair: exactly, or with `scale` to within a small part of how those traces vary."""
    if not ours:
        return True
    columns, values = table([*ours, *theirs, *scale])
    first, second = values[: len(ours)], values[len(ours) : 2 * len(ours)]
    flat = values.reshape(-1, len(columns))
    highest, lowest = np.fmax.reduce(flat), np.fmin.reduce(flat)
    size, largest = np.maximum(highest, -lowest), dict[Name, float]()
    for column, own in zip(columns, size, strict=True):
        largest[column[:2]] = max(largest.get(column[:2], 0), own)
    whole = np.array([largest[column[:2]] for column in columns])
    slack = np.dot(_NEAR, [highest - lowest, size, whole]) if scale else _EXACT * whole
    return bool(((abs(first - second) <= slack) | (np.isnan(first) & np.isnan(second))).all())
