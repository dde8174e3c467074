"""A few random episodes that show a simulator's agents, signals, speed and seeding."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from tailbound.envs.foreign import MASK, action_space, numbers, observation_parts
from tailbound.errors import InputError, RunError
from tailbound.policy.observations import TeamLayout
from tailbound.simulators import worker
from tailbound.simulators.episode import Episode, Recipe, Simulator, never_ending
from tailbound.simulators.playing import Cast, observe, reward_of
from tailbound.simulators.signals import Sightings, Source, names_in

_ENOUGH_SECONDS, _ENOUGH_EPISODES = 0.5, 64
_PATIENCE = 60  # seconds after which an episode of 1,000 steps is taken never to end
_FIRST_SEED = 1001
_GIST_STEPS = 200
_SMALL = 0.02  # a difference, beside that which another seed makes


class Seeding(Enum):
    SEEDED = "a seed decides the episode"
    NEARLY = "a seed decides the episode but for small differences, as from a solver's warm start"
    UNSEEDED = "episodes are random, but a seed does not reproduce them"
    ONE_SCENARIO = "every seed gives the same episode"
    SEQUENCE = "an episode depends on those before it, alike in every process, whatever its seed"


class Trace(NamedTuple):
    """Digests of an episode that was played with a fixed stream of random actions."""

    seed: int
    start: bytes
    whole: bytes
    gist: tuple[tuple[float, ...], ...]  # the sums of what each early step saw, earned and reported


class Survey(NamedTuple):
    cast: Cast
    sources: dict[str, Source]
    ranges: Mapping[str, Any]
    declared_horizon: int | None
    lengths: list[int]  # of episodes
    stays: set[int]  # the numbers of steps for which an agent acted
    traces: list[Trace]
    step_seconds: float
    extremes: dict[str, tuple[float, float]]  # of each signal


class _Surveyor:
    def __init__(self, simulator: Simulator, watched: Sequence[str]) -> None:
        self.simulator, self.adapter, self.watched = simulator, simulator.adapter, watched
        self.members: dict[Any, TeamLayout] = {}
        self.info_masks: set[Any] = set()
        self.sightings: dict[str, Sightings] = defaultdict(Sightings)
        self.steps_acted: Counter[Any] = Counter()
        self.lengths: list[int] = []
        self.stays: list[Counter[Any]] = []
        self.state_size, self.state_adds = 0, False
        self.step_seconds: list[float] = []  # for each episode

    def _state(self) -> Any:
        try:
            state = numbers(self.adapter.env.state())
        except Exception:  # `state` is optional, and each library declines in its own way
            state = None
        return np.zeros(0) if state is None else np.ravel(state)

    def member(self, agent: Any, seen: Any, info: Mapping[str, Any]) -> TeamLayout:
        observed, acts = self.adapter.spaces(agent)
        space = action_space(agent, acts)
        parts = tuple(observation_parts(agent, seen, observed))
        if not parts:
            raise InputError(f"{agent} observes nothing; give it at least one number.")
        masked = isinstance(seen, Mapping) and MASK in seen
        if space.noise == "uniform" and not masked and MASK in info:
            self.info_masks.add(agent)
            parts = tuple(part._replace(path=("observation", *part.path)) for part in parts)
            masked = True
        mask = (MASK,) if masked and space.noise == "uniform" else None
        return TeamLayout((str(agent),), parts, space, mask)

    def play(self, seed: int) -> Iterator[Trace | None]:
        """Yield after each step, and the trace at the end."""
        rng, digest, start = np.random.default_rng(0), hashlib.sha256(), b""
        began, stays = time.perf_counter(), Counter[Any]()
        worker.pulse.beat(f"in an episode with seed {seed}")
        episode = Episode(self.simulator, seed)
        seconds, gist = time.perf_counter() - began, []
        while episode.now.acting:
            actions, inputs = {}, []
            for agent in episode.now.acting:
                own, actions[agent] = self._act(episode, agent, rng)
                inputs.append(own.ravel())
            observed = np.concatenate(inputs)
            digest.update(observed.tobytes())
            start = start or digest.digest()
            state = self._state()
            self.state_size = state.size
            self.state_adds |= not np.array_equal(state.astype(np.float32), observed)
            yield None
            stepping = time.perf_counter()
            episode.step(actions)
            seconds += time.perf_counter() - stepping
            stays.update(list(actions))
            found = {n: self.sightings[n].add(episode.reports(n)) for n in names_in(episode)}
            # Clocks and counters in the info say nothing about the scenario.
            results = [[reward_of(episode, agent) for agent in actions]]
            results += [found.get(name, []) for name in self.watched]
            arrays = [np.concatenate([[], *map(np.ravel, parts)]) for parts in results]
            digest.update(np.concatenate(arrays).tobytes())
            gist.append(tuple(float(array.sum()) for array in (observed, *arrays)))
            episode.finish_step()
            unstated = self.simulator.recipe.horizon is None
            if unstated and episode.steps >= 1000 and stepping - began > _PATIENCE:
                raise never_ending(episode.steps)
        self.lengths.append(episode.steps)
        self.stays.append(stays)
        self.steps_acted += stays
        self.step_seconds.append(seconds / episode.steps)
        yield Trace(seed, start, digest.digest(), tuple(gist[:_GIST_STEPS]))

    def _act(self, episode: Episode, agent: Any, rng: np.random.Generator) -> tuple[Any, Any]:
        if agent not in self.members and agent in episode.now.observations:
            seen, info = episode.now.observations[agent], episode.now.infos.get(agent, {})
            self.members[agent] = self.member(agent, seen, info)
        team = self.members.get(agent)
        inputs, mask = observe(episode, agent, team, agent in self.info_masks)
        if not np.isfinite(inputs).all():
            raise episode.fault(f"the observation of {agent} is not finite")
        assert team is not None
        return inputs, team.actions.at_random(rng, mask)

    def cast(self) -> Cast:
        agents = list(dict.fromkeys([*self.adapter.possible_agents, *self.members]))
        for agent in agents:
            if agent not in self.members:
                self._imagine(agent)
        teams: dict[str, list[Any]] = defaultdict(list)
        for agent in agents:
            teams[str(self.members[agent]._replace(agents=()).describe())].append(agent)
        layouts = [self.members[t[0]]._replace(agents=tuple(map(str, t))) for t in teams.values()]
        state_size = self.state_size * self.state_adds
        return Cast(tuple(layouts), list(teams.values()), self.info_masks, state_size)

    def _imagine(self, agent: Any) -> None:
        """An agent that has not joined yet is like any other with the same spaces."""
        spaces = self.adapter.spaces(agent)
        for other, team in self.members.items():
            if self.adapter.spaces(other) == spaces:
                self.members[agent] = team
                self.info_masks |= {agent} if other in self.info_masks else set()
                return
        if spaces[0] is None:
            raise InputError(f"{agent} has no observation space, and never joined an episode.")
        self.members[agent] = self.member(agent, spaces[0].sample(), {})


def survey(recipe: Recipe, watched: Sequence[str]) -> Survey:
    """Play seeds a, b, a, b, c, d, c, d and so on, which shows whether a seed decides anything."""
    surveyor = _Surveyor(recipe.build(), watched)
    traces: list[Trace] = []
    started = time.perf_counter()
    while not traces or (
        len(traces) < _ENOUGH_EPISODES and time.perf_counter() - started < _ENOUGH_SECONDS
    ):
        first = _FIRST_SEED + len(traces)
        for seed in (first, first + 1) * 2:
            traces += filter(None, surveyor.play(seed))
    cast, adapter = surveyor.cast(), surveyor.adapter
    agents = [agent for team in cast.agents for agent in team]
    declared = getattr(adapter.declared("spec"), "max_episode_steps", None)
    declared = declared or adapter.declared("max_cycles")
    ranges = adapter.declared("ranges")
    return Survey(
        cast,
        {
            name: seen.source(name, agents, surveyor.steps_acted)
            for name, seen in surveyor.sightings.items()
            if seen.sizes
        },
        dict(ranges) if isinstance(ranges, Mapping) else {},
        declared if isinstance(declared, int) else None,
        surveyor.lengths,
        {stays[agent] for stays in surveyor.stays for agent in agents},
        traces,
        float(np.median(surveyor.step_seconds)),
        {name: seen.extremes for name, seen in surveyor.sightings.items() if seen.sizes},
    )


def seconds_for_a_copy(recipe: Recipe, watched: Sequence[str], traces: list[Trace]) -> float | None:
    """How long a copy takes to build, or None if copies in one process disturb each other."""
    try:
        first, started = recipe.build(), time.perf_counter()
        pair = [_Surveyor(first, watched), _Surveyor(recipe.build(), watched)]
        seconds = time.perf_counter() - started
        for start in range(0, min(len(traces), 16), 4):
            expected = traces[start : start + 2]
            plays = [s.play(trace.seed) for s, trace in zip(pair, expected, strict=True)]
            found = {trace for step in zip_longest(*plays) for trace in step if trace}
            if {t[:3] for t in found} != {t[:3] for t in expected}:
                return None
    except (InputError, RunError):
        return None
    return seconds


def seeding(ours: Sequence[Trace], theirs: Sequence[Trace]) -> Seeding:
    """From the same survey in two processes."""
    seeds = len({trace.seed for trace in ours})
    if len({trace[:3] for trace in ours}) == seeds:
        return Seeding.SEEDED if len({t.whole for t in ours}) > 1 else Seeding.ONE_SCENARIO
    if all(_nearly_repeated(*ours[start : start + 4]) for start in range(0, len(ours), 4)):
        return Seeding.NEARLY
    pairs = list(zip(ours, theirs, strict=False))
    starts_wander = len({trace[:2] for trace in ours}) > seeds
    if all(a[:3] == b[:3] for a, b in pairs) or (
        starts_wander and all(a[1] == b[1] for a, b in pairs)
    ):
        return Seeding.SEQUENCE
    return Seeding.UNSEEDED


def _nearly_repeated(first: Trace, other: Trace, again: Trace, other_again: Trace) -> bool:
    steps = min(len(first.gist), len(other.gist))
    if (len(first.gist), len(other.gist)) != (len(again.gist), len(other_again.gist)):
        return False
    a, b, c, d = (np.array(trace.gist[:steps]) for trace in (first, other, again, other_again))
    return bool((np.maximum(abs(a - c), abs(b - d)).max(0) <= _SMALL * abs(a - b).max(0)).all())
