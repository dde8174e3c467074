"""In a worker: a few random episodes that show a simulator's agents, signals and speed."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.errors import InputError
from tailbound.envs.foreign import MASK, action_space, numbers, observation_parts
from tailbound.envs.python.episode import Episode, never_ending
from tailbound.envs.python.factory import EnvConfig, EnvFactory, EnvInstance
from tailbound.envs.python.observing import AgentSpec, Roster, has_mask, observe
from tailbound.envs.python.signals import Sightings, Source, names_in
from tailbound.envs.python.snapshots import Snapshot, require_unchanged
from tailbound.envs.sources import Opened, files_opened, source_of
from tailbound.policy.observations import TeamSpec, is_binary
from tailbound.policy.parts import Part, SetPart
from tailbound.rollout.profiling.ageing import Counters
from tailbound.rollout.scenarios.probing import MOST_STEPS, SEEN, Prober, Row, Trace
from tailbound.workers import worker

FIRST_SEED = 1001
_ENOUGH_SECONDS, _ENOUGH_EPISODES = 0.3, 64
_SLOW = 5  # seconds
_PATIENCE = 60  # seconds after which an episode of 1,000 steps is taken never to end


class Survey(NamedTuple):
    roster: Roster
    sources: dict[str, Source]
    ranges: Mapping[str, Any]
    declared_horizon: int | None
    lengths: list[int]  # of episodes
    cut: bool  # whether `env.horizon` ended any
    stays: set[int]  # the numbers of steps for which an agent acted
    traces: list[Trace]  # of seeds a, b, a, b, c, d, c, d and so on
    step_seconds: float
    reset_seconds: float
    gaps: set[str]  # the signals that nobody reported at some step
    files: Opened
    batch_size: int  # of a batched simulator, and else 0


class _Surveyor:
    def __init__(self, simulator: EnvInstance, watched: Sequence[str]) -> None:
        self.simulator, self.adapter = simulator, simulator.adapter
        self.prober = Prober(self._agent_spec, watched)
        self.agent_specs: dict[Any, AgentSpec] = {}
        self.sightings: dict[str, Sightings] = defaultdict(Sightings)
        self.episodes: list[Episode] = []
        self.stays: list[Counter[Any]] = []
        self.state_size, self.state_adds = 0, False
        self.reset_seconds: list[float] = []
        self.steps = 0  # in all episodes, of which some may not be whole
        self.had_choice: dict[Any, bool] = {}  # for each agent with a mask on binary actions

    def _state(self) -> Any:
        state = numbers(self.simulator.state())
        return np.zeros(0) if state is None else np.ravel(state)

    def _new_agent_spec(self, agent: Any, seen: Any) -> AgentSpec:
        observed, acts = self.adapter.spaces(agent)
        space = action_space(agent, acts, self.simulator.config.action_bounds)
        parts = tuple(observation_parts(agent, seen, observed))
        if not parts:
            raise InputError(f"{agent} observes nothing; give it at least one number.")
        masked = isinstance(seen, Mapping) and MASK in seen and space.noise == "uniform"
        team = TeamSpec(
            (str(agent),),
            tuple(part for part in parts if isinstance(part, Part)),
            space,
            (MASK,) if masked else None,
            tuple(part for part in parts if isinstance(part, SetPart)),
            takes_turns=self.adapter.takes_turns,
        )
        return AgentSpec(team, False)

    def _agent_spec(self, episode: Episode, agent: Any) -> AgentSpec | None:
        if agent not in episode.now.observations:
            return None
        seen, agent_spec = episode.now.observations[agent], self.agent_specs.get(agent)
        if agent_spec is None:
            agent_spec = self._new_agent_spec(agent, seen)
        elif isinstance(seen, Mapping):
            self._require_no_new_part(agent, seen, agent_spec)
        in_info = MASK in episode.now.infos.get(agent, ())
        if in_info and not agent_spec.team.mask and has_mask(episode, agent, agent_spec.team):
            team = agent_spec.team
            inside: dict[str, Any] = {
                key: tuple(p._replace(path=("observation", *p.path)) for p in getattr(team, key))
                for key in ("observation", "sets")
            }
            agent_spec = AgentSpec(team._replace(**inside, mask=(MASK,)), info_mask=True)
        self.agent_specs[agent] = agent_spec
        return agent_spec

    def _require_no_new_part(self, agent: Any, seen: Any, agent_spec: AgentSpec) -> None:
        team, skipped = agent_spec.team, agent_spec.info_mask
        known = {p.path[skipped:] for p in team.observation} | {p.path[skipped:] for p in team.sets}
        for part in observation_parts(agent, seen, self.adapter.spaces(agent)[0]):
            if part.path not in known:
                raise InputError(
                    f"the observation of {agent} gains the part {list(part.path)} after its first "
                    "step; give every part from the start."
                )

    def play(self, seed: int, whole: bool) -> Trace:
        """The seed also picks the actions, so that an episode's predecessors differ."""
        worker.pulse.beat(f"in an episode with seed {seed}")
        began, stays, trace = time.perf_counter(), Counter[Any](), list[Row]()
        episode = Episode(self.simulator, seed)
        reset_seconds = time.perf_counter() - began
        for row in self.prober.rows(episode, seed):
            trace += [row] * (len(trace) <= MOST_STEPS)
            self._look(episode, [values for (kind, _), values in row.items() if kind == SEEN])
            stays.update(list(episode.acted))
            unstated = episode.horizon is None
            if unstated and episode.steps >= 1000 and time.perf_counter() - began > _PATIENCE:
                raise never_ending(episode.steps)
            if not whole and episode.steps >= MOST_STEPS and episode.now.acting:
                self.steps += episode.steps
                return trace
        self.steps += episode.steps
        self.episodes.append(episode)
        self.reset_seconds.append(reset_seconds)
        self.stays.append(stays)
        return trace

    def _look(self, episode: Episode, seen: list[Any]) -> None:
        for agent, inputs in zip(episode.now.acting, seen, strict=True):
            if not np.isfinite(inputs).all():
                raise episode.fault(f"the observation of {agent} is not finite")
            if (own := self.agent_specs[agent]).team.mask and is_binary(own.team.actions):
                free = observe(episode, agent, own)[1].sum() > own.team.actions.draws  # type: ignore[union-attr]
                self.had_choice[agent] = self.had_choice.get(agent) or bool(free)
        if seen:
            state = episode.call("the simulator's state", self._state)
            self.state_size = state.size
            self.state_adds |= not np.array_equal(state.astype(np.float32), np.concatenate(seen))
        for agent in episode.acted:
            if np.size(reward := numbers(episode.now.rewards.get(agent))) > 1:
                raise InputError(
                    f"the reward of {agent} has {reward.size} numbers; weigh them into one, and "
                    "report any that should be limited as signals."
                )
            episode.reward(agent)
        for name in names_in(episode) if episode.steps else ():
            self.sightings[name].add(episode.reports(name), last=not episode.now.acting)

    def roster(self) -> Roster:
        if self.had_choice and not any(self.had_choice.values()):
            raise InputError(
                "the masks of the binary actions never leave a choice, since in Gymnasium's a 1 "
                "forces a 1 and a 2 leaves it free; to say which may be 1, give booleans."
            )
        agents = list(dict.fromkeys([*self.adapter.possible_agents, *self.agent_specs]))
        teams: dict[str, list[Any]] = defaultdict(list)
        for agent in agents:
            self.agent_specs[agent] = self.agent_specs.get(agent) or self._imagined(agent)
            teams[str(self.agent_specs[agent].team._replace(agents=()).describe())].append(agent)
        specs = [
            self.agent_specs[t[0]].team._replace(agents=tuple(map(str, t))) for t in teams.values()
        ]
        info_masks = {agent for agent in agents if self.agent_specs[agent].info_mask}
        state_size = self.state_size * self.state_adds
        return Roster(tuple(specs), list(teams.values()), info_masks, state_size)

    def _imagined(self, agent: Any) -> AgentSpec:
        """An agent that has not joined yet is like any other with the same spaces."""
        spaces = self.adapter.spaces(agent)
        for other, agent_spec in self.agent_specs.items():
            if self.adapter.spaces(other) == spaces:
                return agent_spec
        if spaces[0] is None:
            raise InputError(f"{agent} has no observation space, and never joined an episode.")
        return self._new_agent_spec(agent, spaces[0].sample())

    def ranges(self) -> dict[str, Any]:
        ranges = {name: (0, 1) for name, seen in self.sightings.items() if seen.is_flag}
        for given in (
            self.adapter.declared("ranges"),
            getattr(self.simulator.signals, "ranges", 0),
        ):
            ranges |= given if isinstance(given, Mapping) else {}
        return ranges


