"""The `[train]` table, and the plan that it leads to on a given simulator."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from tailbound.errors import InputError
from tailbound.policy.stored import TeamLayout
from tailbound.tables import Count, Number, Positive, Table, Whole

CANDIDATES = 3  # policies that are tried on the selection episodes

_SELECTION_SHARE = 0.12  # of the steps
_USUAL_STEPS = 10_000_000
_USUAL_EPISODES = (10_000, 1_000_000)
_USUAL_GRADIENT_STEPS = 3_000  # a shorter run reuses its samples to get as many
_LARGEST_SEPARATE_TEAM = 4
_FEWEST_BATCHES = 4
_LARGEST_BATCH = 1_000_000_000  # numbers


class TrainSettings(Table):
    """`docs/training.md` explains each key. Those left as None are chosen for the simulator."""

    steps: Annotated[Count, Field(le=10**13)] | None = None
    algorithm: Literal["mappo", "maa2c"] = "mappo"
    critic: Literal["structured", "augmented", "generic"] = "structured"
    dual: Literal["damped", "plain"] = "damped"
    dual_step: Positive | None = None
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    weights: Literal["shared", "separate"] | None = None
    hidden: Annotated[
        tuple[Annotated[Count, Field(le=4096)], ...], Field(min_length=1, max_length=16)
    ] = (64, 64)
    batch_episodes: Count | None = None
    epochs: Annotated[Count, Field(le=1000)] | None = None
    minibatches: Count | None = None
    learning_rate: Positive = 5e-3
    entropy: Annotated[Number, Field(ge=0)] = 0.01

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.dual_step and self.dual != "plain":
            raise ValueError('dual_step belongs to dual = "plain".')
        if self.algorithm == "maa2c" and (self.epochs or 1) * (self.minibatches or 1) > 1:
            raise ValueError('"maa2c" takes one step for each batch; use "mappo" for more.')
        return self


class Gains(NamedTuple):
    """The numeric settings. They are traced, so that changing one compiles nothing."""

    learning_rate: float
    entropy: float
    reach: float  # how many steps an advantage looks ahead, once the critic is trained
    critic_reach: float
    integral: float
    dual_step: float  # in the user's units; 0 for one that needs no units
    proportional: float = 1.6
    critic_rate: float = 4e-3
    clip: float = 0.2


class Plan(NamedTuple):
    settings: TrainSettings  # with every choice made
    steps: int
    batch: int
    epochs: int
    minibatches: int
    devices: int  # that share a batch
    selection_episodes: int  # for each candidate
    selection_steps: int  # kept back for all of them
    gains: Gains


def make_plan(
    settings: TrainSettings, horizon: int, teams: Sequence[TeamLayout], devices: int
) -> Plan:
    fewest, most = _USUAL_EPISODES
    steps = settings.steps or min(max(_USUAL_STEPS, fewest * horizon), most * horizon)
    episodes = steps // horizon
    batch, minibatches, devices = _batching(settings, horizon, episodes, devices)
    if episodes < _FEWEST_BATCHES * batch + CANDIDATES:
        raise InputError(
            f"train.steps = {steps:,} is too few for batches of {batch:,} episodes of {horizon:,} "
            f"steps; give at least {(_FEWEST_BATCHES * batch + CANDIDATES) * horizon:,}."
        )
    width = sum(len(t.agents) * (math.prod(t.observation_shape) + t.actions.outputs) for t in teams)
    if batch * horizon * width > _LARGEST_BATCH:
        raise InputError(
            f"a batch of {batch:,} episodes would hold over {_LARGEST_BATCH:,} numbers; "
            "lower train.batch_episodes."
        )

    batches = episodes / batch
    reuse = min(8, math.ceil(_USUAL_GRADIENT_STEPS / batches / minibatches))
    epochs = settings.epochs or (1 if settings.algorithm == "maa2c" else reuse)
    small_teams = max(len(team.agents) for team in teams) <= _LARGEST_SEPARATE_TEAM
    chosen = {
        "steps": steps,
        "weights": settings.weights or ("separate" if small_teams else "shared"),
        "batch_episodes": batch,
        "epochs": epochs,
        "minibatches": minibatches,
    }
    reach = 1.25 * math.sqrt(horizon)
    gains = Gains(
        settings.learning_rate,
        settings.entropy,
        reach=max(reach, horizon / 8),
        critic_reach=max(reach, horizon / 3),
        integral=min(0.3, 1.6 / math.sqrt(batches)),
        dual_step=settings.dual_step or 0.0,
    )
    selection = max(1, int(episodes * _SELECTION_SHARE / CANDIDATES))
    return Plan(
        settings.model_copy(update=chosen),
        steps,
        batch,
        epochs,
        minibatches,
        devices,
        selection,
        selection * CANDIDATES * horizon,
        gains,
    )


def _batching(
    settings: TrainSettings, horizon: int, episodes: int, devices: int
) -> tuple[int, int, int]:
    """Episodes in a batch, minibatches and devices. A longer run gets more and larger batches."""
    one_step = settings.algorithm == "maa2c"
    minibatches = settings.minibatches or (1 if one_step else 4)
    usual = min(max(math.sqrt(episodes) / 2, 8), min(max(32, 6400 / horizon), 512))
    wanted = settings.batch_episodes or 2 ** round(math.log2(usual)) * (2 if one_step else 1)
    devices = min(devices, max(1, wanted // 16))
    unit = devices * minibatches
    return math.ceil(wanted / unit) * unit, minibatches, devices
