"""The premises on a Python simulator, which may carry state and may replay recorded scenarios."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tailbound.core.arrays import NDArray
from tailbound.core.errors import InputError
from tailbound.evaluate.audit import audit, shared_draws
from tailbound.evaluate.evaluator import Check, Evaluator
from tailbound.evaluate.measurement import Measurement, measure
from tailbound.evaluate.premises import Findings, Scenarios, first_of_each
from tailbound.evaluate.transcripts import Transcript
from tailbound.risk.blame import Names
from tailbound.risk.constraints import by_row
from tailbound.rollout.processes.collector import ProcessCollector
from tailbound.rollout.processes.recording import Played
from tailbound.rollout.profiling.profile import Seeding
from tailbound.rollout.scenarios.detection import FEWEST_TO_SPLIT, KEYS, ScenarioKey
from tailbound.rollout.scenarios.sampling import SEEDS, Sampling
from tailbound.rollout.trajectories import Outcomes

_PLAYING_ON_SHARE = 0.05  # of the check's time
_REPEATED_STARTS = 0.02  # of a check's, past which they are no accident of rounding
_DEPENDENT = {
    Seeding.CARRIED: (
        "an episode depends on those before it, so episodes are no independent samples; make "
        "reset(seed) set the whole state, and draw any starting day or regime from that seed"
    ),
    Seeding.BY_PROCESS: (
        "episodes differ from one process to the next, as when something is drawn on import, so "
        "they are no independent samples; draw it in reset, from the seed"
    ),
}


@dataclass(frozen=True)
class ProcessEvaluator(Evaluator):
    collector: ProcessCollector

    def _foresee(self, found: Findings) -> None:
        pool = self.collector.pool
        found.longest = max(found.longest, *pool.survey.lengths)
        found.cut, found.gaps = found.cut or pool.survey.cut, set(pool.survey.gaps)
        found.horizon = pool.config.horizon or found.horizon
        found.system_wide = {source.name for source in pool.sources if source.nobodys}
        found.final = {source.name for source in pool.sources if source.final}
        found.dependence = _DEPENDENT.get(pool.seeding)
        if self.constraints and pool.config.continuing is None:
            found.own_end = pool.own_end

    def _play(self, check: Check, sampling: Sampling, seeds: list[int]) -> Iterator[Played]:
        group, during = self.collector.pool.judging, check.episodes.during
        return self.collector.played(group, sampling, check.actor, seeds, during)

    def _examine(self, check: Check, found: Findings) -> Measurement:
        pool, sampling, started = self.collector.pool, self._sampling(check), time.perf_counter()
        seeds, marks = self._seeds(check, sampling), []

        def play(start: int, stop: int) -> Iterator[Outcomes]:
            for trajectories, *own in self._play(check, sampling, seeds[start:stop]):
                marks.append(own)
                yield trajectories.outcomes

        record = pool.profile.record
        measured = self._measure(check, found, play, record and record.size)
        seeds = seeds[: measured.episodes]
        check = check._replace(episodes=check.episodes._replace(size=measured.episodes))
        seconds, (cut, keys) = time.perf_counter() - started, np.hstack(marks)
        found.cut |= bool(cut.any())
        found.names = self._names(sampling, seeds, keys)
        if not found.dependence:
            self._count_scenarios(check, sampling, keys, found)
        if not self.constraints or found.dependence:
            return measured

        if pool.seeding is Seeding.UNSEEDED:
            where = "on a simulator that is not built anew for each episode"
            found.broken_elsewhere = self._broken(check, sampling._replace(rebuild=0), 2, where)
        else:
            given = self.constraints, measured, check.actor, sampling, seeds
            found.dependence = audit(self.collector, *given)
        found.dependence = found.dependence or shared_draws(self.constraints, measured, sampling)
        if (boundary := sampling.admitted.stop) < KEYS:
            others = pool.admitting(sampling, range(boundary, KEYS))
            where = "on the scenarios that were not held out"
            found.broken_elsewhere |= self._broken(check, others, 4, where)
        if cut.any() and not found.own_end and pool.config.continuing is None:
            cut_seeds, patience = (
                [seeds[n] for n in np.flatnonzero(cut)[:8]],
                _PLAYING_ON_SHARE * seconds,
            )
            found.own_end = pool.end_after_cut(sampling, check.actor, cut_seeds, patience)
        return measured

    def _seeds(self, check: Check, sampling: Sampling) -> list[int]:
        return sampling.seeds(check.looks[-1].episodes, *check.episodes[:2])

    def _names(self, sampling: Sampling, seeds: list[int], keys: NDArray[Any]) -> Names:
        """A scenario that the simulator does not name goes by its first episode."""
        if not sampling.key:
            return Names(seeds.__getitem__)

        @cache
        def name(key: int) -> str:
            seed = seeds[int(np.argmax(keys == key))]
            return self.collector.scenario_name(sampling, seed) or f"that of seed {seed}"

        return Names(seeds.__getitem__, lambda number: name(keys[number]), keys)

    def _play_again(self, check: Check, number: int) -> Outcomes:
        sampling = self._sampling(check)
        seed = sampling.seeds(number + 1, *check.episodes[:2])[number]
        return next(self._play(check, sampling, [seed])).trajectories.outcomes

    def transcribe(self, check: Check, seeds: Sequence[int]) -> Iterator[Transcript]:
        sampling, env_spec = self._sampling(check), self.collector.env_spec
        for seed in seeds:
            if seed >= SEEDS * max(sampling.at_once, 1):
                raise InputError(f"no episode has the seed {seed}.")
            played, frames = self.collector.record(sampling, check.actor, seed)
            yield Transcript.of(seed, played, env_spec, env_spec.signals, frames)

    def _sampling(self, check: Check) -> Sampling:
        """Only what was held out, unless other options give scenarios of their own."""
        sampling, history = self.collector.pool.sampling(judged=True), check.history
        if not (history and history.key) or (history.key == ScenarioKey() and not sampling.cycle):
            return sampling
        sampling = sampling._replace(key=history.key)
        if not history.boundary or check.judge_whole:
            return sampling
        if history.options != self.options:
            keys = self.collector.some_scenarios(sampling)
            if history.scenarios.isdisjoint(keys) or min(keys) >= history.boundary:
                return sampling
        return self.collector.pool.admitting(sampling, range(history.boundary))

    def _count_scenarios(
        self, check: Check, sampling: Sampling, keys: NDArray[Any], found: Findings
    ) -> None:
        profile, trained, distinct = self.collector.pool.profile, check.trained, set(keys.tolist())
        record, seen = profile.record, len(distinct & trained.scenarios) if trained else 0
        if sampling.key is None:
            # A long record on a slow simulator can escape the trials, but not a whole run.
            repeats = max(seen, len(keys) - len(distinct))
            usual = profile.starts_repeat or (trained and trained.starts_repeat)
            if usual or repeats < max(3, _REPEATED_STARTS * len(keys)):
                return
        elif not (record or seen or len(distinct) < len(keys)):
            return
        elif trained and (not trained.key or not trained.known or (record and record.overlapping)):
            seen = len(distinct)
        found.scenarios = Scenarios(checked=len(distinct), seen_in_training=seen)
        size = max(len(distinct), record.size if record else 0)
        if record and record.overlapping:
            found.scope = "They overlap, so none can be held out unless env.scenario groups them."
        elif not seen:
            found.firsts = first_of_each(keys) if len(distinct) > 1 else None
        elif size >= FEWEST_TO_SPLIT and not check.judge_whole:
            found.seen = (
                f"training saw {seen:,} of the {len(distinct):,} scenarios, and may have learned "
                f"them by heart; train a new run{'' if sampling.key else ' with env.scenario'}, or "
                "write check.holdout = 0 if they are all that matter"
            )

    def _broken(self, check: Check, sampling: Sampling, part: int, where: str) -> dict[str, str]:
        """The limits that are broken in a further sample, `1 / part` as large as the check."""
        (seed, stream, size, *_), constraints = check.episodes, self.constraints
        played = self._play(
            check, sampling, sampling.seeds(math.ceil(size / part), seed, stream, part)
        )
        risks, _ = measure(constraints, (p.trajectories.outcomes for p in played)).risks(
            constraints
        )
        return {
            constraint.name: f"it is broken {where}, at {constraint.shown(risk):.3g}"
            for constraint, risk in zip(by_row(constraints), risks, strict=True)
            if risk > constraint.ceiling
        }
