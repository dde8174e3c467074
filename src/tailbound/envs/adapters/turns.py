"""PettingZoo's turn-based games. Each turn is a step, in which the other agents wait."""

from __future__ import annotations

from typing import Any

from tailbound.envs.adapters.base import TimeStep
from tailbound.envs.adapters.styles import ParallelAdapter
from tailbound.envs.foreign import MASK


class _Info(dict[Any, Any]):
    """An info that notes what is written to it. A game leaves the others as they were."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.written: set[Any] = set()

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        vars(self).setdefault("written", set()).add(key)  # A copy is filled before it has the set.

    def update(self, *given: Any, **named: Any) -> None:
        for key, value in dict(*given, **named).items():
            self[key] = value


class TurnAdapter(ParallelAdapter):
    takes_turns = True

    @property
    def horizon(self) -> None:
        """`max_cycles` counts rounds, and not turns."""

    def reset(self, seed: int) -> TimeStep:
        self._seeded_reset(seed)
        self._retire({}, [])
        return self._turn(dict(self.env.infos), {})

    def step(self, actions: dict[Any, Any]) -> TimeStep:
        env, ((mover, action),) = self.env, actions.items()
        held = getattr(env.unwrapped, "infos", {})
        held.update({agent: _Info(info) for agent, info in held.items()})
        env.step(action)
        # A value that an earlier turn left behind would count twice.
        infos = {
            agent: {key: info[key] for key in info.written if key in info}
            if isinstance(info, _Info) and agent != mover
            else dict(info)
            for agent, info in env.infos.items()
        }
        rewards, last, stopped = dict(env.rewards), dict[Any, Any](), list[Any]()
        self._retire(last, stopped)
        now = self._turn(infos, last)
        raw = now.observations, actions, infos
        return now._replace(rewards={mover: 0.0, **rewards}, truncated=stopped, raw=raw)

    def _has_ended(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _retire(self, observations: dict[Any, Any], truncated: list[Any]) -> None:
        """Take the empty step that a game expects of each agent that has ended."""
        env = self.env
        for agent in filter(self._has_ended, env.agents):
            observations[agent] = env.observe(agent)
            truncated += [agent] * (not env.terminations[agent])
        # Once all have ended, the game stays as it is, for `env.signals` to look at.
        while not all(map(self._has_ended, env.agents)) and self._has_ended(env.agent_selection):
            env.step(None)

    def _turn(self, infos: dict[Any, Any], last: dict[Any, Any]) -> TimeStep:
        env = self.env
        acting = [agent for agent in env.agents if not self._has_ended(agent)]
        waiting = [agent for agent in acting if agent != env.agent_selection]
        observations = last | {agent: env.observe(agent) for agent in acting}
        for agent in acting:
            if MASK in env.infos.get(agent, ()):
                infos[agent] = {**infos.get(agent, {}), MASK: env.infos[agent][MASK]}
        return self._with_masks(TimeStep(acting, observations, infos, {}, waiting=waiting))
