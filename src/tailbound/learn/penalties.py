"""For one limit: follow its risk, choose where inside it to aim, and lay its penalty out in time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tailbound.arrays import Array, Moments, blend, ratio
from tailbound.learn.margins import Margin
from tailbound.risk.constraints import Constraint, Progress
from tailbound.risk.samples import Samples, counted, sample_weights

_KIND_RATE = 0.2


class Reading(NamedTuple):
    """What a batch says about a limit. Entries are `[component, 1]`, for each episode."""

    total: Array
    weight: Array
    cost_spread: Array  # among the episodes at one step, summed over the steps' weights
    total_variance: Array  # among episodes
    values: Moments
    kind: Any


class Gauge(NamedTuple):
    """Recent readings, smoothed, and the kind's own memory."""

    recent: Reading
    memory: Any

    @property
    def episode_spread(self) -> Array:
        """The standard deviation of the risk measured on one episode."""
        return ratio(self.recent.total_variance**0.5, self.recent.weight)

    @property
    def step_spread(self) -> Array:
        """That of the cost at one step: about as far as a change of policy can move the risk."""
        return ratio(self.recent.cost_spread, self.recent.weight)


def new_gauge(constraint: Constraint) -> Gauge:
    zeros = np.zeros((len(constraint.components), 1), np.float32)
    sides = np.zeros((len(constraint.limit.sides), 1, *zeros.shape), np.float32)
    return Gauge(Reading(zeros, zeros, zeros, zeros, Moments(sides, sides), ()), constraint.start())


def read(constraint: Constraint, gauge: Gauge, samples: Samples) -> Reading:
    samples = counted(constraint.limit, samples)
    weights = sample_weights(constraint.limit, samples)
    costs = constraint.cost(samples, gauge.memory)
    by_step, step_weights = Moments.of(costs, weights, (2,)), weights.mean(2, keepdims=True)
    total, weight = (step_weights * by_step.mean).sum(0), step_weights.sum(0)
    residuals = (weights * (costs - ratio(total, weight))).sum(0)
    return Reading(
        total,
        weight,
        (step_weights * by_step.variance**0.5).sum(0),
        (residuals**2).mean(1, keepdims=True),
        Moments.of(samples.values, samples.known, (1, 3)),
        constraint.observe(samples, gauge.memory),
    )


def absorb(
    constraint: Constraint, margin: Margin, gauge: Gauge, reading: Reading, rate: Array
) -> tuple[Gauge, Progress]:
    old = gauge.recent
    sums = (blend(before, now, rate) for before, now in zip(old[:4], reading[:4], strict=True))
    gauge = gauge._replace(recent=Reading(*sums, old.values.absorb(reading.values, rate), ()))
    recent = gauge.recent
    target = margin.target(gauge.episode_spread, gauge.step_spread)
    progress = Progress(ratio(recent.total, recent.weight), target, recent.values)
    memory = constraint.adapt(gauge.memory, reading.kind, progress, _KIND_RATE)
    return gauge._replace(memory=memory), progress


def stream(
    constraint: Constraint,
    gauge: Gauge,
    progress: Progress,
    samples: Samples,
    running: Array,
    length: Array,
) -> Array:
    """The penalty at each step, scaled so that a multiplier is in the user's units."""
    limit = constraint.limit
    over = constraint.guide(samples, gauge.memory, progress) - progress.target
    if limit.per_step:
        return sample_weights(limit, samples) * over * ratio(length, gauge.recent.weight)
    over = samples.known.any(0) * over
    if limit.per == "episode_end":
        return over * (running & ~before(running[::-1])[::-1])
    # Paying each change as it happens sums to the same, and puts the blame near the cause.
    return over - before(over)


def running_input_count(constraint: Constraint) -> int:
    limit = constraint.limit
    return 0 if limit.per_step else (len(limit.sides) + 1) * len(constraint.components)


def running_inputs(constraint: Constraint, progress: Progress, samples: Samples) -> list[Array]:
    """What the critic must know of the episode so far, each `[time, feature, episode]`."""
    if constraint.limit.per_step:
        return []
    so_far = samples.known * (samples.values - progress.values.mean) / progress.values.spread
    broken = 1.0 * constraint.violations(samples)
    return [before(part) for part in (*jnp.clip(so_far, -10, 10), broken)]


def before(series: Array) -> Array:
    """The series one step earlier, starting from zero."""
    return jnp.concatenate([jnp.zeros_like(series[:1]), series[:-1]])
