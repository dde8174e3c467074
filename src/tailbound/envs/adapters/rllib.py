"""RLlib's multi-agent style: dictionaries by agent, in which `__all__` ends the episode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tailbound.envs.adapters.base import Adapter, TimeStep
from tailbound.envs.adapters.styles import unpack_step
from tailbound.envs.foreign import is_a

_ALL, _COMMON = "__all__", "__common__"


def is_rllib(env: Any) -> bool:
    """By its class, or by a `Dict` of actions whose keys are its agents."""
    space, agents = getattr(env, "action_space", None), _declared_agents(env)
    by_agent = is_a(space, "Dict") and set(getattr(space, "spaces", ())) == set(agents)
    if (observed := getattr(env, "observation_space", None)) is not None:
        by_agent &= is_a(observed, "Dict") and set(observed.spaces) == set(agents)
    return by_agent or (is_a(env, "MultiAgentEnv") and _from_ray(env))


def _from_ray(env: Any) -> bool:
    """Several other libraries have a class of that name."""
    return any(kind.__module__.startswith("ray.") for kind in type(env).__mro__)


def _declared_agents(env: Any) -> list[Any]:
    for name in ("possible_agents", "agents", "_agent_ids"):
        if isinstance(found := getattr(env, name, None), list | tuple | set) and found:
            named = [agent for agent in found if isinstance(agent, str | int)]
            return sorted(named, key=str) if isinstance(found, set) else named
    return []


class RllibAdapter(Adapter):
    takes_turns = True

    @property
    def possible_agents(self) -> Sequence[Any]:
        return _declared_agents(self.env)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self._space("observation", agent), self._space("action", agent)

    def _space(self, kind: str, agent: Any) -> Any:
        """From a dictionary by agent, or else the one that all agents share."""
        space = getattr(self.env, f"{kind}_spaces", None) or getattr(
            self.env, f"{kind}_space", None
        )
        by_agent = getattr(space, "spaces", space)
        return by_agent[agent] if isinstance(by_agent, Mapping) and agent in by_agent else space

    def reset(self, seed: int) -> TimeStep:
        result = self._seeded_reset(seed)
        obs, infos = result if isinstance(result, tuple) else (result, {})
        self._latest = dict(obs)  # of each agent that is in the episode
        return self._with_masks(TimeStep(list(obs), obs, infos, infos.get(_COMMON, {})))

    def step(self, actions: dict[Any, Any]) -> TimeStep:
        obs, rewards, _, terminated, truncated, infos = unpack_step(self.env.step(dict(actions)))

        def flagged(flags: Mapping[Any, Any], agent: Any) -> bool:
            return bool(flags.get(_ALL) or flags.get(agent))

        acting = [
            agent
            for agent in {**self._latest, **obs}
            if not (flagged(terminated, agent) or flagged(truncated, agent))
        ]
        present, seen = self._latest, {**self._latest, **obs}
        self._latest = {agent: seen[agent] for agent in acting}
        waiting = [agent for agent in acting if agent not in obs]
        stopped = [a for a in present if flagged(truncated, a) and not flagged(terminated, a)]
        earned = {**dict.fromkeys(actions, 0.0), **rewards}  # RLlib lets a reward be left out.
        raw = obs, actions, infos
        now = TimeStep(acting, seen, infos, infos.get(_COMMON, {}), earned, stopped, raw, waiting)
        return self._with_masks(now)
