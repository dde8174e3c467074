"""The `[train]` table, and the plan that it leads to on a given simulator."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from tailbound.errors import InputError
from tailbound.policy.stored import TeamLayout
from tailbound.tables import Count, Number, Positive, Table, Whole

DEFAULT_STEPS = 6_000_000
LARGEST_SEPARATE_TEAM = 4
_FEWEST_BATCHES = 300  # in a default run, however long the episodes
_SMALLEST_RUN = 8  # batches


class TrainSettings(Table):
    """`docs/training.md` explains each key. Those left as None are chosen for the simulator."""

    steps: Annotated[Count, Field(le=10**13)] | None = None
    algorithm: Literal["mappo", "maa2c"] = "mappo"
    critic: Literal["structured", "augmented", "generic"] = "structured"
    dual: Literal["damped", "plain"] = "damped"
    dual_step: Positive | None = None
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    weights: Literal["shared", "separate"] | None = None
    hidden: Annotated[tuple[Annotated[Count, Field(le=4096)], ...], Field(min_length=1)] = (64, 64)
    batch_episodes: Count | None = None
    epochs: Count | None = None
    minibatches: Count | None = None
    learning_rate: Positive | None = None
    entropy: Annotated[Number, Field(ge=0)] | None = None


class Gains(NamedTuple):
    """The numeric settings. They are traced, so that changing one compiles nothing."""

    learning_rate: float
    entropy: float
    trace: float  # GAE's λ for the policy
    critic_trace: float
    integral: float
    proportional: float
    dual_step: float  # in the user's units; 0 for one that needs no units
    critic_rate: float = 2.5e-3
    clip: float = 0.2
    momentum: float = 0.8
    entropy_power: float = 2.0
    rate_power: float = 1.3
    dual_power: float = 0.3
    floor: float = 0.3
    smooth: float = 0.5
    start: float = 0.7


class Plan(NamedTuple):
    settings: TrainSettings  # with every choice made
    steps: int
    batch: int
    epochs: int
    minibatches: int
    selection_episodes: int  # for each candidate
    selection_steps: int  # kept back for all of them
    gains: Gains


CANDIDATES = 3


def make_plan(settings: TrainSettings, horizon: int, teams: Sequence[TeamLayout], devices: int) -> Plan:
    largest_team = max(len(team.agents) for team in teams)
    on_policy = settings.algorithm == "maa2c"
    steps = settings.steps or max(DEFAULT_STEPS, _FEWEST_BATCHES * 32 * horizon)
    episodes = steps // horizon
    minibatches = settings.minibatches or (1 if on_policy else 2)
    wanted = settings.batch_episodes or min(max(episodes**0.5 / 2, 8), max(32, 12_800 / horizon))
    unit = devices * minibatches
    batch = max(1, round(wanted / unit)) * unit
    if episodes < _SMALLEST_RUN * batch:
        raise InputError(
            f"train.steps = {steps:,} is too few for episodes of {horizon:,} steps; "
            f"give at least {_SMALLEST_RUN * batch * horizon:,}."
        )
    updates = episodes / batch
    epochs = settings.epochs or (1 if on_policy else min(8, math.ceil(3000 / updates / minibatches)))
    selection = max(1, round(episodes * 0.15 / CANDIDATES))
    learning_rate = settings.learning_rate or 5e-3
    entropy = 0.015 if settings.entropy is None else settings.entropy
    gains = Gains(
        learning_rate,
        entropy,
        trace=max(0.0, 1 - 1.5 / math.sqrt(horizon)),
        critic_trace=max(0.5, 1 - 5 / horizon),
        integral=min(0.3, 2 / math.sqrt(updates)),
        proportional=1.3,
        dual_step=settings.dual_step or 0.0,
    )
    chosen = {
        "steps": steps,
        "weights": settings.weights
        or ("separate" if largest_team <= LARGEST_SEPARATE_TEAM else "shared"),
        "batch_episodes": batch,
        "epochs": epochs,
        "minibatches": minibatches,
        "learning_rate": learning_rate,
        "entropy": entropy,
    }
    return Plan(settings.model_copy(update=chosen), steps, batch, epochs, minibatches, selection, selection * CANDIDATES * horizon, gains)
