"""The `EnvSpec` of a JAX environment, found and checked without running it."""

from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp

from tailbound.core.arrays import Array
from tailbound.core.errors import InputError, suggest
from tailbound.core.signals import SignalInfo
from tailbound.envs.base import Environment, Step
from tailbound.envs.foreign import MASK
from tailbound.envs.spec import LONGEST_HORIZON, ONE_SCENARIO, EnvSpec, signal_range
from tailbound.policy.observations import TeamSpec
from tailbound.policy.parts import MOST_MEMBERS, Padded, Part, SetPart
from tailbound.policy.spaces import Box, MultiDiscrete


def split_mask(seen: Any) -> tuple[Any, Array | None]:
    if isinstance(seen, dict) and MASK in seen:
        return {key: value for key, value in seen.items() if key != MASK}, seen[MASK]
    return seen, None


def split_sets(values: Any) -> tuple[list[tuple[Any, Array]], list[tuple[Any, Padded]]]:
    """The arrays and the sets of an observation, each with its path."""
    leaves = jax.tree.leaves_with_path(values, is_leaf=lambda own: isinstance(own, Padded))
    sets = [(path, own) for path, own in leaves if isinstance(own, Padded)]
    return [(path, own) for path, own in leaves if not isinstance(own, Padded)], sets


def inspect_environment(env: Environment, horizon: int | None = None) -> EnvSpec:
    """Trace one step, and raise an `InputError` that names whatever breaks the interface."""
    agents = _declared_agents(env)
    key = jax.eval_shape(lambda: jax.random.key(0))
    reset, state = jax.make_jaxpr(env.reset, return_shape=True)(key)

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
    advance, step = jax.make_jaxpr(env.step, return_shape=True)(state, actions, key)
    _check_step(env, state, step, len(agents))

    view = jax.eval_shape(env.critic_view, state)
    scope = env.scope or (None if _uses_key(reset) or _uses_key(advance) else ONE_SCENARIO)
    horizon = min(env.horizon, horizon or env.horizon)
    return EnvSpec(
        teams,
        horizon,
        _signals(env, step, agents),
        state_size=0 if view is None else view.size,
        length=horizon,
        longest=horizon,
        scope=scope,
        scenarios=env.scenarios or (1 if scope == ONE_SCENARIO else None),
        private_rewards=env.private_rewards,
        differentiable=env.differentiable,
        tuning=env.tuning,
        readings=env.readings,
        totals=env.totals,
        clock=env.clock,
        baselines=env.baselines,
    )


def _uses_key(traced: Any) -> bool:
    program = traced.jaxpr
    used = [*program.outvars, *(value for step in program.eqns for value in step.invars)]
    return any(value is program.invars[-1] for value in used)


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


def _team(env: Environment, index: int, seen: Any) -> TeamSpec:
    agents, actions = env.teams[index]
    values, mask = split_mask(seen)
    leaves = jax.tree.leaves_with_path(values)
    if not leaves or any(leaf.shape[:1] != (len(agents),) or not leaf.size for _, leaf in leaves):
        raise _broken(env, f"observe must give team {index} arrays with {len(agents)} rows")
    if mask is not None and isinstance(actions, Box):
        raise _broken(env, f"observe gives team {index} a mask, but its actions are continuous")
    if mask is not None and mask.shape != (wanted := (len(agents), actions.outputs)):
        raise _broken(env, f"observe must give team {index} a mask of shape {wanted}")
    arrays, sets = split_sets(values)
    for _, (members, present) in sets:
        if present.ndim != 2 or any(
            own.shape[:2] != present.shape for own in jax.tree.leaves(members)
        ):
            raise _broken(env, "observe must give a Padded as [agent, slot, ...] and [agent, slot]")
    if (slots := max((own.mask.shape[1] for _, own in sets), default=1)) > MOST_MEMBERS:
        raise _broken(env, f"observe gives a set {slots:,} slots, and the most is {MOST_MEMBERS:,}")
    return TeamSpec(
        tuple(agents),
        _parts(arrays, 1),
        actions,
        None if mask is None else (MASK,),
        tuple(
            SetPart(tuple(map(_plain_key, path)), _parts(jax.tree.leaves_with_path(own.members), 2))
            for path, own in sets
        ),
        slots,
    )


def _parts(leaves: list[tuple[Any, Array]], leading: int) -> tuple[Part, ...]:
    return tuple(Part(tuple(map(_plain_key, path)), leaf.shape[leading:]) for path, leaf in leaves)


def _plain_key(key: Any) -> str | int:
    return next(getattr(key, name) for name in ("key", "idx", "name") if hasattr(key, name))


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
        labels = agents if name in env.agent_signals else tuple(map(str, range(value.size)))
        flags = {name: (0, 1)} if value.dtype == bool else {}
        labels = tuple(env.labels.get(name, labels))
        signals[name] = SignalInfo(labels, signal_range({**flags, **env.ranges}, name))
    return signals
