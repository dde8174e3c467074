"""The sizes of a simulator's parts, found and checked without running it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tailbound.arrays import Array
from tailbound.envs.base import Environment, Step
from tailbound.errors import InputError, suggest
from tailbound.policy.spaces import Box, MultiDiscrete
from tailbound.policy.stored import TeamLayout
from tailbound.risk.constraints import SignalInfo

LONGEST_HORIZON = 1_000_000


class Layout(NamedTuple):
    teams: tuple[TeamLayout, ...]
    horizon: int
    signals: dict[str, SignalInfo]
    critic_size: int

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(agent for team in self.teams for agent in team.agents)

    def by_team(self, array: Array, axis: int) -> Sequence[Array]:
        """Cut an axis of all agents into one part for each team."""
        return jax.lax.split(array, [len(team.agents) for team in self.teams], axis)


def split_mask(seen: Any) -> tuple[Array, Array | None]:
    return (seen["observation"], seen["action_mask"]) if isinstance(seen, dict) else (seen, None)


def inspect_environment(env: Environment) -> Layout:
    """Trace one step, and raise an `InputError` that names whatever breaks the interface."""
    agents = _declared_agents(env)
    key = jax.eval_shape(lambda: jax.random.key(0))
    state = jax.eval_shape(env.reset, key)

    seen = jax.eval_shape(env.observe, state)
    if not isinstance(seen, list | tuple) or len(seen) != len(env.teams):
        raise _broken(env, "observe must return a list with one entry for each team")
    teams = tuple(_team(env, index, part) for index, part in enumerate(seen))

    actions = [
        jax.ShapeDtypeStruct(
            (len(team.agents), *team.actions.shape),
            jnp.float32 if isinstance(team.actions, Box) else jnp.int32,
        )
        for team in teams
    ]
    step = jax.eval_shape(env.step, state, actions, key)
    _check_step(env, state, step, len(agents))

    view = jax.eval_shape(env.critic_view, state)
    observed = sum(len(team.agents) * math.prod(team.observation_shape) for team in teams)
    critic_size = observed if view is None else view.size
    return Layout(teams, env.horizon, _signals(env, step, agents), critic_size)


def _broken(env: Environment, problem: str) -> InputError:
    return InputError(f"{type(env).__name__}.{problem}.")


def _declared_agents(env: Environment) -> tuple[str, ...]:
    horizon = getattr(env, "horizon", None)
    if not isinstance(horizon, int) or not 1 <= horizon <= LONGEST_HORIZON:
        raise _broken(env, f"horizon must be a whole number from 1 to {LONGEST_HORIZON:,}")
    if not getattr(env, "teams", None):
        raise _broken(env, "teams must list at least one Team")
    for names, actions in env.teams:
        if isinstance(names, str) or not names or not all(isinstance(n, str) for n in names):
            raise _broken(env, "teams must give each Team a list of names")
        if not isinstance(actions, Box | MultiDiscrete):
            raise _broken(env, "teams must use Discrete, MultiDiscrete or Box of tailbound.envs")
    agents = tuple(agent for team in env.teams for agent in team.agents)
    name, uses = Counter(agents).most_common(1)[0]
    if uses > 1:
        raise _broken(env, f"teams names '{name}' more than once")
    return agents


def _team(env: Environment, index: int, seen: Any) -> TeamLayout:
    agents, actions = env.teams[index]
    if isinstance(seen, dict) and set(seen) != {"observation", "action_mask"}:
        raise _broken(env, "observe may use a dictionary only for observation and action_mask")
    values, mask = split_mask(seen)
    if getattr(values, "shape", ())[:1] != (len(agents),) or not values.size:
        raise _broken(env, f"observe must give team {index} an array with {len(agents)} rows")
    if mask is not None and isinstance(actions, Box):
        raise _broken(env, f"observe gives team {index} a mask, but its actions are continuous")
    if mask is not None and mask.shape != (wanted := (len(agents), actions.outputs)):
        raise _broken(env, f"observe must give team {index} a mask of shape {wanted}")
    return TeamLayout(tuple(agents), values.shape[1:], actions, mask is not None)


def _check_step(env: Environment, state: Any, step: Any, agents: int) -> None:
    if not isinstance(step, Step) or not isinstance(step.signals, dict):
        raise _broken(env, "step must return a Step, with a dictionary of signals")
    if getattr(step.rewards, "shape", None) != (agents,):
        raise _broken(env, f"step must return one reward for each agent, with shape {(agents,)}")
    if step.done is not None and getattr(step.done, "shape", None) not in ((), (agents,)):
        raise _broken(env, "step must return done as one flag, or one for each agent")
    structure: Any = jax.tree.structure(state)
    if structure != jax.tree.structure(step.state):
        raise _broken(env, "step must return a state with the same parts as reset")
    parts = zip(jax.tree.leaves_with_path(state), jax.tree.leaves(step.state), strict=True)
    for (path, before), after in parts:
        if before.shape != after.shape or (before.dtype != after.dtype and not before.weak_type):
            raise _broken(
                env,
                f"step turns state{jax.tree_util.keystr(path)} from {before.dtype}"
                f"{list(before.shape)} into {after.dtype}{list(after.shape)}",
            )


def _signals(env: Environment, step: Step, agents: tuple[str, ...]) -> dict[str, SignalInfo]:
    for name in (*env.ranges, *env.agent_signals):
        if name not in step.signals:
            raise InputError(
                f"{type(env).__name__} declares the signal '{name}' but does not report it; "
                + suggest(name, step.signals)
            )
    signals = {}
    for name, value in step.signals.items():
        if not getattr(value, "size", 0):
            raise _broken(env, f"step must report '{name}' as a number or an array of numbers")
        if name in env.agent_signals and value.shape != (len(agents),):
            raise _broken(env, f"step must report '{name}' with one entry for each agent")
        low, high = map(float, env.ranges.get(name, (-math.inf, math.inf)))
        if not low <= high:
            raise _broken(env, f"ranges must give '{name}' as (low, high)")
        labels = agents if name in env.agent_signals else tuple(map(str, range(value.size)))
        signals[name] = SignalInfo(labels, (low, high))
    return signals
