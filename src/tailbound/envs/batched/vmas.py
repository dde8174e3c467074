"""VMAS: several agents in each copy, on PyTorch, in lists or in dictionaries by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tailbound.envs.adapters.base import layers
from tailbound.envs.batched.base import Batch, BatchStep, Seen, arrays
from tailbound.envs.batched.columns import Flags, from_vector
from tailbound.envs.foreign import is_a


def is_vmas(env: Any) -> bool:
    return is_a(env, "Environment") and is_a(env, "TorchVectorizedObject")


class VmasBatch(Batch):
    def __init__(self, env: Any) -> None:
        self._inner = next(filter(is_vmas, layers(env)))
        self.env, self.size = env, self._inner.num_envs
        self.agents = [agent.name for agent in self._inner.agents]
        self.can_restart = env is self._inner

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        place = agent if self._inner.dict_spaces else self.agents.index(agent)
        return self.declared("observation_space")[place], self.declared("action_space")[place]

    def declared(self, name: str) -> Any:
        found = super().declared(name)
        return getattr(self._inner.scenario, name, None) if found is None else found

    @property
    def horizon(self) -> Any:
        return self._inner.max_steps

    def _by_agent(self, values: Any) -> dict[Any, Any]:
        if isinstance(values, Mapping):
            return {agent: values[agent] for agent in self.agents}
        return dict(zip(self.agents, values, strict=True))

    def _seen(self, observations: Any, infos: Any) -> Seen:
        columns = {a: from_vector(own, self.size) for a, own in self._by_agent(infos).items()}
        return Seen(arrays(self._by_agent(observations)), columns)

    def reset(self, seed: int) -> Seen:
        # Many scenarios cannot give an info before their first reward.
        return self._seen(self.env.reset(seed=seed), [{}] * len(self.agents))

    def step(self, actions: dict[Any, Any]) -> BatchStep:
        given = dict(actions) if self._inner.dict_spaces else [actions[a] for a in self.agents]
        observations, rewards, *flags, infos = self.env.step(given)
        terminated, truncated = arrays(flags[0]), arrays(flags[-1])
        if len(flags) == 1:
            truncated = terminated & (arrays(self._inner.steps) >= (self.horizon or np.inf))
            terminated = terminated & ~truncated
        seen, raw = self._seen(observations, infos), (observations, given, infos)
        return BatchStep(seen, arrays(self._by_agent(rewards)), terminated, truncated, raw)

    def restart(self, now: Seen, copies: Flags, seed: int) -> Seen:
        *others, last = np.flatnonzero(copies).tolist()
        for copy in others:
            self.env.reset_at(copy, return_observations=False)
        return now.replaced(copies, self._seen(self.env.reset_at(last), [{}] * len(self.agents)))

    def close(self) -> None:
        pass
