"""In a worker: trials of what, besides its seed, decides an episode. They follow the survey."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from itertools import count, zip_longest
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import NDArray
from tailbound.core.errors import RunError
from tailbound.envs.python.episode import Episode
from tailbound.envs.python.factory import EnvConfig
from tailbound.envs.python.randomness import drawn_since, globals_state, seed_globals
from tailbound.envs.python.round import Round
from tailbound.envs.python.snapshots import Snapshot, snapshot
from tailbound.rollout.profiling.ageing import upset
from tailbound.rollout.profiling.cycles import find_cycle
from tailbound.rollout.profiling.survey import FIRST_SEED, Survey, run_survey
from tailbound.rollout.profiling.testbed import BRIEF, Testbed, rounds
from tailbound.rollout.scenarios.detection import ScenarioKey
from tailbound.rollout.scenarios.probing import MOST_STEPS, Trace, agree, digest
from tailbound.rollout.scenarios.sampling import Cycle, Sampling
from tailbound.workers import worker

_FEWEST_PROBES = 32
_FIRST_PROBE, _PROBE_STEPS = 2_000, 48
_FEWEST_ROUNDS, _MOST_COPIES, _MOST_NUMBERS = 150, 64, 64  # to see whether copies share a draw
_RESETS = 8  # between two looks at an ageing simulator

_testbed: Testbed  # what this worker keeps from one job to the next


def survey(config: EnvConfig, watched: Sequence[str], sent: Snapshot | None) -> Survey:
    global _testbed
    _testbed = Testbed(run_survey(config, watched, sent), watched)
    return _testbed.survey


class Builds(NamedTuple):
    traces: list[Trace]  # of the survey's first episode, each on a build with a seed of its own
    seconds: float  # for one
    draws: bool  # whether building draws from a generator that we seed
    traceless: bool  # whether those draws left builds alike, as one for a rare fault mostly does


def builds(patience: float) -> Builds:
    traces, seconds = [], []
    for done in rounds(8, longest=patience / 4):
        started = time.perf_counter()
        _testbed.sampler.rebuild(done + 1)
        seconds.append(time.perf_counter() - started)
        traces.append(_testbed.replay())
    looks, draws = set(), False
    for seed in range(2 * (min(seconds) < BRIEF)):
        _testbed.sampler.simulator.close()
        seed_globals(seed)
        before, adapter = globals_state(), _testbed.factory.construct(seed)
        draws |= drawn_since(before, adapter.given)
        looks.add(snapshot(adapter.given).digest)
        _testbed.sampler.simulator.adapter = adapter  # to be closed in its turn
    if looks:
        _testbed.sampler.rebuild(0)
    return Builds(traces, float(np.median(seconds)), draws, len(looks) == 1)


def aged(patience: float, unseeded: bool = False) -> tuple[list[Trace], list[Trace]]:
    """The survey's first episode again: after ever more resets, and with the counters wound on."""
    older: list[Trace] = []

    def age(seconds: float, resets: int, play: bool = False) -> None:
        for _ in rounds(_FEWEST_PROBES * unseeded, seconds):
            for _ in range(resets):
                episode = Episode(_testbed.sampler.simulator, next(seeds))
                _testbed.prober.trace(episode, episode.seed, MOST_STEPS if play else -1)
            older.append(_testbed.replay())
            if not unseeded and digest(older[-1]) == usual:
                older.pop()

    seeds, usual = count(), digest(_testbed.survey.traces[0])
    quick = _testbed.survey.reset_seconds < BRIEF / _RESETS
    with contextlib.suppress(RunError):  # What it played until it broke down still counts.
        if unseeded:
            age(10 * BRIEF, 2)
        elif quick:
            age(BRIEF / 2, _RESETS)
            # A difference may be a warm start, or the beginning of a slow drift.
            if older or _outlasts_a_reset():
                age(7 * BRIEF, 4 * _RESETS)
                age(3 * BRIEF, 2, play=True)
    return older, _testbed.wound_on(_testbed.replay, patience)


def _outlasts_a_reset() -> bool:
    with upset(_testbed.sampler.simulator.adapter.given) as any_variable:
        try:
            return any_variable and not agree([_testbed.replay()], _testbed.survey.traces[:1])
        except RunError:
            return True


