"""In a worker: play episodes on one or more copies of the simulator, and record them."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any

import numpy as np

from tailbound.core.arrays import Array, NDArray, padded, tree_map
from tailbound.envs.adapters.base import layers
from tailbound.envs.foreign import numbers
from tailbound.envs.python.episode import LONGEST_UNSTATED, Episode
from tailbound.envs.python.factory import EnvFactory
from tailbound.envs.python.observing import observe, observe_team, with_mask
from tailbound.envs.python.randomness import Generators
from tailbound.envs.python.signals import Seen, Tally
from tailbound.policy.acting import Presence, draw_noise
from tailbound.rollout.actors import Actor, NativeInput, RandomActor
from tailbound.rollout.processes.batches import play_batches
from tailbound.rollout.processes.recording import (
    ACTOR_STREAM,
    Played,
    Recorder,
    WorkerConfig,
    at_home,
    joined_plays,
    over_time,
    remembers,
)
from tailbound.rollout.processes.relaying import runnable
from tailbound.rollout.scenarios.sampling import SEEDS, EpisodeSampler, Sampling
from tailbound.rollout.trajectories import (
    FinalStep,
    side_by_side,
)
from tailbound.workers import worker

_MOST_FRAMES = 200  # of a longer episode, fewer steps are filmed
_NOISE_STEPS = 32  # drawn at a time

Observed = tuple[NDArray[Any], list[Any], list[Any]]  # who acts, and each team's inputs and mask


@lru_cache(maxsize=1)
def set_up(packed: bytes) -> tuple[WorkerConfig, list[EpisodeSampler]]:
    config = worker.wire(worker.guest).loads(packed)
    return config, [EpisodeSampler.built(EnvFactory.load(config.env), config.roster)]


def add_copies(config: WorkerConfig, samplers: list[EpisodeSampler], count: int) -> None:
    while len(samplers) < count:
        samplers.append(EpisodeSampler.built(samplers[0].factory, config.roster))


def warm_up(config: bytes) -> None:
    set_up(config)


def play(
    packed: bytes,
    sampling: Sampling,
    actor: Actor,
    seeds: Sequence[int],
    decisions: bool,
    tally: Tally | None = None,
) -> Played:
    """Whole episodes, one for each seed. Without `decisions`, only their outcomes are kept."""
    (config, samplers), actor = set_up(packed), runnable(actor)
    config, generators = config._replace(tally=tally), _generators_of(actor)
    if sampling.at_once:
        return play_batches(config, samplers[0], sampling, actor, generators, seeds, decisions)
    add_copies(config, samplers, min(config.copies, len(seeds)))
    order, parts = samplers[0].order(sampling, [seed % SEEDS for seed in seeds]), []
    for start in range(0, len(seeds), len(samplers)):
        own = [seeds[index] for index in order[start : start + len(samplers)]]
        parts.append(
            Lockstep.start(config, samplers, sampling, own).play(actor, generators, decisions)
        )
    whole = joined_plays(parts)
    return tree_map(lambda array: array[..., np.argsort(order)], whole) if sampling.cycle else whole


def play_at_random(
    packed: bytes, sampling: Sampling, seeds: Sequence[int]
) -> tuple[Played, dict[str, Seen]]:
    """With what these very episodes show of every signal."""
    return play(packed, sampling, RandomActor(), seeds, False, tally := Tally()), dict(tally)


def scenario_keys(config: bytes, sampling: Sampling, seeds: Sequence[int]) -> list[int | None]:
    worker.pulse.beat("while its scenarios were counted")
    return [set_up(config)[1][0].start(sampling, seed).scenario for seed in seeds]


def scenario_name(packed: bytes, sampling: Sampling, seed: int) -> str:
    config, (sampler, *_) = set_up(packed)
    assert config.env.scenario is not None
    return sampler.name(config.env.scenario, sampler.start(sampling, seed))


def film(packed: bytes, sampling: Sampling, actor: Actor, seed: int) -> list[Any]:
    """An episode's frames, if the simulator can give them as arrays."""
    config, samplers = set_up(packed)
    group, frames = Lockstep.start(config, samplers, sampling, [seed]), list[Any]()
    adapter, every = group.episodes[0].simulator.adapter, 1
    if "rgb_array" not in (adapter.declared("metadata") or {}).get("render_modes", ()):
        return []
    innermost = list(layers(adapter.given))[-1]
    mode, innermost.render_mode = getattr(innermost, "render_mode", None), "rgb_array"
    try:
        for step, _ in enumerate(group.steps(actor, None, decisions=False)):
            if step % every == 0:
                frames.append(np.array(adapter.given.render(), np.uint8))
            if len(frames) > _MOST_FRAMES:
                frames, every = frames[::2], 2 * every
    finally:
        innermost.render_mode = mode
    return frames


