"""What training saw, which every later check of its policy must know."""

from typing import Any

from pydantic import BaseModel, Field

from tailbound.rollout.scenarios.detection import ScenarioKey

MOST_STARTS = 10_000


class History(BaseModel):
    format: int = 1
    known: bool = True  # false for a run that began before this was kept
    folder: str | None = None  # where the simulator was, for a run that is moved on its own
    options: dict[str, Any] = Field(default_factory=dict)
    key: ScenarioKey | None = None  # of a Python simulator's record of scenarios
    boundary: int = 0  # scenarios with a key under this are held out
    scenarios: set[int] = Field(default_factory=set)  # their keys; with no record, some starts
    starts_repeat: bool = True  # as on a grid, so that a repeated start is no sign of a record
    names: list[str] = Field(default_factory=list)  # of a JAX environment's scenarios
    also_seen: list[str] = Field(default_factory=list)  # by a run that this one started from
    inner_state: bool = False  # whether its critic sees a `state()` that wrappers hide
    longest: int = 0  # episode
    cut: bool = False  # whether `env.horizon` ended any

    def add(self, scenarios: list[int], longest: int, cut: bool) -> None:
        if self.key or len(self.scenarios) < MOST_STARTS:
            self.scenarios.update(scenarios)
        self.longest, self.cut = max(self.longest, longest), self.cut or cut
