"""Who reports a signal, and reading it so that a gap is an error and never a zero."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array
from tailbound.envs.foreign import MASK, numbers
from tailbound.envs.python.episode import SCALARS, Episode

_DEEPEST = 5  # levels of an info that are searched for signals


class Source(NamedTuple):
    """Where a signal comes from. A system-wide one has one value, from any of its reporters."""

    name: str
    sizes: dict[Any, int]  # for each agent that reports it, or under None
    system_wide: bool
    single_precision: bool
    nobodys: bool  # whether it is system-wide, or its reporters all give copies of one value
    labels: tuple[Any, ...] = ()  # the keys, if its values are dictionaries of numbers
    final: bool = False  # whether it comes only on an episode's last step

    @property
    def components(self) -> tuple[str, ...]:
        if self.system_wide:
            return tuple(map(str, self.labels or range(max(self.sizes.values()))))
        return tuple(
            f"{agent}.{index}" if size > 1 or self.labels else str(agent)
            for agent, size in self.sizes.items()
            for index in self.labels or range(size)
        )

    def lingering(self, acting: Array, agents: Sequence[Any]) -> Array:
        """Where each component's agent has left, from `acting` as `[time, agent, episode]`."""
        if self.system_wide:
            return np.zeros((len(acting), len(self.components), acting.shape[-1]), bool)
        own = acting[:, [agents.index(a) for a, size in self.sizes.items() for _ in range(size)]]
        return np.logical_or.accumulate(own) & ~own

    def read(self, episode: Episode, values: Array, reported: Array) -> None:
        """Fill in one step's components."""
        reports, start = episode.reports(self.name), 0
        if self.final and not (reports or episode.ending):
            return
        if self.system_wide and len(reports) == 1:
            ((agent, value),) = reports.items()
            values[:], reported[:] = self._numbers(episode, agent, value, len(values)), True
            return
        if len(values) == len(reports) and not (self.system_wide or self.labels):
            own = [reports.get(agent) for agent in self.sizes]
            if len(own) == len(values) and all(map(isinstance, own, repeat(SCALARS))):
                values[:], reported[:] = own, True
                return
        for agent, size in self.sizes.items():
            if agent in reports and not self.system_wide:
                part = slice(start, start + size)
                values[part] = self._numbers(episode, agent, reports.pop(agent), size)
                reported[part] = True
            elif agent not in reports and (agent is None or agent in episode.acted or self.final):
                raise episode.fault(f"the signal '{self.name}'{_of(agent)} is missing")
            start += size
        if reports:
            newcomer = next((agent for agent in reports if agent not in self.sizes), [*reports][-1])
            raise episode.fault(f"{newcomer} began to report the signal '{self.name}'")

    def _numbers(self, episode: Episode, agent: Any, value: Any, size: int) -> Any:
        if size == 1 and not self.labels and isinstance(value, SCALARS):
            return value
        if self.labels:
            if not isinstance(value, Mapping) or value.keys() != set(self.labels):
                raise episode.fault(
                    f"the signal '{self.name}'{_of(agent)} is {value!r:.60}, where it had the keys "
                    f"{list(self.labels)},"
                )
            value = [value[label] for label in self.labels]
        array = numbers(value)
        if array is None or array.size != size:
            found = f"{value!r:.40}" if array is None else f"of shape {array.shape}"
            raise episode.fault(
                f"the signal '{self.name}'{_of(agent)} is {found}, where it had {size} number"
                + "s" * (size > 1)
                + ","
            )
        return array.ravel()


