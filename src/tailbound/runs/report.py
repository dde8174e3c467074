"""What a run or a check found."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from tailbound.risk.verdicts import LimitResult, Verdict


class CheckRecord(BaseModel):
    number: int
    episodes: int
    confidence: float
    error_for_each_bound: float
    env: str | None
    options: dict[str, Any]


class Report(BaseModel):
    """`docs/results.md` describes each field."""

    format: int = 1
    verdict: Verdict
    env_steps: int  # spent on training and choosing; 0 in a later check
    limits: list[LimitResult]
    returns: dict[str, float]
    check: CheckRecord
    seconds: dict[str, float]
    folder: Path = Field(default=Path(), exclude=True)
