"""In a worker: turn a seed into an episode that depends on that seed alone."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tailbound.core.errors import InputError, RunError
from tailbound.envs.python.episode import Episode
from tailbound.envs.python.factory import EnvFactory, EnvInstance
from tailbound.envs.python.observing import Roster
from tailbound.rollout.scenarios.detection import KEYS, ScenarioKey
from tailbound.rollout.scenarios.probing import SIGNAL, Prober, short_digest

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
            drawn = _redrawn(seed, attempt)
            if sampling.rebuild and (self._lasted is None or self._lasted >= sampling.rebuild):
                self.rebuild(_redrawn(drawn, -1))
            self._lasted = None if self._lasted is None else self._lasted + 1
            episode = Episode(self.simulator, drawn)
            if sampling.key is None:
                return episode
            if (key := self.identify(sampling.key, episode)) in sampling.admitted:
                episode = Episode(self.simulator, drawn) if episode.steps else episode
                episode.scenario = key
                return episode
        raise _none_admitted()

    def identify(self, key: ScenarioKey, episode: Episode) -> int:
        """This may take steps."""
        if key.name is None:
            signals = list(dict.fromkeys(name for kind, name, _ in key.columns if kind == SIGNAL))
            return key.of(self.prober(signals).trace(episode, steps=key.steps))
        for _, _ in zip(range(2), self.prober().rows(episode), strict=False):
            if names := episode.reports(key.name):
                return short_digest(str(next(iter(names.values()))).encode())
        raise InputError(
            f"env.scenario: the info has no '{key.name}' at the reset or on the first step."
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
