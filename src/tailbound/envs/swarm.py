"""Drones in a plane, each bound for its own goal, that see only those nearby and must not touch."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Float, Int
from tailbound.core.errors import InputError
from tailbound.envs import Box, Environment, Padded, Rule, Step, Team

MOST_DRONES = 1_024  # a power of two, since a drone's number goes into the last bits of a float
DT = 0.2  # s
THRUST = 2.0  # m/s² along each axis
DRAG = 1.0  # 1/s, which makes the top speed 2 m/s along each axis
GUST = 0.3  # m/s², the standard deviation of the wind's push at each step
SPACING = 2.5  # m; there is one drone for each such square
SENSING = 2.0  # m
TRIP = 4.0  # m, from a start to its goal
_START_GAP = 1.0  # m, at least
_EFFORT = 0.1  # the cost of full thrust along one axis, beside 1 for each metre from the goal

type Vectors = Float[Array, "2 drone"]


class SwarmState(NamedTuple):
    position: Vectors
    velocity: Vectors
    goal: Vectors


class PotentialField(NamedTuple):
    """Khatib's (1986) rule, with the usual additions: it looks ahead, and it veers to one side.

    `benchmarks/swarm.py tune` finds these numbers.
    """

    pull: float = 2.98  # thrust for each metre to the goal
    most_pull: float = 3.21
    damping: float = 0.844
    push: float = 3.86
    reach: float = 1.05  # m
    softening: float = 0.106  # m
    ahead: float = 0.285  # s
    veer: float = 0.098

    def thrust(self, own: Float[Array, "4 drone"], near: Array, seen: Array) -> Vectors:
        """From what a policy sees, with the features first."""
        pull, offset, closing = self.pull * own[:2], near[:2], near[2:]
        pull *= jnp.minimum(1, self.most_pull / _length(pull))
        gap = _length(offset + _nearest_time(offset, closing, self.ahead) * closing)
        strength = self.push * jnp.maximum(1 / (gap + self.softening) - 1 / self.reach, 0)
        away = -(seen * strength / _length(offset) * offset).sum(1)
        thrust = pull - self.damping * own[2:] + away + self.veer * jnp.stack([-away[1], away[0]])
        return thrust / jnp.maximum(jnp.abs(thrust).max(0), 1)


def following(rule: PotentialField, env: Swarm) -> Swarm:
    ruled = copy.copy(env)
    ruled.rule = rule
    return ruled


potential_field = Rule(partial(following, PotentialField()))


class Swarm(Environment):
    """See docs/memory.md for the model."""

    horizon = 25
    private_rewards = differentiable = True
    agent_signals = ("separation",)
    ranges = MappingProxyType({"separation": (0.0, SENSING)})
    clock = ("second", DT)
    baselines = MappingProxyType({"potential_field": potential_field})

    def __init__(self, drones: int = 8, neighbours: int = 4) -> None:
        for key, value in ("drones", drones), ("neighbours", neighbours):
            if type(value) is not int or not 1 <= value <= MOST_DRONES:
                raise InputError(
                    f"env.options.{key} must be from 1 to {MOST_DRONES}, not {value!r}."
                )
        self.drones, self.neighbours = drones, neighbours
        self.teams = [Team([f"drone_{index}" for index in range(drones)], Box(-1, 1, (2,)))]
        self.rule: PotentialField | None = None
        self.side = SPACING * math.sqrt(drones)

    def reset(self, key: Array) -> SwarmState:
        """Each starts at rest, in a cell of its own and clear of the cell's edges."""
        cells, inside, heading = jax.random.split(key, 3)
        across = math.isqrt(self.drones - 1) + 1
        chosen, width = jax.random.permutation(cells, across**2)[: self.drones], self.side / across
        position = width * jnp.stack(jnp.divmod(chosen, across))
        position += (width - _START_GAP) * jax.random.uniform(inside, position.shape)
        angle = 2 * math.pi * jax.random.uniform(heading, (self.drones,))
        goal = position + TRIP * jnp.stack([jnp.cos(angle), jnp.sin(angle)])
        return SwarmState(position, jnp.zeros_like(position), goal)

    def observe(self, state: SwarmState) -> list[dict[str, Any]]:
        own, near, seen = self._sensed(state)
        return [{"own": own.T, "near": Padded(near.T, seen.T)}]

    def _sensed(self, state: SwarmState) -> tuple[Array, Float[Array, "4 neighbour drone"], Array]:
        position, velocity, goal = state
        others = _least(_square(self._offsets(position)), self.neighbours)
        offset = self._wrapped(position[:, others] - position[:, None])
        near = jnp.concatenate([offset, velocity[:, others] - velocity[:, None]])
        seen = (_square(offset) < SENSING**2) & (others != np.arange(self.drones))
        return jnp.concatenate([goal - position, velocity]), near, seen

    def step(self, state: SwarmState, actions: Sequence[Array], key: Array) -> Step:
        thrust = self.rule.thrust(*self._sensed(state)) if self.rule else actions[0].T
        push = THRUST * thrust + GUST * jax.random.normal(key, thrust.shape)
        velocity = state.velocity + DT * (push - DRAG * state.velocity)
        after = SwarmState(state.position + DT * velocity, velocity, state.goal)
        costs = _length(after.goal - after.position) + _EFFORT * _square(thrust)
        return Step(after, -DT * costs, {"separation": self._separation(state.position, velocity)})

    def _separation(self, position: Vectors, velocity: Vectors) -> Float[Array, " drone"]:
        """From the nearest other at any moment of the step, so that none slips through another."""

        def passing(offset: Array, closing: Array) -> Array:
            return offset + _nearest_time(offset, closing, DT) * closing

        each = passing(self._offsets(position), velocity[:, :, None] - velocity[:, None])
        (other,) = _least(_square(each), 1)
        gap = passing(self._wrapped(position[:, other] - position), velocity[:, other] - velocity)
        return jnp.where(
            other == np.arange(self.drones), SENSING, jnp.minimum(_length(gap), SENSING)
        )

    def _offsets(self, position: Vectors) -> Float[Array, "2 other drone"]:
        return self._wrapped(position[:, :, None] - position[:, None])

    def _wrapped(self, offset: Array) -> Array:
        return offset - self.side * jnp.round(offset * (1 / self.side))


def _square(vectors: Array) -> Array:
    return vectors[0] ** 2 + vectors[1] ** 2


def _length(vectors: Array) -> Array:
    """The tiny term keeps the gradient finite at zero."""
    return jnp.sqrt(_square(vectors) + 1e-12)


def _nearest_time(offset: Array, closing: Array, latest: Array | float) -> Array:
    along = offset[0] * closing[0] + offset[1] * closing[1]
    return jnp.clip(-along / (_square(closing) + 1e-6), 0, latest)


def _least(squares: Float[Array, "other drone"], count: int) -> Int[Array, "count drone"]:
    """Each drone's nearest others, and itself where there are too few.

    Floats that are not negative sort as their bits do. With the other's number in the last bits, a
    plain minimum finds it, many times faster on a CPU than `top_k`.
    """
    own, none = np.arange(len(squares), dtype=np.int32), np.iinfo(np.int32).max
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(squares).astype("f4"), jnp.int32)
    keys, found = (
        jnp.where(own[:, None] == own, none, bits & -MOST_DRONES | own[:, None]),
        list[Any]([-1]),
    )
    for _ in range(count):
        found.append(jnp.where(keys > found[-1], keys, none).min(0))
    least = jnp.stack(found[1:])
    return jnp.where(least == none, own, least % MOST_DRONES)
