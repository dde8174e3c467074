"""Whether a `Tuple` of actions is one agent's, or holds one for each agent."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tailbound.envs.adapters.base import Adapter, TimeStep, agent_mask, layers
from tailbound.envs.adapters.styles import GymAdapter, ListAdapter, is_list, unpack_step
from tailbound.envs.foreign import action_space
from tailbound.policy.acting import random_action
from tailbound.policy.observations import read_mask
from tailbound.policy.spaces import Box


class TupleAdapter(Adapter):
    """Delegates to a `GymAdapter` or a `ListAdapter`, chosen on first use."""

    @cached_property
    def _adapter(self) -> Adapter:
        parts, observed = len(self.env.action_space), getattr(self.env, "observation_space", None)
        if is_list(observed) and len(observed or ()) not in (0, parts):
            return GymAdapter(self.env)
        if observed is None or is_list(observed):
            agents = self.declared("n_agents")
            if agents in (parts, 1):
                return (ListAdapter if agents == parts else GymAdapter)(self.env)
        # The trial step is cached, since some simulators are rebuilt for each episode.
        kind = (parts, *map(type, layers(self.env)))
        if _MULTI_AGENT.get(kind) is None:
            _MULTI_AGENT[kind] = _is_multi_agent(self.env)
        return (ListAdapter if _MULTI_AGENT[kind] else GymAdapter)(self.env)

    @property
    def possible_agents(self) -> Sequence[Any]:
        return self._adapter.possible_agents

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self._adapter.spaces(agent)

    def reset(self, seed: int) -> TimeStep:
        return self._adapter.reset(seed)

    def step(self, actions: dict[Any, Any]) -> TimeStep:
        return self._adapter.step(actions)


_MULTI_AGENT: dict[tuple[Any, ...], bool | None] = {}


def _is_multi_agent(env: Any) -> bool | None:
    """Whether a trial step returns a list of rewards, flags or infos. None if it fails.

    Errors are left for a real episode to report, with the step and the seed.
    """
    generators = random.getstate(), np.random.get_state()  # noqa: NPY002
    with contextlib.suppress(Exception):  # If it cannot be copied, the original takes the step.
        env = copy.deepcopy(env)
    try:
        for adapter in (GymAdapter(env), ListAdapter(env)):
            with contextlib.suppress(Exception):
                now = adapter.reset(0)
                actions = [_legal_action(adapter, now, agent) for agent in now.acting]
                given = actions if isinstance(adapter, ListAdapter) else actions[0]
                _, reward, _, done, _, info = unpack_step(env.step(given))
                infos = info.get("n") if isinstance(info, Mapping) else info
                return any(_has_length(v, len(env.action_space)) for v in (reward, done, infos))
        return None
    finally:
        random.setstate(generators[0])
        np.random.set_state(generators[1])  # noqa: NPY002


def _has_length(value: Any, length: int) -> bool:
    return (isinstance(value, list | tuple) or np.ndim(value) > 0) and len(value) == length


def _legal_action(adapter: Adapter, now: TimeStep, agent: Any) -> Any:
    space, mask = action_space(agent, adapter.spaces(agent)[1], (0, 1)), agent_mask(now, agent)
    rng = np.random.default_rng(0)
    if mask is None or isinstance(space, Box) or not space.options:
        return random_action(space, rng, None)
    return random_action(space, rng, read_mask(mask, space))
