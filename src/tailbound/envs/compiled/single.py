"""What the JAX libraries with one agent have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tailbound.core.arrays import Array
from tailbound.envs.base import Environment, Step, Team
from tailbound.envs.compiled.reports import declared_ranges, flattened
from tailbound.policy.spaces import Space


class AgentState(NamedTuple):
    observation: Any
    inner: Any  # the library's own state


class OneAgent(Environment):
    def __init__(self, given: Any, actions: Space) -> None:
        self.given, self.teams = given, [Team(["agent_0"], actions)]
        self.ranges, self.labels = declared_ranges(given), {}

    @abstractmethod
    def _start(self, key: Array) -> AgentState: ...

    @abstractmethod
    def _advance(
        self, inner: Any, action: Array, key: Array
    ) -> tuple[AgentState, Array, Array, Mapping[str, Any]]:
        """The next state, the reward, whether the episode has ended, and the info."""

    def reset(self, key: Array) -> AgentState:
        """A scan needs one type for each part, and a library may start a float as the number 0."""
        start, (team,) = self._start(key), self.teams
        action = jnp.zeros(team.actions.shape, jnp.int32 if team.actions.options else jnp.float32)
        later = jax.eval_shape(lambda: self._advance(start.inner, action, key)[0])
        return jax.tree.map(_like, start, later)

    def observe(self, state: AgentState) -> list[Any]:
        return [jax.tree.map(lambda part: part[None], state.observation)]

    def step(self, state: AgentState, actions: Sequence[Array], key: Array) -> Step:
        following, reward, done, info = self._advance(state.inner, actions[0][0], key)
        signals, self.labels = flattened(info)
        following = jax.tree.map(_like, following, state)
        return Step(following, jnp.reshape(reward, (1,)), signals, jnp.reshape(done, ()) != 0)

    def native(self, state: AgentState, observations: Any, actions: Any) -> tuple[Any, ...]:
        return self.given, state.observation, actions["agent_0"], state.inner


def _like(value: Any, model: Any) -> Array:
    value = jnp.asarray(value)
    value = value if value.dtype == model.dtype else value.astype(model.dtype)
    return (
        value.reshape(model.shape)
        if value.size == model.size
        else jnp.broadcast_to(value, model.shape)
    )
