"""A Brax environment. Its signals are its metrics and its info."""

from collections.abc import Mapping
from typing import Any

import jax

from tailbound.core.arrays import Array
from tailbound.core.errors import InputError
from tailbound.envs.compiled.single import AgentState, OneAgent
from tailbound.envs.compiled.unwrapping import rebuilt
from tailbound.envs.foreign import is_a
from tailbound.policy.spaces import Box


class Brax(OneAgent):
    def __init__(self, env: Any, horizon: int | None) -> None:
        super().__init__(env, Box(-1, 1, [env.action_size]))
        self.env = rebuilt(env, _one_episode, "env")
        if length := getattr(env, "episode_length", None):
            self.horizon, self.ends_by_horizon = -(-length // env.action_repeat), True
        elif horizon:
            self.horizon, self.endless = horizon, True
        else:
            raise InputError("the Brax environment declares no length; set env.horizon.")

    def _start(self, key: Array) -> AgentState:
        state = self.env.reset(key)
        return AgentState(state.obs, state)

    def _advance(
        self, inner: Any, action: Array, key: Array
    ) -> tuple[AgentState, Array, Array, Mapping[str, Any]]:
        # A step changes the dictionaries of the state that it is given.
        state = self.env.step(jax.tree.map(lambda part: part, inner), action)
        return AgentState(state.obs, state), state.reward, state.done, state.info | state.metrics


def _one_episode(layer: Any) -> Any:
    if is_a(layer, "DomainRandomizationVmapWrapper"):
        raise InputError(
            "DomainRandomizationVmapWrapper draws its systems once; draw one in each reset."
        )
    return layer.env if is_a(layer, "AutoResetWrapper", "VmapWrapper") else layer
