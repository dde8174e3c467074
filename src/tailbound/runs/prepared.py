"""A check that is ready to be played, and what came of one."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tailbound.core.files import write
from tailbound.core.progress import Bar
from tailbound.evaluate.evaluator import Check
from tailbound.evaluate.judging import Evaluation
from tailbound.policy.stored import Policy
from tailbound.risk.sizing import Look
from tailbound.risk.verdicts import error_for_each, overall
from tailbound.rollout.actors import Actor, PolicyActor
from tailbound.rollout.collector import Episodes, Player, Stream
from tailbound.rollout.history import History
from tailbound.runs import settling
from tailbound.runs.budgets import episodes_for, looks_for
from tailbound.runs.provenance import load_history
from tailbound.runs.report.record import CheckRecord, Report
from tailbound.runs.spec import Spec
from tailbound.runs.task import Task, TaskFactory


class Checked(NamedTuple):
    spec: Spec
    report: Report
    evaluation: Evaluation
    totals: Sequence[str] = ()  # agent signals that the page adds up
    rivals: Mapping[str, Evaluation] = {}  # on the same episodes, by name

    @classmethod
    def of(
        cls,
        spec: Spec,
        evaluation: Evaluation,
        agents: Sequence[str],
        started: float,
        **record: Any,
    ) -> Checked:
        limits, measured, found, constraints, error, _ = evaluation
        report = Report(
            verdict=overall(limit.verdict for limit in limits),
            env_steps=0,
            limits=limits,
            returns=dict(zip(agents, measured.returns.tolist(), strict=False)),
            check=CheckRecord(
                episodes=measured.episodes,
                confidence=spec.check.confidence,
                error_for_each_bound=error,
                scope=found.scope,
                scenarios=found.scenarios,
                independent=not found.dependence,
                longest=found.longest,
                ranges=settling.ranges_of(constraints),
                **record,
            ),
            seconds={"check": time.perf_counter() - started},
        )
        return cls(spec, report, evaluation)

    def save(self, path: Path) -> None:
        """As one of a run's checks."""
        self.report.save(path)
        if evidence := settling.packed_evidence(self.spec, self.evaluation):
            write(settling.evidence_path(path), evidence)


class PreparedCheck(NamedTuple):
    spec: Spec
    task: Task
    actor: Actor
    player: Player
    episodes: int  # the usual number
    history: History | None
    fixed: bool = False  # whether it plays just so many, even if the spec names no number
    error: float | None = None  # for each bound, in place of that which the check's number gives

    @classmethod
    def of_policy(
        cls, factory: TaskFactory, spec: Spec, policy: Policy, run: Path
    ) -> PreparedCheck:
        factory.suit(policy.teams)
        task = factory.task(spec, for_check=True)
        actor = PolicyActor(policy.fitted(task.env_spec.teams))
        episodes = episodes_for(spec, task, actor)
        return cls(
            spec, task, actor, task.collector.player(actor, episodes), episodes, load_history(run)
        )

    def planned(self, bar: Bar, number: int, stream: int = Stream.CHECK) -> Check:
        spec, task, actor, player, episodes, history, fixed, error = self
        return Check(
            actor,
            player,
            Episodes(spec.train.seed, stream + number, episodes, "in the check"),
            [Look(episodes)] if fixed else looks_for(spec, task, episodes),
            error or error_for_each(spec.check.confidence, number, task.constraints),
            history,
            spec.check.holdout == 0,
            bar.reach,
        )

    def run(
        self, bar: Bar, number: int, policy: Policy | None = None, stream: int = Stream.CHECK
    ) -> Checked:
        started, spec, task = time.perf_counter(), self.spec, self.task
        bar.stage("Checking", self.episodes)
        checked = Checked.of(
            spec,
            task.evaluator.check(self.planned(bar, number, stream), number),
            task.env_spec.agents,
            started,
            number=number,
            env=spec.env.name,
            options=dict(task.evaluator.options),
            policy=policy and policy.digest,
            readings=list(task.env_spec.readings),
            simulator=task.fingerprint,
        )
        record, agents = checked.report.check, task.env_spec.agents
        if policy and set(policy.agents) != set(agents):
            size = (
                f"The policy was trained with {len(policy.agents):,} agents, and this verdict "
                f"covers these {len(agents):,} alone."
            )
            record.scope = " ".join(filter(None, [record.scope, size]))
        return checked._replace(totals=task.env_spec.totals)

    def beside(self, checked: Checked, actor: Actor, most: int | None, bar: Bar) -> Evaluation:
        """Another actor's, on a check's episodes or at `most` its first, at the same confidence."""
        collector, record = self.task.collector, checked.report.check
        episodes = (
            collector.affordable(actor, min(record.episodes, most)) if most else record.episodes
        )
        player, error = collector.player(actor, episodes), record.error_for_each_bound
        theirs = self._replace(
            actor=actor, player=player, episodes=episodes, fixed=True, error=error
        )
        return theirs.run(bar, record.number).evaluation
