"""The premises on a JAX environment. A key decides each episode, so they are independent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tailbound.core.errors import InputError
from tailbound.evaluate.evaluator import Check, Evaluator
from tailbound.evaluate.measurement import Measurement
from tailbound.evaluate.premises import Findings, Scenarios, first_of_each
from tailbound.evaluate.transcripts import Transcript
from tailbound.rollout.actors import PolicyActor
from tailbound.rollout.compiled.collector import JaxCollector
from tailbound.rollout.trajectories import Outcomes

_STREAM = 10**8  # An episode's seed is its stream times this, plus its number.


@dataclass(frozen=True)
class JaxEvaluator(Evaluator):
    collector: JaxCollector
    cut_on_purpose: bool  # whether the user says that only the steps up to the horizon count

    def _foresee(self, found: Findings) -> None:
        env = self.collector.env
        found.names = found.names._replace(nouns=env.nouns)
        found.cut = env.endless or found.horizon < env.horizon
        if found.cut and not (env.endless or self.cut_on_purpose):
            found.own_end = env.horizon

    def _examine(self, check: Check, found: Findings) -> Measurement:
        env, trained = self.collector.env, check.trained

        def play(start: int, stop: int) -> Iterator[Outcomes]:
            return check.player(
                check.actor, check.episodes._replace(first=start, size=stop - start)
            )

        measured = self._measure(check, found, play, self.collector.env_spec.scenarios)
        found.names = found.names._replace(seed=lambda n: check.episodes.stream * _STREAM + n)
        found.cut &= measured.lengths[1] == found.horizon
        if not (count := self.collector.env_spec.scenarios):
            return measured
        numbers, seen = (
            self.collector.scenarios(check.episodes._replace(size=measured.episodes)),
            None if trained else 0,
        )
        if numbers is not None:
            names = env.scenario_names or list(map(str, range(count)))
            found.names = found.names._replace(keys=numbers, scenario=lambda n: names[numbers[n]])
        met = range(count) if numbers is None else np.unique(numbers).tolist()
        if trained and trained.names and env.scenario_names:
            seen_names = [*trained.names, *trained.also_seen]
            seen = len({env.scenario_names[n] for n in met} & env.seen(seen_names))
            found.scope = env.scope_after(seen_names)
        elif trained and trained.options == self.options:
            seen = len(met)
        found.scenarios = Scenarios(checked=len(met), seen_in_training=seen)
        found.firsts = first_of_each(numbers) if numbers is not None and seen == 0 else None
        return measured

    def _play_again(self, check: Check, number: int) -> Outcomes:
        return next(check.player(check.actor, check.episodes._replace(first=number, size=1)))

    def transcribe(self, check: Check, seeds: Sequence[int]) -> Iterator[Transcript]:
        assert isinstance(check.actor, PolicyActor)
        record, env_spec = self.collector.recorder(check.actor), self.collector.env_spec
        for seed in seeds:
            stream, number = divmod(seed, _STREAM)
            if stream >= 2**32:
                raise InputError(f"no episode has the seed {seed}.")
            (played,) = record(
                check.actor, check.episodes._replace(stream=stream, first=number, size=1)
            )
            yield Transcript.of(seed, played, env_spec, env_spec.signals)
