"""Survey a Python simulator, and decide how its episodes may be spread over processes."""

import math
import pickle
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from typing import NamedTuple

from tailbound.envs.layout import ONE_SCENARIO, Layout, signal_range
from tailbound.interrupts import result_of
from tailbound.risk.constraints import SignalInfo
from tailbound.simulators.episode import Recipe
from tailbound.simulators.playing import Stage, warm_up
from tailbound.simulators.pool import Workers
from tailbound.simulators.survey import Seeding, Survey, seconds_for_a_copy, seeding, survey

_MOST_COPIES = 16
_WORTH_COPIES = 1e-3  # seconds for a step; beside a slower one, the policy costs nothing
_BUILDING_SECONDS = 3
_AGENT_SECONDS, _POLICY_SECONDS = 2e-5, 1.2e-4  # about what we add to a step

_SCOPES = {
    Seeding.ONE_SCENARIO: ONE_SCENARIO,
    Seeding.SEQUENCE: (
        "The simulator ignores seeds, and plays one fixed sequence of scenarios from each start. "
        "The verdict takes the episodes of that sequence as independent, and a later check "
        "replays them."
    ),
}


class Crew(NamedTuple):
    executor: Executor
    workers: int
    stage: bytes
    copies: int  # in each worker


Hire = Callable[[int | None], tuple[Executor, int]]  # at most so many workers, and their number


class Company:
    """The workers live as long as `stack`."""

    def __init__(
        self,
        recipe: Recipe,
        local: Recipe,
        watched: Sequence[str],
        timeout: float | None,
        hire: Hire,
        stack: ExitStack,
    ) -> None:
        found, self.seeding, copies = _scout(local, watched, timeout)
        self.survey, self.layout = found, _layout(local, found, _SCOPES.get(self.seeding))
        self.sources = tuple(found.sources[name] for name in watched if name in found.sources)

        def crew(most: int | None, copies: int) -> Crew:
            executor, count = hire(most)
            stack.callback(executor.shutdown)
            stage = pickle.dumps(Stage(recipe, found.cast, self.sources, copies))
            for _ in range(count):
                executor.submit(warm_up, stage)
            return Crew(executor, count, stage, copies)

        # Several processes would replay the same sequence, and count each scenario many times.
        self.practice = crew(1 if self.seeding is Seeding.SEQUENCE else None, copies)
        alone = pickle.dumps(Stage(recipe, found.cast, self.sources, 1))
        self.judging = self.practice._replace(stage=alone, copies=1)
        if self.seeding is Seeding.ONE_SCENARIO:  # A longer sequence can look like one scenario.
            self.judging = crew(1, 1)

    @property
    def speeds(self) -> tuple[float, float]:
        step = self.survey.step_seconds + _AGENT_SECONDS * len(self.layout.agents)
        training, check = (
            crew.workers / (step + _POLICY_SECONDS / crew.copies)
            for crew in (self.practice, self.judging)
        )
        return training, check


def _scout(
    recipe: Recipe, watched: Sequence[str], timeout: float | None
) -> tuple[Survey, Seeding, int]:
    """In processes of its own, since trying two copies at once may spoil a simulator's globals."""
    with Workers(2, timeout) as scouts:
        found, again = map(result_of, [scouts.submit(survey, recipe, watched) for _ in range(2)])
        kind, seconds = seeding(found.traces, again.traces), None
        if kind is Seeding.SEEDED and found.step_seconds < _WORTH_COPIES:
            trial = scouts.submit(seconds_for_a_copy, recipe, watched, found.traces)
            seconds = trial.result() if trial.exception() is None else None
    if seconds is None:
        return found, kind, 1
    return found, kind, min(_MOST_COPIES, math.ceil(_BUILDING_SECONDS / (seconds + 1e-9)))


def _layout(recipe: Recipe, found: Survey, scope: str | None) -> Layout:
    cast, seen = found.cast, max(found.lengths)
    limits = [limit for limit in (recipe.horizon, found.declared_horizon) if limit]
    longest = min((limit for limit in limits if limit >= seen), default=None)
    room = seen if min(found.lengths) == seen else 2 * seen
    signals = {
        name: SignalInfo(source.components, signal_range(found.ranges, name))
        for name, source in found.sources.items()
    }
    return Layout(
        cast.teams,
        horizon=min(room, longest or room),
        signals=signals,
        state_size=cast.state_size,
        length=round(statistics.mean(found.lengths)),
        longest=longest,
        scope=scope,
        continues=bool(recipe.horizon if recipe.continuing is None else recipe.continuing),
    )
