"""Adapters for PettingZoo, for Gym and its successors, and for multi-agent Gym with lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tailbound.envs.adapters.base import Adapter, MaskGetter, TimeStep, needs_argument
from tailbound.envs.foreign import is_a

_SHARED_INFOS = ("__common__", "__all__", "common")
_NOT_TRUNCATED: Mapping[Any, bool] = {}  # reads as false both as one flag and by agent
_AGENT = "agent_0"


class ParallelAdapter(Adapter):
    @property
    def possible_agents(self) -> Sequence[Any]:
        return getattr(self.env, "possible_agents", ())

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        try:
            observed = self.env.observation_space(agent)
        except (AttributeError, NotImplementedError):
            observed = None
        return observed, self.env.action_space(agent)

    def reset(self, seed: int) -> TimeStep:
        result = self._seeded_reset(seed)
        obs, infos = result if isinstance(result, tuple) else (result, {})
        self.ended: set[Any] = set()
        return self._with_masks(TimeStep(list(self.env.agents), obs, infos or {}, {}))

    def step(self, actions: dict[Any, Any]) -> TimeStep:
        result = self.env.step(dict(actions))
        obs, rewards, costs, terminated, truncated, infos = unpack_step(result)
        if costs is not None:
            infos = {**infos, **{a: {**infos.get(a, {}), "cost": costs[a]} for a in costs}}
        # A simulator may flag an agent as ended, and forget to take it out of `agents`.
        self.ended = {
            agent
            for agent in self.env.agents
            if terminated.get(agent, agent in self.ended) or truncated.get(agent)
        }
        acting = [agent for agent in self.env.agents if agent not in self.ended]
        stopped = [a for a in actions if truncated.get(a) and not terminated.get(a)]
        shared: Any = next((infos[k] for k in _SHARED_INFOS if k in infos and k not in actions), {})
        raw = obs, actions, infos
        return self._with_masks(TimeStep(acting, obs, infos, shared, rewards, stopped, raw))


class GymAdapter(Adapter):
    possible_agents = (_AGENT,)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return getattr(self.env, "observation_space", None), self.env.action_space

    def _mask_getter(self, method: Any) -> MaskGetter | None:
        """A method that needs an argument is an internal helper, like Taxi's `action_mask`."""
        return None if needs_argument(method) else lambda agents: {_AGENT: method()}

    def reset(self, seed: int) -> TimeStep:
        result = self._seeded_reset(seed)
        keyed = isinstance(result, tuple) and is_a(self.spaces(_AGENT)[0], "Dict")
        obs, info = result if keyed else _unpack_reset(result)
        return self._with_masks(TimeStep(self.possible_agents, {_AGENT: obs}, {_AGENT: info}, {}))

    def step(self, actions: dict[Any, Any]) -> TimeStep:
        obs, reward, cost, terminated, truncated, info = unpack_step(self.env.step(actions[_AGENT]))
        if info.get("TimeLimit.truncated"):
            terminated, truncated = False, True
        now = TimeStep(
            () if terminated or truncated else self.possible_agents,
            {_AGENT: obs},
            {_AGENT: info if cost is None else {**info, "cost": cost}},
            {},
            {_AGENT: reward},
            self.possible_agents if truncated and not terminated else (),
            (obs, actions[_AGENT], info),
        )
        return self._with_masks(now)


class ListAdapter(Adapter):
    """An agent that is done still needs a place in the list, and repeats its last action there."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.agents = [f"agent_{index}" for index in range(len(env.action_space))]

    @property
    def possible_agents(self) -> Sequence[Any]:
        return self.agents

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        index, observed = self.agents.index(agent), getattr(self.env, "observation_space", ())
        own = observed[index] if is_list(observed) and len(observed) else None
        return own, self.env.action_space[index]

    def _per_agent(self, values: Any) -> dict[str, Any]:
        if not isinstance(values, list | tuple) and not np.ndim(values):
            return dict.fromkeys(self.agents, values)
        if len(values) != len(self.agents):
            raise ValueError(f"a list has {len(values)} entries for {len(self.agents)} agents")
        return dict(zip(self.agents, values, strict=True))

    def _infos(self, info: Any) -> tuple[dict[str, Any], Mapping[str, Any]]:
        if not isinstance(info, Mapping):
            return self._per_agent(info or [{}] * len(self.agents)), {}
        return self._per_agent(info["n"]) if isinstance(info.get("n"), list) else {}, info

    def _native_id(self, agent: Any) -> int:
        return self.agents.index(agent)

    def reset(self, seed: int) -> TimeStep:
        obs, info = _unpack_reset(self._seeded_reset(seed))
        self.last_actions: dict[str, Any] = {}
        return self._with_masks(TimeStep(self.agents, self._per_agent(obs), *self._infos(info)))

    def step(self, actions: dict[Any, Any]) -> TimeStep:
        self.last_actions |= actions
        given = [self.last_actions[agent] for agent in self.agents]
        obs, rewards, costs, terminated, truncated, info = unpack_step(self.env.step(given))
        ended = self._per_agent(terminated)
        cut = self._per_agent(False if truncated is _NOT_TRUNCATED else truncated)
        infos, shared = self._infos(info)
        agent_rewards = self._per_agent(rewards)
        now = TimeStep(
            [agent for agent in actions if not (ended[agent] or cut[agent])],
            self._per_agent(obs),
            infos,
            shared if costs is None else {**shared, "cost": costs},
            {agent: agent_rewards[agent] for agent in actions},
            [agent for agent in actions if cut[agent] and not ended[agent]],
            (obs, given, info),
        )
        return self._with_masks(now)


def unpack_step(result: Any) -> tuple[Any, ...]:
    """Observation, reward, cost, terminated, truncated and info, whichever API returned them."""
    match result:
        case (obs, reward, terminated, truncated, info):
            return obs, reward, None, terminated, truncated, info
        case (_, _, _, _, _, _):
            return tuple(result)
        case (obs, reward, done, info):
            return obs, reward, None, done, _NOT_TRUNCATED, info
    raise ValueError("step must return four, five or six values")


def _unpack_reset(result: Any) -> tuple[Any, Any]:
    """Observation and info. Old Gym returns only the observation, which may itself be a pair."""
    match result:
        case tuple((obs, Mapping() as info)) if type(obs) is not type(info) or not info:
            return obs, info
        case tuple((Mapping() as obs, Mapping() as info)) if obs.keys() != info.keys():
            return obs, info
    return result, {}


def is_list(space: Any) -> bool:
    return isinstance(space, list | tuple) or is_a(space, "Tuple")
