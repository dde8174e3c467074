"""What is known of a simulator, whichever kind it is."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from tailbound.core.arrays import Array, namespace
from tailbound.core.errors import InputError
from tailbound.core.signals import SignalInfo
from tailbound.envs.base import Environment, Rule
from tailbound.policy.observations import TeamSpec

LONGEST_HORIZON = 1_000_000
ONE_SCENARIO = (
    "Every episode replays one scenario, so the verdict covers that scenario alone, "
    "and no randomness but the policy's own."
)


class EnvSpec(NamedTuple):
    teams: tuple[TeamSpec, ...]
    horizon: int  # the steps to which episodes are padded
    signals: dict[str, SignalInfo]
    state_size: int  # of the critic's own view; 0 where it sees the observations
    length: int  # of a usual episode, as far as is known
    longest: int | None  # the most steps that an episode can have, if that is known
    scope: str | None = None  # what a verdict covers, if not all that the simulator stands for
    scenarios: int | None = None  # how many a JAX environment draws from, if it has a record
    continues: bool = False  # whether the task goes on where an episode is cut
    private_rewards: bool = False
    differentiable: bool = False
    tuning: Mapping[str, Mapping[str, Any]] = Environment.tuning
    copies: int = 1  # that a batched simulator steps at once
    # These only serve the report. `Environment` describes them.
    readings: Sequence[str] = ()
    totals: Sequence[str] = ()
    clock: tuple[str, float] = Environment.clock
    baselines: Mapping[str, Rule] = Environment.baselines

    @property
    def full_length(self) -> int:
        """The most steps of an episode, or where that is unknown the most expected."""
        return self.longest or self.horizon

    @property
    def critic_size(self) -> int:
        return self.state_size or sum(len(team.agents) * team.plain_inputs for team in self.teams)

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(agent for team in self.teams for agent in team.agents)

    def by_team(self, array: Array, axis: int) -> Sequence[Array]:
        """Cut an axis of all agents into one part for each team."""
        cuts = list(accumulate(len(team.agents) for team in self.teams))[:-1]
        return namespace(array).split(array, cuts, axis)


def signal_range(ranges: Mapping[str, Any], name: str) -> tuple[float, float]:
    """The range that a simulator declares."""
    try:
        low, high = map(float, ranges.get(name, (-math.inf, math.inf)))
    except (TypeError, ValueError):
        low = high = math.nan
    if not low <= high:
        raise InputError(f"the simulator's ranges must give '{name}' as (low, high).")
    return low, high
