"""Whole episodes side by side, as a collector hands them over. Padding is zero."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailbound.core.arrays import Array, Bool, Float, Int, joined, namespace, padded, tree_map
from tailbound.core.signals import Signal, SignalInfo
from tailbound.envs.spec import EnvSpec
from tailbound.policy.acting import Presence
from tailbound.policy.networks import MLP, TeamParams
from tailbound.policy.observations import TeamSpec

# From a cotangent of the rewards and of the signals' values, each team's gradient in its actions.
Pullback: TypeAlias = Callable[[tuple[Array, dict[str, Array]]], tuple[Sequence[Array]]]


class Past(NamedTuple):
    """What a memory needs, besides the observations, to run over whole columns again."""

    start: Float[Array, "1 agent unit column"]
    presence: Presence | None = None  # which the learner adds


class Decisions(NamedTuple):
    """What one team saw and did."""

    observations: Float[Array, "time agent feature episode"]
    mask: Bool[Array, "time agent output episode"] | None
    raw_actions: Float[Array, "time agent draw episode"]
    # A compiled collector keeps these two, which spares the update a forward pass.
    log_prob: Float[Array, "time agent 1 episode"] | None = None
    activations: tuple[Array, ...] = ()
    # These serve a policy with memory.
    moving: Bool[Array, "time agent 1 episode"] | None = None  # where some wait for their turn
    past: Past | None = None


class Outcomes(NamedTuple):
    """What came of the decisions. A check needs no more than this."""

    rewards: Float[Array, "time agent episode"]
    acting: Bool[Array, "time agent episode"]
    signals: dict[str, Signal]

    @property
    def running(self) -> Bool[Array, "time 1 episode"]:
        return namespace(self.acting).any(self.acting, 1, keepdims=True)

    @property
    def stays(self) -> Int[Array, "agent_or_component episode"]:
        """How long each agent lasted. Its signals may end before it stops acting."""
        vectors = [s.reported for s in self.signals.values() if s.reported.shape[1] > 1]
        return namespace(self.acting).concatenate([part.sum(0) for part in (self.acting, *vectors)])


class FinalStep(NamedTuple):
    """What follows a truncated episode's last step, for a critic to bootstrap from."""

    global_state: Float[Array, "1 1 feature episode"]
    acting: Bool[Array, "1 agent episode"]


class Trajectories(NamedTuple):
    teams: tuple[Decisions, ...]
    global_state: Float[Array, "time 1 feature episode"] | None  # if the simulator has its own
    outcomes: Outcomes
    final: FinalStep | None = None  # if the task goes on where episodes are cut
    overran: Bool[Array, " episode"] | None = None  # the longest that was thought possible

    @property
    def critic_view(self) -> Float[Array, "time 1 feature episode"]:
        if self.global_state is not None:
            return self.global_state
        return side_by_side([team.observations for team in self.teams])

    def viewed(self, teams: Sequence[TeamSpec]) -> Trajectories:
        """With the critic's view settled. It gets no raw sets, in which order would count."""
        if self.global_state is not None or not any(team.sets for team in teams):
            return self
        seen = [own.observations for own in self.teams]
        return self._replace(global_state=side_by_side(seen, teams))

    def slotted(self, teams: Sequence[TeamSpec]) -> Trajectories:
        """With the sets padded to the teams' slots."""
        pairs = zip(self.teams, teams, strict=True)
        found = (
            own._replace(observations=padded(own.observations, t.inputs, 2)) for own, t in pairs
        )
        return self._replace(teams=tuple(found))

    def standardised(self, params: Sequence[TeamParams]) -> Trajectories:
        """With the observations as the policy's networks take them."""
        teams = tuple(
            team._replace(
                observations=own.scaled(team.observations),
                activations=team.activations * isinstance(own.network, MLP),
            )
            for team, own in zip(self.teams, params, strict=True)
        )
        return self._replace(teams=teams, global_state=self.critic_view)


class Segments(NamedTuple):
    """Stretches of running episodes. Within a column, one episode follows another."""

    trajectories: Trajectories  # with no signals, which are in `so_far`
    step: Int[Array, "time 1 column"]  # within its episode
    episode: Int[Array, "time 1 column"]  # its place in `so_far`
    last: Bool[Array, "time 1 column"]  # whether the episode is complete with this step
    cut: Bool[Array, "time 1 column"]  # whether play stops here, though the task goes on
    so_far: Outcomes  # each episode that the columns touch, from its start


class Segmenting(NamedTuple):
    """The shape of a batch of segments."""

    rows: int
    columns: int
    horizon: int  # over which the starts of episodes are spread


def side_by_side(
    observations: Sequence[Array], teams: Sequence[TeamSpec] = ()
) -> Float[Array, "time 1 feature episode"]:
    """All agents' observations as one vector. Given their `teams`, the sets are left out."""
    if teams:
        observations = [
            own[:, :, : t.plain_inputs] for own, t in zip(observations, teams, strict=True)
        ]
    parts = [
        own.reshape(len(own), 1, math.prod(own.shape[1:3]), own.shape[-1]) for own in observations
    ]
    return namespace(parts[0]).concatenate(parts, 2)


def concatenate(parts: Sequence[Trajectories], horizon: int = 0) -> Trajectories:
    """One batch on NumPy, padded to its longest episode, or to `horizon` if that is more."""
    steps = (part._replace(final=None) for part in parts)
    final = tree_map(lambda *arrays: joined(arrays), *(part.final for part in parts))
    return tree_map(lambda *arrays: joined(arrays, horizon), *steps)._replace(final=final)


def blank_trajectories(env_spec: EnvSpec, signals: Mapping[str, SignalInfo]) -> Trajectories:
    """One step of one episode, for its shapes."""

    def zeros(*shape: int, dtype: Any = np.float32) -> Array:
        return np.zeros((1, *shape, 1), dtype)

    teams = tuple(
        Decisions(
            zeros(len(team.agents), team.inputs),
            zeros(len(team.agents), team.actions.outputs, dtype=bool) if team.mask else None,
            zeros(len(team.agents), team.actions.draws),
        )
        for team in env_spec.teams
    )
    acting = zeros(len(env_spec.agents), dtype=bool)
    reports = {
        name: Signal(zeros(len(labels)), zeros(len(labels), dtype=bool))
        for name, (labels, _) in signals.items()
    }
    return Trajectories(
        teams,
        zeros(1, env_spec.state_size) if env_spec.state_size else None,
        Outcomes(zeros(len(env_spec.agents)), acting, reports),
        FinalStep(zeros(1, env_spec.critic_size), acting) if env_spec.continues else None,
    ).viewed(env_spec.teams)
