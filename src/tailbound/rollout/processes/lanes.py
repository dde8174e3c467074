"""In a worker: episodes that stay open from one job to the next, played a segment at a time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, joined, tree_map
from tailbound.rollout.actors import Actor
from tailbound.rollout.processes.playing import SEEDS, Lockstep, add_copies, over_time, set_up
from tailbound.rollout.scenarios.sampling import EpisodeSampler, Sampling
from tailbound.rollout.trajectories import Decisions, Outcomes, Segmenting, Segments, Trajectories
from tailbound.workers import worker


class Job(NamedTuple):
    shape: Segmenting  # of this job's part of the batch
    sampling: Sampling
    seed: int  # which only a worker that has no open episodes uses
    phases: tuple[float, ...]  # for each lane, the share of its first episode that it plays


class PlayedSegments(NamedTuple):
    origin: int  # the seed that the lanes began with, by which parts are put in order
    segments: Segments
    seeds: list[int]  # of the episodes in `so_far`
    scenarios: list[int]  # of those that began
    cut: bool  # whether `env.horizon` ended any


class Lanes:
    """Each lane is one copy of the simulator, which starts an episode as soon as one ends."""

    def __init__(self, lockstep: Lockstep, samplers: Sequence[EpisodeSampler], job: Job) -> None:
        self.lockstep, self.samplers, self.origin = lockstep, samplers, job.seed
        # Lanes that started together would show only one phase of the episode at a time.
        self.abandon_at = [round(phase * job.shape.horizon) * (phase < 1) for phase in job.phases]
        self.prefixes: list[Any] = [None] * len(job.phases)  # each running episode so far
        self.resets = [sampler.simulator.resets for sampler in samplers]

    def play(self, actor: Actor, job: Job) -> PlayedSegments:
        lockstep, count, (rows, columns, _) = self.lockstep, len(self.samplers), job.shape
        episodes, steps, marks, scenarios, was_cut = lockstep.episodes, [], [], [], False
        seeds = [[episode.seed] for episode in episodes]
        for step in islice(lockstep.steps(actor, None, True), rows * columns // count):
            steps.append(step)
            for lane, episode in enumerate(episodes):
                if episode.steps == 1:
                    scenarios.append(lockstep.scenario(lane, [team[0] for team in step[0]]))
                last = not episode.now.acting
                cut = bool(episode.going_on) if last else episode.steps == self.abandon_at[lane]
                marks.append((episode.steps - 1, last, cut))
                if last or cut:
                    was_cut, self.abandon_at[lane] = was_cut or episode.cut, 0
                    seeds[lane].append(int(lockstep.rngs[lane].integers(SEEDS)))
                    episodes[lane] = self.samplers[lane].start(job.sampling, seeds[lane][-1])
        self.resets = [sampler.simulator.resets for sampler in self.samplers]

        teams, state, *results = tree_map(over_time, *steps)
        step, last, cut = np.array(marks).reshape(-1, 1, count, 3).transpose(3, 0, 1, 2)
        pieces, numbers, their_seeds = list[Any](), np.zeros_like(step), list[int]()
        for lane in range(count):
            ends = (np.flatnonzero((last | cut)[:, 0, lane]) + 1).tolist()
            for (start, stop), seed in zip(
                pairwise([0, *ends, len(step)]), seeds[lane], strict=True
            ):
                piece = tree_map(
                    lambda a, at=np.s_[start:stop, ..., lane, None]: a[at], tuple(results)
                )
                if self.prefixes[lane] is not None:
                    piece = tree_map(
                        lambda *parts: np.concatenate(parts), self.prefixes[lane], piece
                    )
                self.prefixes[lane] = None if stop in ends else piece
                if stop > start:
                    numbers[start:stop, 0, lane] = len(pieces)
                    pieces.append(piece)
                    their_seeds.append(seed)
        so_far = tree_map(lambda *parts: joined(parts), *pieces)

        def in_columns(array: np.ndarray) -> Array:
            rounds = np.moveaxis(array.reshape(-1, rows, *array.shape[1:]), 0, -1)
            return rounds.reshape(*rounds.shape[:-2], columns)

        acting, rewards = results[:2]
        played = Trajectories(
            tuple(Decisions(*t) for t in teams), state, Outcomes(rewards, acting, {})
        )
        columned = tree_map(in_columns, (played, step, numbers, last > 0, cut > 0))
        segments = Segments._make((*columned, lockstep.outcomes(*so_far)))
        return PlayedSegments(self.origin, segments, their_seeds, scenarios, was_cut)


_open: Lanes | None = None


def play_segments(packed: bytes, actor: Actor, job: Job) -> PlayedSegments:
    """Any worker may get any job. One whose copies have played something else starts anew."""
    global _open
    config, samplers = set_up(packed)
    add_copies(config, samplers, count := len(job.phases))
    own = samplers[:count]
    if not (_open and _open.samplers == own and _open.resets == [s.simulator.resets for s in own]):
        seeds = np.random.default_rng(job.seed).integers(SEEDS, size=count).tolist()
        _open = Lanes(Lockstep.start(config, own, job.sampling, seeds), own, job)
    worker.pulse.beat("in an episode of training")
    lanes, _open = _open, None  # After an error, none of its episodes may go on.
    played = lanes.play(actor, job)
    _open = lanes
    return played