def anew() -> list[Trace]:
    """The survey's first episode on many new builds, for a simulator that no seed reproduces."""
    traces = []
    for done in rounds(_FEWEST_PROBES):
        _testbed.sampler.rebuild(done)
        traces.append(_testbed.replay())
    return traces


def cycle(patience: float) -> Cycle | None:
    return find_cycle(_testbed, patience)


def _scattered(number: int) -> int:
    """Seeds in a row would never meet in `seed % days`, and would overlap in a batch's copies."""
    return Sampling().seeds(1, number)[0]


def _sampled(sampling: Sampling, number: int) -> Episode:
    seed = _scattered(number)
    worker.pulse.beat(f"in an episode with seed {seed}")
    return _testbed.sampler.start(sampling, seed)


def probes(sampling: Sampling, process: int, patience: float) -> tuple[list[Trace], list[Trace]]:
    """New seeds with the same actions: their first steps, and many more of their starts."""
    seeds = count(_FIRST_PROBE + process, 2)

    size = max(sampling.at_once, 1)

    def probe(steps: int, fewest: int, brief: float, longest: float) -> list[Trace]:
        traces = []
        for _ in rounds(math.ceil(fewest / size), brief, longest):
            if sampling.at_once:
                round_, copies = _round(sampling, next(seeds))
                traces += _testbed.batch_prober.traces(round_, steps, copies[: 2 * fewest])
            else:
                traces.append(_testbed.prober.trace(_sampled(sampling, next(seeds)), steps=steps))
        return traces

    longer = probe(_PROBE_STEPS, _FEWEST_PROBES, BRIEF, patience / 2)
    return longer, probe(0, 4 * _FEWEST_PROBES, BRIEF / 2, patience / 4)


def _round(sampling: Sampling, number: int) -> tuple[Round, list[int]]:
    drawn = _scattered(number)
    worker.pulse.beat(f"in a batch with seed {drawn}")
    whole = sampling._replace(at_once=_testbed.survey.batch_size)
    round_, copies, _ = next(_testbed.sampler.rounds(whole, drawn))
    return round_, copies.tolist()


def batches(sampling: Sampling, process: int, patience: float) -> list[NDArray[Any]]:
    """Many rounds of a batch with the same actions in all copies, each as `[copy, number]`."""
    summaries = []
    for done in rounds(_FEWEST_ROUNDS, 10 * BRIEF, max(10 * BRIEF, patience / 8)):
        round_, copies = _round(sampling, 2 * done + process)
        own = _testbed.batch_prober.summaries(round_, MOST_STEPS)[copies[:_MOST_COPIES]]
        summaries.append(own[:, -_MOST_NUMBERS:])  # The signals come last.
    return summaries


def restarts() -> bool:
    """Whether a batch's episodes can go on while others begin anew."""
    round_, _ = _round(Sampling(), 0)
    if not round_.batch.can_restart:
        return round_.batch.resets_in_step and not _testbed.factory.config.horizon
    for _ in zip(range(2), _testbed.batch_prober.rows(round_), strict=False):
        pass
    round_.restart(np.arange(round_.size) == 0, 0)
    return True


def named(
    sampling: Sampling, process: int, key: ScenarioKey, patience: float
) -> tuple[list[int], bool]:
    """The keys of many episodes, and whether they took a step to find."""
    keys, stepped = [], False
    for done in rounds(4 * _FEWEST_PROBES, longest=patience):
        episode = _sampled(sampling, _FIRST_PROBE + process + 2 * done)
        keys.append(_testbed.sampler.identify(key, episode))
        stepped |= episode.steps > 0
    return keys, stepped


def copies_keep_apart() -> bool:
    """Whether two copies in one process, stepped in turn, play as one does alone."""
    pair = [_testbed.factory.build(0) for _ in range(2)]
    for start in range(0, min(len(_testbed.survey.traces), 16), 4):
        seeds, expected = (
            (FIRST_SEED + start + n for n in (0, 1)),
            _testbed.survey.traces[start:][:2],
        )
        plays = [
            _testbed.prober.rows(Episode(s, seed), seed)
            for s, seed in zip(pair, seeds, strict=True)
        ]
        steps = list(zip_longest(*plays))
        found = [[s[n] for s in steps if s[n] is not None][: len(expected[n])] for n in (0, 1)]
        if not agree(found, expected):
            return False
    return True
