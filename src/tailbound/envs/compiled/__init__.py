"""Simulators from other JAX libraries as an `Environment`, so that their episodes are compiled."""

from collections.abc import Callable
from typing import Any

from tailbound.core.errors import InputError
from tailbound.envs.adapters.base import layers
from tailbound.envs.base import Environment
from tailbound.envs.foreign import is_a
from tailbound.envs.python.factory import EnvConfig


def as_environment(
    env: Any, config: EnvConfig, signals: Callable[..., Any] | None
) -> Environment | None:
    """None for a Python simulator, for which no JAX is imported."""
    given = env[0] if isinstance(env, tuple) and len(env) == 2 else env
    adapted: Environment
    if isinstance(env, Environment):
        adapted = env
    elif hasattr(env, "step_env") and any(is_a(own, "MultiAgentEnv") for own in layers(env)):
        from tailbound.envs.compiled.jaxmarl import JaxMarl

        adapted, signals = JaxMarl(env, config.horizon, signals, config.action_bounds), None
    elif hasattr(given, "step_env") and hasattr(given, "reset_env"):
        from tailbound.envs.compiled.gymnax import Gymnax

        params = given.default_params if given is env else env[1]
        adapted = Gymnax(given, params, config.action_bounds)
    elif is_a(env, "GymnaxToJaxMARL"):
        raise InputError("give the Gymnax environment itself, without GymnaxToJaxMARL.")
    elif hasattr(type(env), "action_size") and not hasattr(env, "action_space"):
        from tailbound.envs.compiled.brax import Brax

        adapted = Brax(env, config.horizon)
    else:
        return None
    if config.continuing or config.scenario:
        raise InputError("env.scenario and env.continuing = true are for Python simulators.")
    if config.action_bounds and adapted is env:
        raise InputError("env.action_bounds is for other libraries' simulators; narrow the Box.")
    if signals is None:
        return adapted
    from tailbound.envs.compiled.computing import WithSignals

    return WithSignals(adapted, signals)
