"""In a worker: probe all copies of a batched simulator at once, and tell their scenarios."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tailbound.core.arrays import NDArray
from tailbound.core.errors import InputError
from tailbound.envs.batched.base import stacked
from tailbound.envs.batched.columns import Column, Flags
from tailbound.envs.python.observing import AgentSpec
from tailbound.envs.python.round import Round
from tailbound.policy.acting import random_actions
from tailbound.rollout.scenarios.detection import ScenarioKey
from tailbound.rollout.scenarios.probing import SEEN, SIGNAL, Name, Trace, short_digest, thinned

Rows = dict[Name, tuple[NDArray[Any], Flags]]  # with the copies that each counts for


class BatchProber:
    """A copy's trace is the one that a `Prober` would get from it alone."""

    def __init__(self, agent_specs: Mapping[Any, AgentSpec], signals: Sequence[str] = ()) -> None:
        self.agent_specs, self.signals = agent_specs, signals

    def rows(self, round_: Round) -> Iterator[Rows]:
        rng, row = np.random.default_rng(0), Rows()
        while round_.live.any():
            actions = {}
            for agent in round_.batch.agents:
                inputs, mask = round_.observe(agent, own := self.agent_specs[agent])
                row[SEEN, str(agent)] = thinned(own.team.outline(inputs)), round_.live
                each = random_actions(own.team.actions, rng, mask, round_.size)
                actions[agent] = stacked(list(each)) if each.dtype.hasobject else each
            yield row
            round_.step(actions)
            row = {(SIGNAL, name): _reported(round_, name) for name in self.signals}
            round_.carry_on()
        yield row

    def traces(self, round_: Round, steps: int, copies: Sequence[int]) -> list[Trace]:
        rows = list(islice(self.rows(round_), steps + 1))
        traces = [
            [
                {name: own[copy] for name, (own, counts) in row.items() if counts[copy]}
                for row in rows
            ]
            for copy in copies
        ]
        return [list(filter(None, trace)) for trace in traces]

    def summaries(self, round_: Round, steps: int) -> NDArray[Any]:
        """Each copy's start, and its sums over the steps, as `[copy, number]`."""
        rows = list(islice(self.rows(round_), steps + 1))
        sums = {
            name: np.zeros((round_.size, 1))
            for name in [*rows[0], *((SIGNAL, s) for s in self.signals)]
        }
        for row in rows[1:]:
            for name, (own, counts) in row.items():
                # A signal that is absent at a step has no width there.
                sums[name] = (
                    sums[name] + np.where(counts[:, None], own, 0) if own.size else sums[name]
                )
        return np.hstack([*(own for own, _ in rows[0].values()), *sums.values()])

    def identify(self, key: ScenarioKey, round_: Round) -> list[int]:
        """This may take steps."""
        if key.name is None:
            prober = BatchProber(self.agent_specs, key.signals)
            return list(map(key.of, prober.traces(round_, key.steps, range(round_.size))))
        for _ in islice(self.rows(round_), 2):
            names = next(iter(round_.reports(key.name).values()), None)
            if isinstance(names, Column) and names.present.all():
                return [short_digest(str(name).encode()) for name in names.values]
        raise InputError(
            f"env.scenario: not every copy's info has '{key.name}' at the reset or the first step."
        )


def _reported(round_: Round, name: str) -> tuple[NDArray[Any], Flags]:
    parts = [c.values.reshape(round_.size, -1) * c.present[:, None] for c in round_.numbers(name)]
    return thinned(np.hstack([np.zeros((round_.size, 1)), *parts]))[:, 1:], round_.live
