"""In a worker: from the steps of episodes that advance together to their trajectories."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, Bool, Int, NDArray, stacked_to_fit, tree_map
from tailbound.core.signals import Signal
from tailbound.envs.python.factory import EnvConfig
from tailbound.envs.python.observing import Roster
from tailbound.envs.python.randomness import Generators
from tailbound.envs.python.signals import Source, Tally
from tailbound.policy.acting import Presence, TeamInput, random_action
from tailbound.rollout.actors import Actor, PolicyActor
from tailbound.rollout.scenarios.probing import short_digest
from tailbound.rollout.trajectories import (
    Decisions,
    FinalStep,
    Outcomes,
    Trajectories,
    concatenate,
)
from tailbound.workers import worker

ACTOR_STREAM = 0x7A11  # keeps an actor's draws apart from a simulator's with the same seed


class WorkerConfig(NamedTuple):
    """All that stays the same from one job to the next."""

    env: EnvConfig
    roster: Roster
    sources: tuple[Source, ...]
    copies: int
    tally: Tally | None = None  # which a job may add, to see every signal


class Played(NamedTuple):
    trajectories: Trajectories
    cut: Bool[NDArray[Any], " episode"]  # by `env.horizon`
    scenarios: Int[NDArray[Any], " episode"]  # their keys; with no record, digests of the starts


def joined_plays(parts: Sequence[Played]) -> Played:
    trajectories, cut, scenarios = zip(*parts, strict=True)
    return Played(concatenate(trajectories), np.hstack(cut), np.hstack(scenarios))


def at_home(actor: Actor) -> AbstractContextManager[None]:
    """A controller's files are counted from where the command runs."""
    return nullcontext() if actor.code is None else worker.working_in(worker.HOME)


class Recorder(ABC):
    """Arrays are filled with the episode first, and handed on with it last."""

    starts: Sequence[Array]  # each team's first observations
    carry: Any = None  # the actor's, which lasts from one segment to the next

    def __init__(self, config: WorkerConfig, keys: Sequence[int | None]) -> None:
        self.config, self.roster, self.keys = config, config.roster, keys
        places = [
            (t, i, a) for t, team in enumerate(self.roster.agents) for i, a in enumerate(team)
        ]
        self.places = {agent: (t, i, row) for row, (t, i, agent) in enumerate(places)}
        self.agent_specs = self.roster.agent_specs

    @abstractmethod
    def steps(self, actor: Actor, generators: Generators | None, decisions: bool) -> Iterator[Any]:
        """Each step's part of a `Trajectories`, as plain tuples, which are quicker to make."""

    @abstractmethod
    def final_step(self) -> FinalStep: ...

    @property
    @abstractmethod
    def cut(self) -> NDArray[Any]:
        """Which episodes `env.horizon` ended."""

    def play(self, actor: Actor, generators: Generators | None, decisions: bool) -> Played:
        steps = list(self.steps(actor, generators, decisions))
        teams, state, acting, rewards, values, reported = tree_map(over_time, *steps)
        trajectories = Trajectories(
            as_decisions(teams),
            state,
            self.outcomes(acting, rewards, values, reported),
            self.final_step() if decisions and self.config.env.continues else None,
        )
        keys = [self.scenario(key, lane, self.starts) for lane, key in enumerate(self.keys)]
        return Played(trajectories, self.cut, np.array(keys))

    def scenario(self, key: int | None, lane: int, starts: Sequence[Array]) -> int:
        """With no record of scenarios, the first observations stand for one."""
        if key is not None:
            return key
        pairs = zip(self.roster.teams, starts, strict=True)
        return short_digest(b"".join(team.outline(seen[lane]).tobytes() for team, seen in pairs))

    def inputs(
        self,
        seen: Sequence[Array],
        masks: Sequence[Any],
        noise: Any,
        presence: Sequence[Presence] = (),
    ) -> list[TeamInput]:
        return [
            TeamInput(
                team.actions,
                own.transpose(1, 2, 0),
                mask.transpose(1, 2, 0) if team.mask else None,
                draws,
                presence=present,
            )
            for team, own, mask, draws, present in zip_longest(
                self.roster.teams, seen, masks, noise, presence
            )
        ]

    def outcomes(self, acting: Array, rewards: Array, values: Any, reported: Any) -> Outcomes:
        signals = {
            source.name: Signal(
                own.astype(np.float32) if source.single_precision else own,
                known,
                source.lingering(acting, list(self.places)),
            )
            for source, own, known in zip(self.config.sources, values, reported, strict=True)
        }
        return Outcomes(rewards, acting, signals)

    def raw_actions(self, actions: Sequence[dict[Any, Any]]) -> Iterator[Array]:
        """A controller's, as if a policy had drawn them. An agent that is away gets any."""
        for agents, (_, _, space, *_) in zip(self.roster.agents, self.roster.teams, strict=True):
            idle = random_action(space, np.random.default_rng(0), None)
            given = np.empty((len(agents), *space.shape, len(actions)), object)
            for slot, lane in np.ndindex(len(agents), len(actions)):
                given[(slot, *[slice(None)] * len(space.shape), lane)] = actions[lane].get(
                    agents[slot], idle
                )
            yield space.raw_actions(given).astype(np.float32)


def remembers(actor: Actor) -> bool:
    return isinstance(actor, PolicyActor) and actor.remembers


def as_decisions(teams: Sequence[Any]) -> tuple[Decisions, ...]:
    return tuple(Decisions(seen, mask, raw, moving=moving) for seen, mask, raw, moving in teams)


def over_time(*steps: Array) -> Array:
    """From `[episode, ...]` at each step to `[time, ..., episode]`."""
    whole = stacked_to_fit(steps)
    return whole.transpose(0, *range(2, whole.ndim), 1)
