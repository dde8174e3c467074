"""Where a limit's violations lie: in which components, steps and episodes."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from tailbound.core.arrays import Float, NDArray, tree_map
from tailbound.core.signals import Signal
from tailbound.risk.constraints import Constraint
from tailbound.risk.samples import Samples, by_component

_MOST_TRACED = 2_000  # episodes with violations, which are taken apart step by step
MOST_NAMED = 3  # of each sort


type Part = tuple[str, str]  # a signal, and the label of a component if it has several


class Share(BaseModel):
    name: str
    share: float  # of the violations


class WorstEpisode(BaseModel):
    seed: int | str  # or its name in a log
    scenario: str | None
    violations: int  # samples over the line
    value: float  # of its worst sample
    component: str | None  # where that is furthest over the line, and when
    step: str | None


class Why(BaseModel):
    """The largest shares come first."""

    components: list[Share]
    steps: list[Share]
    scenarios: list[Share]
    worst_episodes: list[WorstEpisode]


class Names(NamedTuple):
    """What to call a check's episodes, given their numbers."""

    seed: Callable[[int], int | str] = int
    scenario: Callable[[int], str | None] = lambda number: None
    keys: NDArray[Any] | None = None  # for each episode, of its scenario
    clock: tuple[str, float] = ("step", 1)
    nouns: Mapping[str, str] = {}  # for each signal's components

    def component(self, part: Part, among_signals: bool) -> str:
        signal, label = part
        if noun := self.nouns.get(signal, signal * label.isdecimal()):
            return f"{noun} {label}".strip()
        return f"{signal} {label}".strip() if among_signals else label

    def step(self, index: int) -> str:
        return f"{self.clock[0]} {int(index * self.clock[1] + 1e-9)}"


class Ranked(NamedTuple):
    harm: float  # for a chance its violations, and else their summed distance from the line
    excess: float  # of the worst sample, over its line
    violations: int
    number: int
    value: float
    place: tuple[Part, int] | None  # a component and a step


class Blame:
    """It takes a check in chunks, and keeps a fixed amount for each row of its limit."""

    def __init__(self, constraint: Constraint, named: int) -> None:
        self.constraint, rows = constraint, range(len(constraint.components))
        self.worst: list[list[Ranked]] = [[] for _ in rows]
        self._components = [Counter[Part]() for _ in rows]
        self._steps = [Counter[int]() for _ in rows]
        self._room, self._named = _MOST_TRACED, named

    def add(self, signals: Mapping[str, Signal], samples: Samples, first: int) -> None:
        """`samples` are the counted ones, of episodes that are numbered from `first`."""
        sides, broken = self.constraint.limit.sides, self.constraint.violations(samples)
        counts = np.sum(broken, 0)
        if (traced := np.flatnonzero(counts.any(0))[: self._room]).size:
            self._room -= len(traced)
            for row, label, _, weights in self._parts(signals, broken, traced):
                self._components[row][label] += weights.sum()
                self._steps[row].update(dict(enumerate(weights.sum(1).tolist())))

        highest = np.max(samples.values, 1, where=samples.known, initial=-np.inf)
        excess = highest - np.array([side.line for side in sides])[:, None, None]
        harms = counts
        if self.constraint.limit.kind != "chance":
            harms = np.sum((samples.values[0] - sides[0].line) * broken, 0)
        for row, worst in enumerate(self.worst):
            heights = excess[:, row].max(0)
            for n in np.lexsort((heights, harms[row]))[::-1][: self._named].tolist():
                rank = float(harms[row, n]), float(heights[n])
                if np.isfinite(heights[n]) and (len(worst) < self._named or rank > worst[-1][:2]):
                    side = int(excess[:, row, n].argmax())
                    value = sides[side].sign * float(highest[side, row, n])
                    place = self._furthest(signals, broken, row, n)
                    worst.append(Ranked(*rank, int(counts[row, n]), first + n, value, place))
                    worst[:] = sorted(worst, key=lambda own: own[:2], reverse=True)[: self._named]

    def _furthest(self, signals: Any, broken: Any, row: int, episode: int) -> Any:
        found = [
            (excess[step, 0], label, step)
            for own, label, excess, weights in self._parts(
                signals, broken, np.array([episode]), row
            )
            if weights.any()
            for step in [int(np.where(weights > 0, excess, -np.inf).argmax())]
        ]
        return max(found)[1:] if found else None

    def _parts(
        self,
        signals: Mapping[str, Signal],
        broken: Any,
        episodes: NDArray[Any],
        only: int | None = None,
    ) -> list[tuple[int, Part, Any, Float[NDArray[Any], "time episode"]]]:
        """For each side and component: its row, its label, its excess and its part in violations.

        A component has a part where it is over the line itself, or in a sum by what it adds.
        """
        limit, parts = self.constraint.limit, []
        chosen = {n: tree_map(lambda a: a[..., episodes], signals[n]) for n in limit.signals}
        for side in limit.thresholds:
            values, known = by_component(limit, side, chosen)
            labels = self.constraint.signals[side.event.signal].components
            if limit.per == "episode_end":
                known = known & (known[::-1].cumsum(0)[::-1] == 1)
            if limit.per == "episode_sum" or (limit.over == "sum" and len(labels) > 1):
                weights = values - np.min(values, where=known, initial=0)
            else:
                wanted = limit.kind == "chance" and limit.sign < 0
                weights = values >= side.line if wanted else values > side.line
            weights = 1.0 * weights * known * broken[..., episodes]
            for index, label in enumerate(labels):
                row = index if len(self.worst) > 1 else 0
                name = side.event.signal, label * (len(labels) > 1)
                if only in (None, row):
                    parts.append((row, name, values[:, index] - side.line, weights[:, index]))
        return parts

    def why(self, row: int, samples: Samples, names: Names) -> Why:
        """`samples` are this row's, of the check's first episodes."""
        steps, scenarios = Counter[str](), Counter[int]()
        for step, weight in self._steps[row].items():
            steps[names.step(step)] += weight
        if names.keys is not None:
            counts = self.constraint.violations(samples).sum((0, 1))
            _, firsts, groups = np.unique(names.keys[: len(counts)], True, True)
            scenarios.update(
                dict(zip(firsts.tolist(), np.bincount(groups, counts).tolist(), strict=True))
            )
        several = len(self._components[row]) > 1
        part = partial(names.component, among_signals=bool(self.constraint.limit.any_of))
        return Why(
            components=_largest(self._components[row], part) if several else [],
            steps=_largest(steps, str),
            scenarios=_largest(scenarios, names.scenario),
            worst_episodes=[
                WorstEpisode(
                    seed=names.seed(number),
                    scenario=names.scenario(number),
                    violations=violations,
                    value=value,
                    component=part(place[0]) if place and several else None,
                    step=place and names.step(place[1]),
                )
                for _, _, violations, number, value, place in self.worst[row]
            ],
        )


def _largest(weights: Counter[Any], name: Callable[[Any], Any]) -> list[Share]:
    total, top = weights.total(), weights.most_common(MOST_NAMED)
    return [Share(name=name(key), share=weight / total) for key, weight in top if weight > 0]
