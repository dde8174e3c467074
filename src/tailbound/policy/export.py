"""ONNX files, made by running the policy's own code on arrays that record what is done to them."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from tailbound.core.errors import InputError
from tailbound.policy.acting import act_alone
from tailbound.policy.networks import TeamParams
from tailbound.policy.observations import TeamSpec
from tailbound.policy.parts import Part, SetPart
from tailbound.policy.spaces import Composite, MultiDiscrete, usable_noise
from tailbound.policy.spaces import Path as Keys
from tailbound.policy.stored import Policy
from tailbound.policy.tracing import Graph, Traced, onnx_package


def write_models(policy: Policy, models: Mapping[str, Any], folder: Path) -> dict[str, Path]:
    """One file for each agent."""
    paths = {agent: folder / f"{quote(agent, safe='')}.onnx" for agent in models}
    for agent, path in paths.items():
        if path.exists():
            _require_same_policy(path, models[agent], policy.members[agent][1])
    folder.mkdir(parents=True, exist_ok=True)
    for agent, path in paths.items():
        path.write_bytes(models[agent].SerializeToString())
    return paths


def _require_same_policy(path: Path, model: Any, params: TeamParams) -> None:
    """Another version's export of the same policy differs in its bytes, and may be replaced."""
    try:
        old = onnx_package().load_model_from_string(path.read_bytes())
    except Exception:  # protobuf's own errors, or the system's
        old = None
    if old is None or old.producer_name != model.producer_name:
        raise InputError(f"{path} is no file that tailbound exported; choose another folder.")
    if old.metadata_props:
        theirs, ours = ({e.key: e.value for e in own.metadata_props} for own in (old, model))
        if theirs.get("form") != ours.get("form"):
            raise InputError(f"{path} has other inputs and outputs; choose another folder.")
        same = ours.items() <= theirs.items()
    else:  # The first version wrote no digest.
        stored = {constant.raw_data for constant in old.graph.initializer}
        same = all(array.tobytes() in stored for array in params.network.to_tensors()[1].values())
    if not same:
        raise InputError(f"{path} already holds another policy; choose another folder.")


def policy_model(policy: Policy, agent: str) -> Any:
    graph = Graph()
    actions, memory, valid = traced_policy(graph, *policy.member(agent), graph.input)
    for keys, action in actions.items():
        graph.output(_dotted("action", keys), action)
    return finished_model(graph, policy, agent, memory, valid)


def finished_model(
    graph: Graph, policy: Policy, agent: str, memory: Traced | None, valid: Traced, **metadata: str
) -> Any:
    """With the outputs and the advice that every export has."""
    team, _ = policy.member(agent)
    if memory is not None:
        graph.output("next_memory", memory)
    graph.output("valid", valid)
    advice = (
        f"Give 'noise' fresh standard {team.actions.noise} draws at every step, "
        "and act only where 'valid' is true."
    )
    if memory is not None:
        advice += " 'memory' starts at zero, and is then the last step's 'next_memory'."
    return graph.model(agent, advice, {"policy": policy.digest, "agent": agent, **metadata})


def traced_policy(
    graph: Graph, team: TeamSpec, params: TeamParams, given: Callable[..., Any]
) -> tuple[dict[Keys, Traced], Traced | None, Traced]:
    """The actions, the next memory, and whether all was valid. `given` is as `Graph.input`."""
    space, checks = team.actions, []

    def mended(values: Any, usable: Any) -> Traced:
        """A graph cannot raise, so it acts on a stand-in, and says that it did."""
        checks.append(usable.all(1))
        return graph.where(usable, values, 0.0)

    def encoded(part: Part, values: Any) -> tuple[Any, Any]:
        """With the rows that are sound."""
        values = part.encode(values)
        if part.options:
            return values, part.known(values)
        return graph.where(finite := graph.isfinite(values), values, 0.0), finite.all(1)

    def slots(own: SetPart) -> Traced:
        present = given(_named("present", own.path), ("slots",), bool)
        flags, columns = present.reshape(-1, 1).astype(np.float32), []
        for part in own.member:
            name = _named("observation", own.path + part.path)
            values, sound = encoded(part, given(name, ("slots", *part.shape), np.float32))
            checks.append((~(present & ~sound.reshape(*present.shape))).all(1))
            columns.append(values * flags)
        return graph.concatenate([*columns, flags], 1).reshape(*present.shape, own.size)

    parts = []
    for part in team.observation:
        values, sound = encoded(
            part, given(_named("observation", part.path), part.shape, np.float32)
        )
        parts.append(values)
        checks.append(sound)
    if team.sets:
        sets = graph.concatenate(list(map(slots, team.sets)), 2)
        parts.append(sets.reshape(sets.shape[0], -1))
    mask = given("action_mask", (space.options,), bool) if team.mask else None
    choices = space.choices if isinstance(space, Composite) else space
    if mask is not None and isinstance(choices, MultiDiscrete):
        checks += [flags.any(1) for flags in choices.entries(mask)]
    noise = given("noise", (space.draws,), np.float32)
    noise, memory = mended(noise, usable_noise(space, noise)), None
    if size := params.network.memory:
        memory = given("memory", (size,), np.float32)
        memory = mended(memory, graph.isfinite(memory))
    acted = act_alone(space, params, graph.concatenate(parts, 1), mask, noise, memory)
    return *acted, reduce(and_, checks)


def _named(name: str, path: Keys) -> str:
    return _dotted(name, path[path[:1] == ("observation",) :])


def _dotted(name: str, keys: Sequence[str | int]) -> str:
    return ".".join(map(str, [name, *keys]))
