"""From observations to actions. Training, the check, `Policy.act` and ONNX all run this code."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, Bool, Float
from tailbound.policy.networks import Dense, Features, TeamParams, dense_layers, standardise
from tailbound.policy.spaces import Path, Space, by_leaf


class TeamInput(NamedTuple):
    """What a team acts on. The noise is given, so that acting is a pure function."""

    space: Space
    observations: Features
    mask: Bool[Array, "agent output sample"] | None
    noise: Float[Array, "agent draw sample"]
    dense: Dense = dense_layers


def act(params: TeamParams, given: TeamInput, carry: Any) -> tuple[Array, Features, Any]:
    """The raw actions, the outputs that describe their distribution, and the next carry."""
    inputs = standardise(params.inputs, given.observations)
    outputs, carry = params.network.apply(inputs, carry, given.dense)
    return given.space.sample(outputs, given.mask, given.noise, params.temperature), outputs, carry


def act_alone(
    space: Space, params: TeamParams, inputs: Any, mask: Any, noise: Any
) -> dict[Path, Any]:
    """The arrays of one agent's actions, with the sample on the first axis of everything."""
    given = TeamInput(space, inputs.T[None], None if mask is None else mask.T[None], noise.T[None])
    raw_actions, *_ = act(params, given, params.network.initial_carry(len(inputs)))
    return {
        path: leaf.actions(own)
        .reshape(leaf.draws, -1)
        .T.reshape(-1, *leaf.shape)
        .astype(leaf.dtype)
        for path, leaf, own in by_leaf(space, raw_actions)
    }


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
