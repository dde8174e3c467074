"""A JaxMARL environment as an `Environment`, so that its episodes are compiled."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tailbound.core.arrays import Array, Bool, Float, Int
from tailbound.core.errors import InputError
from tailbound.envs.adapters.base import layers
from tailbound.envs.base import Environment, Step, Team
from tailbound.envs.compiled.reports import as_array, computed_signals, declared_ranges, flattened
from tailbound.envs.compiled.storm import ByName
from tailbound.envs.compiled.unwrapping import rebuilt
from tailbound.envs.foreign import MASK, action_space
from tailbound.envs.spec import LONGEST_HORIZON
from tailbound.policy.spaces import Box, Space

_ALL = "__all__"
# Random episodes that measure the horizon. More would find rarer long ones, but delay the start.
_TRIAL_EPISODES, _TRIAL_STEPS = 8, 10_000

# One signal's entries by agent or by another key. A signal with no keys lies under None.
SignalParts = dict[Any, Float[Array, " entry"]]


class JaxMarlState(NamedTuple):
    obs: Any
    inner: Any  # the wrapped environment's state
    done: Mapping[str, Bool[Array, ""]]


_Trial = tuple[JaxMarlState, jax.Array, jax.Array]  # with the steps so far, and whether it ended


class JaxMarl(Environment):
    """As in JaxMARL, an agent that is done still acts and earns. Only its own signals end."""

    def __init__(
        self,
        env: Any,
        horizon: int | None,
        signals: Callable[..., Any] | None,
        action_bounds: tuple[float, float] | None = None,
    ) -> None:
        self.given, env = env, rebuilt(env, _without_reset, "_env")
        env = env if isinstance(env.agents[0], str) else ByName(env)
        self.env, self.signals = env, signals
        key = jax.eval_shape(lambda: jax.random.key(0))
        state = jax.eval_shape(self.reset, key)
        self._masks = _mask_function(env, state.inner)
        self.teams = _teams(env, state.obs, action_bounds)
        self._agents = [agent for team in self.teams for agent in team.agents]
        self.ranges = declared_ranges(env, signals)
        jax.eval_shape(self._describe_signals, state, key)
        self.horizon, self.endless = self._longest_episode(horizon)
        self.ends_by_horizon = not self.endless

    def reset(self, key: Array) -> JaxMarlState:
        obs, inner = self.env.reset(key)
        return JaxMarlState(obs, inner, dict.fromkeys(self.env.agents, jnp.asarray(False)))

    def observe(self, state: JaxMarlState) -> list[Any]:
        masks = self._masks and self._masks(state.inner)
        views = []
        for agents, space in self.teams:
            view = jax.tree.map(lambda *own: jnp.stack(own), *(state.obs[a] for a in agents))
            if masks and not isinstance(space, Box):
                view = {"observation": view, MASK: jnp.stack([masks[a] for a in agents])}
            views.append(view)
        return views

    def step(self, state: JaxMarlState, actions: Sequence[Array], key: Array) -> Step:
        next_state, rewards, ended, signals = self._advance(state, actions, key)
        # The step that ends an agent counts, and so does one that brings it back.
        gone = {agent: state.done[agent] & next_state.done[agent] for agent in self._agents}
        values, reported = {}, {}
        for name, parts in signals.items():
            values[name] = jnp.concatenate(list(parts.values()))
            if parts.keys() & gone.keys():
                flags = [jnp.full(part.size, gone.get(own, False)) for own, part in parts.items()]
                reported[name] = ~jnp.concatenate(flags)
        return Step(next_state, rewards, values, ended, reported)

    def _advance(
        self, state: JaxMarlState, actions: Sequence[Array], key: Array
    ) -> tuple[JaxMarlState, Float[Array, " agent"], Bool[jax.Array, ""], dict[str, SignalParts]]:
        each = (own for team in actions for own in team)
        chosen = self._in_order(dict(zip(self._agents, each, strict=True)))
        obs, inner, rewards, dones, infos = self.env.step(key, state.inner, chosen)
        signals = self._signals_in(infos)
        if self.signals:
            given = self._in_order(infos) | {"state": inner}
            computed = computed_signals(
                self.signals, self.given, self._in_order(obs), chosen, given
            )
            signals |= self._signals_in(computed)
        done = {agent: jnp.asarray(dones.get(agent, False)).all() for agent in self._agents}
        next_state = jax.tree.map(_broadcast_like, JaxMarlState(obs, inner, done), state)
        agent_rewards = jnp.stack([jnp.reshape(rewards[agent], ()) for agent in self._agents])
        return next_state, agent_rewards, jnp.asarray(dones[_ALL]).all(), signals

    def _in_order(self, reports: Any) -> Any:
        """With agents as in `env.agents`. JAX sorts keys, which puts agent_10 before agent_2."""
        if not isinstance(reports, Mapping):
            return reports
        keys = dict.fromkeys([*(agent for agent in self.env.agents if agent in reports), *reports])
        return {key: self._in_order(reports[key]) for key in keys}

    def _signals_in(self, reports: Mapping[str, Any]) -> dict[str, SignalParts]:
        """From `[name]`, `[name][agent]` and `[agent][name]`, with agents in the teams' order."""
        found: dict[str, dict[Any, Any]] = {}
        for name, value in reports.items():
            if isinstance(value, Mapping) and name in (*self._agents, _ALL):
                for inner_name, own in value.items():
                    found.setdefault(inner_name, {})[name] = own
            else:
                found.setdefault(name, {}).update(self._by_key(value))
        for name, parts in list(found.items()):
            if not parts.keys() & {None, _ALL, *self._agents}:
                found |= {
                    dotted: {None: own}
                    for dotted, own in flattened(parts, f"{name}.").values.items()
                }
            if len(parts) > 1:  # A total beside its parts becomes a signal of its own.
                for whole in parts.keys() & {None, _ALL}:
                    found[f"{name}.{_ALL}"] = {None: parts.pop(whole)}
        signals: dict[str, SignalParts] = {}
        for name, parts in found.items():
            owners = [agent for agent in self._agents if agent in parts]
            arrays = {key: as_array(parts[key]) for key in dict.fromkeys([*owners, *parts])}
            flat: SignalParts = {key: jnp.ravel(a) for key, a in arrays.items() if a is not None}
            if flat and len(flat) == len(arrays):
                signals[name] = flat
        return signals

    def _by_key(self, value: Any) -> Mapping[Any, Any]:
        if isinstance(value, Mapping):
            return value
        array, agents = as_array(value), self.env.agents
        if array is not None and len(agents) > 1 and array.shape[:1] == (len(agents),):
            return dict(zip(agents, array, strict=True))
        return {None: array}

    def _describe_signals(self, state: JaxMarlState, key: Array) -> None:
        signals = self._advance(state, self._random_actions(state, key), key)[-1]
        self.labels = {
            name: [
                f"{own}.{index}" if part.size > 1 else str(own)
                for own, part in parts.items()
                for index in range(part.size)
            ]
            for name, parts in signals.items()
            if not parts.keys() & {None, _ALL}
        }
        self.agent_signals = [name for name, own in self.labels.items() if own == self._agents]
        owned = [f"'{name}'" for name, parts in signals.items() if parts.keys() & self._agents]
        if owned:
            self.readings = [
                f"The entries of {', '.join(owned)} are read as the agents' own, and each stops "
                "counting when its agent is done. A system-wide vector that happens to have a row "
                f"for each agent needs the shape (1, {len(self._agents)})."
            ]

    def _random_actions(self, state: JaxMarlState, key: Array) -> list[Array]:
        actions = []
        for index, (team, view) in enumerate(zip(self.teams, self.observe(state), strict=True)):
            space, own = team.actions, jax.random.fold_in(key, index)
            shape = len(team.agents), space.draws, 1
            if isinstance(space, Box):
                drawn: Array = jax.random.uniform(own, shape, jnp.float32, -1, 1)
            else:
                mask = view[MASK].reshape(len(team.agents), -1, 1) != 0 if self._masks else None
                drawn = space.sample_uniform(mask, jax.random.uniform(own, shape)).astype(jnp.int32)
            actions.append(space.actions(drawn)[..., 0])
        return actions

    def _longest_episode(self, asked: int | None) -> tuple[int, bool]:
        """The horizon, and whether episodes never terminate and are only truncated there."""
        declared = _declared_horizon(self.env)
        if asked is None:
            if declared is None:
                raise InputError("the JaxMARL environment declares no length; set env.horizon.")
            return declared, False
        if declared and asked < declared - 1:
            return min(declared, LONGEST_HORIZON), False
        max_steps = min(max(_TRIAL_STEPS, 2 * asked), LONGEST_HORIZON)
        keys = jax.random.split(jax.random.key(0), _TRIAL_EPISODES)
        lengths, ended = jax.jit(jax.vmap(self._random_episode, (0, None)))(keys, max_steps)
        if not ended.any():
            return asked, True
        longest = int(lengths.max())
        # `declared` may be one too many, and then an `asked` that fits would look like truncation.
        if declared and longest <= declared and longest != asked:
            return declared, False
        return max(asked, longest), False

    def _random_episode(self, key: Array, limit: int) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """The length of an episode of random actions, and whether it ended within `limit` steps."""

        def advance(carry: _Trial) -> _Trial:
            state, steps, _ = carry
            for_actions, for_step = jax.random.split(jax.random.fold_in(key, steps + 1))
            actions = self._random_actions(state, for_actions)
            next_state, _, ended, _ = self._advance(state, actions, for_step)
            return next_state, steps + 1, ended

        start = self.reset(jax.random.fold_in(key, 0)), jnp.int32(0), jnp.asarray(False)
        return jax.lax.while_loop(lambda now: (now[1] < limit) & ~now[2], advance, start)[1:]


