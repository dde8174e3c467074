"""Episodes of a Python simulator, played in worker processes."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from tailbound.core.arrays import divisor, tree_map
from tailbound.core.interrupts import result_of
from tailbound.core.signals import SignalInfo
from tailbound.envs.python.signals import Tally
from tailbound.envs.spec import EnvSpec
from tailbound.rollout.actors import Actor
from tailbound.rollout.collector import (
    Description,
    Episodes,
    HostCollector,
    Player,
    Speeds,
    Split,
    Stream,
)
from tailbound.rollout.faults import find_faults, raise_faults
from tailbound.rollout.history import History
from tailbound.rollout.processes.env_pool import EnvPool, WorkerGroup
from tailbound.rollout.processes.lanes import Job, play_segments
from tailbound.rollout.processes.playing import (
    film,
    play,
    play_at_random,
    scenario_keys,
    scenario_name,
)
from tailbound.rollout.processes.recording import Played
from tailbound.rollout.profiling.profile import optional
from tailbound.rollout.scenarios.detection import KEYS
from tailbound.rollout.scenarios.sampling import SEEDS, Sampling
from tailbound.rollout.trajectories import Outcomes, Segmenting, Segments, Trajectories

_JOB_SECONDS = 0.25  # long enough to hide the exchange, and short enough to stop promptly
_GLIMPSED_SCENARIOS = 64
_PILOT_EPISODES = 8
_SHARES = 16  # of a few episodes, so that their progress shows


class ProcessCollector(HostCollector):
    def __init__(self, pool: EnvPool, signals: Mapping[str, SignalInfo]) -> None:
        self.pool, self.signals, self.env_spec, self.history = (
            pool,
            signals,
            pool.env_spec,
            History(),
        )

        self.segment_workers = pool.training.workers * pool.plays_segments

    @property
    def speeds(self) -> Speeds:
        pool, held_out = self.pool, range(self.history.boundary or KEYS)
        judged = pool.admitting(pool.sampling(judged=True), held_out)
        return Speeds(pool.speed(pool.training, self._sampling), pool.speed(pool.judging, judged))

    def begin(self, history: History, holdout: float) -> History:
        if (record := self.pool.profile.record) is None:
            return history.model_copy(update={"starts_repeat": self.pool.profile.starts_repeat})
        return history.model_copy(update={"key": record.key, "boundary": record.boundary(holdout)})

    def follow(self, history: History) -> None:
        self.history = history

    def split(self, judged: EnvSpec | None) -> Split | None:
        if not self.history.boundary:
            return None
        record, share = self.pool.profile.record, self.history.boundary / KEYS
        size = record.size if record else math.inf
        return Split(self, None, 0, math.sqrt(1 / (size * share * (1 - share))))

    def describe(self) -> Description:
        survey, notes = self.pool.survey, []
        if record := self.pool.profile.record:
            held = sum(key < self.history.boundary for key in record.found) / len(record.found)
            use = (
                f"Training leaves {held:.0%} of them to the check"
                if held
                else "None can be held out"
            )
            notes.append(f"Episodes replay a record of about {record.size:,} scenarios. {use}.")
        if size := survey.batch_size:
            notes.append(f"It is a batch of {size:,} copies.")
        if self.pool.profile.copies_share:
            notes.append("They share a random draw, so a check counts one copy of each batch.")
        speed = max(size, 1) / survey.step_seconds
        return Description(self.pool.seeding.value, notes, speed)

    @property
    def _sampling(self) -> Sampling:
        """For all but a check."""
        admitted = range(self.history.boundary, KEYS)
        sampling = self.pool.sampling(judged=False)._replace(key=self.history.key)
        return self.pool.admitting(sampling, admitted)

    def some_scenarios(self, sampling: Sampling) -> list[int]:
        if sampling.cycle:
            return list(sampling.cycle.keys)
        executor, _, config, _ = self.pool.judging
        job = executor.submit(scenario_keys, config, sampling, range(_GLIMPSED_SCENARIOS))
        return [key for key in result_of(job) if key is not None]

    def scenario_name(self, sampling: Sampling, seed: int) -> str | None:
        executor, _, config, _ = self.pool.judging
        named = self.pool.config.scenario and not sampling.at_once
        return optional(executor.submit(scenario_name, config, sampling, seed)) if named else None

    def record(self, sampling: Sampling, actor: Actor, seed: int) -> tuple[Trajectories, list[Any]]:
        """One episode with its decisions and every regular signal, and its frames if it renders."""
        executor, _, config, _ = self.pool.judging
        given = sampling, actor, [seed], True
        played = optional(executor.submit(play, self.pool.with_all_signals(), *given))
        played = played or result_of(executor.submit(play, config, *given))
        if self.pool.survey.batch_size:
            return played.trajectories, []
        return played.trajectories, optional(
            executor.submit(film, config, sampling, actor, seed)
        ) or []

    def player(self, like: Actor, episodes: int) -> Player:
        return self._play

    def _play(self, actor: Actor, which: Episodes) -> Iterator[Outcomes]:
        group = self.pool.training if which.stream == Stream.SELECT else self.pool.judging
        sampling = self._sampling
        seeds = sampling.seeds(which.size, which.seed, which.stream)
        for played in self.played(group, sampling, actor, seeds, which.during):
            yield self._remembered(played).outcomes

    def at_random(self, which: Episodes, tally: Tally) -> Iterator[Outcomes]:
        group, sampling = self.pool.judging, self._sampling
        seeds = sampling.seeds(which.size, which.seed, which.stream)
        shares = list(_shares(seeds, math.ceil(len(seeds) / _SHARES), bool(sampling.at_once)))
        jobs = [
            group.executor.submit(play_at_random, group.config, sampling, own) for own in shares
        ]
        for own, (played, seen) in zip(shares, map(result_of, jobs), strict=True):
            self._require_sound(played.trajectories, own, which.during)
            for name in seen:
                tally.add(name, seen[name])
            yield played.trajectories.outcomes

    def played(
        self,
        group: WorkerGroup,
        sampling: Sampling,
        actor: Actor,
        seeds: Sequence[int],
        during: str,
    ) -> Iterator[Played]:
        """In chunks, in the order of the seeds."""
        each = max(
            self._episodes_in_a_job(group, sampling),
            len(sampling.cycle.keys) if sampling.cycle else 0,
        )
        size = max(group.copies, min(each, math.ceil(len(seeds) / group.workers)))
        return self._jobs(group, sampling, actor, seeds, size, during, decisions=False)

    def _episodes_in_a_job(self, group: WorkerGroup, sampling: Sampling) -> int:
        speed = self.pool.speed(group, sampling) / group.workers
        return int(_JOB_SECONDS * speed / self.env_spec.length)

    def collect(
        self, actor: Actor, seed: int, batch: int, size: int, repeats: int, during: str
    ) -> Sequence[Trajectories]:
        group, sampling = self.pool.training, self._sampling
        brief = self._episodes_in_a_job(group, sampling) // 4  # Uneven jobs leave a worker idle.
        each = size if sampling.cycle else max(brief // group.copies, 1) * group.copies
        each = min(each, math.ceil(size / group.workers))
        if sampling.at_once:  # In rounds of equal size, of which each takes as long as a full one.
            each = math.ceil(size / math.ceil(size / sampling.at_once))
            sampling = sampling._replace(at_once=each)
        seeds = sampling.seeds(size // repeats, seed, Stream.TRAIN, batch, repeats=repeats)
        parts = self._jobs(group, sampling, actor, seeds, each, during, decisions=True)
        return list(map(self._remembered, parts))

    def demonstrate(self, actor: Actor, episodes: Episodes) -> Sequence[Trajectories]:
        group, (seed, stream, size, during, _) = self.pool.judging, episodes
        seeds, each = self._sampling.seeds(size, seed, stream), math.ceil(size / group.workers / 4)
        parts = self._jobs(group, self._sampling, actor, seeds, each, during, decisions=True)
        return list(map(self._remembered, parts))

    def usual_length(self, actor: Actor, seed: int) -> int:
        length = self.env_spec.length
        if 2 * length > self.env_spec.full_length:
            return length
        seeds = self._sampling.seeds(_PILOT_EPISODES, seed, Stream.PILOT)
        played = self.played(self.pool.judging, self._sampling, actor, seeds, "before the check")
        steps = sum(int(part.trajectories.outcomes.running.sum()) for part in played)
        return math.ceil(steps / _PILOT_EPISODES)

    def segments(
        self, actor: Actor, seed: int, batch: int, shape: Segmenting, during: str
    ) -> Callable[[], Sequence[Segments]]:
        group, jobs = self.pool.training, []
        shares = [
            len(own) for own in np.array_split(range(shape.columns), group.workers) if len(own)
        ]
        most = self._sampling.at_once or group.copies
        lanes = divisor(math.gcd(*shares), most)
        phases = np.arange(1, lanes * len(shares) + 1).reshape(lanes, -1).T / (lanes * len(shares))
        seeds = Sampling().seeds(len(shares), seed, Stream.TRAIN, batch)
        for share, own, phase in zip(shares, seeds, phases, strict=True):
            job = Job(shape._replace(columns=share), self._sampling, own, tuple(phase.tolist()))
            jobs.append(group.executor.submit(play_segments, group.config, actor, job))

        def parts() -> list[Segments]:
            played = sorted(map(result_of, jobs), key=lambda part: part.origin)
            for _, segments, seeds, scenarios, cut in played:
                self._require_sound(Trajectories((), None, segments.so_far), seeds, during)
                self.history.add(scenarios, len(segments.so_far.acting), cut)
            return [part.segments for part in played]

        return parts

    def _jobs(
        self,
        group: WorkerGroup,
        sampling: Sampling,
        actor: Actor,
        seeds: Sequence[int],
        size: int,
        during: str,
        decisions: bool,
    ) -> Iterator[Played]:
        """A check's jobs are sent a few at a time, so that their results never pile up."""
        waiting: deque[Any] = deque()
        ahead = len(seeds) if decisions else 2 * group.workers
        for own in _shares(seeds, size, together=bool(sampling.at_once)):
            job = group.executor.submit(play, group.config, sampling, actor, own, decisions)
            waiting.append((job, own))
            if len(waiting) > ahead:
                yield self._received(waiting.popleft(), during)
        while waiting:
            yield self._received(waiting.popleft(), during)

    def _received(self, sent: tuple[Future[Played], Sequence[int]], during: str) -> Played:
        job, seeds = sent
        self._require_sound((played := result_of(job)).trajectories, seeds, during)
        return played

    def _require_sound(self, played: Trajectories, seeds: Sequence[int], during: str) -> None:
        if find_faults(played, self.signals).any():
            for lane, seed in enumerate(seeds):
                one = tree_map(lambda array, lane=lane: array[..., lane, None], played)
                faults, episode = (
                    find_faults(one, self.signals),
                    f"the episode with seed {seed % SEEDS}",
                )
                raise_faults(faults, self.env_spec.agents, self.signals, during, episode)

    def _remembered(self, played: Played) -> Trajectories:
        trajectories, cut, scenarios = played
        self.history.add(scenarios.tolist(), len(trajectories.outcomes.acting), bool(cut.any()))
        return trajectories


def _shares(seeds: Sequence[int], size: int, together: bool) -> Iterator[Sequence[int]]:
    """Of about this size. With `together`, episodes of one round stay in one share."""
    start = 0
    while start < len(seeds):
        stop = start + size
        while together and stop < len(seeds) and (seeds[stop] - seeds[stop - 1]) % SEEDS == 0:
            stop += 1
        yield seeds[start:stop]
        start = stop
