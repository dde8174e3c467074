"""Find out, in two processes of their own, how a simulator's episodes can be made independent."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from enum import Enum
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from tailbound.core.errors import InputError, RunError
from tailbound.core.interrupts import result_of
from tailbound.core.progress import Bar
from tailbound.envs.python.factory import EnvConfig
from tailbound.envs.python.snapshots import Snapshot
from tailbound.rollout.profiling import trials
from tailbound.rollout.profiling.comparing import comes_in_runs, differ, go_together, outgrows
from tailbound.rollout.profiling.survey import Survey
from tailbound.rollout.scenarios.detection import ScenarioKey, ScenarioSet, find_scenarios
from tailbound.rollout.scenarios.probing import Trace, agree, digest, table
from tailbound.rollout.scenarios.sampling import Cycle, Sampling
from tailbound.workers.pool import Workers

Result = TypeVar("Result")

_WORTH_COPIES = 1e-3  # seconds for a step; beside a slower one, the policy costs nothing
# In episodes: what a new build for each may cost, if a reset overwrites its draws, and if not.
_WORTH_OVERWRITTEN, _WORTH_TRACELESS = 0.1, 5
_PATIENCE = {False: 1.0, True: 16.0}  # seconds, about, for the trials of a slow simulator


class Seeding(Enum):
    SEEDED = "a seed decides the episode"
    NEARLY = "a seed decides the episode but for small differences, as from a solver's warm start"
    DRAWN_AT_BUILD = "something is drawn when it is built, so each episode gets a new build"
    UNSEEDED = "no seed reproduces an episode, so each one in a check gets a new build"
    CYCLE = "it takes its scenarios in turn, so each episode skips to one drawn at random"
    CARRIED = "an episode depends on those before it"
    BY_PROCESS = "an episode depends on something that is drawn once in each process"


class EnvProfile(NamedTuple):
    survey: Survey
    seeding: Seeding
    cycle: Cycle | None = None
    record: ScenarioSet | None = None
    build_seconds: float = math.inf  # if it cannot be built twice in a process
    worth_building: float = 0  # for each episode of a check, up to this cost in episodes
    copies: bool = False  # whether several can play in one process
    copies_share: bool = False  # whether those of a batch depend on one draw
    restarts: bool = False  # whether a batch can begin an episode in one copy alone
    starts_repeat: bool = True  # as on a grid, so that a repeated start is no sign of a record
    behaviour: int | None = None  # a digest of its first episodes, if they are the same anywhere


def profile_env(
    config: EnvConfig,
    watched: Sequence[str],
    sent: Snapshot | None,
    timeout: float | None,
    patient: bool,
    bar: Bar,
) -> EnvProfile:
    """The trials may spoil a simulator's globals, so no later episode is played there.

    Training must know what to hold out, and so is `patient` with a slow simulator.
    """
    start = partial(Workers, 1, timeout, python=config.python)
    with (
        start() as first,
        start() as second,
        bar.waiting(lambda: f"the simulator is being tried {first.place}"),
    ):
        return _Profiler(first, second, config, _PATIENCE[patient]).explore(watched, sent)


class _Profiler(NamedTuple):
    first: Workers
    second: Workers
    config: EnvConfig
    patience: float

    def both(self, job: Callable[[Workers, int], Future[Result]]) -> list[Result]:
        return [result_of(future) for future in [job(self.first, 0), job(self.second, 1)]]

    def explore(self, watched: Sequence[str], sent: Snapshot | None) -> EnvProfile:
        ours, theirs = self.both(lambda s, _: s.submit(trials.survey, self.config, watched, sent))
        traces, common = ours.traces, min(len(ours.traces), len(theirs.traces))
        once, twice = ([t for n, t in enumerate(traces) if n % 4 // 2 == half] for half in (0, 1))
        alike = agree(traces[:common], theirs.traces[:common], traces)
        same = agree(traces[:4], theirs.traces[:4])
        behaviour = digest([row for trace in traces[:4] for row in trace]) if same else None
        found = EnvProfile(ours, Seeding.SEEDED if agree(once, twice) else Seeding.NEARLY)
        if agree(once, twice, traces):
            found = self._repeatable(found, alike)
        else:
            found = self._cycling(found) if alike else self._unseeded(found)
        restarts = ours.batch_size and optional(self.second.submit(trials.restarts))
        return found._replace(behaviour=behaviour, restarts=bool(restarts))

    def _repeatable(self, found: EnvProfile, alike: bool) -> EnvProfile:
        """One build repeats its episodes. Do other builds, and does it when it is much older?"""
        traces, exact = found.survey.traces, found.seeding is Seeding.SEEDED
        found = self._with_record(found, Sampling())
        building = self.second.submit(trials.builds, self.patience)
        ageing = self.first.submit(trials.aged, self.patience)
        others = [traces[0]]
        if builds := optional(building):
            # What is drawn at a build may matter too rarely to show in these few.
            worth = builds.draws * (_WORTH_TRACELESS if builds.traceless else _WORTH_OVERWRITTEN)
            found = found._replace(build_seconds=builds.seconds, worth_building=worth)
            others = builds.traces
        builds_agree = agree(others, [others[0]] * len(others), () if exact else traces)
        copying = None
        quick = found.survey.step_seconds < _WORTH_COPIES and not found.survey.batch_size
        if exact and builds and builds_agree and quick:
            copying = self.second.submit(trials.copies_keep_apart)
        older = [trace for part in optional(ageing) or () for trace in part]
        if not agree(older, traces[:1] * len(older), traces):
            return self._cycling(found._replace(record=None))
        if not alike:
            if not builds_agree:
                return self._unseeded(found)
            return found._replace(seeding=Seeding.BY_PROCESS)
        if not (builds_agree and agree(others[:1], traces[:1], traces)):
            return self._with_record(found._replace(seeding=Seeding.DRAWN_AT_BUILD), Sampling(1))
        return found._replace(copies=bool(copying and optional(copying)))

    def _cycling(self, found: EnvProfile) -> EnvProfile:
        if not (cycle := optional(self.second.submit(trials.cycle, self.patience))):
            return found._replace(seeding=Seeding.CARRIED)
        keys = tuple(sorted(set(cycle.keys)))
        record = ScenarioSet(ScenarioKey(name=self.config.scenario), keys, len(keys))
        return found._replace(seeding=Seeding.CYCLE, cycle=cycle, record=record)

    def _unseeded(self, found: EnvProfile) -> EnvProfile:
        """With no replay to go by, old and new builds must at least play alike on the whole."""
        ageing = self.first.submit(trials.aged, self.patience, True)
        builds = optional(self.second.submit(trials.builds, self.patience))
        if builds is None:
            return found._replace(seeding=Seeding.BY_PROCESS)
        older, new = optional(ageing) or (), self.both(lambda s, _: s.submit(trials.anew))
        if differ(*new):
            return found._replace(seeding=Seeding.BY_PROCESS)
        # One build's own draw would set all of its episodes apart, and is no sign of age.
        pairs = [(part, new[0] + new[1] + found.survey.traces[:1]) for part in older if part]
        if any(outgrows(*pair) for pair in pairs) or (older and comes_in_runs(older[0])):
            return found._replace(seeding=Seeding.CARRIED)
        found = found._replace(seeding=Seeding.UNSEEDED, build_seconds=builds.seconds)
        return self._with_record(found, Sampling(1))

    def _with_record(self, found: EnvProfile, sampling: Sampling) -> EnvProfile:
        """Only an episode that can be started again can be told by its steps."""
        repeatable = found.seeding is not Seeding.UNSEEDED
        if (size := found.survey.batch_size) > 1:
            parts = self.both(lambda s, n: s.submit(trials.batches, sampling, n, self.patience))
            widest = np.max([own.shape for part in parts for own in part], 0)
            alike = [own for part in parts for own in part if (own.shape == widest).all()]
            found = found._replace(copies_share=len(alike) < 2 or go_together(np.nan_to_num(alike)))
            sampling = sampling._replace(at_once=0 if found.copies_share else size)
        if name := self.config.scenario:
            key = ScenarioKey(name=name)
            results = self.both(
                lambda s, n: s.submit(trials.named, sampling, n, key, self.patience)
            )
            if not repeatable and any(stepped for _, stepped in results):
                raise InputError(
                    f"env.scenario: give '{name}' in the info of the reset, since no seed "
                    "reproduces this simulator's episodes."
                )
            return found._replace(record=ScenarioSet.counted(key, results[0][0] + results[1][0]))
        ours, theirs = self.both(lambda s, n: s.submit(trials.probes, sampling, n, self.patience))
        longer, starts = ours[0] + theirs[0], ours[1] + theirs[1] + [t[:1] for t in ours[0]]
        record = find_scenarios(longer)
        if record is None and (by_start := find_scenarios(starts)):
            record = by_start if _goes_on_alike(by_start, longer) else None
        if record and record.key.steps and not repeatable:
            record = record._replace(key=record.key._replace(steps=0), overlapping=True)
        measured = (np.nan_to_num(table(starts)[1]) % 1).any()
        unique = measured and len({*map(digest, starts)}) == len(starts)
        return found._replace(record=record, starts_repeat=not unique)


def _goes_on_alike(record: ScenarioSet, longer: Sequence[Trace]) -> bool:
    """Starts are cheap and find a long record, unless the longer probes would have found it too."""
    keys = [record.key.of(trace) for trace in longer]
    return len(keys) - len(set(keys)) < 8


def optional[Result](trial: Future[Result]) -> Result | None:
    """A simulator owes us no second build, nor anything else that only a trial asks of it."""
    try:
        return result_of(trial)
    except InputError, RunError:
        return None