class Surveyed(NamedTuple):
    """What stays in the worker, for the trials that follow."""

    survey: Survey
    factory: EnvFactory
    simulator: EnvInstance
    counters: Counters


def run_survey(config: EnvConfig, watched: Sequence[str], sent: Snapshot | None) -> Surveyed:
    if sent:
        require_unchanged(sent, config.make.given)
    with files_opened(since_start=True) as files:  # An object's modules were imported on arrival.
        factory = EnvFactory.load(config)
        simulator = factory.build(0)
        surveyor, adapter = _Surveyor(simulator, watched), simulator.adapter
        counters, started = Counters((adapter.given, factory.signals)), time.perf_counter()
        traces: list[Trace] = []
        while not traces or (
            len(traces) < _ENOUGH_EPISODES and time.perf_counter() - started < _ENOUGH_SECONDS
        ):
            first = FIRST_SEED + len(traces)
            for seed in (first, first + 1) * 2:
                # Past a trace's steps, a slow episode has shown what it can the first time.
                traces.append(
                    surveyor.play(seed, not traces or time.perf_counter() - started < _SLOW)
                )
                counters.note()
    layers = factory.make, factory.signals, adapter.given, getattr(adapter.given, "unwrapped", None)
    files.read.update(filter(None, map(source_of, layers)))

    roster, episodes = surveyor.roster(), surveyor.episodes
    agents = [agent for team in roster.agents for agent in team]
    declared = adapter.horizon
    signals = {name: seen for name, seen in surveyor.sightings.items() if seen.sizes}
    lengths, steps_acted = [e.steps for e in episodes], sum(surveyor.stays, Counter[Any]())
    resets = surveyor.reset_seconds
    found = Survey(
        roster,
        {
            name: seen.source(name, agents, steps_acted, max(lengths))
            for name, seen in signals.items()
        },
        surveyor.ranges(),
        declared if isinstance(declared, int) else None,
        lengths,
        any(episode.cut for episode in episodes),
        {stays[agent] for stays in surveyor.stays for agent in agents},
        traces,
        float(
            np.median([(e.seconds + r) / e.steps for e, r in zip(episodes, resets, strict=True)])
        ),
        float(np.median(resets)),
        {name for name, seen in signals.items() if seen.steps < surveyor.steps},
        files,
        simulator.batch.size if simulator.batch else 0,
    )
    return Surveyed(found, factory, simulator, counters)
