"""How near a run is to an equilibrium: what one agent could gain alone, within the limits."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pydantic import BaseModel

from tailbound.core.errors import InputError, suggest
from tailbound.evaluate.measurement import measure
from tailbound.learn.loop import TrainingState
from tailbound.learn.trainer import Trainer
from tailbound.policy.stored import load_policy
from tailbound.risk.bounds import half_width
from tailbound.risk.verdicts import Verdict, error_for_each, overall
from tailbound.rollout.actors import PolicyActor
from tailbound.rollout.collector import Episodes, Stream
from tailbound.runs.planning import plan_run
from tailbound.runs.provenance import load_history, stored_spec
from tailbound.runs.report.record import Report
from tailbound.runs.spec import load_spec
from tailbound.runs.task import TaskFactory

_SHARE = 0.5  # of the run's steps, for each agent


class BestResponse(BaseModel):
    """One agent's best response that training found. A better one may exist."""

    agent: str
    own_return: float
    gain: float
    gain_error: float  # the half-width of a 95% interval
    verdict: Verdict  # on the limits after the change; a gain that breaks them does not count


def equilibrium(
    run: str | os.PathLike[str],
    *,
    agents: Sequence[str] = (),
    steps: float | None = None,
    env: Any = None,
    progress: bool = False,
) -> list[BestResponse]:
    """Retrain each of `agents`, or all in turn, with the others frozen. The run is not changed.

    Both policies are measured on the same episodes of training's own simulator.
    """
    report, policy = Report.load(run), load_policy(run)
    for agent in agents:
        if agent not in policy.agents:
            raise InputError(f"there is no agent '{agent}'; {suggest(agent, policy.agents)}")
    stored = stored_spec(Path(run))
    changes: dict[str, Any] = {"train.minutes": None, "train.sharing": None, "check.options": {}}
    changes |= {"train.steps": steps or int(_SHARE * report.env_steps), "train.weights": "separate"}
    changes |= {
        "train.batch_episodes": None,
        "train.batch_steps": None,
        "train.start_from": None,
        "train.epochs": None,
    }
    changes["train.learning_rate"] = (stored.train.learning_rate or 0) * _SHARE or None
    changes["train.entropy"] = 0.0  # A bonus for randomness would first undo what was learned.
    spec, history, responses = load_spec(stored, changes), load_history(Path(run)), []

    with TaskFactory.opened(progress, env) as factory:
        factory.suit(policy.teams)
        task, bar = factory.task(spec), factory.bar
        trained = policy.fitted(task.env_spec.teams)
        _, learner = plan_run(spec, task, task, history)
        fresh = TrainingState.init(learner)
        # Agents that shared weights each get their own copy.
        params = jax.tree.map(lambda a, like: a + 0 * like, trained, fresh.learner.params)
        player = task.collector.player(PolicyActor(params), learner.plan.selection_episodes)
        which = Episodes(
            spec.train.seed, Stream.STUDY, learner.check_episodes, "in the equilibrium check"
        )
        before = measure((), player(PolicyActor(params), which))
        agents = agents or policy.agents
        error = error_for_each(spec.check.confidence, 1, task.constraints) / len(agents)

        for agent in agents:
            index = task.env_spec.agents.index(agent)
            trainable = np.eye(len(policy.agents), 1, -index, np.float32)
            learning = task.env_spec.by_team(trainable[..., None], 0)
            warm = tuple(
                own.at(np.where(learns, 1, own.temperature))
                for own, learns in zip(params, learning, strict=True)
            )
            state = fresh._replace(learner=fresh.learner._replace(params=warm, trainable=trainable))
            trainer = Trainer.prepare(task.collector, learner, state, factory.background)
            bar.stage(agent, trainer.loop.goal)
            trainer.loop.train(lambda state: bar.reach(state.steps))
            chunks = player(PolicyActor(trainer.select().window.params), which)
            limits, after, *_ = task.evaluator.study(chunks, error, history)
            gains = after.episode_returns[index] - before.episode_returns[index]
            responses.append(
                BestResponse(
                    agent=agent,
                    own_return=before.returns[index],
                    gain=after.returns[index] - before.returns[index],
                    gain_error=float(half_width(gains)),
                    verdict=overall(limit.verdict for limit in limits),
                )
            )
    return responses
