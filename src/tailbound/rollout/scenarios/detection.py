"""Find a finite record of scenarios, such as days of meter data, in a simulator's episodes.

Probes with different seeds and the same actions repeat each other if they draw from a record.
Dice repeat too, but there the first throws say nothing of the later ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailbound.rollout.scenarios.probing import SEEN, SIGNAL, Column, Trace, short_digest, table

KEYS = 2**53  # a scenario's key is under this
FEWEST_TO_SPLIT = 12  # scenarios
_PURE = 0.8  # the share of repeated probes whose early steps must settle their later ones
_COMMONEST = 0.8  # the most that one scenario may take of all probes
_MOST_TRIED = 50  # repeated probes
_GAP = np.pi  # stands in for NaN, which equals nothing
_MOST_COLUMNS = 16  # in a key
_BY_CHANCE = 0.5  # of the values that rounding leaves in a standard deviation; a record has fewer
_TOO_MANY_TO_LEARN = 50_000  # scenarios; fewer are held out even if rounding may explain them


class ScenarioKey(NamedTuple):
    """How to tell an episode's scenario: by a name in the info, or by a probe's first values."""

    columns: tuple[Column, ...] = ()
    steps: int = 0
    name: str | None = None

    @property
    def signals(self) -> list[str]:
        return list(dict.fromkeys(name for kind, name, _ in self.columns if kind == SIGNAL))

    def of(self, trace: Trace) -> int:
        values = [
            row[kind, name][index : index + 1].tobytes()
            for row in trace[: self.steps + 1]
            for kind, name, index in self.columns
            if (kind, name) in row
        ]
        return short_digest(b"".join(values))


class ScenarioSet(NamedTuple):
    key: ScenarioKey
    found: tuple[int, ...]  # the keys of the scenarios that were met, in order
    size: int  # about how many there are
    overlapping: bool = False  # as windows into one series are, so that none can be kept apart

    @classmethod
    def counted(
        cls, key: ScenarioKey, keys: Sequence[int], overlapping: bool = False
    ) -> ScenarioSet:
        """Its size follows from how often two probes met the same scenario."""
        found, counts = np.unique(keys, return_counts=True)
        pairs = max(int((counts * (counts - 1)).sum()), 1)
        size = len(found) if counts.min() > 1 else len(keys) * (len(keys) - 1) // pairs
        return cls(key, tuple(found.tolist()), max(size, len(found)), overlapping)

    @property
    def divisible(self) -> bool:
        return self.size >= FEWEST_TO_SPLIT and not self.overlapping

    def boundary(self, share: float) -> int:
        """Scenarios with a key under this are held out."""
        if not (share and self.divisible):
            return 0
        if len(self.found) < FEWEST_TO_SPLIT:
            return max(int(share * KEYS), self.found[0] + 1)
        return self.found[min(max(round(share * len(self.found)), 1), len(self.found) - 1)]


def find_scenarios(probes: Sequence[Trace]) -> ScenarioSet | None:
    """The probes are all cut at the same step."""
    columns, values = table(probes)
    values = np.nan_to_num(values, nan=_GAP) + 0.0  # The sum makes both zeros alike.
    if (values == values[0]).all():
        return (
            ScenarioSet.counted(ScenarioKey(), [0] * len(probes)) if values.shape[1] > 1 else None
        )
    seen = [n for n, column in enumerate(columns) if column[0] == SEEN]
    measured = [n for n in range(len(columns)) if _is_recorded(values[..., n])]
    if measured:
        # Loads and weather may be drawn apart, so the key is the one column that tells most.
        groups = {n: _groups(values[..., n]) for n in measured}
        best = max(measured, key=lambda n: (groups[n].max(), n in seen))
        chosen = [n for n in measured if _settles(groups[best], groups[n])]
    elif values.shape[1] > 1 and _replays(values[..., seen], values, by_start=True):
        chosen = seen
    else:
        return None
    kept, steps = _shortest_key(values, chosen)
    key = ScenarioKey(tuple(columns[n] for n in kept), steps)
    overlapping = any(_overlaps(values[..., n]) for n in chosen if n in measured)
    return ScenarioSet.counted(key, [key.of(probe) for probe in probes], overlapping)


def _groups(values: np.ndarray) -> np.ndarray:
    """A number for each probe, which those with the same values share."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(own.tobytes(), len(numbers)) for own in values])


