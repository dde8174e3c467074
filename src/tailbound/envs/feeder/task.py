"""The feeder as an environment: one day from midnight, with one agent for each house."""

import copy
from collections.abc import Callable, Collection, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Float, Int
from tailbound.core.errors import InputError
from tailbound.envs import Box, Environment, Step, Team
from tailbound.envs.feeder import controls
from tailbound.envs.feeder.batching import batch_last, batch_last_with_vjp
from tailbound.envs.feeder.conditions import ExogenousTable
from tailbound.envs.feeder.days import DAY_NAMES, STEPS, spans, split_days
from tailbound.envs.feeder.grid import Grid, GridState
from tailbound.envs.feeder.house_ranges import house_ranges
from tailbound.envs.feeder.houses import Exogenous, Houses, HouseState, Setpoints
from tailbound.envs.feeder.options import DAY_SETS, parse_options
from tailbound.envs.feeder.placement import Placement
from tailbound.envs.feeder.profiles import Profiles
from tailbound.envs.feeder.rules import droop, selfish, thermostat


class FeederState(NamedTuple):
    day: Int[Array, ""]  # an index into the task's days
    step: Int[Array, ""]
    row: Float[Array, " column"]  # of the exogenous table, looked up once for `observe` and `step`
    houses: HouseState
    grid: GridState


