"""A Gymnax environment, with its parameters."""

from collections.abc import Mapping
from typing import Any

from tailbound.core.arrays import Array
from tailbound.envs.compiled.single import AgentState, OneAgent
from tailbound.envs.compiled.unwrapping import rebuilt
from tailbound.envs.foreign import action_space


class Gymnax(OneAgent):
    def __init__(self, env: Any, params: Any, action_bounds: tuple[float, float] | None) -> None:
        super().__init__(env, action_space("agent_0", env.action_space(params), action_bounds))
        self.env, self.params = rebuilt(env, _without_reset, "_env"), params
        self.horizon, self.ends_by_horizon = int(params.max_steps_in_episode), True

    def _start(self, key: Array) -> AgentState:
        return AgentState(*self.env.reset(key, self.params))

    def _advance(
        self, inner: Any, action: Array, key: Array
    ) -> tuple[AgentState, Array, Array, Mapping[str, Any]]:
        observation, inner, reward, *flags, info = self.env.step(key, inner, action, self.params)
        return AgentState(observation, inner), reward, flags[0] | flags[-1], info


def _without_reset(layer: Any) -> Any:
    def step(key: Array, state: Any, action: Array, params: Any) -> tuple[Any, ...]:
        observation, state, reward, done, info = layer.step_env(key, state, action, params)
        if not hasattr(layer, "is_truncated"):  # before Gymnax 1
            return observation, state, reward, done, info
        cut = layer.is_truncated(state, params)
        ends = {"terminated": done, "truncated": cut, "final_observation": observation}
        return observation, state, reward, done, cut, {**info, **ends}

    if hasattr(type(layer), "step_env"):
        layer.step = step
    return layer
