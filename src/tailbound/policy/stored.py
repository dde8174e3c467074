"""The policy that ships: it acts on NumPy, and lives in one safetensors file."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailbound.core.arrays import Array, Moments, tree_map
from tailbound.core.errors import InputError, suggest
from tailbound.core.tensors import Damaged, pack, unpack
from tailbound.policy.acting import act_alone, draw_noise
from tailbound.policy.networks import NETWORKS, TeamParams
from tailbound.policy.observations import TeamSpec
from tailbound.policy.spaces import assembled, usable_noise

# 2 adds temperatures, and 3 the actions' types. A policy keeps the lowest that it needs, and so its
# digest.
FORMAT = 3
FILE_NAME = "policy.safetensors"


class Policy:
    """One decentralised policy for each agent."""

    def __init__(self, teams: Sequence[TeamSpec], params: Sequence[TeamParams]) -> None:
        self.teams, self.params = tuple(teams), tuple(params)
        self.members = {
            agent: (team, _of_agent(own, index))
            for team, own in zip(teams, params, strict=True)
            for index, agent in enumerate(team.agents)
        }
        self._rng = np.random.default_rng()

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(self.members)

    @property
    def digest(self) -> str:
        """The SHA-256 of its file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def act(
        self,
        observations: Mapping[Any, Any],
        rng: np.random.Generator | None = None,
        *,
        noise: Mapping[Any, Any] | None = None,
    ) -> dict[Any, Any]:
        """Draw an action for each agent given, with a batch axis if its observation has one.

        There is no greedy mode: the verdict holds for the random policy, and for no other.
        `noise` replaces `rng` with the draws themselves, as the ONNX files take them.
        """
        rng = self._rng if rng is None else rng
        return {
            agent: self._act(str(agent), seen, rng, None if noise is None else noise[agent])
            for agent, seen in observations.items()
        }

    def _act(self, agent: str, seen: Any, rng: np.random.Generator, noise: Any) -> Any:
        if agent not in self.members:
            raise InputError(f"there is no agent '{agent}'; {suggest(agent, self.members)}")
        team, params = self.members[agent]
        try:
            inputs, mask, batch = team.read(seen)
            if not np.isfinite(inputs).all():
                raise ValueError("is not finite")
        except ValueError as error:
            raise InputError(f"the observation of {agent} {error}.") from None
        shape = len(inputs), team.actions.draws
        noise = (
            draw_noise(team.actions, rng, shape)
            if noise is None
            else _given(agent, team, noise, shape)
        )
        arrays = act_alone(team.actions, params, inputs, mask, noise)
        return assembled(team.actions, arrays if batch else {p: a[0] for p, a in arrays.items()})

    def to_bytes(self) -> bytes:
        teams, tensors, names = (
            [],
            dict[str, Array](),
            {kind: name for name, kind in NETWORKS.items()},
        )
        for index, (team, (inputs, network, temperature)) in enumerate(
            zip(self.teams, self.params, strict=True)
        ):
            header, weights = network.to_tensors()
            teams.append(team.describe() | {"network": names[type(network)]} | header)
            tensors |= {f"team{index}.{n}": a for n, a in (inputs._asdict() | weights).items()}
            if (temperature != 1).any():
                tensors[f"team{index}.temperature"] = temperature
        tempered = any(name.endswith(".temperature") for name in tensors)
        typed = any(team.describe() != team.describe(typed=False) for team in self.teams)
        return pack({"format": 3 if typed else 1 + tempered, "teams": teams}, tensors)


def _given(agent: str, team: TeamSpec, noise: Any, shape: tuple[int, int]) -> Array:
    draws = np.asarray(noise, np.float32)
    if draws.size != math.prod(shape) or not usable_noise(team.actions, draws).all():
        raise InputError(
            f"the noise of {agent} must be standard {team.actions.noise} draws of shape {shape}."
        )
    return draws.reshape(shape)


def load_policy(run: str | os.PathLike[str]) -> Policy:
    """The policy of a run folder. This imports no JAX and runs no code from the folder."""
    path = Path(run) / FILE_NAME
    if not path.is_file():
        raise InputError(f"{run} is not a finished run: it has no {FILE_NAME}.")
    header, tensors = unpack(path, FORMAT)
    try:
        if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
            raise ValueError("a weight is not finite")
        teams = list(map(TeamSpec.described, header["teams"]))
        params = [_params(path, index, team, tensors) for index, team in enumerate(header["teams"])]
        return Policy(teams, params)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged(f"{path} is damaged: {error}.") from None


def _params(
    path: Path, team: int, header: Mapping[str, Any], tensors: Mapping[str, Array]
) -> TeamParams:
    if (name := header["network"]) not in NETWORKS:
        raise InputError(f"{path} holds a network of the unknown kind {name!r}; upgrade tailbound.")
    own = {key.removeprefix(f"team{team}."): tensor for key, tensor in tensors.items()}
    network = NETWORKS[name].from_tensors(header, own)
    if np.any((temperature := own.get("temperature", 1)) <= 0):
        raise ValueError("a temperature is not positive")
    return TeamParams.of(Moments(own["mean"], own["variance"]), network).at(temperature)


def _of_agent(params: TeamParams, index: int) -> TeamParams:
    return tree_map(lambda array: array if len(array) == 1 else array[index : index + 1], params)