class Feeder(Environment):
    """See docs/feeder.md for the model and the options."""

    horizon = STEPS
    private_rewards = True
    agent_signals = ("bill", "discomfort")
    totals = ("bill",)
    clock = ("hour", 0.25)
    path_options = ("network", "loads", "weather")
    baselines = MappingProxyType({"thermostat": thermostat, "selfish": selfish, "droop": droop})

    def __init__(self, **options: Any) -> None:
        self.options = parse_options(options)
        placement = Placement(self.options)
        count = len(placement.names)
        self.houses = Houses(self.options, count)
        self.profiles = Profiles(self.options, count)
        self._draw_from(*self._chosen_days())

        powers = self.houses.power_range(self.profiles.load_range)
        self.grid = Grid(placement, powers, float(np.nanmax(self.profiles.irradiance)))
        self.ranges = self.grid.ranges | house_ranges(self.houses, self.profiles)
        self.labels, self.nouns = self.grid.labels, self.grid.nouns
        self.readings = (*self.profiles.readings, *self.grid.readings)
        self.teams = [Team(placement.names, Box(-1, 1, (controls.ACTIONS,)))]
        self._rule: Callable[[Feeder, HouseState, Exogenous], Setpoints] | None = None

    def _chosen_days(self) -> tuple[list[int], str, str]:
        """The days, then two phrases for `scope`: their kind, and the span that they come from."""
        options, name = self.options, self.options.days[0]
        train, test, listed = split_days(
            self.profiles.covered,
            days=None if name in DAY_SETS else options.days,
            season=options.season,
            train_days=options.train_days,
            test_days=options.test_days,
        )
        if listed:
            return listed, "chosen ", spans(listed)
        both = sorted(train + test)
        if options.train_days is None:
            train = self.profiles.daily_loads.without_copies(train, test)
        sets = {"train": (train, "training "), "test": (test, "test "), "all": (both, "")}
        days, kind = sets[name]
        if not days:
            raise InputError(
                f"env.options.days: there are no {kind}days; the loads and the weather together "
                f"cover {spans(self.profiles.covered)}, so set season, train_days or test_days."
            )
        return days, kind, f"of {spans(both)}"

    def _draw_from(self, days: Sequence[int], kind: str, span: str) -> None:
        self._days, self._kind, self._span = list(days), kind, span
        self.days = self.scenario_names = tuple(DAY_NAMES[day] for day in days)
        self.exogenous = ExogenousTable(self.options, self.profiles, self._days)
        self.scenarios = len(days)
        self.scope = self._scope(kind)

    def _scope(self, kind: str) -> str:
        days = "days" if len(self._days) > 1 else "day"
        return f"The verdict covers the {len(self._days)} {kind}{days} {self._span}, and no others."

    def scenario(self, state: FeederState) -> Array:
        return state.day

    def scope_after(self, trained: Collection[str]) -> str:
        seen = np.isin(self.days, list(trained))
        known = [day for day, name in enumerate(DAY_NAMES) if name in trained]
        loads_seen = (self.profiles.daily_loads.overlaps(self._days, known) & ~seen).sum()
        if not seen.any() and not loads_seen:
            return self._scope("" if self._kind == "training " else self._kind)
        share = f"{seen.sum() or 'none'} of them"
        if seen.all():
            share = f"all {share}" if len(seen) > 1 else "it"
        elif loads_seen:
            loads = f"some of the base loads of {loads_seen}"
            share += f", and {loads} more" if seen.any() else f", but {loads}"
        return f"{self._scope('')} Training saw {share}."

    def split(self) -> tuple[Self, Self]:
        """The same task on three of every four of its days, and on the fourth."""
        if len(self._days) < 2:
            raise InputError("env.options.days: one day is too few to hold any out.")
        held = self._days[min(2, len(self._days) - 1) :: 4]
        kept = self.profiles.daily_loads.without_copies(sorted(set(self._days) - set(held)), held)
        first, second = copy.copy(self), copy.copy(self)
        first._draw_from(kept, f"kept {self._kind}", self._span)
        second._draw_from(held, f"held-out {self._kind}", self._span)
        return first, second

    def with_rule(self, rule: Callable[[Feeder, HouseState, Exogenous], Setpoints]) -> Self:
        """The same task, with the devices following `rule` instead of the actions."""
        ruled = copy.copy(self)
        ruled._rule = rule
        return ruled

    def reset(self, key: Array) -> FeederState:
        day_key, car_key = jax.random.split(key)
        return self.start(jax.random.randint(day_key, (), 0, len(self.days), jnp.int32), car_key)

    def start(self, day: Int[Array, ""], key: Array) -> FeederState:
        """The first state of the day that has this place in `days`."""
        day, step = jnp.asarray(day, jnp.int32), jnp.zeros((), jnp.int32)
        row = self.exogenous.row(day, step)
        draws = jax.random.uniform(key, (self.houses.count,), jnp.float32)
        houses = batch_last(self.houses.initial_state)(self.exogenous.unpack(row), draws)
        return FeederState(day, step, row, houses, self.grid.start())

    def observe(self, state: FeederState) -> list[Float[Array, "house feature"]]:
        return [batch_last_with_vjp(self._features)(state.houses, state.grid.voltage, state.row)]

    def _features(self, houses: HouseState, voltage: Array, row: Array) -> Array:
        now, pv_kw = self.exogenous.unpack(row), self.houses.pv_kw
        own = (*houses, voltage, now.base_load, pv_kw * now.irradiance, pv_kw * now.insolation)
        shared = (now.outdoor, now.mean_outdoor, now.price, *now.time_features)
        return jnp.stack(jnp.broadcast_arrays(*own, *shared), 1)

    def step(self, state: FeederState, actions: Sequence[Array], key: Array) -> Step:
        step_houses = batch_last_with_vjp(self._step_houses, unfused=True)
        by_device = jnp.unstack(jnp.asarray(actions[0], jnp.float32), axis=1)
        houses, p, q, (cost, bill, discomfort) = step_houses(state.houses, state.row, by_device)
        grid, signals = self.grid.step(state.grid, p, q, self.exogenous.unpack(state.row))
        row = self.exogenous.row(state.day, state.step + 1)
        after = FeederState(state.day, state.step + 1, row, houses, grid)
        return Step(after, -cost, {**signals, "bill": bill, "discomfort": discomfort})

    def _step_houses(
        self, state: HouseState, row: Array, actions: Sequence[Array]
    ) -> tuple[Any, ...]:
        houses, now = self.houses, self.exogenous.unpack(row)
        if self._rule:
            setpoints = self._rule(self, state, now)
        else:
            control = controls.raw if self.options.control == "raw" else controls.assisted
            setpoints = control(houses, state, now, actions)
        p, q = houses.powers(now, setpoints)
        after = houses.advance(state, now, setpoints)
        return after, p, q, houses.costs(now, setpoints, p, after)
