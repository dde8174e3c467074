"""A few random episodes that show whether a simulator and its limits are ready for training."""

import time
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from tailbound.envs.python.signals import Tally
from tailbound.risk.verdicts import LimitResult, error_for_each
from tailbound.rollout.actors import RandomActor
from tailbound.rollout.collector import Collector, Episodes, Stream
from tailbound.runs.planning import plan_run
from tailbound.runs.spec import SpecLike, load_spec
from tailbound.runs.task import TaskFactory

_EPISODES, _SECONDS = 200, 3


class Diagnosis(BaseModel):
    teams: list[dict[str, Any]]
    episodes: int
    lengths: tuple[int, int]
    steps_a_second: float  # of a Python simulator alone on one core, or of a compiled rollout
    seeding: str
    notes: list[str]  # the data that was read, its scenarios, and what would keep a limit undecided
    signals: dict[str, tuple[int, float, float]]  # components, and the least and most seen
    returns: dict[str, float]
    limits: list[LimitResult]
    train_steps: int
    check_episodes: int


def doctor(
    spec: SpecLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    env: Any = None,
    progress: bool = False,
) -> Diagnosis:
    """Play at random. It raises whatever `train` would before training, and writes nothing."""
    spec = load_spec(spec, overrides)
    with TaskFactory.opened(progress, env, hasty=True) as factory:
        task, judged = factory.tasks(spec)
        _, learner = plan_run(spec, task, judged)
        env_spec, collector, known = task.env_spec, task.collector, task.collector.describe()
        notes, episodes = [*known.notes, *judged.evaluator.forewarnings()], _EPISODES
        if speeds := collector.speeds:
            episodes = max(2, min(episodes, int(_SECONDS * speeds.checking / env_spec.length)))
        factory.bar.stage("Looking", episodes)
        which, tally = Episodes(spec.train.seed, Stream.STUDY, episodes, "in random play"), Tally()
        chunks, done = [], 0
        with factory.bar.waiting(lambda: f"{done:,} of {episodes:,} random episodes are played"):
            for chunk in collector.at_random(which, tally):
                chunks.append(chunk)
                factory.bar.reach(done := done + chunk.rewards.shape[-1])
        speed = known.steps_a_second or _timed(collector, which)
        error = error_for_each(spec.check.confidence, 1, task.constraints)
        limits, measured, *_ = task.evaluator.study(chunks, error)
    sizes = {name: len(known.components) for name, known in env_spec.signals.items()}
    return Diagnosis(
        teams=[team.describe() for team in env_spec.teams],
        episodes=episodes,
        lengths=measured.lengths,
        steps_a_second=speed,
        seeding=known.seeding,
        notes=notes,
        signals={
            name: (sizes.get(name, size), low, high) for name, (size, low, high) in tally.items()
        },
        returns=dict(zip(env_spec.agents, measured.returns.tolist(), strict=True)),
        limits=limits,
        train_steps=learner.plan.steps,
        check_episodes=learner.check_episodes,
    )


def _timed(collector: Collector, which: Episodes) -> float:
    """In steps a second, without the compiling."""
    player, started = collector.player(RandomActor(), which.size), time.perf_counter()
    steps = sum(chunk.running.sum() for chunk in player(RandomActor(), which))
    return float(steps / (time.perf_counter() - started))
