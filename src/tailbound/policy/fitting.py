"""Whether a policy fits a simulator, which may have more agents than it was trained with."""

from collections.abc import Sequence

import numpy as np

from tailbound.core.arrays import tree_map
from tailbound.core.errors import InputError
from tailbound.policy.networks import TeamParams
from tailbound.policy.observations import TeamSpec

_DIGITS = "0123456789"


def shares_weights(params: TeamParams) -> bool:
    return len(params.network.layers[0].weight) < len(params.temperature)


def place_of(agent: str, team: TeamSpec, shared: bool) -> int | None:
    """Which of the team's policies the agent takes.

    Where weights are shared, further agents take turns: of eight, `drone_10` acts as `drone_2`.
    """
    if agent in team.agents:
        return team.agents.index(agent)
    stem = agent.rstrip(_DIGITS)
    if shared and stem != agent and all(own.rstrip(_DIGITS) == stem for own in team.agents):
        return int(agent[len(stem) :]) % len(team.agents)
    return None


def places_in(
    theirs: Sequence[TeamSpec], ours: Sequence[TeamSpec], shared: Sequence[bool]
) -> list[list[int]]:
    """For each of a simulator's agents, its place in the policy's team."""
    if len(ours) != len(theirs):
        raise InputError(f"the policy has {len(ours)} teams, and the simulator {len(theirs)}.")
    found = []
    for team, other, shares in zip(ours, theirs, shared, strict=True):
        described, wanted = team.interface, other.interface
        for key in [key for key in described if described[key] != wanted[key]]:
            raise InputError(
                f"the policy does not fit the check's simulator: its {key} is {described[key]}, "
                f"and the simulator's {wanted[key]}."
            )
        places = {agent: place_of(agent, team, shares) for agent in other.agents}
        for agent in [agent for agent, place in places.items() if place is None]:
            raise InputError(
                f"the policy does not fit the check's simulator: its agents lack {agent}. It takes "
                'further agents if train.weights = "shared" and their names differ by a number.'
            )
        found.append([place or 0 for place in places.values()])
    return found


def of_agents(params: TeamParams, places: Sequence[int]) -> TeamParams:
    return tree_map(lambda array: array if len(array) == 1 else np.asarray(array)[places], params)


def fitted(
    params: Sequence[TeamParams], ours: Sequence[TeamSpec], theirs: Sequence[TeamSpec]
) -> tuple[TeamParams, ...]:
    places = places_in(theirs, ours, list(map(shares_weights, params)))
    return tuple(map(of_agents, params, places, strict=True))
