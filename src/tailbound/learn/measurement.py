"""Reduce chunks of evaluation episodes to what choosing and judging need."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tailbound.arrays import Array
from tailbound.learn.episodes import Outcomes, require_per
from tailbound.risk.constraints import Constraint
from tailbound.risk.samples import Samples, counted, take_samples


class Measurement(NamedTuple):
    returns: Array  # the mean for each agent
    samples: list[Samples]  # the counted ones, for each constraint
    episodes: int
    steps: int


def measure(constraints: Sequence[Constraint], chunks: Iterable[Outcomes]) -> Measurement:
    returns, steps, episodes = np.float64(0), 0, 0
    lengths: set[int] = set()
    kept: list[list[Samples]] = [[] for _ in constraints]
    for outcomes in chunks:
        lasted = outcomes.acting.sum(0)
        lengths |= {int(lasted.min()), int(lasted.max())}
        require_per(constraints, min(lengths), max(lengths))
        returns = returns + outcomes.rewards.sum((0, 2), float)
        steps += int(outcomes.running.sum())
        episodes += lasted.shape[1]
        for constraint, parts in zip(constraints, kept, strict=True):
            samples = counted(constraint.limit, take_samples(constraint.limit, outcomes.signals))
            parts.append(Samples(*map(np.copy, samples)))  # a view would hold on to every step
    joined = [Samples(*(np.concatenate(p, -1) for p in zip(*parts, strict=True))) for parts in kept]
    return Measurement(returns / episodes, joined, episodes, steps)
