"""The episodes that one reset of a batched simulator starts: seeded, watched and cut."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from tailbound.core.arrays import NDArray
from tailbound.core.errors import RunError
from tailbound.envs.batched.columns import Column, Columns, Flags, where
from tailbound.envs.foreign import MASK
from tailbound.envs.python.episode import ABSENT, LONGEST_UNSTATED, Play, never_ending, within
from tailbound.envs.python.factory import EnvInstance
from tailbound.envs.python.observing import AgentSpec
from tailbound.envs.python.signals import Seen, Source, Tally, dotted
from tailbound.workers import worker


class Round(Play):
    """Only `live` copies count. The others are stepped too, and whatever they give is dropped."""

    def __init__(self, simulator: EnvInstance, seed: int) -> None:
        super().__init__(simulator, seed)
        assert simulator.batch is not None
        self.batch, self.size = simulator.batch, simulator.batch.size
        self.seen = self.call("the simulator's reset", self.batch.reset, seed)
        self.computed: Columns = {}
        self.live: Flags = np.ones(self.size, bool)
        self.ages = np.zeros(self.size, int)  # the steps of each copy's episode

    @property
    def place(self) -> str:
        return f" at step {self.steps} of the batch with seed {self.seed}"

    def step(self, actions: dict[Any, Any]) -> None:
        """Afterwards `seen` shows the step itself, until `carry_on` or `restart` is called."""
        if time.monotonic() > worker.pulse.due:
            worker.pulse.beat(None, self.steps)
        config, signals = self.simulator.config, self.simulator.signals
        last = self.last = self.call(
            "the simulator", self.batch.step, self.simulator.native(actions)
        )
        if signals:
            self.computed = self.call("env.signals", self.batch.compute, signals, last)
        self.seen, self.ages = last.seen, self.ages + 1
        self.cut = ~last.ended & (self.ages == config.horizon)
        self.ending = last.ended | self.cut
        outlasting = last.truncated & ~last.terminated & bool(config.continuing)
        self.going_on = outlasting | (self.cut & (config.continuing is not False))
        if config.horizon is None and self.ages[self.live].max() > LONGEST_UNSTATED:
            raise never_ending(LONGEST_UNSTATED + 1)

    def carry_on(self) -> None:
        """The copies that ended count no more."""
        self.live, self.steps = self.live & ~self.ending, self.steps + 1
        if self.live.any():
            self.seen = self.call("the simulator's reset", self.batch.carry_on, self.last)

    def restart(self, copies: Flags, seed: int) -> None:
        """These copies, and all that ended, begin a new episode that counts."""
        self.seen, copies = self.last.moved_on or self.seen, copies | self.ending
        self.ages, self.steps = np.where(copies, 0, self.ages), self.steps + 1
        if self.batch.resets_in_step:
            copies = copies & ~self.last.ended
        if copies.any():
            self.seen = self.call(
                "the simulator's reset", self.batch.restart, self.seen, copies, seed
            )

    def with_mask(self, agent: Any, agent_spec: AgentSpec) -> Any:
        seen = self.seen.observations[agent]
        if not agent_spec.info_mask:
            return seen
        mask = self.seen.mask(agent)
        everything = np.ones((self.size, agent_spec.team.actions.outputs), bool)
        return {"observation": seen, MASK: everything if mask is None else mask}

    def observe(self, agent: Any, agent_spec: AgentSpec) -> tuple[Any, Any]:
        """The inputs and the mask, as `[copy, feature]`."""
        try:
            inputs, mask, batch = agent_spec.team.read(self.with_mask(agent, agent_spec))
            if batch != (self.size,):
                raise ValueError(f"has no axis for the {self.size} copies")
        except (TypeError, ValueError) as error:
            raise self.fault(f"the observation of {agent} {error}") from None
        if not (finite := np.isfinite(inputs)).all():
            self._require(finite.all(1), self.live, f"the observation of {agent} is not finite")
            inputs = np.where(finite, inputs, 0)
        return inputs, mask

    def rewards(self, agent: Any) -> NDArray[Any]:
        rewards = self.last.rewards[agent]
        if rewards.size != self.size:
            raise self.fault(f"the rewards of {agent} have the shape {rewards.shape}")
        return np.where(self.live, rewards.ravel(), 0)

    def reports(self, signal: str) -> dict[Any, Any]:
        """As an `Episode`'s, with a `Column`, or a dictionary of them, for each value."""
        if (value := within(self.computed, signal)) is not ABSENT:
            by_agent = isinstance(value, Mapping) and not value.keys().isdisjoint(self.batch.agents)
            return dict(value) if by_agent else {None: value}
        found = {agent: within(info, signal) for agent, info in self.seen.infos.items()}
        return {agent: value for agent, value in found.items() if value is not ABSENT}

    def show(self, tally: Tally) -> None:
        sources = self.computed, *self.seen.infos.values()
        for name in {name: None for own in sources for name in dotted(own, set(self.batch.agents))}:
            columns = self.numbers(name)
            values = np.concatenate(
                [[], *(c.values[c.present & self.live].ravel() for c in columns)]
            )
            if values.size:
                size = sum(column.values[0].size for column in columns)
                tally.add(name, Seen(size, np.fmin.reduce(values), np.fmax.reduce(values)))

    def numbers(self, signal: str) -> list[Column]:
        """Whatever is reported under that name, and is numbers."""
        reports = self.reports(signal).values()
        found = [c for own in reports for c in (own.values() if isinstance(own, dict) else [own])]
        return [c for c in found if isinstance(c, Column) and not c.values.dtype.hasobject]

    def read(self, source: Source) -> tuple[NDArray[Any], NDArray[Any]]:
        """The values and where they were reported, as `[copy, component]`."""
        reports, parts = self.reports(source.name), []
        due = self.live & self.ending if source.final else self.live
        for agent, size in source.sizes.items():
            given = reports.get(agent)
            own = [(given or {}).get(k) for k in source.labels] if source.labels else [given]
            for column in own:
                parts.append(self._numbers(source, column, size // len(own), due))
        values, reported = zip(*parts, strict=True)
        return np.hstack(values), np.hstack(reported)

    def _numbers(self, source: Source, column: Any, size: int, due: Flags) -> tuple[Any, Any]:
        if not isinstance(column, Column):
            column = Column(np.zeros((self.size, size)), np.zeros(self.size, bool))
        self._require(column.present, due, f"the signal '{source.name}' is missing")
        if column.values.dtype.hasobject or column.values.size != self.size * size:
            raise self.fault(
                f"the signal '{source.name}' is no longer {size} number(s) for each copy"
            )
        counted = column.present & self.live
        values = where(counted, column.values.reshape(-1, size), np.zeros((self.size, size)))
        return values, np.repeat(counted[:, None], size, 1)

    def _require(self, sound: Any, due: Flags, problem: str) -> None:
        if (wrong := due & ~sound).any():
            raise RunError(f"{problem} in copy {wrong.argmax()}{self.place}.")
