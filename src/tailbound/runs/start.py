"""`train.start_from`: a controller to imitate or an earlier run, and what training gained on it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailbound.core.errors import InputError
from tailbound.core.files import write
from tailbound.core.progress import Bar
from tailbound.learn.imitation import imitate
from tailbound.learn.learner import Learner
from tailbound.learn.loop import TrainingState
from tailbound.policy import stored
from tailbound.policy.fitting import shares_weights
from tailbound.policy.networks import COLD
from tailbound.risk.bounds import half_width
from tailbound.rollout.actors import Actor, ControllerActor, PolicyActor
from tailbound.rollout.collector import Episodes, Stream
from tailbound.rollout.history import History
from tailbound.rollout.trajectories import concatenate
from tailbound.runs import folder as run_folder
from tailbound.runs.comparing import find_controller
from tailbound.runs.prepared import Checked, PreparedCheck
from tailbound.runs.provenance import load_history
from tailbound.runs.report.record import Gain
from tailbound.runs.spec import Spec
from tailbound.runs.task import Task

_SHOWN_SHARE, _MOST_SHOWN = 0.05, 50_000  # of training's steps, that a controller plays
_MOST_COMPARED = 2_000  # episodes


@dataclass
class Start:
    name: str
    actor: Actor
    policy: stored.Policy | None  # an earlier run's, or a controller's imitation once that is made

    @classmethod
    def of(cls, spec: Spec, run: Path, resumed: bool) -> Start | None:
        """A run keeps a copy of the policy that it started from."""
        if not (name := spec.train.start_from):
            return None
        kept = stored.load_policy(run / run_folder.START) if resumed else None
        if spec.train.start_rule:
            return cls(name, ControllerActor(find_controller(name, spec, spec)), kept)
        policy = kept or stored.load_policy(name)
        return cls(Path(name).name, PolicyActor(policy.params), policy)

    def fitted(self, spec: Spec, task: Task) -> Spec:
        """With the earlier policy's shape."""
        if self.policy is None:
            return spec
        teams = task.env_spec.teams
        self.policy = stored.Policy(teams, self.policy.fitted(teams))
        shape = {
            "hidden": tuple(
                own.weight.shape[1] for own in self.policy.params[0].network.layers[:-1]
            ),
            "weights": "shared" if any(map(shares_weights, self.policy.params)) else "separate",
            "memory": self.policy.has_memory,
        }
        for key in shape.keys() & spec.train.model_fields_set:
            if (value := getattr(spec.train, key)) not in (None, shape[key]):
                raise InputError(
                    f"train.{key} is {value!r}, and {self.name} has {shape[key]!r}; "
                    "leave the key out."
                )
        return spec.model_copy(update={"train": spec.train.model_copy(update=shape)})

    def inherited(self, spec: Spec, new: History) -> History:
        """What the earlier run saw is not new to this one, so the same scenarios stay held out."""
        if self.policy is None:
            return new
        old = load_history(Path(spec.train.start_from or ""))
        changes: dict[str, Any] = {
            "scenarios": old.scenarios,
            "also_seen": [*old.names, *old.also_seen],
            # A run that could not tell the scenarios apart may have seen them all.
            "known": old.known and bool(old.key or not new.key),
        }
        if old.key:
            changes |= {"key": old.key, "boundary": new.boundary and (old.boundary or new.boundary)}
        return new.model_copy(update=changes)

    def state(self, learner: Learner, task: Task, fresh: TrainingState) -> TrainingState:
        steps, plan = fresh.steps, learner.plan
        if self.policy:
            params = self.policy.params
        else:
            length = task.collector.usual_length(self.actor, plan.settings.seed)
            size = math.ceil(min(_SHOWN_SHARE * plan.steps, _MOST_SHOWN) / length)
            which = Episodes(
                plan.settings.seed, Stream.DEMONSTRATION, size, "under train.start_from"
            )
            shown = concatenate(task.collector.demonstrate(self.actor, which))
            teams, std = task.env_spec.teams, plan.hyper.action_std
            params = imitate(task.env_spec, fresh.learner.params, shown, plan.settings.seed, std)
            self.policy = stored.Policy(teams, [own.at(COLD) for own in params])
            steps += int(shown.outcomes.running.sum())
        params = tuple(own.at(1) for own in params)
        return fresh._replace(learner=fresh.learner._replace(params=params), steps=steps)

    def keep(self, run: Path) -> None:
        if self.policy:
            (run / run_folder.START).mkdir(exist_ok=True)
            write(run / run_folder.START / stored.FILE_NAME, self.policy.to_bytes())

    def gain(self, prepared: PreparedCheck, checked: Checked, bar: Bar) -> Gain:
        """On the first episodes of the policy's check."""
        ours = checked.evaluation.measured.episode_returns.sum(0)
        actor = self.actor
        if self.policy and isinstance(actor, PolicyActor):
            actor = PolicyActor(self.policy.fitted(prepared.task.env_spec.teams))
        limits, measured, *_ = prepared.beside(checked, actor, min(len(ours), _MOST_COMPARED), bar)
        returns = measured.episode_returns.sum(0)
        gains = ours[: len(returns)] - returns
        return Gain(
            start=self.name,
            episodes=len(gains),
            start_return=returns.mean(),
            start_estimates={limit.name: limit.estimate for limit in limits},
            gain=gains.mean(),
            gain_error=float(half_width(gains)) if len(gains) > 1 else None,
        )
