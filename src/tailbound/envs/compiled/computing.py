"""A JAX environment with the signals that the spec's `signals` function adds."""

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import itemgetter
from typing import Any

import jax

from tailbound.core.arrays import Array
from tailbound.envs.base import Environment, Rule, Step
from tailbound.envs.compiled.reports import computed_signals, declared_ranges, flattened


class WithSignals(Environment):
    def __init__(self, inner: Environment, signals: Callable[..., Any]) -> None:
        for name in Environment.__annotations__:
            setattr(self, name, getattr(inner, name))
        self.inner, self.signals, self.ranges = inner, signals, declared_ranges(inner, signals)
        self._agents = [agent for team in inner.teams for agent in team.agents]

    def reset(self, key: Array) -> Any:
        return self.inner.reset(key)

    def observe(self, state: Any) -> Sequence[Any]:
        return self.inner.observe(state)

    def step(self, state: Any, actions: Sequence[Array], key: Array) -> Step:
        step = self.inner.step(state, actions, key)
        seen, acted = self._by_agent(self.observe(step.state)), self._by_agent(actions)
        *given, own_state = self.inner.native(step.state, seen, acted)
        computed = computed_signals(self.signals, *given, {**step.signals, "state": own_state})
        by_agent = {
            name: {agent: value[agent] for agent in self._agents}
            for name, value in computed.items()
            if isinstance(value, dict) and value.keys() == set(self._agents)
        }
        values, labels = flattened({**computed, **by_agent})
        # A signal that is replaced leaves nothing behind.
        kept = step.signals.keys() - values.keys()
        self.labels = {n: own for n, own in self.inner.labels.items() if n in kept} | labels
        self.agent_signals = [
            *kept.intersection(self.inner.agent_signals),
            *(by_agent.keys() & values),
        ]
        reported = {name: own for name, own in (step.reported or {}).items() if name in kept}
        return step._replace(signals={**step.signals, **values}, reported=reported)

    def _by_agent(self, by_team: Iterable[Any]) -> dict[str, Any]:
        return {
            agent: jax.tree.map(itemgetter(slot), own)
            for team, own in zip(self.teams, by_team, strict=True)
            for slot, agent in enumerate(team.agents)
        }

    def critic_view(self, state: Any) -> Array | None:
        return self.inner.critic_view(state)

    def scenario(self, state: Any) -> Array | None:
        return self.inner.scenario(state)

    def scope_after(self, trained: Collection[str]) -> str | None:
        return self.inner.scope_after(trained)

    def seen(self, trained: Collection[str]) -> set[str]:
        return self.inner.seen(trained)

    def perturbed(self) -> Environment | None:
        inner = self.inner.perturbed()
        return inner and WithSignals(inner, self.signals)

    def split(self) -> tuple[Environment, Environment] | None:
        parts = self.inner.split()
        return parts and (WithSignals(parts[0], self.signals), WithSignals(parts[1], self.signals))

    def following(self, rule: Rule) -> Environment:
        return WithSignals(rule(self.inner), self.signals)