@dataclass
class Sightings:
    """What a few episodes show of one signal."""

    sizes: dict[Any, int] = field(default_factory=dict)
    most_at_once: int = 0
    reports: dict[Any, int] = field(default_factory=dict)  # how many steps each agent reported
    steps: int = 0  # at which anybody did
    kinds: set[Any] = field(default_factory=set)  # the types of its numbers
    fits_single: bool = True  # whether single precision holds every value exactly
    copies: bool = True  # whether all reporters always agreed
    labels: tuple[Any, ...] = ()
    before_the_end: bool = False  # whether it ever came before an episode's last step

    def add(self, reports: dict[Any, Any], last: bool) -> None:
        arrays = {agent: signal_values(value) for agent, value in reports.items()}
        arrays = {agent: a for agent, a in arrays.items() if a is not None and a.size}
        self.most_at_once = max(self.most_at_once, len(arrays))
        self.steps += bool(arrays)
        self.before_the_end |= bool(arrays) and not last
        for agent, array in arrays.items():
            if isinstance(reports[agent], Mapping):
                self.labels = self.labels or tuple(reports[agent])
            self.copies = self.copies and np.array_equal(array, next(iter(arrays.values())))
            self.sizes.setdefault(agent, array.size)
            self.reports[agent] = self.reports.get(agent, 0) + 1
            self.kinds.add(array.dtype.type)
            self.fits_single = self.fits_single and (np.float32(array) == array).all()

    @property
    def single_precision(self) -> bool:
        """A plain 0 among float32 values, as from `max(0, x)`, leaves it so."""
        return np.float32 in self.kinds and bool(self.fits_single)

    @property
    def is_flag(self) -> bool:
        return self.kinds == {np.bool_}

    def source(
        self, name: str, agents: Sequence[Any], steps_acted: dict[Any, int], longest: int
    ) -> Source:
        form = self.labels, longest > 1 and not self.before_the_end
        if None in self.sizes:
            return Source(name, {None: self.sizes[None]}, True, self.single_precision, True, *form)
        # An agent that has not been seen yet is taken to report like the others.
        usual = next(iter(self.sizes.values()))
        sizes = {
            agent: self.sizes.get(agent, usual)
            for agent in agents
            if agent in self.sizes or agent not in steps_acted
        }
        handed_on = len(self.sizes) > 1 and any(
            count < steps_acted.get(agent, 0) for agent, count in self.reports.items()
        )
        system_wide = self.most_at_once == 1 and (len(sizes) == 1 or handed_on)
        return Source(name, sizes, system_wide, self.single_precision, self.copies, *form)


class Seen(NamedTuple):
    size: int
    low: float
    high: float


class Tally(dict[str, Seen]):
    """Of every signal that shows, however irregularly."""

    def add(self, name: str, seen: Seen) -> None:
        old = self.get(name, seen)
        self[name] = Seen(
            max(old.size, seen.size), min(old.low, seen.low), max(old.high, seen.high)
        )

    def look(self, episode: Episode) -> None:
        for name in names_in(episode):
            arrays = [signal_values(value) for value in episode.reports(name).values()]
            values = np.concatenate([[], *(np.ravel(own) for own in arrays if own is not None)])
            if values.size:
                self.add(name, Seen(values.size, np.fmin.reduce(values), np.fmax.reduce(values)))


def names_in(episode: Episode) -> Iterable[str]:
    now = episode.now
    own = (info for agent, info in now.infos.items() if agent in episode.simulator.agents)
    sources = episode.computed, now.shared, *own
    return dict.fromkeys(
        name for source in sources for name in dotted(source, episode.simulator.agents)
    )


def dotted(info: Mapping[Any, Any], agents: set[Any], depth: int = 1) -> Iterator[str]:
    for key, value in info.items():
        if isinstance(key, str) and key != MASK:
            yield key
            if isinstance(value, Mapping) and depth < _DEEPEST and agents.isdisjoint(value):
                yield from (f"{key}.{inner}" for inner in dotted(value, agents, depth + 1))


def signal_values(value: Any) -> Any:
    """As an array, also from a dictionary of single numbers. None for anything else."""
    if not isinstance(value, Mapping):
        return numbers(value)
    array = numbers(list(value.values()))
    return array if array is not None and array.ndim == 1 else None


def _of(agent: Any) -> str:
    return "" if agent is None else f" of {agent}"
