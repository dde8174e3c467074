"""Feed a collector's batches to the learner: in one compiled loop, or one batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from tailbound.core.arrays import Array
from tailbound.core.errors import InputError, RunError
from tailbound.envs.spec import EnvSpec
from tailbound.learn.lagrangian.lagrangian import form
from tailbound.learn.learner import Learner
from tailbound.learn.memory import shortage
from tailbound.learn.plan import Hyperparameters
from tailbound.learn.segments import SegmentInfo, SegmentReader
from tailbound.learn.state import LearnerState, StepInfo
from tailbound.rollout.actors import PolicyActor
from tailbound.rollout.collector import Collector, HostCollector, TraceableCollector
from tailbound.rollout.compiled.sharding import AXIS, Program, trace_on
from tailbound.rollout.trajectories import Segments, Trajectories, concatenate
from tailbound.workers.devices import claim_devices

Advanced = tuple[LearnerState, StepInfo]

_CALL_AGENT_STEPS = 1_000_000  # between two chances to save or stop
_NUDGE = 1.2  # the factor by which episodes may grow or shrink before the margin is sized anew
_DRIFT = 2  # and by which the updates for each episode may be off, since a change compiles again
_CHEAP_PADDING = 1_000  # steps, up to which a horizon grows twice as fast


@dataclass
class Runner(ABC):
    collector: Collector
    learner: Learner

    @staticmethod
    def of(collector: Collector, learner: Learner) -> Runner:
        if isinstance(collector, TraceableCollector):
            return FusedRunner(collector, learner)
        assert isinstance(collector, HostCollector)
        return (SegmentRunner if learner.plan.segments else HostRunner)(collector, learner)

    def require_feasible(self, host_copies: int = 0) -> None:
        if lack := shortage(self.learner, host_copies):
            raise InputError(f"training would need {lack.need}; lower {lack.setting}.")

    def prepare(self, state: LearnerState) -> None:  # noqa: B027 - optional
        """Trace what can be traced now, so that other threads may run while it compiles."""

    @abstractmethod
    def advance(self, state: LearnerState, pace: Array, steps: int, during: str) -> Advanced:
        """Train on at least one batch, and on no more once `steps` are taken."""


@dataclass
class FusedRunner(Runner):
    """Rollouts and updates are one program, which runs many batches for each call."""

    collector: TraceableCollector
    program: Program | None = None

    def prepare(self, state: LearnerState) -> None:
        learner, programs = self.learner, self.collector.programs
        limits = [(form(c), c.limit.signals) for c in learner.constraints]
        traced = {"seed", "steps", "minutes", "learning_rate", "entropy", "dual_step"}
        structure = limits, learner.plan.settings.model_dump(exclude=traced), learner.plan.devices
        if (key := (learner.algorithm_class, str(structure))) not in programs:
            example = state, learner.hyper, np.zeros(2, np.float32), np.int32(0)
            programs[key] = trace_on(claim_devices(learner.plan.devices), self._train, *example)
        self.program = programs[key]

    def advance(self, state: LearnerState, pace: Array, steps: int, during: str) -> Advanced:
        assert self.program is not None
        most = max(1, _CALL_AGENT_STEPS // len(self.learner.env_spec.agents))
        return self.program.compiled(state, self.learner.hyper, pace, np.int32(min(steps, most)))

    def _train(
        self, state: LearnerState, hyper: Hyperparameters, pace: Array, steps: Array
    ) -> Advanced:
        """Until `steps` are taken or a fault appears."""
        learner = self.learner
        # A checkpoint keeps the horizon that it was made with, which may be a longer one.
        shape = learner.plan.batch, learner.env_spec.horizon, learner.algorithm.needs_gradient

        def one_batch(carry: Advanced) -> Advanced:
            state, so_far = carry
            played = self.collector.sample(
                PolicyActor(state.params), hyper.seed, state.batches, *shape
            )
            return learner.step(state, so_far, *played, hyper, pace)

        def unfinished(carry: Advanced) -> Any:
            return ~carry[1].faults.any() & carry[1].healthy & (carry[1].totals.steps < steps)

        return jax.lax.while_loop(unfinished, one_batch, (state, learner.no_info(state)))


@dataclass
class HostRunner(Runner):
    """Batches come on NumPy. The update is compiled again when their shape has to change."""

    collector: HostCollector
    program: Callable[..., Advanced] | None = None

    def require_feasible(self, host_copies: int = 0) -> None:
        if self.learner.algorithm.needs_gradient:
            raise InputError(
                f'train.algorithm = "{self.learner.plan.settings.algorithm}" takes gradients '
                "through the simulator, which must be written in JAX."
            )
        super().require_feasible(1 + self.learner.plan.devices)

    def advance(self, state: LearnerState, pace: Array, steps: int, during: str) -> Advanced:
        self._follow(round(float(state.length)), during)
        plan, actor = self.learner.plan, PolicyActor(jax.device_get(state.params))
        parts = self.collector.collect(
            actor, plan.settings.seed, int(state.batches), plan.batch, plan.repeats, during
        )
        env_spec = self.learner.env_spec
        if (longest := max(len(part.outcomes.acting) for part in parts)) > env_spec.horizon:
            self._adopt(
                self.learner.resized(_horizon_for(longest, env_spec), env_spec.length), during
            )
            state = jax.tree.map(_grown, state, self.learner.init())
        played = concatenate(parts, self.learner.env_spec.horizon)
        given = *self._with_room(state, played, during), self.learner.hyper, pace
        if self.program is None:
            given = jax.device_get(given)  # The state may lie on other devices than it will now.
            step = partial(_step_on_share, self.learner)
            self.program = trace_on(claim_devices(plan.devices), step, *given).compiled
        return self.program(*given)

    def _follow(self, length: int, during: str) -> None:
        """The usual length of an episode, which changes as the policy learns."""
        learner, old = self.learner, self.learner.plan
        if not length or 1 / _NUDGE < length / old.length < _NUDGE:
            return
        self.learner = replace(learner, plan=old._replace(length=length))
        if not (old.segments or learner.algorithm.fixed_batch):
            resized = learner.resized(learner.env_spec.horizon, length)
            drift = resized.plan.epochs * old.batch / (resized.plan.batch * old.epochs)
            if not 1 / _DRIFT <= drift <= _DRIFT:
                self._adopt(resized, during)

    def _with_room(
        self, state: LearnerState, played: Trajectories, during: str
    ) -> tuple[LearnerState, Trajectories]:
        """The slots double when a set outgrows them, since each number costs a compilation."""
        teams = self.learner.env_spec.teams
        used = [
            (own.observations.shape[2] - team.plain_inputs) // (team.member_inputs or 1)
            for team, own in zip(teams, played.teams, strict=True)
        ]
        if any(count > team.slots for count, team in zip(used, teams, strict=True)):
            self._adopt(
                self.learner.with_slots([2 ** max(n - 1, 0).bit_length() for n in used]), during
            )
            state = jax.tree.map(_grown, state, self.learner.init())
        return state, played.slotted(self.learner.env_spec.teams)

    def _adopt(self, learner: Learner, during: str) -> None:
        if lack := shortage(learner, 1 + learner.plan.devices):
            raise RunError(
                f"{during}, a batch of {learner.plan.batch:,} episodes must be padded to "
                f"{learner.env_spec.horizon:,} steps, which would need {lack.need}; "
                f"resume with more memory, or start a new run with a lower {lack.setting}."
            )
        self.learner, self.program = learner, None


@dataclass
class SegmentRunner(HostRunner):
    """Batches are segments of running episodes, and always have one shape."""

    _coming: Callable[[], Sequence[Segments]] | None = None

    @cached_property
    def _reader(self) -> SegmentReader:
        learner, shape = self.learner, self.learner.plan.segments
        assert shape is not None
        return SegmentReader(learner.lagrangian, shape.horizon)

    def advance(self, state: LearnerState, pace: Array, steps: int, during: str) -> Advanced:
        plan = self.learner.plan
        assert plan.segments is not None
        batch, params, penalties, length = jax.device_get(
            (state.batches, state.params, state.penalties, state.length)
        )
        self._follow(round(float(length)), during)
        play = partial(
            self.collector.segments,
            PolicyActor(params),
            plan.settings.seed,
            shape=plan.segments,
            during=during,
        )
        parts, self._coming = (self._coming or play(int(batch)))(), None
        more = pace[0] + pace[1] * plan.segments.rows * plan.batch < 1
        if more and self.learner.algorithm.defaults.off_policy:
            self._coming = play(int(batch) + 1)  # The workers play on while this batch is learned.

        trajectories, info = self._reader.read(parts, penalties)
        given = *self._with_room(state, trajectories, during), self.learner.hyper, pace, info
        if self.program is None:
            step = partial(_step_on_share, self.learner)
            self.program = trace_on(claim_devices(1), step, *given).compiled
        return self.program(*given)


def _step_on_share(
    learner: Learner,
    state: LearnerState,
    whole: Trajectories,
    hyper: Hyperparameters,
    pace: Array,
    segments: SegmentInfo | None = None,
) -> Advanced:
    share = learner.plan.batch // learner.plan.devices
    first = share * jax.lax.axis_index(AXIS)
    own = jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, first, share, -1), whole)
    return learner.step(state, learner.no_info(state), own, None, hyper, pace, segments)


def _horizon_for(longest: int, env_spec: EnvSpec) -> int:
    """With room to spare, since each new horizon costs a compilation."""
    roomy = max(2 * longest, min(4 * longest, _CHEAP_PADDING))
    most = max(longest, env_spec.longest or 2 * roomy)
    return most if most < 2 * roomy else roomy


def _grown(old: Array, fresh: Array) -> Array:
    widths = [(0, new - had) for had, new in zip(old.shape, fresh.shape, strict=True)]
    return np.pad(old, widths) if widths else np.asarray(old)
