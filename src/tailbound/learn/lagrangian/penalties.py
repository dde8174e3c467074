"""One limit in training: follow its risk, move its multipliers, and lay out its penalty."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Float, Moments, lerp, ratio
from tailbound.learn.lagrangian.duals import Dual, DualRule, Violation
from tailbound.learn.lagrangian.margins import Aim
from tailbound.learn.lagrangian.timeline import Timeline
from tailbound.learn.plan import Hyperparameters
from tailbound.learn.schedule import Schedule
from tailbound.policy.networks import standardise
from tailbound.risk.constraints import ByComponent, Constraint, Progress
from tailbound.risk.samples import Samples, counted, sample_weights


class CostSums(NamedTuple):
    """Weighted sums over an episode, averaged over episodes."""

    cost: ByComponent
    weight: ByComponent
    deviation: ByComponent  # the cost's standard deviation among episodes, step by step
    squared_residual: ByComponent

    @property
    def risk(self) -> Array:
        return ratio(self.cost, self.weight)

    @property
    def episode_std(self) -> Array:
        """The standard deviation of the risk as one episode measures it."""
        return ratio(self.squared_residual**0.5, self.weight)

    @property
    def step_std(self) -> Array:
        """That of the cost at one step: about how far a change of policy can move the risk."""
        return ratio(self.deviation, self.weight)


class Reading(NamedTuple):
    """What a batch says about the limit."""

    sums: CostSums
    values: Moments
    kind: Any
    violations: ByComponent  # samples past the limit
    negatives: ByComponent  # samples under zero


class PenaltyState(NamedTuple):
    recent: CostSums
    values: Moments  # of the limit's samples
    target: ByComponent  # the risk that training aims at
    allowance: ByComponent  # a further margin, for scenarios that training never sees
    risk_variance: ByComponent  # among episodes, over the whole run
    unit: ByComponent  # the multiplier at which penalty and reward vary alike
    kind: Any  # what the kind of limit tracks, such as a CVaR's α
    dual: Dual
    signed: ByComponent  # 1 once a sample has been under zero

    @property
    def progress(self) -> Progress:
        return Progress(self.recent.risk, self.target, self.values)


@dataclass(frozen=True)
class Penalty:
    constraint: Constraint
    rule: DualRule
    segmented: bool = False

    def init(self) -> PenaltyState:
        zeros = np.zeros((len(self.constraint.components), 1), np.float32)
        sides = np.zeros((len(self.constraint.limit.sides), 1, *zeros.shape), np.float32)
        sums, values = CostSums(zeros, zeros, zeros, zeros), Moments(sides, sides)
        kind = self.constraint.start()
        return PenaltyState(sums, values, zeros, zeros, zeros, zeros, kind, Dual.init(zeros), zeros)

    def read(self, state: PenaltyState, samples: Samples, aim: Aim) -> Reading:
        """From whole episodes."""
        samples = counted(self.constraint.limit, samples)
        weights = sample_weights(self.constraint.limit, samples)
        costs = self.constraint.cost(samples, state.kind)
        by_step, step_weights = Moments.of(costs, weights, (2,)), weights.mean(2, keepdims=True)
        cost, weight = (step_weights * by_step.mean).sum(0), step_weights.sum(0)
        residuals = (weights * (costs - ratio(cost, weight))).sum(0)
        deviation = (step_weights * by_step.variance**0.5).sum(0)
        return Reading(
            CostSums(cost, weight, deviation, (residuals**2).mean(1, keepdims=True)),
            Moments.of(samples.values, samples.known, (1, 3)),
            self.constraint.observe(samples, state.kind, weights),
            *self._counts(state, samples, aim),
        )

    def read_segments(
        self,
        state: PenaltyState,
        samples: Samples,
        aim: Aim,
        episode_std: Array,
        timeline: Timeline,
        episodes: Array,
    ) -> Reading:
        """From a batch as long as so many `episodes`. An episode's sample counts at its end."""
        limit, values = self.constraint.limit, Moments.of(samples.values, samples.known, (1, 3))
        if not limit.per_step:
            samples = samples._replace(known=samples.known & timeline.last)
        weights: Any = samples.known.any(0) * (
            limit.discount**timeline.step if limit.per_step else 1.0
        )
        costs = Moments.of(self.constraint.cost(samples, state.kind), weights, (0, 2))
        weight = weights.sum((0, 2))[:, None] / episodes
        # Segments lie at different times, so only whole episodes show how far the risk can vary.
        deviation = episode_std * (state.recent.weight + (state.recent.weight == 0) * weight)
        sums = CostSums(weight * costs.mean[0], weight, deviation, deviation**2)
        seen = self.constraint.observe(samples, state.kind, weights)
        return Reading(sums, values, seen, *self._counts(state, samples, aim))

    def _counts(self, state: PenaltyState, samples: Samples, aim: Aim) -> list[Array]:
        past = self.constraint.past_the_line(
            samples, state.kind, state.progress._replace(target=aim.ceiling)
        )
        negative = samples.known[0] & (samples.values[0] < 0)
        return [flags.sum((0, 2), jnp.float32)[:, None] for flags in (past, negative)]

    def update(
        self,
        state: PenaltyState,
        reading: Reading,
        aim: Aim,
        return_std: Array,
        length: Array,
        hyper: Hyperparameters,
        schedule: Schedule,
    ) -> PenaltyState:
        recent = CostSums(
            *map(lerp, state.recent, reading.sums, [schedule.recent] * 4, strict=True)
        )
        signed = jnp.maximum(state.signed, reading.negatives > 0)
        state = state._replace(
            recent=recent,
            signed=signed,
            values=state.values.absorb(reading.values, schedule.recent),
            target=aim.target(
                recent.episode_std, recent.step_std, recent.weight, state.allowance, signed
            ),
            risk_variance=lerp(state.risk_variance, recent.episode_std**2, schedule.lifelong),
        )
        error = ratio(reading.sums.cost - state.target * reading.sums.weight, recent.weight)
        if self.segmented:
            # Exploration causes violations that end with it. Pricing them teaches to stand still.
            error -= hyper.tolerance * schedule.early * recent.episode_std
        least = self.constraint.least_std(state.target)
        std = recent.step_std + least
        # The small term gives a scale to a risk that is off target and has never varied.
        risk_std = jnp.sqrt(state.risk_variance + least**2 + 1e-4 * (std**2 + error**2))
        if self.segmented:  # A cost that only begins with skill has not varied for most of the run.
            slack = jnp.maximum(state.target - recent.risk, 0)
            risk_std = jnp.maximum(risk_std, jnp.hypot(recent.episode_std, slack))
        reward_std = return_std / (length if self.constraint.limit.per_step else 1)
        unit = jnp.where(risk_std > 0, ratio(reward_std, risk_std), 0)
        return state._replace(
            unit=unit,
            kind=self.constraint.adapt(state.kind, reading.kind, state.progress),
            dual=self.rule(state.dual, Violation(error, std, unit), hyper, schedule),
        )

    def stream(
        self,
        state: PenaltyState,
        samples: Samples,
        previous: Samples,
        timeline: Timeline,
        length: Array,
        smoothing: Schedule | None,
    ) -> Float[Array, "time component episode"]:
        """`p_t = w_t (c_t - target) length / E[Σ w]`, so that a multiplier is in the user's units.

        A limit on whole episodes pays `c - target` once in all.
        """
        limit, guide = self.constraint.limit, self.constraint.guide
        if smoothing:
            guide = partial(self.constraint.smooth_guide, done=1 - smoothing.decay())

        def over(samples: Samples) -> Array:
            return samples.known.any(0) * (
                guide(samples, state.kind, state.progress) - state.target
            )

        if limit.per_step:
            return (
                limit.discount**timeline.step * over(samples) * ratio(length, state.recent.weight)
            )
        if limit.per == "episode_end":
            return over(samples) * timeline.last
        # Paying each change as it happens sums to the same, and puts the blame near the cause.
        return over(samples) - over(previous)

    @property
    def feature_size(self) -> int:
        limit = self.constraint.limit
        return 0 if limit.per_step else (len(limit.sides) + 1) * len(self.constraint.components)

    def features(self, state: PenaltyState, previous: Samples) -> list[Array]:
        """What the critic must know of the episode so far, each `[time, feature, episode]`."""
        if self.constraint.limit.per_step:
            return []
        so_far = previous.known * standardise(state.values, previous.values)
        return [*so_far, 1.0 * self.constraint.past_the_line(previous, state.kind, state.progress)]
