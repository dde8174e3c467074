"""From a log's rows to whole episodes. No step may be missing, or come twice."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from tailbound.core.arrays import Int, NDArray, occurrence
from tailbound.core.errors import InputError
from tailbound.core.signals import Signal, SignalInfo
from tailbound.rollout.logs import cells
from tailbound.rollout.logs.tables import (
    AGENT,
    EPISODE,
    MOST_CELLS,
    REWARD,
    STEP,
    LogTable,
    read_table,
)
from tailbound.rollout.trajectories import Outcomes

type Places = Int[NDArray[Any], " row"]


class Log(NamedTuple):
    outcomes: Outcomes  # with episodes in the order in which they first come
    signals: dict[str, SignalInfo]
    agents: list[str]  # none if it has no rewards
    members: Sequence[str]  # in the column of agents, if it has one
    names: Any  # of the episodes, as an Arrow array
    table: LogTable
    first_rows: Places  # of each episode
    places: tuple[Places, Places, Places]  # of each row: its step, agent and episode


def read_log(source: Any, signals: Sequence[str]) -> Log:
    table = read_table(source, signals)
    readers: dict[str, Any] = {EPISODE: cells.names, AGENT: cells.names, STEP: cells.times}
    parsed = {name: readers.get(name, cells.numbers)(table, name) for name in table.columns}
    (episode, names), agents = parsed[EPISODE], ["agent_0"]
    agent = np.zeros_like(episode)
    if by_agent := AGENT in table.columns:
        agent, found = parsed[AGENT]
        # A list of thresholds follows this order, so it must not depend on the order of the rows.
        given = [normalize("NFC", str(own)) for own in found.to_pylist()]
        agents = sorted(dict.fromkeys(given), key=_naturally)
        rank = {name: place for place, name in enumerate(agents)}
        agent = np.array([rank[name] for name in given], np.int32)[agent]
    rows = _Rows(table, episode, agent, names, agents if by_agent else [])
    step = rows.steps(parsed.get(STEP))
    shape = int(step.max()) + 1, len(agents), len(names)
    if np.prod(shape, dtype=float) * len(table.columns) > 2 * MOST_CELLS:
        raise InputError(
            f"{table.name} is too large, with its {shape[2]:,} episodes padded to the longest, of "
            f"{shape[0]:,} steps; cut that one into shorter episodes."
        )
    acting = np.zeros(shape, bool)
    acting[step, agent, episode] = True
    rows.require_no_pause(acting.any(1))

    def dense(signal: str) -> tuple[Signal, SignalInfo]:
        parts = table.parts(signal)
        columns = [parsed[part] for part in parts]
        single = all(own.dtype in (np.float32, np.bool_) for own in columns)
        values = np.zeros((shape[0], len(agents), len(parts), shape[2]), "f4" if single else "f8")
        for index, column in enumerate(columns):
            values[step, agent, index, episode] = column
        inner = [part.removeprefix(f"{signal}.") for part in parts if part != signal] or [""]
        outer = agents if by_agent else [""]
        labels = tuple(".".join(filter(None, (a, b))) or "0" for a in outer for b in inner)
        info = (
            SignalInfo(labels, (0, 1))
            if all(c.dtype == bool for c in columns)
            else SignalInfo(labels)
        )
        return Signal(values.reshape(shape[0], -1, shape[2]), acting.repeat(len(parts), 1)), info

    read = {name: dense(name) for name in signals}
    rewards, earners = np.broadcast_to(np.float32(0), shape), list[str]()
    if table.parts(REWARD):
        (rewards, *_), (labels, _) = dense(REWARD)  # type: ignore[assignment]
        earners = agents if labels == ("0",) else list(labels)
    outcomes = Outcomes(rewards, acting, {name: own for name, (own, _) in read.items()})
    infos = {name: own for name, (_, own) in read.items()}
    return Log(
        outcomes, infos, earners, rows.agents, names, table, rows.firsts, (step, agent, episode)
    )


def _naturally(name: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,18})", name))]


class _Rows:
    def __init__(
        self, table: LogTable, episode: Places, agent: Places, names: Any, agents: Sequence[str]
    ) -> None:
        self.table, self.episode, self.agent, self.names, self.agents = (
            table,
            episode,
            agent,
            names,
            agents,
        )
        # Episodes are numbered as they first come.
        self.firsts = np.flatnonzero(np.diff(np.maximum.accumulate(episode), prepend=-1))
        self.series = episode.astype(np.int64) * max(len(agents), 1) + agent

    def _whose(self, row: int) -> str:
        agent = f" of {self.agents[self.agent[row]]}" if self.agents else ""
        return f"episode {self.names[self.episode[row]].as_py()}{agent}"

    def _step(self, row: int) -> str:
        return str(self.table.columns[STEP][row].as_py())

    def steps(self, times: NDArray[Any] | None) -> Places:
        """Counted from each episode's start. With no column for them, rows are in order."""
        if times is None:
            return occurrence(self.series)
        starts = times[self.firsts]
        np.minimum.at(starts, self.episode, times)
        elapsed = times - starts[self.episode]
        exact = elapsed / (np.min(elapsed, where=elapsed > 0, initial=elapsed.max()) or 1)
        steps = np.rint(exact := np.minimum(exact, 2**31, out=exact)).astype(np.int64)
        for row in np.flatnonzero(abs(exact - steps) > 0.1)[:1].tolist():
            raise self.table.error(
                row, f"step {self._step(row)} is off the even spacing of the others"
            )
        self._require_each_once(steps)
        self._require_one_start(starts, times)
        return steps

    def _require_each_once(self, steps: Places) -> None:
        keys = self.series * (int(steps.max()) + 2) + steps
        order = np.argsort(keys, stable=True)
        gaps = np.diff(keys[order])
        odd = np.flatnonzero(gaps != 1)
        faults = odd[self.series[order[odd]] == self.series[order[odd + 1]]]
        for place in faults[np.argsort(order[faults + 1])][:1].tolist():
            before, row = order[place : place + 2].tolist()
            if gaps[place] == 0:
                problem = f"repeats step {self._step(row)}, which {self.table.place(before)} has"
            else:
                problem = f"goes from step {self._step(before)} to {self._step(row)}"
                problem += ", and gaps are never filled"
            raise self.table.error(row, f"{self._whose(row)} {problem}")

    def _require_one_start(self, starts: NDArray[Any], times: NDArray[Any]) -> None:
        """If most episodes share their first step, one that begins later has lost some."""
        late = np.flatnonzero(starts > (usual := np.median(starts)))
        if late.size and np.mean(starts == usual) > 0.5:
            row = int(np.argmax((self.episode == late[0]) & (times == starts[late[0]])))
            problem = (
                f"begins at step {self._step(row)}, later than most, and gaps are never filled"
            )
            raise self.table.error(row, f"{self._whose(row)} {problem}")

    def require_no_pause(self, running: Any) -> None:
        for episode in np.flatnonzero((running[1:] & ~running[:-1]).any(0))[:1].tolist():
            name = self.names[episode].as_py()
            raise self.table.error(
                self.firsts[episode], f"episode {name} has steps with no agent's row"
            )
