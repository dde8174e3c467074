"""One shape for PettingZoo, Gymnasium, Safety-Gymnasium and the style that returns lists."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.envs.foreign import is_a
from tailbound.errors import InputError

_SHARED_INFOS = ("__common__", "__all__", "common")


class Moment(NamedTuple):
    """What a reset or a step returned, by agent."""

    acting: Sequence[Any]  # who acts next; nobody once the episode is over
    observations: Mapping[Any, Any]
    infos: Mapping[Any, Mapping[str, Any]]
    shared: Mapping[str, Any]  # info that belongs to no agent
    rewards: Mapping[Any, Any] = {}
    truncated: Sequence[Any] = ()  # who was stopped by a time limit, and did not end
    raw: tuple[Any, ...] = ()  # observations, actions and infos in the simulator's own form


class Adapter(ABC):
    def __init__(self, env: Any) -> None:
        self.env = self.given = env
        parameters = inspect.signature(env.reset).parameters.values()
        self.takes_seed = any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)

    def _reset(self, seed: int) -> Any:
        if self.takes_seed:
            try:
                return self.env.reset(seed=seed)
            except TypeError as error:
                # A wrapper's reset takes any keyword, and hands it to one that may not.
                if "unexpected keyword argument 'seed'" not in str(error):
                    raise
                self.takes_seed = False
        if inspect.ismethod(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        return self.env.reset()

    def declared(self, name: str) -> Any:
        """An attribute of the simulator, on its outermost or its innermost layer."""
        return getattr(self.env, name, getattr(getattr(self.env, "unwrapped", None), name, None))

    @property
    @abstractmethod
    def possible_agents(self) -> Sequence[Any]: ...

    @abstractmethod
    def spaces(self, agent: Any) -> tuple[Any, Any]:
        """The observation space, if there is one, and the action space."""

    @abstractmethod
    def reset(self, seed: int) -> Moment: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> Moment: ...


class Parallel(Adapter):
    @property
    def possible_agents(self) -> Sequence[Any]:
        return getattr(self.env, "possible_agents", ())

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        try:
            observed = self.env.observation_space(agent)
        except (AttributeError, NotImplementedError):
            observed = None
        return observed, self.env.action_space(agent)

    def reset(self, seed: int) -> Moment:
        result = self._reset(seed)
        seen, infos = result if isinstance(result, tuple) else (result, {})
        self.ended: set[Any] = set()
        return Moment(list(self.env.agents), seen, infos or {}, {})

    def step(self, actions: dict[Any, Any]) -> Moment:
        seen, rewards, costs, terminated, truncated, infos = _six(self.env.step(dict(actions)))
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
        return Moment(acting, seen, infos, shared, rewards, stopped, (seen, actions, infos))


class Single(Adapter):
    possible_agents = ("agent_0",)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return getattr(self.env, "observation_space", None), self.env.action_space

    def reset(self, seed: int) -> Moment:
        seen, info = _with_info(self._reset(seed))
        return Moment(self.possible_agents, {"agent_0": seen}, {"agent_0": info}, {})

    def step(self, actions: dict[Any, Any]) -> Moment:
        action = actions["agent_0"]
        seen, reward, cost, terminated, truncated, info = _six(self.env.step(action))
        if info.get("TimeLimit.truncated"):
            terminated, truncated = False, True
        return Moment(
            () if terminated or truncated else self.possible_agents,
            {"agent_0": seen},
            {"agent_0": info if cost is None else {**info, "cost": cost}},
            {},
            {"agent_0": reward},
            self.possible_agents if truncated and not terminated else (),
            (seen, action, info),
        )


class Lists(Adapter):
    """An agent that is done still needs a place in the list, and repeats its last action there."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.agents = [f"agent_{index}" for index in range(len(env.action_space))]

    @property
    def possible_agents(self) -> Sequence[Any]:
        return self.agents

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        index, observed = self.agents.index(agent), getattr(self.env, "observation_space", ())
        return observed[index] if _is_list(observed) and len(
            observed
        ) else None, self.env.action_space[index]

    def _each(self, values: Any) -> dict[str, Any]:
        if not isinstance(values, list | tuple) and not np.ndim(values):
            return dict.fromkeys(self.agents, values)
        if len(values) != len(self.agents):
            raise ValueError(f"a list has {len(values)} entries for {len(self.agents)} agents")
        return dict(zip(self.agents, values, strict=True))

    def _infos(self, info: Any) -> tuple[dict[str, Any], Mapping[str, Any]]:
        if not isinstance(info, Mapping):
            return self._each(info or [{}] * len(self.agents)), {}
        return self._each(info["n"]) if isinstance(info.get("n"), list) else {}, info

    def reset(self, seed: int) -> Moment:
        seen, info = _with_info(self._reset(seed))
        self.latest: dict[str, Any] = {}
        return Moment(self.agents, self._each(seen), *self._infos(info))

    def step(self, actions: dict[Any, Any]) -> Moment:
        self.latest |= actions
        given = [self.latest[agent] for agent in self.agents]
        seen, rewards, costs, terminated, truncated, info = _six(self.env.step(given))
        ended, cut = self._each(terminated), self._each(False if truncated is _NEVER else truncated)
        infos, shared = self._infos(info)
        earned = self._each(rewards)
        return Moment(
            [agent for agent in actions if not (ended[agent] or cut[agent])],
            self._each(seen),
            infos,
            shared if costs is None else {**shared, "cost": costs},
            {agent: earned[agent] for agent in actions},
            [agent for agent in actions if cut[agent] and not ended[agent]],
            (seen, given, info),
        )


