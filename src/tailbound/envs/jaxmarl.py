"""A JaxMARL environment on the compiled path."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tailbound.arrays import Array
from tailbound.envs.base import Environment, Step, Team
from tailbound.envs.foreign import MASK, action_space, numbers
from tailbound.errors import InputError
from tailbound.policy.spaces import Box


class JaxMarl(Environment):
    """Its state is JaxMARL's `(observations, state)`."""

    def __init__(self, env: Any, horizon: int | None, signals: Callable[..., Any] | None) -> None:
        self.env, self.signals = env, signals
        if horizon is None and not hasattr(env, "max_steps"):
            raise InputError("the JaxMARL environment has no max_steps; set env.horizon.")
        # Some environments, the particle tasks among them, end one step after their max_steps.
        self.horizon = horizon or int(env.max_steps) + 1
        seen, state = jax.eval_shape(lambda: env.reset(jax.random.key(0)))
        try:
            self.masked = bool(jax.eval_shape(env.get_avail_actions, state))
        except (AttributeError, NotImplementedError):
            self.masked = False
        teams: dict[str, Team] = {}
        for agent in env.agents:
            space = action_space(agent, env.action_space(agent))
            team = teams.setdefault(f"{seen[agent]} {space.describe()}", Team([], space))
            team.agents.append(agent)  # type: ignore[attr-defined]
        self.teams = list(teams.values())

    def reset(self, key: Array) -> Any:
        return self.env.reset(key)

    def observe(self, state: Any) -> list[Any]:
        masks = self.env.get_avail_actions(state[1]) if self.masked else None
        views = []
        for agents, space in self.teams:
            view = jax.tree.map(lambda *own: jnp.stack(own), *(state[0][a] for a in agents))
            if masks and not isinstance(space, Box):
                view = {"observation": view, MASK: jnp.stack([masks[a] for a in agents])}
            views.append(view)
        return views

    def step(self, state: Any, actions: Sequence[Array], key: Array) -> Step:
        chosen = {
            agent: own[index]
            for team, own in zip(self.teams, actions, strict=True)
            for index, agent in enumerate(team.agents)
        }
        # Unlike `step`, `step_env` does not start the next episode by itself.
        seen, inner, rewards, dones, infos = self.env.step_env(key, state[1], chosen)
        reports = dict(infos)
        if self.signals:
            reports |= self.signals(self.env, seen, chosen, reports | {"state": inner})
        signals: dict[str, list[Any]] = {}
        for name, value in reports.items():
            if isinstance(value, Mapping) and name in chosen:
                for inner_name, own in value.items():
                    signals.setdefault(inner_name, []).append(own)
            else:
                signals[name] = list(value.values()) if isinstance(value, Mapping) else [value]
        vectors = {
            name: jnp.concatenate([jnp.ravel(jnp.asarray(part)) for part in parts])
            for name, parts in signals.items()
            if parts and all(numbers(part) is not None for part in parts)
        }
        # Several environments reset a part of their state to another shape than they step it to.
        following = jax.tree.map(_like, (seen, inner), state)
        own_rewards = jnp.stack([jnp.reshape(rewards[agent], ()) for agent in chosen])
        return Step(following, own_rewards, vectors, jnp.asarray(dones["__all__"]))


def _like(new: Array, old: Array) -> Array:
    return jnp.broadcast_to(new, jnp.shape(old)) if jnp.ndim(new) < jnp.ndim(old) else new