def _settles(known: np.ndarray, other: np.ndarray) -> bool:
    return bool(_groups(np.stack([known, other], 1)).max() == known.max())


def _replays(early: np.ndarray, whole: np.ndarray, by_start: bool = False) -> bool:
    """Whether probes repeat, and those that agree for the first half also go on alike."""
    groups = _groups(whole)
    counts, firsts = np.bincount(groups), np.unique(groups, return_index=True)[1]
    if (counts > 1).sum() < 2 or counts.max() > _COMMONEST * len(groups):
        return False
    rows = early.reshape(*early.shape[:2], -1)
    varying, pure = (rows != rows[0]).any((0, 2)), []
    for probe in firsts[counts > 1][:_MOST_TRIED]:
        telling = np.flatnonzero(varying & (rows[probe] != _GAP).any(1))
        half = 0 if by_start or not telling.size else telling[(len(telling) - 1) // 2]
        alike = (rows[:, : half + 1] == rows[probe, : half + 1]).all((1, 2))
        pure.append(alike.sum() == counts[groups[probe]])
    return bool(np.mean(pure) >= _PURE)


def _is_recorded(series: np.ndarray) -> bool:
    """Whether `[probe, row]` replays measured data, and is no counter or place on a grid."""
    if not _replays(series, series):
        return False
    levels = [own for row in series.T if len(own := np.unique(row[row != _GAP])) > 1]
    if not levels:
        return False
    first, most = levels[0], max(map(len, levels))
    if np.ptp(first) / np.diff(first).min() >= 2 * len(first) and (first % 1).any():
        return len(levels) > 1 or not _alike_by_rounding(series, first)
    # Rounded readings lie on a grid too, but no one step tells their series apart.
    return len(levels) > 4 and most > 3 and _groups(series).max() >= max(most, FEWEST_TO_SPLIT)


def _alike_by_rounding(series: np.ndarray, levels: np.ndarray) -> bool:
    """Among thousands of random numbers in single precision, a few are equal by chance."""
    if ((single := levels.astype(np.float32)) != levels).any():
        return False
    size = ScenarioSet.counted(ScenarioKey(), _groups(series).tolist()).size
    by_chance = _BY_CHANCE * levels.std() / np.spacing(np.abs(single)).mean()
    return bool(size > max(by_chance, _TOO_MANY_TO_LEARN))


def _shortest_key(values: np.ndarray, chosen: list[int]) -> tuple[list[int], int]:
    """Few steps and columns that tell the scenarios apart as well as all do."""
    wanted = _groups(values[..., chosen]).max()
    steps = next(
        n for n in range(values.shape[1]) if _groups(values[:, : n + 1, chosen]).max() == wanted
    )
    kept: list[int] = []
    told = 0
    for column in chosen:
        now = _groups(values[:, : steps + 1, [*kept, column]]).max()
        # A few more than needed, since the probes have not met every scenario.
        if now > told or (
            now and len(kept) < _MOST_COLUMNS and values[:, : steps + 1, column].std(0).any()
        ):
            kept, told = [*kept, column], now
    return kept, steps


def _overlaps(series: np.ndarray) -> bool:
    """Whether stretches of one scenario come again, at another step, in others."""
    distinct = series[np.unique(_groups(series), return_index=True)[1]]
    if (length := min(distinct.shape[1] - 1, 10)) < 4:
        return False
    places: dict[bytes, set[tuple[int, int]]] = {}
    for probe, own in enumerate(np.lib.stride_tricks.sliding_window_view(distinct, length, 1)):
        for step, stretch in enumerate(own):
            if len(set(stretch.tolist())) >= 4:
                places.setdefault(stretch.tobytes(), set()).add((probe, step))
    shifted = [p for p in places.values() if min(map(len, map(set, zip(*p, strict=True)))) > 1]
    return len(shifted) > 0.1 * len(places)