def ends_later(
    packed: bytes, sampling: Sampling, actor: Actor, seeds: Sequence[int], seconds: float
) -> int | None:
    """Play on past `env.horizon`. The step at which an episode then ended by itself, if one did."""
    (config, samplers), deadline = set_up(packed), time.monotonic() + seconds
    horizon, actor = config.env.horizon, runnable(actor)
    assert horizon is not None
    for seed in seeds:
        group = Lockstep.start(config, samplers, sampling, [seed])
        (episode,) = group.episodes
        episode.horizon = horizon + LONGEST_UNSTATED
        for _ in group.steps(actor, _generators_of(actor), decisions=False):
            if episode.steps > 2 * horizon and time.monotonic() > deadline:
                return None
        if episode.steps > horizon:
            return None if episode.cut else episode.steps
    return None


def _generators_of(actor: Actor) -> Generators | None:
    """Those in a user's controller, which each episode's seed must decide too."""
    with worker.working_in(worker.HOME):
        return None if actor.code is None else Generators.of(actor.code, code=True)


class Lockstep(Recorder):
    """Episodes on separate copies that advance together, so that the actor acts for all at once."""

    def __init__(self, config: WorkerConfig, episodes: list[Episode], seeds: Sequence[int]) -> None:
        super().__init__(config, [episode.scenario for episode in episodes])
        self.episodes = episodes
        self.rngs = [np.random.default_rng([seed, ACTOR_STREAM]) for seed in seeds]
        self.widths = [len(source.components) for source in config.sources]
        self.shapes = [(len(team.agents), team.inputs) for team in self.roster.teams]

    @property
    def cut(self) -> NDArray[Any]:
        return np.array([episode.cut for episode in self.episodes])

    @classmethod
    def start(
        cls,
        config: WorkerConfig,
        samplers: Sequence[EpisodeSampler],
        sampling: Sampling,
        seeds: Sequence[int],
    ) -> Lockstep:
        worker.pulse.beat(
            f"in an episode with seed {' or '.join(str(seed % SEEDS) for seed in seeds)}"
        )
        pairs = zip(samplers, seeds, strict=False)
        episodes = [own.start(sampling, seed % SEEDS) for own, seed in pairs]
        return cls(config, episodes, seeds)

    def steps(self, actor: Actor, generators: Generators | None, decisions: bool) -> Iterator[Any]:
        if generators:
            generators.reseed()
        actions: Sequence[dict[Any, Any]]
        time, memory = 0, remembers(actor)
        if self.carry is None:
            with at_home(actor):
                self.carry = actor.reset(self.rngs)
        while any(agents := [episode.now.acting for episode in self.episodes]):
            acting, seen, masks = self._observe(agents)
            if not time:
                self.starts = seen
            state = self._global_state(acting) if decisions else None
            presence = self._presence(acting) if memory else []
            if actor.code is None:
                inputs = self.inputs(seen, masks, self._noise(time), presence)
                choices, self.carry = actor.act(inputs, self.carry)
                actions = self._by_agent([choice.actions for choice in choices])
                raw: Iterable[Array] = (choice.raw_actions for choice in choices)
            else:
                with at_home(actor):
                    native = list(map(self._native, self.episodes))
                    actions, self.carry = actor.act(native, self.carry)
                raw = self.raw_actions(actions)
            moving = (own.moving.transpose(2, 0, 1) for own in presence)
            teams = zip_longest(seen, masks, (own.transpose(2, 0, 1) for own in raw), moving)
            yield tuple(teams) if decisions else (), state, acting, *self._step(actions)
            time += 1

    def final_step(self) -> FinalStep:
        acting, seen, _ = self._observe([episode.going_on for episode in self.episodes])
        state = self._global_state(acting)
        if state is not None:
            return FinalStep(over_time(state), over_time(acting))
        view = side_by_side(list(map(over_time, seen)), self.roster.teams)
        return FinalStep(view, over_time(acting))

    def _presence(self, acting: NDArray[Any]) -> list[Presence]:
        kept, moving = acting.copy(), acting.copy()
        for lane, episode in enumerate(self.episodes):
            kept[lane] &= episode.steps > 0
            moving[lane, [self.places[agent][2] for agent in episode.now.waiting]] = False
        cuts = np.cumsum([len(team) for team in self.roster.agents])[:-1]
        by_team = (np.split(own.T[:, None], cuts) for own in (kept, moving))
        return list(map(Presence, *by_team))

    def _observe(self, agents: Sequence[Sequence[Any]]) -> Observed:
        acting, seen, masks = self._observe_whole_teams(agents) or self._observe_each(agents)
        for members, inputs in zip(self.roster.agents, seen, strict=True):
            if not np.isfinite(inputs).all():
                lane, slot, _ = np.argwhere(~np.isfinite(inputs))[0]
                raise self.episodes[lane].fault(f"the observation of {members[slot]} is not finite")
        return acting, seen, masks

    def _observe_whole_teams(self, agents: Sequence[Sequence[Any]]) -> Observed | None:
        """The usual step, at which everybody acts in each episode that still runs."""
        everybody, count = self.places.keys(), len(agents)
        lanes = [lane for lane, own in enumerate(agents) if own]
        if not lanes or any(everybody != set(agents[lane]) for lane in lanes):
            return None
        running, seen = [self.episodes[lane] for lane in lanes], []
        acting = np.zeros((count, len(everybody)), bool)
        acting[lanes if len(lanes) < count else ...] = True
        for team, members in zip(self.roster.teams, self.roster.agents, strict=True):
            if (inputs := observe_team(team, members, running)) is None:
                return None
            seen.append(inputs)
            if len(lanes) < count:
                seen[-1] = np.zeros((count, *inputs.shape[1:]), np.float32)
                seen[-1][lanes] = inputs
        return acting, seen, [None] * len(seen)

    def _observe_each(self, agents: Sequence[Sequence[Any]]) -> Observed:
        teams, count = self.roster.teams, len(self.episodes)
        acting = np.zeros((count, len(self.places)), bool)
        seen: list[Any] = [np.zeros((count, *shape), np.float32) for shape in self.shapes]
        masks: list[Any] = [
            t.mask and np.ones((count, len(t.agents), t.actions.outputs), bool) for t in teams
        ]
        for lane, episode in enumerate(self.episodes):
            for agent in agents[lane]:
                inputs, mask = observe(episode, agent, self.agent_specs.get(agent))
                team, slot, row = self.places[agent]
                if (width := inputs.shape[1]) > seen[team].shape[2]:  # A set needs more slots.
                    seen[team] = padded(seen[team], width, 2)
                seen[team][lane, slot, :width], acting[lane, row] = inputs, True
                if mask is not None:  # With no option allowed, the draw teaches nothing.
                    masks[team][lane, slot] = agent not in episode.now.waiting and mask
        return acting, seen, masks

    def _global_state(self, acting: Array) -> Array | None:
        if not (size := self.roster.state_size):
            return None
        states = np.zeros((len(self.episodes), 1, size), np.float32)
        for lane in np.flatnonzero(acting.any(1)).tolist():
            episode = self.episodes[lane]
            state = numbers(episode.call("the simulator's state", episode.simulator.state))
            if state is None or state.size != size:
                raise episode.fault("the simulator's state changed its shape")
            states[lane] = state.ravel()
        return states

    def _noise(self, time: int) -> list[Array]:
        if time % _NOISE_STEPS == 0:
            self.noise = []
            for agents, _, space, *_ in self.roster.teams:
                shape = _NOISE_STEPS, len(agents), space.draws
                self.noise.append(np.stack([draw_noise(space, r, shape) for r in self.rngs], -1))
        return [own[time % _NOISE_STEPS] for own in self.noise]

    def _native(self, episode: Episode) -> NativeInput:
        specs = self.agent_specs
        seen = {agent: with_mask(episode, agent, specs[agent]) for agent in episode.now.moving}
        return NativeInput(
            seen, {agent: specs[agent].team.actions for agent in seen}, episode.place
        )

    def _by_agent(self, by_team: Sequence[Any]) -> list[dict[Any, Any]]:
        # A copy, since a simulator may change its actions in place.
        chosen, places = (
            [own.transpose(-1, *range(own.ndim - 1)).copy() for own in by_team],
            self.places,
        )
        return [
            {agent: chosen[places[agent][0]][lane, places[agent][1]] for agent in e.now.moving}
            for lane, e in enumerate(self.episodes)
        ]

    def _step(self, actions: Sequence[dict[Any, Any]]) -> tuple[Any, ...]:
        """The rewards, and for each signal its values and which were reported."""
        count = len(self.episodes)
        rewards = np.zeros((count, len(self.places)))
        values = tuple([np.zeros((count, width)) for width in self.widths])
        reported = tuple([np.zeros((count, width), bool) for width in self.widths])

        def read(lane: int, episode: Episode) -> None:
            if self.config.tally is not None:
                self.config.tally.look(episode)
            rewards[lane] = episode.rewards(self.places)
            for index, source in enumerate(self.config.sources):
                source.read(episode, values[index][lane], reported[index][lane])

        for lane, episode in enumerate(self.episodes):
            if episode.now.acting:
                episode.step(actions[lane], partial(read, lane))
        return rewards, values, reported