_NEVER: Mapping[Any, bool] = {}  # false as a flag, and for every agent as a dictionary


def _six(result: Any) -> tuple[Any, ...]:
    """Observation, reward, cost, terminated, truncated and info, from a step of any age."""
    match result:
        case (seen, reward, terminated, truncated, info):
            return seen, reward, None, terminated, truncated, info
        case (_, _, _, _, _, _):
            return tuple(result)
        case (seen, reward, done, info):
            return seen, reward, None, done, _NEVER, info
    raise ValueError("step must return four, five or six values")


def _with_info(result: Any) -> tuple[Any, Any]:
    """Old resets return only the observation, which may itself be a pair."""
    match result:
        case tuple((seen, Mapping() as info)) if type(seen) is not type(info) or not info:
            return seen, info
        case tuple((Mapping() as seen, Mapping() as info)) if seen.keys() != info.keys():
            return seen, info
    return result, {}


def _is_list(space: Any) -> bool:
    return isinstance(space, list | tuple) or is_a(space, "Tuple")


def adapt(env: Any) -> Adapter:
    if not (hasattr(env, "reset") and hasattr(env, "step") and hasattr(env, "action_space")):
        raise InputError(
            f"the simulator is a {type(env).__name__}, which lacks reset, step or action_space; "
            "see docs/simulators.md for the kinds that work."
        )
    if is_a(env, "VectorEnv"):
        raise InputError("the simulator is a VectorEnv; give a single one, and it will be copied.")
    if is_a(env, "AECEnv"):
        return _turn_based(env)
    if callable(env.action_space):
        return Parallel(env)
    observed = getattr(env, "observation_space", env.action_space)
    if isinstance(env.action_space, list) or (_is_list(env.action_space) and _is_list(observed)):
        return Lists(env)
    return Single(env)


def _turn_based(env: Any) -> Adapter:
    from pettingzoo.utils.conversions import aec_to_parallel

    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise InputError(
            "the simulator is turn-based, and its metadata does not set is_parallelizable; "
            "only one that updates once in each round of turns can be converted."
        )
    adapter = Parallel(aec_to_parallel(env))
    adapter.given = env
    return adapter
