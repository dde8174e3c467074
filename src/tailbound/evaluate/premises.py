"""What the bounds assume, and the words for each assumption that does not hold.

A bound is exact for whole, independent episodes that training never saw. `met` is given only where
all of that has been shown, and a limit's words name whatever they leave out.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel

from tailbound.core.arrays import NDArray
from tailbound.risk.blame import Names
from tailbound.risk.constraints import Constraint
from tailbound.risk.verdicts import Premises


class Scenarios(BaseModel):
    """Of a finite record."""

    checked: int
    seen_in_training: int | None  # None if the environment does not name its scenarios


@dataclass
class Findings:
    """What is known of the premises. A check adds to it."""

    longest: int  # of all episodes so far
    cut: bool  # whether the horizon ended any
    horizon: int
    longest_possible: int | None
    scope: str | None
    own_end: int | None = None  # the later step at which the simulator would have ended
    gaps: set[str] = field(default_factory=set)  # signals that nobody reported at some step
    final: Collection[str] = ()  # signals that are due only on the last step, so have no gaps
    system_wide: Collection[str] = ()  # signals that belong to no agent, though agents report them
    dependence: str | None = None  # why episodes are not independent
    seen: str | None = None  # why the scenarios are not new to the policy, where they should be
    broken_elsewhere: dict[str, str] = field(default_factory=dict)  # by the limit's name
    scenarios: Scenarios | None = None
    firsts: NDArray[Any] | None = None  # one episode of each scenario, if none was trained on
    names: Names = field(default_factory=Names)

    def premises(self, constraint: Constraint) -> Premises:
        limit, covers = constraint.limit, ""
        doubt = self.dependence or self.seen or self.broken_elsewhere.get(constraint.name)
        if self.cut:
            covers += f", in the first {(cut := _steps(self.horizon))}"
            if self.own_end:
                doubt = doubt or (
                    f"episodes are cut after {cut}, and the simulator goes on to step "
                    f"{self.own_end:,}; raise env.horizon, or write env.continuing = false if only "
                    f"the first {cut} should count"
                )
        elif limit.grows_with_length and self.longest > (self.longest_possible or -1):
            covers += f", in episodes of at most {_steps(self.longest)}"
        unreported = self.gaps.difference(self.final)
        if gaps := [name for name in limit.signals if name in unreported]:
            covers += ", while it is reported"
            lost = [name for name in gaps if name in self.system_wide]
            if lost and limit.over != "each":
                doubt = doubt or (
                    f"episodes go on while nobody reports '{lost[0]}'; report it at every step, or "
                    'write over = "each" if it belongs to the agent that reports it'
                )
        if self.dependence:
            return Premises(covers, doubt, independent=False)
        return Premises(covers, doubt, firsts=self.firsts)


def first_of_each(scenarios: NDArray[Any]) -> NDArray[Any]:
    """The first episode of each scenario, in the random order in which they came."""
    return np.sort(np.unique(scenarios, return_index=True)[1])


def _steps(count: int) -> str:
    return f"{count:,} step" + "s" * (count > 1)
