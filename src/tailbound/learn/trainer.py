"""From a collector and a learner to a chosen policy. Every command that trains does it here."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from tailbound.envs.spec import EnvSpec
from tailbound.learn import holdout
from tailbound.learn.learner import Learner
from tailbound.learn.loop import TrainingLoop, TrainingState
from tailbound.learn.runners import Runner
from tailbound.learn.selection import Selected, select_policy
from tailbound.policy.networks import TeamParams
from tailbound.rollout.actors import Actor, PolicyActor
from tailbound.rollout.collector import Collector, Episodes
from tailbound.rollout.trajectories import Outcomes


class ComingPlayer:
    """A `Player` that is compiled in the background, from `start` or its first call on."""

    def __init__(self, collector: Collector, like: Actor, size: int, background: Executor) -> None:
        self.start = cache(partial(background.submit, collector.player, like, size))

    def __call__(self, actor: Actor, which: Episodes) -> Iterator[Outcomes]:
        return self.start().result()(actor, which)


class Trainer(NamedTuple):
    loop: TrainingLoop
    player: ComingPlayer  # on the scenarios of training
    held_out: ComingPlayer | None  # on recorded ones that training never plays
    perturbed: bool  # whether training plays variations of the scenarios

    @classmethod
    def prepare(
        cls,
        collector: Collector,
        learner: Learner,
        state: TrainingState,
        background: Executor,
        judged: EnvSpec | None = None,
    ) -> Trainer:
        """The player that is needed first compiles on another core while training is traced."""
        actor, review, held_out, reviewer = PolicyActor(state.learner.params), None, None, None

        def coming(scenarios: Collector | None) -> ComingPlayer | None:
            size = holdout.episodes(learner)
            return ComingPlayer(scenarios, actor, size, background) if scenarios else None

        if split := collector.split(judged):
            collector, held_out = split.training, split.held_out
            reviewer = coming(split.recorded or held_out)
            review = holdout.Holdout(split, reviewer).widen_margins
        if held_out:  # The allowances will measure what other scenarios may add.
            learner = replace(learner, check=learner.check._replace(same_scenarios=True))
        selector = ComingPlayer(collector, actor, learner.plan.selection_episodes, background)
        (reviewer or selector).start()
        runner = Runner.of(collector, learner)
        runner.prepare(state.learner)
        loop = TrainingLoop(runner, state, review)
        return cls(loop, selector, coming(held_out), bool(split and split.recorded))

    def select(self, start: tuple[TeamParams, ...] | None = None) -> Selected:
        return select_policy(self.loop, self.player, start, self.held_out, self.perturbed)
