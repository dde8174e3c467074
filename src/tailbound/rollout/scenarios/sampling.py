"""In a worker: turn a seed into an episode that depends on that seed alone."""

from __future__ import annotations

import math
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import NDArray
from tailbound.core.errors import InputError, RunError
from tailbound.envs.python.episode import Episode
from tailbound.envs.python.factory import EnvFactory, EnvInstance
from tailbound.envs.python.observing import Roster
from tailbound.envs.python.round import Round
from tailbound.rollout.scenarios.detection import KEYS, ScenarioKey
from tailbound.rollout.scenarios.probing import Prober, short_digest
from tailbound.rollout.scenarios.rounds import BatchProber

SEEDS = 2**31  # that every simulator takes

_MOST_DRAWS = 10_000  # for one episode


class Cycle(NamedTuple):
    """Scenarios that a simulator takes in turn, whatever the seed."""

    keys: tuple[int, ...]
    by_playing: bool  # whether it moves on only when an episode is played, and not at a reset


class Sampling(NamedTuple):
    """How episodes are drawn."""

    rebuild: int = 0  # after so many episodes; 0 for never
    cycle: Cycle | None = None
    key: ScenarioKey | None = None
    admitted: range = range(KEYS)  # the keys of the scenarios that may be played
    at_once: int = 0  # episodes that a batched simulator draws from one seed; 0 for other kinds

    def seeds(self, count: int, *counters: int, repeats: int = 1) -> list[int]:
        """For each episode. Past `SEEDS` they count its place in a batch, or else the repeat.

        A repeat has the same scenario, and other draws of the actor.
        """
        size = max(self.at_once, 1)
        own = np.random.SeedSequence(counters).generate_state(math.ceil(count / size)) >> 1
        distinct = [(seed, place) for seed in own.tolist() for place in range(size)][:count]
        return [
            seed + SEEDS * (place + repeat) for seed, place in distinct for repeat in range(repeats)
        ]


class EpisodeSampler:
    """It keeps one copy of the simulator."""

    def __init__(self, factory: EnvFactory, roster: Roster, simulator: EnvInstance) -> None:
        self.factory, self.agent_specs, self.simulator = factory, roster.agent_specs, simulator
        self._lasted: int | None = None  # episodes since a build from an episode's seed

    @classmethod
    def built(cls, factory: EnvFactory, roster: Roster) -> EpisodeSampler:
        # If what is drawn at a build matters after all, different draws let the audit find out.
        return cls(factory, roster, factory.build(secrets.randbits(31)))

    def prober(self, signals: Sequence[str] = ()) -> Prober:
        return Prober(lambda episode, agent: self.agent_specs.get(agent), signals)

    def rebuild(self, seed: int) -> None:
        self.simulator.close()
        self.simulator, self._lasted = self.factory.build(seed), 0

    def start(self, sampling: Sampling, seed: int) -> Episode:
        """A scenario that is not admitted is drawn again, before anybody has acted in it."""
        if sampling.cycle:
            place = _place(sampling, sampling.cycle, seed)
            self._skip_to(sampling.cycle, place)
            return Episode(self.simulator, seed, sampling.cycle.keys[place])
        for attempt in range(_MOST_DRAWS):
            drawn = self._ready(sampling, _redrawn(seed, attempt))
            episode = Episode(self.simulator, drawn)
            if sampling.key is None:
                return episode
            if (key := self.identify(sampling.key, episode)) in sampling.admitted:
                episode = Episode(self.simulator, drawn) if episode.steps else episode
                episode.scenario = key
                return episode
        raise _none_admitted()

    def rounds(
        self, sampling: Sampling, seed: int
    ) -> Iterator[tuple[Round, NDArray[Any], list[int] | None]]:
        """Resets of a batch, each with the copies that count and their keys, until enough do."""
        lacking, prober = sampling.at_once, BatchProber(self.agent_specs)
        for attempt in range(_MOST_DRAWS):
            drawn = self._ready(sampling, _redrawn(seed, attempt))
            round_, keys = Round(self.simulator, drawn), None
            # Copies may differ, so none must be preferred.
            copies = np.random.default_rng(drawn).permutation(round_.size)
            if sampling.key:
                keys = prober.identify(sampling.key, round_)
                copies = copies[[keys[copy] in sampling.admitted for copy in copies]]
                round_ = Round(self.simulator, drawn) if round_.steps else round_
            if len(copies := copies[:lacking]):
                yield round_, copies, keys and [keys[copy] for copy in copies]
            if not (lacking := lacking - len(copies)):
                return
        raise _none_admitted()

    def _ready(self, sampling: Sampling, seed: int) -> int:
        """The same seed, once the simulator is as new as it must be."""
        if sampling.rebuild and (self._lasted is None or self._lasted >= sampling.rebuild):
            self.rebuild(_redrawn(seed, -1))
        self._lasted = None if self._lasted is None else self._lasted + 1
        return seed

    def identify(self, key: ScenarioKey, episode: Episode) -> int:
        """This may take steps."""
        if key.name is None:
            return key.of(self.prober(key.signals).trace(episode, steps=key.steps))
        return short_digest(self.name(key.name, episode).encode())

    def name(self, key: str, episode: Episode) -> str:
        """Of its scenario, from the info. This may take a step."""
        for _, _ in zip(range(2), self.prober().rows(episode), strict=False):
            if names := episode.reports(key):
                return str(next(iter(names.values())))
        raise InputError(
            f"env.scenario: the info has no '{key}' at the reset or on the first step."
        )

    def _skip_to(self, cycle: Cycle, place: int) -> None:
        while self.simulator.resets % len(cycle.keys) != place:
            episode = Episode(self.simulator, 0)
            for _ in self.prober().rows(episode) if cycle.by_playing else ():
                pass

    def order(self, sampling: Sampling, seeds: Sequence[int]) -> list[int]:
        """The order in which these seeds take the fewest rounds of a cycle."""
        if sampling.cycle is None:
            return list(range(len(seeds)))
        rounds, turns = Counter[int](), []
        for seed in seeds:
            ahead = (_place(sampling, sampling.cycle, seed) - self.simulator.resets) % len(
                sampling.cycle.keys
            )
            turns.append((rounds[ahead], ahead))
            rounds[ahead] += 1
        return sorted(range(len(seeds)), key=turns.__getitem__)


def _place(sampling: Sampling, cycle: Cycle, seed: int) -> int:
    for attempt in range(1, _MOST_DRAWS):
        place = _redrawn(seed, attempt) % len(cycle.keys)
        if cycle.keys[place] in sampling.admitted:
            return place
    raise _none_admitted()


def _redrawn(seed: int, attempt: int) -> int:
    return short_digest(b"%d %d" % (seed, attempt)) >> 22 if attempt else seed


def _none_admitted() -> RunError:
    return RunError(
        "the simulator no longer plays the scenarios that were set aside; start a new run, or "
        "judge all that it has with check.holdout = 0."
    )
