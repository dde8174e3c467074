"""In a worker: play episodes on one or more copies of the simulator, and record them."""

import pickle
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tailbound.arrays import Array, joined
from tailbound.envs.foreign import MASK, numbers
from tailbound.policy.network import Network
from tailbound.policy.observations import TeamLayout
from tailbound.policy.stored import decide, draw
from tailbound.simulators import worker
from tailbound.simulators.controller import Controller, load_controller
from tailbound.simulators.episode import Episode, Function, Recipe, Simulator
from tailbound.simulators.signals import Source

_NOISE_STEPS = 32  # drawn at a time
_POLICY_STREAM = 0x7A11  # keeps the policy's draws apart from a simulator's with the same seed


class Cast(NamedTuple):
    teams: tuple[TeamLayout, ...]
    agents: list[list[Any]]  # each team's, as the simulator calls them
    info_masks: Collection[Any]  # the agents whose mask comes in the info
    state_size: int  # 0 where `state()` is missing, or only repeats the observations


class Stage(NamedTuple):
    """All that stays the same from one job to the next."""

    recipe: Recipe
    cast: Cast
    sources: tuple[Source, ...]
    copies: int


Players = Sequence[Network] | Function | None  # None plays at random
Record = dict[str, Array]  # each `[time, ..., episode]`


def observe(
    episode: Episode, agent: Any, team: TeamLayout | None, info_mask: bool
) -> tuple[Array, Array | None]:
    try:
        if agent not in episode.now.observations:
            raise ValueError("is missing")
        assert team is not None
        inputs, mask, batch = team.read(_with_mask(episode, agent, team, info_mask))
        if batch:
            raise ValueError(f"has gained an axis of length {batch[0]}")
    except (TypeError, ValueError) as error:
        raise episode.fault(f"the observation of {agent} {error}") from None
    return inputs, mask


def _with_mask(episode: Episode, agent: Any, team: TeamLayout, info_mask: bool) -> Any:
    seen = episode.now.observations[agent]
    if not info_mask:
        return seen
    mask = episode.now.infos.get(agent, {}).get(MASK)
    return {"observation": seen, MASK: np.ones(team.actions.outputs) if mask is None else mask}


@lru_cache(maxsize=1)
def _set_up(stage: bytes) -> tuple[Stage, list[Simulator]]:
    unpacked = pickle.loads(stage)
    return unpacked, [unpacked.recipe.build()]


def warm_up(stage: bytes) -> None:
    _set_up(stage)


def play(stage: bytes, players: Players, seeds: Sequence[int], learning: bool) -> Record:
    """Whole episodes, one for each seed. Only for `learning` are the decisions kept."""
    unpacked, simulators = _set_up(stage)
    while len(simulators) < min(unpacked.copies, len(seeds)):
        simulators.append(unpacked.recipe.build())
    groups = [seeds[i : i + len(simulators)] for i in range(0, len(seeds), len(simulators))]
    records = [_Group(unpacked, simulators, group, learning).play(players) for group in groups]
    return {name: joined([record[name] for record in records]) for name in records[0]}


