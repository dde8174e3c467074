"""What every adapter does: seeded resets, declared attributes and action masks."""

from __future__ import annotations

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tailbound.envs.foreign import MASK
from tailbound.envs.loading import signature_of

_MASK_METHODS = ("action_masks", "action_mask", "get_avail_actions")
_WRAPPED = ("env", "_env", "aec_env", "venv")  # where a wrapper keeps the next layer
_MOST_LAYERS = 100

MaskGetter = Callable[[Sequence[Any]], Mapping[Any, Any]]  # from agents to their action masks


class TimeStep(NamedTuple):
    """What a reset or a step returned, by agent."""

    acting: Sequence[Any]  # who acts next; nobody once the episode is over
    observations: Mapping[Any, Any]
    infos: Mapping[Any, Mapping[str, Any]]
    shared: Mapping[str, Any]  # info that belongs to no agent
    rewards: Mapping[Any, Any] = {}
    truncated: Sequence[Any] = ()  # who hit a time limit without terminating
    raw: tuple[Any, ...] = ()  # observations, actions and infos in the simulator's own form
    waiting: Sequence[Any] = ()  # those in `acting` whose turn it is not

    @property
    def moving(self) -> Sequence[Any]:
        """The agents whose actions are asked for."""
        return [a for a in self.acting if a not in self.waiting] if self.waiting else self.acting


class Adapter(ABC):
    takes_turns = False  # whether agents may be `waiting`

    def __init__(self, env: Any) -> None:
        self.env = self.given = env  # `given` stays the user's object if `env` is a conversion
        parameters = signature_of(env.reset).parameters.values()
        self.takes_seed = any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)

    def _seeded_reset(self, seed: int) -> Any:
        if self.takes_seed:
            try:
                return self.env.reset(seed=seed)
            except TypeError as error:
                # A wrapper's reset accepts any keyword, but the wrapped one may not.
                if "unexpected keyword argument 'seed'" not in str(error):
                    raise
                self.takes_seed = False
        if inspect.ismethod(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        return self.env.reset()

    def declared(self, name: str) -> Any:
        return declared(self.env, name)

    @property
    def horizon(self) -> Any:
        """The most steps of an episode, if the simulator says."""
        steps = getattr(self.declared("spec"), "max_episode_steps", None)
        return steps or self.declared("max_cycles")

    def compute(self, signals: Callable[..., Any], now: TimeStep) -> Any:
        """Call the spec's `signals` function on the latest step."""
        return signals(self.given, *now.raw)

    def close(self) -> None:
        self.given.close()

    @cached_property
    def _mask_method(self) -> MaskGetter | None:
        methods = filter(callable, map(self.declared, _MASK_METHODS))
        return next(filter(None, map(self._mask_getter, methods)), None)

    def _mask_getter(self, method: Any) -> MaskGetter | None:
        """Wrap a method that returns either one agent's mask or all of them."""
        if _takes_agent(method):
            return lambda agents: {agent: method(self._native_id(agent)) for agent in agents}
        return lambda agents: self._by_agent(method())

    def _native_id(self, agent: Any) -> Any:
        """What the simulator calls an agent."""
        return agent

    def _by_agent(self, masks: Any) -> Mapping[Any, Any]:
        agents = self.possible_agents
        if masks is None:
            return {}
        if isinstance(masks, Mapping):
            named = {**masks, **{a: masks[k] for a in agents if (k := self._native_id(a)) in masks}}
            if not (masks and agents) or any(agent in named for agent in agents):
                return named
        elif len(masks) == len(agents) and not any(map(np.isscalar, masks)):
            return dict(zip(agents, masks, strict=True))
        raise ValueError("action masks must be a list or a dictionary with one for each agent")

    def _with_masks(self, now: TimeStep) -> TimeStep:
        """Add an action mask to the info of each acting agent that has none yet."""
        common = now.shared.get(MASK)
        if common is None and self._mask_method is None:
            return now
        lacking = [agent for agent in now.acting if agent_mask(now, agent) is None]
        masks = self._by_agent(common) if lacking else {}
        if lacking and not masks and self._mask_method:
            with contextlib.suppress(NotImplementedError):  # a base class's placeholder
                masks = self._mask_method(lacking)
        added = {
            agent: {**now.infos.get(agent, {}), MASK: masks[agent]}
            for agent in lacking
            if masks.get(agent) is not None
        }
        return now._replace(infos={**now.infos, **added})

    @property
    @abstractmethod
    def possible_agents(self) -> Sequence[Any]: ...

    @abstractmethod
    def spaces(self, agent: Any) -> tuple[Any, Any]:
        """The observation space, if there is one, and the action space."""

    @abstractmethod
    def reset(self, seed: int) -> TimeStep: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> TimeStep: ...


def agent_mask(now: TimeStep, agent: Any) -> Any:
    obs = now.observations.get(agent)
    if isinstance(obs, Mapping) and MASK in obs:
        return obs[MASK]
    return now.infos.get(agent, {}).get(MASK)


def declared(env: Any, name: str) -> Any:
    """An attribute of the simulator, from the outermost layer that has it."""
    found = (getattr(layer, name, None) for layer in layers(env))
    return next((value for value in found if value is not None), None)


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper inwards, by `__dict__`: forwarded attributes would skip layers."""
    for _ in range(_MOST_LAYERS):
        yield env
        own = getattr(env, "__dict__", {})
        inner = next((own[name] for name in _WRAPPED if hasattr(own.get(name), "reset")), None)
        inner = getattr(env, "unwrapped", None) if inner is None else inner
        if inner is None or inner is env:
            return
        env = inner


def needs_argument(method: Any) -> bool:
    try:
        signature_of(method).bind()
    except TypeError:
        return True
    except ValueError:  # Compiled methods may have no signature.
        pass
    return False


def _takes_agent(method: Any) -> bool:
    with contextlib.suppress(ValueError):
        if any(name.startswith("agent") for name in signature_of(method).parameters):
            return True
    return needs_argument(method)
