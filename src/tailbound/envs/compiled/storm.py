"""JaxMARL's STORM games, which go by the agents' places where all its others go by name."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp

from tailbound.core.arrays import Array


class ByName:
    def __init__(self, env: Any) -> None:
        self.env, self.agents = env, [f"agent_{place}" for place in range(len(env.agents))]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def action_space(self, agent: str) -> Any:
        return self.env.action_space(self.env.agents[self.agents.index(agent)])

    def reset(self, key: Array) -> tuple[Any, Any]:
        observations, state = self.env.reset(key)
        return self._named(observations), state

    def step(self, key: Array, state: Any, actions: Mapping[str, Array]) -> tuple[Any, ...]:
        chosen = jnp.stack([actions[agent] for agent in self.agents])
        observations, state, rewards, dones, infos = self.env.step(key, state, chosen)
        return self._named(observations), state, self._named(rewards), dones, infos

    def _named(self, values: Any) -> dict[str, Any]:
        if isinstance(values, Mapping) and self.env.agents[0] in values:
            values = [values[place] for place in self.env.agents]
        elif isinstance(values, Mapping):
            # In `storm`, the inventory alone has the agent on its last axis.
            parts = {
                k: self._named(own.T if k == "inventory" else own) for k, own in values.items()
            }
            return {agent: {key: own[agent] for key, own in parts.items()} for agent in self.agents}
        return dict(zip(self.agents, values, strict=True))
