"""The policy that ships: it acts on NumPy, and lives in one safetensors file."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailbound.core.arrays import Array, Moments
from tailbound.core.errors import InputError, suggest
from tailbound.core.tensors import Damaged, pack, unpack
from tailbound.policy.acting import act_alone, draw_noise
from tailbound.policy.encoding import EncodedMLP
from tailbound.policy.fitting import fitted, of_agents, place_of, shares_weights
from tailbound.policy.networks import MLP, Network, TeamParams
from tailbound.policy.observations import TeamSpec
from tailbound.policy.spaces import assembled, usable_noise

# 2 adds temperatures, 3 the actions' types, and 4 sets and memory. A policy keeps the lowest that
# it needs, and so its digest.
FORMAT = 4
NETWORKS: dict[str, type[Network]] = {"dense": MLP, "encoded": EncodedMLP}  # by the stored name
FILE_NAME = "policy.safetensors"


class Policy:
    """One decentralised policy for each agent."""

    def __init__(self, teams: Sequence[TeamSpec], params: Sequence[TeamParams]) -> None:
        self.teams, self.params = tuple(teams), tuple(params)
        self.members = {
            agent: (team, of_agents(own, [index]))
            for team, own in zip(teams, params, strict=True)
            for index, agent in enumerate(team.agents)
        }
        self._rng = np.random.default_rng()

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(self.members)

    @property
    def has_memory(self) -> bool:
        return any(own.network.memory for own in self.params)

    @property
    def digest(self) -> str:
        """The SHA-256 of its file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def start(self, rng: np.random.Generator | None = None) -> PolicyEpisode:
        """Begin an episode, in which each agent carries its memory from step to step."""
        return PolicyEpisode(self, self._rng if rng is None else rng)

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
        if self.has_memory:
            raise InputError(
                "this policy has memory, which policy.act would lose; begin each episode with "
                "episode = policy.start(rng), and call episode.act at each step."
            )
        return self.start(rng).act(observations, noise=noise)

    def member(self, agent: str) -> tuple[TeamSpec, TeamParams]:
        """The team and the weights of one agent, which may be a further one."""
        if agent in self.members:
            return self.members[agent]
        for team, params in zip(self.teams, self.params, strict=True):
            if (place := place_of(agent, team, shares_weights(params))) is not None:
                return self.members[team.agents[place]]
        raise InputError(f"there is no agent '{agent}'; {suggest(agent, self.members)}")

    def fitted(self, teams: Sequence[TeamSpec]) -> tuple[TeamParams, ...]:
        """The weights for a simulator's agents, or an `InputError` if it has other spaces."""
        return fitted(self.params, self.teams, teams)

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
        typed = any(team.describe()["actions"] != team.interface["actions"] for team in self.teams)
        encoded = any(isinstance(own.network, EncodedMLP) for own in self.params)
        return pack({"format": max(4 * encoded, 3 * typed, 1 + tempered), "teams": teams}, tensors)


class PolicyEpisode:
    """One episode of a policy, or with a batch axis several that advance together."""

    def __init__(self, policy: Policy, rng: np.random.Generator) -> None:
        self._policy, self._rng = policy, rng
        self._memory: dict[str, Array | None] = {}

    def act(
        self, observations: Mapping[Any, Any], *, noise: Mapping[Any, Any] | None = None
    ) -> dict[Any, Any]:
        """As `Policy.act`, once for each step, with every agent that acts at that step.

        An agent that is left out has gone, and starts afresh if it comes back. In a game of turns
        it only waits.
        """
        actions, member = {}, self._policy.member
        memory = {a: own for a, own in self._memory.items() if member(a)[0].takes_turns}
        for agent, seen in observations.items():
            draws = None if noise is None else noise[agent]
            actions[agent], memory[str(agent)] = self._act(str(agent), seen, draws)
        self._memory = memory  # Only now, so that a refused observation changes nothing.
        return actions

    def _act(self, agent: str, seen: Any, noise: Any) -> tuple[Any, Array | None]:
        team, params = self._policy.member(agent)
        memory = self._memory.get(agent)
        try:
            inputs, mask, batch = team.read(seen)
            if not np.isfinite(inputs).all():
                raise ValueError("is not finite")
            if memory is not None and len(memory) != len(inputs):
                raise ValueError(f"has {len(inputs)} samples, and its episode {len(memory)}")
        except ValueError as error:
            raise InputError(f"the observation of {agent} {error}.") from None
        if memory is None and params.network.memory:
            memory = np.zeros((len(inputs), params.network.memory), np.float32)
        shape = len(inputs), team.actions.draws
        noise = (
            draw_noise(team.actions, self._rng, shape)
            if noise is None
            else _given(agent, team, noise, shape)
        )
        arrays, memory = act_alone(team.actions, params, inputs, mask, noise, memory)
        arrays = arrays if batch else {path: own[0] for path, own in arrays.items()}
        return assembled(team.actions, arrays), memory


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
