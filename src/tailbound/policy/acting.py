"""From observations to actions. Training, the check, `Policy.act` and ONNX all run this code."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, Bool, Float
from tailbound.policy.networks import Dense, Features, TeamParams, dense_layers, gated_step
from tailbound.policy.spaces import Path, Space, by_leaf


class Presence(NamedTuple):
    """What becomes of each agent's memory at a step."""

    kept: Bool[Array, "... agent 1 sample"]  # not at an episode's start, nor while it is away
    moving: Bool[Array, "... agent 1 sample"]  # only then does it take in what it sees


class TeamInput(NamedTuple):
    """What a team acts on. The noise is given, so that acting is a pure function."""

    space: Space
    observations: Features
    mask: Bool[Array, "agent output sample"] | None
    noise: Float[Array, "agent draw sample"]
    dense: Dense = dense_layers
    presence: Presence | None = None  # if not every agent goes on and moves


def remembered(presence: Presence, carry: Array, gate: Array, candidate: Array) -> Array:
    return gated_step(carry * presence.kept, gate, candidate, presence.moving)


def act(params: TeamParams, given: TeamInput, carry: Any) -> tuple[Array, Features, Any]:
    """The raw actions, the outputs that describe their distribution, and the next carry."""
    recur = gated_step if given.presence is None else partial(remembered, given.presence)
    outputs, carry = params.network.apply(
        params.scaled(given.observations), carry, given.dense, recur
    )
    return given.space.sample(outputs, given.mask, given.noise, params.temperature), outputs, carry


def act_alone(
    space: Space, params: TeamParams, inputs: Any, mask: Any, noise: Any, memory: Any = None
) -> tuple[dict[Path, Any], Any]:
    """The arrays of one agent's actions and its next memory, with the sample first in each."""
    given = TeamInput(space, inputs.T[None], None if mask is None else mask.T[None], noise.T[None])
    raw_actions, _, carry = act(params, given, () if memory is None else memory.T[None])
    actions = {
        path: leaf.actions(own)
        .reshape(leaf.draws, -1)
        .T.reshape(-1, *leaf.shape)
        .astype(leaf.dtype)
        for path, leaf, own in by_leaf(space, raw_actions)
    }
    return actions, None if memory is None else carry.reshape(params.network.memory, -1).T


def draw_noise(space: Space, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    distribution = rng.random if space.noise == "uniform" else rng.standard_normal
    return distribution(shape, dtype=np.float32)


def random_actions(
    space: Space, rng: np.random.Generator, masks: Array | None, copies: int = 1
) -> Any:
    """One agent's in each copy, all from one draw, in which every allowed action is as likely."""
    noise = draw_noise(space, rng, (1, space.draws, 1)).repeat(
        copies if masks is None else len(masks), -1
    )
    drawn = space.sample_uniform(None if masks is None else masks.T[None], noise)
    return np.moveaxis(np.asarray(space.actions(drawn))[0], -1, 0).copy()


def random_action(space: Space, rng: np.random.Generator, mask: Array | None) -> Any:
    return random_actions(space, rng, mask)[0]
