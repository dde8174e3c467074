"""A simulator's agents, and reading what each one sees."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, NDArray
from tailbound.envs.foreign import MASK
from tailbound.envs.python.episode import Episode
from tailbound.policy.observations import TeamSpec


class AgentSpec(NamedTuple):
    team: TeamSpec
    info_mask: bool  # whether its mask comes in the info


class Roster(NamedTuple):
    teams: tuple[TeamSpec, ...]
    agents: list[list[Any]]  # each team's, as the simulator calls them
    info_masks: Collection[Any]  # the agents whose mask comes in the info
    state_size: int  # 0 where `state()` is missing, or only repeats the observations

    @property
    def agent_specs(self) -> dict[Any, AgentSpec]:
        return {
            agent: AgentSpec(team, agent in self.info_masks)
            for team, agents in zip(self.teams, self.agents, strict=True)
            for agent in agents
        }


def observe(
    episode: Episode, agent: Any, agent_spec: AgentSpec | None
) -> tuple[Array, Array | None]:
    """The inputs and the mask, as `[1, feature]`."""
    try:
        if agent not in episode.now.observations:
            raise ValueError("is missing")
        if agent_spec is None:
            raise episode.fault(f"{agent}, who is not in possible_agents, joined")
        if not agent_spec.team.mask and has_mask(episode, agent, agent_spec.team):
            raise ValueError("has gained an action mask, which must be given from the reset on,")
        inputs, mask, batch = agent_spec.team.read(with_mask(episode, agent, agent_spec))
        if batch:
            raise ValueError(f"has gained an axis of length {batch[0]}")
    except (TypeError, ValueError) as error:
        raise episode.fault(f"the observation of {agent} {error}") from None
    return inputs, mask


def observe_team(
    team: TeamSpec, members: Sequence[Any], episodes: Sequence[Episode]
) -> NDArray[Any] | None:
    """All inputs in one call, as `[episode, agent, feature]`.

    None where that takes `observe`: for masks and sets, and to name what is wrong.
    """
    if team.sets or team.mask:
        return None
    try:
        if _takes_masks(episodes[0], team) and any(
            has_mask(episode, agent, team) for episode in episodes for agent in members
        ):
            return None
        seen = [episode.now.observations[agent] for episode in episodes for agent in members]
        return team.read_each(seen).reshape(len(episodes), len(members), -1)
    except (LookupError, TypeError, ValueError):
        return None


def _takes_masks(episode: Episode, team: TeamSpec) -> bool:
    return team.actions.noise == "uniform" and episode.simulator.config.masks


def has_mask(episode: Episode, agent: Any, team: TeamSpec) -> bool:
    """Whether the latest step gave a mask that the agent could use."""
    seen, info = episode.now.observations[agent], episode.now.infos.get(agent, ())
    given = MASK in info or (isinstance(seen, dict) and MASK in seen)
    return given and _takes_masks(episode, team)


def with_mask(episode: Episode, agent: Any, agent_spec: AgentSpec) -> Any:
    seen = episode.now.observations[agent]
    if not agent_spec.info_mask:
        return seen
    mask = episode.now.infos.get(agent, {}).get(MASK)
    return {
        "observation": seen,
        MASK: np.ones(agent_spec.team.actions.outputs) if mask is None else mask,
    }
