"""In a worker: episodes that stay open from one job to the next, played a segment at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, joined, tree_map
from tailbound.rollout.actors import Actor
from tailbound.rollout.processes.batches import BatchRecorder
from tailbound.rollout.processes.playing import Lockstep, add_copies, set_up
from tailbound.rollout.processes.recording import (
    Recorder,
    WorkerConfig,
    as_decisions,
    over_time,
    remembers,
)
from tailbound.rollout.scenarios.sampling import SEEDS, EpisodeSampler, Sampling
from tailbound.rollout.trajectories import (
    Outcomes,
    Past,
    Segmenting,
    Segments,
    Trajectories,
)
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


class Stretch(NamedTuple):
    """What all lanes did in one job."""

    steps: list[Any]
    marks: Any  # for each step and lane: its place in the episode, whether it is last, and cut
    seeds: list[list[int]]  # of each lane's episodes
    scenarios: list[int]
    was_cut: bool


class Lanes(ABC):
    """Each lane is one copy of the simulator, which starts an episode as soon as one ends."""

    def __init__(self, recorder: Recorder, samplers: Sequence[EpisodeSampler], job: Job) -> None:
        self.recorder, self.samplers, self.origin = recorder, samplers, job.seed
        # Lanes that started together would show only one phase of the episode at a time.
        self.abandon_at = [round(phase * job.shape.horizon) * (phase < 1) for phase in job.phases]
        self.prefixes: list[Any] = [None] * len(job.phases)  # each running episode so far
        self.resets = [sampler.simulator.resets for sampler in samplers]

    @property
    def width(self) -> int:
        """How many copies the actor acts in."""
        return len(self.prefixes)

    @property
    def lanes(self) -> Any:
        """Which of them are played."""
        return slice(None)

    @abstractmethod
    def _advance(self, steps: Iterator[Any], job: Job) -> Stretch: ...

    def play(self, actor: Actor, job: Job) -> PlayedSegments:
        count, (rows, columns, _) = len(job.phases), job.shape
        recorder, carries = self.recorder, []
        recorder.carry = recorder.carry or actor.reset([None] * self.width)

        def coming() -> Iterator[Any]:
            endless = recorder.steps(actor, None, True)
            for _ in range(columns // count):
                carries.append(recorder.carry)
                yield from islice(endless, rows)

        steps, marks, seeds, scenarios, was_cut = self._advance(coming(), job)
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
        played = Trajectories(as_decisions(teams), state, Outcomes(rewards, acting, {}))
        played, *marked = tree_map(in_columns, (played, step, numbers, last > 0, cut > 0))
        if remembers(actor):
            firsts = (np.stack(own, -1)[:, :, self.lanes] for own in zip(*carries, strict=True))
            remembering = (
                team._replace(past=Past(first.reshape(1, *first.shape[:2], columns)))
                for team, first in zip(played.teams, firsts, strict=True)
            )
            played = played._replace(teams=tuple(remembering))
        segments = Segments._make((played, *marked, recorder.outcomes(*so_far)))
        return PlayedSegments(self.origin, segments, their_seeds, scenarios, was_cut)


class SeparateLanes(Lanes):
    recorder: Lockstep

    def _advance(self, steps: Iterator[Any], job: Job) -> Stretch:
        episodes, taken, marks, scenarios, was_cut = self.recorder.episodes, [], [], [], False
        seeds = [[episode.seed] for episode in episodes]
        for step in steps:
            taken.append(step)
            for lane, episode in enumerate(episodes):
                if episode.steps == 1:
                    starts = [own[0] for own in step[0]]
                    scenarios.append(self.recorder.scenario(episode.scenario, lane, starts))
                last = not episode.now.acting
                cut = bool(episode.going_on) if last else episode.steps == self.abandon_at[lane]
                marks.append((episode.steps - 1, last, cut))
                if last or cut:
                    was_cut, self.abandon_at[lane] = was_cut or episode.cut, 0
                    seeds[lane].append(int(self.recorder.rngs[lane].integers(SEEDS)))
                    episodes[lane] = self.samplers[lane].start(job.sampling, seeds[lane][-1])
        return Stretch(taken, marks, seeds, scenarios, was_cut)


class BatchLanes(Lanes):
    recorder: BatchRecorder

    @property
    def width(self) -> int:
        return self.recorder.round.size

    @property
    def lanes(self) -> Any:
        return self.recorder.copies

    def _advance(self, steps: Iterator[Any], job: Job) -> Stretch:
        round_, copies, taken, marks, scenarios = (
            self.recorder.round,
            self.recorder.copies,
            [],
            [],
            [],
        )
        abandon_at = np.zeros(round_.size, int)
        abandon_at[copies] = np.multiply(self.abandon_at, round_.batch.can_restart)
        for step in steps:
            taken.append(step)
            ages, starts = round_.ages[copies], [own[0] for own in step[0]]
            scenarios += [
                self.recorder.scenario(None, lane, starts)
                for lane in np.flatnonzero(ages == 1).tolist()
            ]
            cut = np.where(round_.ending, round_.going_on, round_.ages == abandon_at)
            marks.append(np.stack([ages - 1, round_.ending[copies], cut[copies]], 1))
            abandon_at[cut | round_.ending] = 0
            round_.restart(cut, int(self.recorder.rng.integers(SEEDS)))
        self.abandon_at = abandon_at[copies].tolist()
        ends = np.array(marks)[..., 1:].any(-1).sum(0)
        seeds = [[round_.seed] * (1 + count) for count in ends.tolist()]
        return Stretch(taken, marks, seeds, scenarios, bool(self.recorder.cut.any()))


_open: Lanes | None = None


def _new_lanes(config: WorkerConfig, samplers: Sequence[EpisodeSampler], job: Job) -> Lanes:
    if job.sampling.at_once:
        ((round_, copies, _),) = samplers[0].rounds(
            job.sampling._replace(at_once=len(job.phases)), job.seed
        )
        return BatchLanes(BatchRecorder(config, round_, copies, None), samplers, job)
    seeds = np.random.default_rng(job.seed).integers(SEEDS, size=len(samplers)).tolist()
    return SeparateLanes(Lockstep.start(config, samplers, job.sampling, seeds), samplers, job)


def play_segments(packed: bytes, actor: Actor, job: Job) -> PlayedSegments:
    """Any worker may get any job. One whose copies have played something else starts anew."""
    global _open
    config, samplers = set_up(packed)
    count = len(job.phases)
    add_copies(config, samplers, needed := 1 if job.sampling.at_once else count)
    own = samplers[:needed]
    untouched = (
        _open and _open.samplers == own and _open.resets == [s.simulator.resets for s in own]
    )
    if not (_open and untouched and len(_open.prefixes) == count):
        _open = _new_lanes(config, own, job)
    worker.pulse.beat("in an episode of training")
    lanes, _open = _open, None  # After an error, none of its episodes may go on.
    played = lanes.play(actor, job)
    _open = lanes
    return played
