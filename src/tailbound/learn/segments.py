"""Prepare segments for the learner, on NumPy, with what only whole episodes can tell."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, Float, Moments, NDArray, ratio, tree_map
from tailbound.learn.lagrangian.lagrangian import Lagrangian
from tailbound.learn.lagrangian.penalties import PenaltyState
from tailbound.learn.lagrangian.timeline import Timeline
from tailbound.risk.samples import Samples, counted, sample_weights, take_samples
from tailbound.rollout.trajectories import Outcomes, Segments, Trajectories, concatenate

_FOR_MEANS, _FOR_VARIANCES = 4, 16  # of the latest episodes, at least


class SegmentInfo(NamedTuple):
    """Beside a batch of segments: its timeline, and figures of the latest whole episodes."""

    timeline: Timeline
    returns: Moments
    length: Any
    episode_stds: tuple[Array, ...]  # of each risk, for each form of limit
    stays: Any  # the fewest and the most steps of any agent, in the episodes that ended


class _Episode(NamedTuple):
    returns: Float[NDArray[Any], " agent"]
    length: int
    costs: list[Float[NDArray[Any], "2 component"]]  # each limit's weighted sum, and its weight


class SegmentReader:
    def __init__(self, lagrangian: Lagrangian, horizon: int) -> None:
        self.lagrangian, self.horizon = lagrangian, horizon
        self.constraints = [penalty.constraint for penalty in lagrangian.penalties]
        self._latest: deque[_Episode] = deque(maxlen=1000)

    def read(
        self, parts: Sequence[Segments], penalties: Sequence[PenaltyState]
    ) -> tuple[Trajectories, SegmentInfo]:
        kinds, timelines = self.lagrangian.unstacked(penalties), []
        ended, running, stays = list[_Episode](), list[_Episode](), list[int]()
        for _, step, episode, last, cut, so_far in parts:
            # The check's own pipeline, on each episode from its start, keeps every kind exact.
            unfinished = ~np.isin(np.arange(so_far.rewards.shape[-1]), episode[last])
            samples = [
                take_samples(c.limit, so_far.signals, None, self.horizon, unfinished)
                for c in self.constraints
            ]
            now, previous = (self._at(samples, step[:, 0] - back, episode[:, 0]) for back in (0, 1))
            timelines.append(Timeline(step.astype(np.int32), last, cut, now, previous))
            whole, each = episode[last], self._episodes(so_far, samples, kinds)
            ended, running = ended + [each[n] for n in whole], running + each
            stays += so_far.stays[:, whole].ravel().tolist()

        self._latest.extend(ended)
        # Until an episode has ended, those that run stand in, as if they went on alike.
        known = list(self._latest) or [
            _Episode(own.returns * self.horizon / own.length, self.horizon, own.costs)
            for own in running
        ]
        few, more = (known[-max(len(ended), least) :] for least in (_FOR_MEANS, _FOR_VARIANCES))
        means, variances = (
            np.mean([e.returns for e in few], 0),
            np.var([e.returns for e in more], 0),
        )
        stds = [
            _episode_std(np.array(costs)) for costs in zip(*(e.costs for e in more), strict=True)
        ]
        return concatenate([part.trajectories for part in parts]), SegmentInfo(
            tree_map(lambda *arrays: np.concatenate(arrays, -1), *timelines),
            Moments(*np.array([means, variances], np.float32)[..., None]),
            np.mean([e.length for e in few], dtype=np.float32),
            self.lagrangian.stacked(stds),
            np.array([min(stays, default=2**31 - 1), max(stays, default=0)], np.int32),
        )

    def _at(self, samples: Sequence[Samples], step: Array, episode: Array) -> tuple[Samples, ...]:
        """Before an episode's first step nothing is known."""

        def gathered(array: Array) -> Array:
            return (array[:, step, :, episode] * (step >= 0)[..., None, None]).transpose(0, 2, 3, 1)

        stacked = self.lagrangian.stacked([tree_map(gathered, own) for own in samples], dtype=None)
        return tuple(
            Samples(values.swapaxes(0, 1).astype(np.float32), known.swapaxes(0, 1))
            for values, known in stacked
        )

    def _episodes(
        self, so_far: Outcomes, samples: Sequence[Samples], states: Any
    ) -> list[_Episode]:
        costs = []
        for constraint, running in zip(self.constraints, samples, strict=True):
            own = counted(constraint.limit, running)
            weights = sample_weights(constraint.limit, own)
            totals = weights * constraint.cost(own, states[constraint.name].kind)
            costs.append(np.array([totals.sum(0), weights.sum(0)]))
        returns, lengths = np.sum(so_far.rewards, 0), so_far.running.sum((0, 1)).tolist()
        return [
            _Episode(returns[:, n], steps, [own[..., n] for own in costs])
            for n, steps in enumerate(lengths)
        ]


def _episode_std(costs: Float[NDArray[Any], "episode 2 component"]) -> Array:
    totals, weights = costs.swapaxes(0, 1)
    residuals = totals - weights * ratio(totals.sum(0), weights.sum(0))
    return ratio(residuals.std(0), weights.mean(0))[:, None]
