"""From a collector and a learner to a chosen policy. Every command that trains does it here."""

from concurrent.futures import Executor, Future
from typing import NamedTuple

from tailbound.envs.spec import EnvSpec
from tailbound.learn import holdout
from tailbound.learn.learner import Learner
from tailbound.learn.loop import TrainingLoop, TrainingState
from tailbound.learn.runners import Runner
from tailbound.learn.selection import Selected, select_policy
from tailbound.policy.networks import TeamParams
from tailbound.rollout.actors import PolicyActor
from tailbound.rollout.collector import Collector, Player


class Trainer(NamedTuple):
    loop: TrainingLoop
    player: Future[Player]  # on the scenarios of training
    held_out: Future[Player] | None  # on recorded ones that training never plays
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
        """Players are not needed at first, so they are made while training compiles and runs."""
        actor, review, held_out = PolicyActor(state.learner.params), None, None
        size = holdout.episodes(learner)

        def prepared(scenarios: Collector | None) -> Future[Player] | None:
            return background.submit(scenarios.player, actor, size) if scenarios else None

        if split := collector.split(judged):
            collector, held_out = split.training, split.held_out
            player = prepared(split.recorded or held_out)
            review = holdout.Holdout(split, player).widen_margins
        runner = Runner.of(collector, learner)
        runner.prepare(state.learner)
        selector = background.submit(collector.player, actor, learner.plan.selection_episodes)
        loop = TrainingLoop(runner, state, review)
        return cls(loop, selector, prepared(held_out), bool(split and split.recorded))

    def select(self, start: tuple[TeamParams, ...] | None = None) -> Selected:
        unseen = self.held_out.result() if self.held_out else None
        return select_policy(self.loop, self.player.result(), start, unseen, self.perturbed)
