"""The policy that ships: it acts on NumPy, and lives in one safetensors file."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from tailbound.arrays import Moments
from tailbound.errors import InputError, suggest
from tailbound.policy.network import Layer, Network, forward, standardise
from tailbound.policy.spaces import Space, space_from

FORMAT = 1
FILE_NAME = "policy.safetensors"


class TeamLayout(NamedTuple):
    """Agents that observe and act alike."""

    agents: tuple[str, ...]
    observation_shape: tuple[int, ...]
    actions: Space
    masked: bool

    def describe(self) -> dict[str, Any]:
        return self._asdict() | {"actions": self.actions.describe()}


class Policy:
    """One decentralised policy for each agent."""

    def __init__(self, teams: Sequence[TeamLayout], networks: Sequence[Network]) -> None:
        self.teams, self.networks = tuple(teams), tuple(networks)
        self._members = {
            agent: (team, _own_part(network, index))
            for team, network in zip(teams, networks, strict=True)
            for index, agent in enumerate(team.agents)
        }
        self._rng = np.random.default_rng()

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(self._members)

    def act(
        self, observations: Mapping[str, Any], rng: np.random.Generator | None = None
    ) -> dict[str, Any]:
        """Draw an action for each agent given, with a batch axis if its observation has one.

        There is no greedy mode: the verdict holds for the random policy, and for no other.
        """
        rng = self._rng if rng is None else rng
        return {agent: self._act(agent, seen, rng) for agent, seen in observations.items()}

    def _act(self, agent: str, seen: Any, rng: np.random.Generator) -> Any:
        if agent not in self._members:
            raise InputError(f"there is no agent '{agent}'; {suggest(str(agent), self._members)}")
        team, network = self._members[agent]
        inputs, mask, batch = _read_observation(agent, team, seen)
        outputs = forward(network.layers, standardise(network.inputs, inputs))
        draw = rng.random if team.actions.noise == "uniform" else rng.standard_normal
        noise = draw((1, team.actions.draws, inputs.shape[-1]), dtype=np.float32)
        actions = team.actions.actions(team.actions.sample(outputs, mask, noise))[0]
        return np.moveaxis(actions, -1, 0) if batch else actions[..., 0][()]

    def to_bytes(self) -> bytes:
        tensors: dict[str, Any] = {}
        for index, network in enumerate(self.networks):
            parts = network.inputs._asdict()
            for depth, layer in enumerate(network.layers):
                parts |= {f"weight{depth}": layer.weight, f"bias{depth}": layer.bias}
            # safetensors 0.8.0 silently scrambles an array that is not C-contiguous.
            tensors |= {f"team{index}.{k}": np.ascontiguousarray(v) for k, v in parts.items()}
        teams = [
            team.describe() | {"network": "dense", "layers": len(network.layers)}
            for team, network in zip(self.teams, self.networks, strict=True)
        ]
        header = json.dumps({"format": FORMAT, "teams": teams})
        return safetensors.numpy.save(tensors, metadata={"tailbound": header})


def load_policy(run: str | os.PathLike[str]) -> Policy:
    """The policy of a run folder. This imports no JAX and runs no code from the folder."""
    path = Path(run) / FILE_NAME
    if not path.is_file():
        raise InputError(f"{run} is not a finished run: it has no {FILE_NAME}.")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads(file.metadata()["tailbound"])
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        if header["format"] == FORMAT:
            if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
                raise ValueError("a weight is not finite")
            teams = [_team(f"team{i}.", team, tensors) for i, team in enumerate(header["teams"])]
            return Policy(*zip(*teams, strict=True))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    raise InputError(f"{path} has format {header['format']}; upgrade tailbound to read it.")


def _team(
    prefix: str, team: dict[str, Any], tensors: Mapping[str, Any]
) -> tuple[TeamLayout, Network]:
    layers = tuple(
        Layer(tensors[f"{prefix}weight{depth}"], tensors[f"{prefix}bias{depth}"])
        for depth in range(team["layers"])
    )
    shape, actions = tuple(team["observation_shape"]), space_from(team["actions"])
    return (
        TeamLayout(tuple(team["agents"]), shape, actions, team["masked"]),
        Network(Moments(tensors[f"{prefix}mean"], tensors[f"{prefix}variance"]), layers),
    )


def _own_part(network: Network, index: int) -> Network:
    def own(array: Any) -> Any:
        return array if len(array) == 1 else array[index : index + 1]

    layers = tuple(Layer(*map(own, layer)) for layer in network.layers)
    return Network(Moments(*map(own, network.inputs)), layers)


def _read_observation(agent: str, team: TeamLayout, seen: Any) -> tuple[Any, Any, tuple[int, ...]]:
    """The inputs and the mask as `[1, feature, sample]`, and the shape of the batch."""
    mask = None
    if team.masked:
        if not (isinstance(seen, Mapping) and {"observation", "action_mask"} <= seen.keys()):
            raise InputError(f"{agent} needs a dictionary of 'observation' and 'action_mask'.")
        seen, mask = seen["observation"], np.asarray(seen["action_mask"], bool)
    values, shape = np.asarray(seen, np.float32), team.observation_shape
    if shape not in (values.shape, values.shape[1:]):
        raise InputError(f"{agent} observes shape {shape}, or a batch of it, not {values.shape}.")
    if not np.isfinite(values).all():
        raise InputError(f"the observation of {agent} is not finite.")
    batch = values.shape[: values.ndim - len(shape)]
    if mask is not None:
        if mask.shape != (wanted := (*batch, team.actions.outputs)):
            raise InputError(f"the action mask of {agent} has shape {mask.shape}, not {wanted}.")
        mask = mask.reshape(-1, team.actions.outputs).T[None]
    return values.reshape(batch[0] if batch else 1, -1).T[None], mask, batch
