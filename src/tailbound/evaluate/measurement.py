"""Reduce chunks of evaluation episodes to what choosing and judging need.

The first episodes keep their samples. Later ones only add to a few sums, so memory is bounded.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Float, NDArray, joined, tree_map
from tailbound.risk.binding import require_per
from tailbound.risk.blame import Blame
from tailbound.risk.constraints import Constraint
from tailbound.risk.overflow import Overflow
from tailbound.risk.samples import Samples, component, counted, take_samples
from tailbound.risk.sizing import kept_episodes, require_room
from tailbound.rollout.trajectories import Outcomes

_GLIMPSE_EPISODES, _GLIMPSE_NUMBERS = 1_000, 5_000_000


class Measurement(NamedTuple):
    episode_returns: Float[NDArray[Any], "agent episode"]  # of the first episodes
    returns: Float[NDArray[Any], " agent"]  # the means
    samples: list[Samples]  # the counted ones of the first episodes, for each constraint
    overflow: list[list[Overflow]]  # of the others, for each constraint and component
    episodes: int
    steps: int
    lengths: tuple[int, int]  # of the shortest and the longest episode
    glimpse: Outcomes  # the first episodes whole, for pictures
    extremes: dict[str, tuple[float, float]]  # of the signals that lack a range
    gaps: set[str]  # the signals that nobody reported at some step
    blames: Sequence[Blame]  # for each constraint, if they were asked for

    def rows(self, constraints: Sequence[Constraint]) -> list[tuple[Constraint, Samples]]:
        """Each row's samples, with its constraint, which knows of the overflow."""
        return [
            (later[index].added_to(constraint) if later else constraint, component(samples, index))
            for constraint, samples, later in zip(
                constraints, self.samples, self.overflow, strict=True
            )
            for index in range(len(constraint.components))
        ]

    def risks(self, constraints: Sequence[Constraint]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each row's risk and its standard deviation among episodes, or NaN if never reported."""
        found = []
        for constraint, own in self.rows(constraints):
            risk = constraint.risk(own) if own.known.any() else None
            found.append((risk.estimate, risk.residuals.std()) if risk else (np.nan, np.nan))
        risks, stds = np.reshape(found, (-1, 2)).T
        return risks, stds


class Meter:
    """It can be read at any time, and go on. If worst episodes are `named`, it finds out why."""

    def __init__(
        self, constraints: Sequence[Constraint], named: int = 0, kept: int | None = None
    ) -> None:
        self.constraints, self.episodes = constraints, 0
        self._kept = kept or kept_episodes(constraints)
        self._blames = [Blame(constraint, named) for constraint in constraints if named]
        self._parts: list[list[Samples]] = [[] for _ in constraints]
        self._overflow: list[list[Overflow]] = [[] for _ in constraints]
        self._returns, self._steps, self._totals = np.zeros(1), 0, list[Any]()
        self._stays, self._lengths = set[int](), set[int]()
        self._first, self._gaps = list[Outcomes](), set[str]()
        unranged = [c.limit.events[0].signal for c in constraints if not c.bounded]
        self._extremes = dict.fromkeys(unranged, (math.inf, -math.inf))

    def add(self, outcomes: Outcomes) -> None:
        if 0 < (room := self._kept - self.episodes) < outcomes.rewards.shape[-1]:
            for part in (np.s_[..., :room], np.s_[..., room:]):
                self.add(tree_map(lambda array, part=part: array[part], outcomes))
            return
        lasted, ran = outcomes.stays, outcomes.running.sum((0, 1))
        self._stays |= {int(lasted.min()), int(lasted.max())}
        self._lengths |= {int(ran.min()), int(ran.max())}
        require_per(self.constraints, min(self._stays), max(self._stays))
        require_room(
            self.constraints, min(self.episodes + len(ran), self._kept), max(self._lengths)
        )
        self._look_at_signals(outcomes)
        self._keep_a_glimpse(outcomes)
        totals = outcomes.rewards.sum(0, float)
        self._totals += [totals] * (self.episodes * len(totals) < _GLIMPSE_NUMBERS)
        for number in range(len(self.constraints)):
            self._take(number, outcomes)
        self._returns = self._returns + totals.sum(1)
        self._steps, self.episodes = self._steps + int(ran.sum()), self.episodes + len(ran)

    def _look_at_signals(self, outcomes: Outcomes) -> None:
        running, signals = outcomes.running, outcomes.signals.items()
        self._gaps |= {n for n, s in signals if (running & ~s.reported.any(1, keepdims=True)).any()}
        for name, (low, high) in self._extremes.items():
            values, reported, _ = outcomes.signals[name]
            self._extremes[name] = (
                float(values.min(where=reported, initial=low)),
                float(values.max(where=reported, initial=high)),
            )

    def _keep_a_glimpse(self, outcomes: Outcomes) -> None:
        numbers = outcomes.rewards.size + sum(s.values.size for s in outcomes.signals.values())
        each = 2 * numbers // outcomes.rewards.shape[-1]
        room = min(_GLIMPSE_EPISODES, _GLIMPSE_NUMBERS // each + 1) - self.episodes
        # One very long episode would pad all the others.
        if room > 0 and (not self._first or self.episodes * each < 4 * _GLIMPSE_NUMBERS):
            self._first.append(tree_map(lambda array: array[..., :room].copy(), outcomes))

    def _take(self, number: int, outcomes: Outcomes) -> None:
        constraint = self.constraints[number]
        samples = counted(constraint.limit, take_samples(constraint.limit, outcomes.signals))
        if self._blames:
            self._blames[number].add(outcomes.signals, samples, self.episodes)
        if self.episodes < self._kept:
            self._parts[number].append(Samples(*map(np.copy, samples)))  # A view holds every step.
            return
        rows = range(len(constraint.components))
        if not self._overflow[number]:
            kept = self._samples(number)
            self._overflow[number] = [Overflow(constraint, component(kept, row)) for row in rows]
        for row in rows:
            self._overflow[number][row].add(component(samples, row))

    def _samples(self, number: int) -> Samples:
        if len(parts := self._parts[number]) > 1:
            parts[:] = [Samples(*(joined(own, time_axis=1) for own in zip(*parts, strict=True)))]
        return parts[0]

    def read(self) -> Measurement:
        return Measurement(
            np.hstack(self._totals),
            self._returns / self.episodes,
            list(map(self._samples, range(len(self.constraints)))),
            self._overflow,
            self.episodes,
            self._steps,
            (min(self._lengths), max(self._lengths)),
            tree_map(lambda *parts: joined(parts), *self._first),
            self._extremes,
            self._gaps,
            self._blames,
        )


def measure(constraints: Sequence[Constraint], chunks: Iterable[Outcomes]) -> Measurement:
    meter = Meter(constraints)
    for outcomes in chunks:
        meter.add(outcomes)
    return meter.read()
