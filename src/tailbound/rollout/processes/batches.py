"""In a worker: play and record all copies of a batched simulator at once.

Each reset starts a round, in which every episode that counts is played to its end. Taking those
that end first would favour the short ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from tailbound.core.arrays import Array, NDArray, stacked_to_fit, tree_map
from tailbound.envs.batched.base import stacked
from tailbound.envs.batched.columns import where
from tailbound.envs.python.randomness import Generators
from tailbound.envs.python.round import Round
from tailbound.policy.acting import Presence, draw_noise
from tailbound.rollout.actors import Actor, NativeInput, RandomActor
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
from tailbound.rollout.scenarios.sampling import SEEDS, EpisodeSampler, Sampling
from tailbound.rollout.trajectories import FinalStep, side_by_side
from tailbound.workers import worker


def play_batches(
    config: WorkerConfig,
    sampler: EpisodeSampler,
    sampling: Sampling,
    actor: Actor,
    generators: Generators | None,
    seeds: Sequence[int],
    decisions: bool,
) -> Played:
    """Neighbours are played even if they are not asked for, so that a replay meets the same."""
    draws = {seed: n for n, seed in enumerate(dict.fromkeys(own % SEEDS for own in seeds))}
    places = [draws[seed % SEEDS] * sampling.at_once + seed // SEEDS for seed in seeds]
    parts = []
    for seed in draws:
        worker.pulse.beat(f"in a batch with seed {seed}")
        for drawn in sampler.rounds(sampling, seed):
            parts.append(BatchRecorder(config, *drawn).play(actor, generators, decisions))
    whole = joined_plays(parts)
    if places == list(range(len(whole.cut))):
        return whole
    return tree_map(lambda array: array[..., places], whole)


class BatchRecorder(Recorder):
    """It acts in every copy, and records those in `copies`."""

    def __init__(
        self,
        config: WorkerConfig,
        round_: Round,
        copies: NDArray[Any],
        keys: Sequence[int] | None,
    ) -> None:
        super().__init__(config, keys or [None] * len(copies))
        self.round, self.copies = round_, copies
        round_.live = np.isin(np.arange(round_.size), copies)
        self.rng = np.random.default_rng([round_.seed, ACTOR_STREAM])
        self._cut, self._going_on = np.zeros((2, round_.size), bool)
        self._finals = np.zeros_like(self._view())

    @property
    def cut(self) -> NDArray[Any]:
        return self._cut[self.copies]

    def steps(self, actor: Actor, generators: Generators | None, decisions: bool) -> Iterator[Any]:
        """If nothing restarts copies between two steps, those that end drop out."""
        round_, copies, rngs = self.round, self.copies, [self.rng] * self.round.size
        if actor.code is not None:
            assert generators is not None
            generators.reseed()
            rngs = list(map(np.random.default_rng, self.rng.integers(SEEDS, size=len(copies))))
        if self.carry is None:
            with at_home(actor):
                self.carry = actor.reset(rngs)
        while round_.live.any():
            (seen, masks), live, step = self._observe(), round_.live[copies], round_.steps
            shown = [where(live, own[copies], 0 * own[copies]) for own in seen]
            if not step:
                self.starts = shown
            noise = [self._noise(team) for team in self.roster.teams]
            presence = [Presence(round_.ages > 0, round_.live)] * len(seen) * remembers(actor)
            inputs = self.inputs(seen, masks, noise, presence)
            if actor.code is None:
                choices, self.carry = actor.act(inputs, self.carry)
                raw = [choice.raw_actions[..., copies] for choice in choices]
                round_.step(self._by_agent(choices))
            else:
                with at_home(actor):
                    chosen, self.carry = actor.act(self._native(), self.carry)
                raw = list(self.raw_actions(chosen)) if decisions else []
                round_.step(self._among(chosen, RandomActor().act(inputs, None)[0]))
            flags = (None if own is None else own[copies] | ~live[:, None, None] for own in masks)
            teams = zip_longest(shown, flags, (own.transpose(2, 0, 1) for own in raw), ())
            acting = np.repeat(live[:, None], len(self.places), 1)
            yield tuple(teams) if decisions else (), None, acting, *self._results(decisions)
            if round_.steps == step:
                round_.carry_on()

    def _noise(self, team: Any) -> Array:
        shape = len(team.agents), team.actions.draws, self.round.size
        return draw_noise(team.actions, self.rng, shape)

    def _observe(self) -> tuple[list[Any], list[Any]]:
        seen, masks = [], []
        for team, agents in zip(self.roster.teams, self.roster.agents, strict=True):
            inputs, flags = zip(
                *(self.round.observe(a, self.agent_specs[a]) for a in agents), strict=True
            )
            seen.append(stacked_to_fit(inputs).swapaxes(0, 1))
            masks.append(np.stack(flags, 1) if team.mask else None)
        return seen, masks

    def _by_agent(self, choices: Sequence[Any]) -> dict[Any, Any]:
        actions = {}
        for agent, (team, slot, _) in self.places.items():
            own = np.moveaxis(choices[team].actions[slot], -1, 0)
            actions[agent] = stacked(list(own)) if own.dtype.hasobject else own.copy()
        return actions

    def _native(self) -> list[NativeInput]:
        round_, specs = self.round, self.agent_specs
        seen = {agent: round_.with_mask(agent, own) for agent, own in specs.items()}
        spaces = {agent: own.team.actions for agent, own in specs.items()}
        return [
            NativeInput(
                tree_map(lambda own, copy=copy: own[copy], seen) if round_.live[copy] else {},
                spaces,
                round_.place,
            )
            for copy in self.copies
        ]

    def _among(self, chosen: Sequence[dict[Any, Any]], others: Sequence[Any]) -> dict[Any, Any]:
        """A controller's actions in the copies that count, and `others` in the rest."""
        actions = {}
        for agent, (team, slot, _) in self.places.items():
            each = list(np.moveaxis(others[team].actions[slot], -1, 0))
            like = each[0]
            for copy, own in zip(self.copies, chosen, strict=True):
                each[copy] = own.get(agent, each[copy])
            actions[agent] = tree_map(lambda _, *own: np.array(own), like, *each)
        return actions

    def _results(self, decisions: bool) -> tuple[Any, ...]:
        round_, copies = self.round, self.copies
        self._cut |= round_.live & round_.cut
        going_on = round_.live & round_.going_on
        if decisions and going_on.any():
            self._finals = np.where(going_on, self._view(), self._finals)
            self._going_on |= going_on
        if self.config.tally is not None:
            round_.show(self.config.tally)
        rewards = np.stack([round_.rewards(agent) for agent in self.places], 1)
        signals = [round_.read(source) for source in self.config.sources]
        return rewards[copies], *(tuple(own[n][copies] for own in signals) for n in (0, 1))

    def final_step(self) -> FinalStep:
        acting = np.repeat(self._going_on[self.copies, None], len(self.places), 1)
        return FinalStep(self._finals[..., self.copies], over_time(acting))

    def _view(self) -> Array:
        return side_by_side(list(map(over_time, self._observe()[0])), self.roster.teams)