def _declared_horizon(env: Any) -> int | None:
    if steps := getattr(env, "max_steps", None):
        steps = steps + 1  # Some environments, such as the particle tasks, end one step after it.
    elif steps := getattr(env, "num_inner_steps", None):
        steps = steps * getattr(env, "num_outer_steps", 1)
    else:
        steps = getattr(env, "episode_length", None)
    return int(steps) if steps and steps < math.inf else None


def _teams(env: Any, obs: Any, bounds: tuple[float, float] | None) -> list[Team]:
    if not isinstance(obs, Mapping) or not all(agent in obs for agent in env.agents):
        raise InputError("the JaxMARL environment must give a dictionary of observations by agent.")
    teams: dict[str, tuple[list[str], Space]] = {}
    for agent in env.agents:
        space = action_space(agent, env.action_space(agent), bounds)
        agents, _ = teams.setdefault(f"{obs[agent]} {space.describe()}", ([], space))
        agents.append(agent)
    return [Team(*team) for team in teams.values()]


def _without_reset(layer: Any) -> Any:
    if hasattr(type(layer), "step_env"):
        layer.step = layer.step_env
    return layer


def _mask_function(env: Any, state: Any) -> Callable[[Any], Any] | None:
    for name in ("get_avail_actions", "get_legal_moves"):
        if not (owner := next((own for own in layers(env) if hasattr(type(own), name)), None)):
            continue
        _, own_state = jax.eval_shape(owner.reset, jax.random.key(0))
        method = partial(_on_own_state, getattr(owner, name), jax.tree.structure(own_state))
        with suppress(NotImplementedError):
            if jax.eval_shape(method, state):
                return method
    return None


def _on_own_state(method: Callable[[Any], Any], structure: Any, state: Any) -> Any:
    """From a wrapper's state, the part that is the wrapped environment's."""
    parts = jax.tree.leaves(state, lambda part: jax.tree.structure(part) == structure)
    return method(next(part for part in parts if jax.tree.structure(part) == structure))


def _broadcast_like(new: Array, old: Array) -> Array:
    """Some environments' `step` drops axes that `reset` gave, but a scan needs a fixed shape."""
    return jnp.broadcast_to(new, jnp.shape(old)) if jnp.ndim(new) < jnp.ndim(old) else new