class _Group:
    """Episodes that advance together, so that the policy acts for all of them at once."""

    def __init__(
        self, stage: Stage, simulators: Sequence[Simulator], seeds: Sequence[int], learning: bool
    ) -> None:
        self.cast, self.sources, self.learning = stage.cast, stage.sources, learning
        worker.pulse.beat(f"in an episode with seed {' or '.join(map(str, seeds))}")
        self.episodes = [Episode(*pair) for pair in zip(simulators, seeds, strict=False)]
        self.rngs = [np.random.default_rng([seed, _POLICY_STREAM]) for seed in seeds]
        places = [(t, i, a) for t, team in enumerate(self.cast.agents) for i, a in enumerate(team)]
        self.places = {agent: (t, i, row) for row, (t, i, agent) in enumerate(places)}
        self.widths = [len(source.components) for source in self.sources]

    def play(self, players: Players) -> Record:
        steps: list[Record] = []
        while any(acting := [episode.now.acting for episode in self.episodes]):
            record = self._observe(acting)
            if players is None:
                actions = self._at_random(record)
            elif isinstance(players, Function):
                actions = self._ask(players, first=not steps)
            else:
                actions = self._decide(players, record, len(steps))
            outcome = self._step(actions) | {"acting": record["acting"]}
            steps.append(record | outcome if self.learning else outcome)
        whole = {name: np.stack([step[name] for step in steps]) for name in steps[0]}
        if self.learning:
            ending = self._observe([episode.going_on for episode in self.episodes])
            whole |= {f"last {name}": array[None] for name, array in ending.items()}
        return {name: np.moveaxis(array, 1, -1) for name, array in whole.items()}

    def _observe(self, agents: Sequence[Sequence[Any]]) -> Record:
        """Each entry is `[episode, ...]`."""
        cast, count = self.cast, len(self.episodes)
        acting = np.zeros((count, len(self.places)), bool)
        seen = [np.zeros((count, len(t.agents), t.inputs), np.float32) for t in cast.teams]
        masks = {
            index: np.ones((count, len(team.agents), team.actions.outputs), bool)
            for index, team in enumerate(cast.teams)
            if team.mask
        }
        for lane, episode in enumerate(self.episodes):
            for agent in agents[lane]:
                if agent not in self.places:
                    raise episode.fault(f"{agent}, who is not in possible_agents, joined")
                team, slot, row = self.places[agent]
                inputs, mask = observe(episode, agent, cast.teams[team], agent in cast.info_masks)
                seen[team][lane, slot], acting[lane, row] = inputs, True
                if mask is not None:
                    masks[team][lane, slot] = mask
        record = {"acting": acting} | {f"mask {team}": mask for team, mask in masks.items()}
        for team, inputs in enumerate(seen):
            if not np.isfinite(inputs).all():
                lane, slot, _ = np.argwhere(~np.isfinite(inputs))[0]
                agent = cast.agents[team][slot]
                raise self.episodes[lane].fault(f"the observation of {agent} is not finite")
            record[f"seen {team}"] = inputs
        if self.learning and cast.state_size:
            record["state"] = np.zeros((count, 1, cast.state_size), np.float32)
            for lane in np.flatnonzero(acting.any(1)).tolist():
                record["state"][lane] = self._state(self.episodes[lane])
        return record

    def _state(self, episode: Episode) -> Array:
        state = numbers(episode.call("the simulator's state", episode.simulator.adapter.env.state))
        if state is None or state.size != self.cast.state_size:
            raise episode.fault("the simulator's state changed its shape")
        return state.ravel()

    def _decide(self, actors: Sequence[Network], record: Record, time: int) -> list[dict[Any, Any]]:
        if time % _NOISE_STEPS == 0:
            self.noise = [
                np.stack([draw(t, rng, (_NOISE_STEPS, len(t.agents), t.actions.draws))
                          for rng in self.rngs], -1)
                for t in self.cast.teams
            ]  # fmt: skip
        chosen = []
        for index, (team, actor) in enumerate(zip(self.cast.teams, actors, strict=True)):
            inputs = record[f"seen {index}"].transpose(1, 2, 0)
            mask = record[f"mask {index}"].transpose(1, 2, 0) if team.mask else None
            drawn = decide(team, actor, inputs, mask, self.noise[index][time % _NOISE_STEPS])
            record[f"drawn {index}"] = drawn.transpose(2, 0, 1)
            # A copy, since a simulator may change its actions in place.
            chosen.append(np.moveaxis(team.actions.actions(drawn), -1, 0).copy())
        places = self.places
        return [
            {agent: chosen[places[agent][0]][lane, places[agent][1]] for agent in e.now.acting}
            for lane, e in enumerate(self.episodes)
        ]

    def _at_random(self, record: Record) -> list[dict[Any, Any]]:
        def action(lane: int, team: int, slot: int, row: int) -> Any:
            mask = record[f"mask {team}"][lane, slot] if self.cast.teams[team].mask else None
            return self.cast.teams[team].actions.at_random(self.rngs[lane], mask)

        return [
            {agent: action(lane, *self.places[agent]) for agent in episode.now.acting}
            for lane, episode in enumerate(self.episodes)
        ]

    def _ask(self, function: Function, first: bool) -> list[dict[Any, Any]]:
        (episode,), cast = self.episodes, self.cast
        if first:
            self.controller = Controller(*load_controller(function), self.rngs[0])
        teams = {agent: cast.teams[self.places[agent][0]] for agent in episode.now.acting}
        seen = {a: _with_mask(episode, a, team, a in cast.info_masks) for a, team in teams.items()}
        spaces = {agent: team.actions for agent, team in teams.items()}
        return [self.controller.ask(seen, spaces, episode.place)]

    def _step(self, actions: Sequence[dict[Any, Any]]) -> Record:
        count = len(self.episodes)
        rewards = np.zeros((count, len(self.places)))
        values = [np.zeros((count, width)) for width in self.widths]
        reported = [np.zeros((count, width), bool) for width in self.widths]
        for lane, episode in enumerate(self.episodes):
            if not actions[lane]:
                continue
            episode.step(actions[lane])
            earned = episode.now.rewards
            for agent, (_, _, row) in self.places.items():
                if agent in episode.acted or (agent in earned and agent in episode.now.acting):
                    rewards[lane, row] = reward_of(episode, agent)
            for index, source in enumerate(self.sources):
                source.read(episode, values[index][lane], reported[index][lane])
            episode.finish_step()
        record = {"rewards": rewards}
        for index in range(len(self.sources)):
            record[f"values {index}"], record[f"reported {index}"] = values[index], reported[index]
        return record


def reward_of(episode: Episode, agent: Any) -> float:
    reward = episode.now.rewards.get(agent)
    if isinstance(reward, float | int):
        return reward
    if (array := numbers(reward)) is None or array.size != 1:
        raise episode.fault(f"the reward of {agent} is {reward!r:.40}, and not one number,")
    return array.item()
