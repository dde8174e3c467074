"""Values for steps that do not come as whole episodes: segments, and a replay buffer's."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Bool, Float, Moments, following, lerp
from tailbound.learn.algorithms.batch import Batch
from tailbound.learn.algorithms.critics import Critic, CriticInput, CriticMinibatch, ValueNetwork
from tailbound.learn.algorithms.minibatches import by_time, flat
from tailbound.learn.algorithms.returns import discounted_sums
from tailbound.policy.networks import Layer

MORE_INPUTS = 1  # a second clock


class ReturnScale(NamedTuple):
    """A head's value is `rate Σ_k γ^k + mean + std * output`, with k over the steps left.

    So the network works without units, and need not learn what the mere passing of time earns.
    """

    rate: Float[Array, "head 1"]  # for each step
    residual: Moments

    @classmethod
    def init(cls, heads: int) -> ReturnScale:
        zeros = np.zeros((heads, 1), np.float32)
        return cls(zeros, Moments(zeros, zeros))

    def offset(self, horizons: Array) -> Array:
        return self.rate * horizons + self.residual.mean

    def preserving(self, network: Any, new: Moments) -> Any:
        """The same values under new moments, as in PopArt (van Hasselt et al., 2016)."""
        old, (weight, bias) = self.residual, network.layers[-1]
        bias = (old.std * bias + old.mean - new.mean) / new.std
        last = Layer(weight * (old.std / new.std), bias)
        return network._replace(layers=(*network.layers[:-1], last))


class Steps(NamedTuple):
    """A batch as a critic that bootstraps needs it."""

    seen: CriticInput
    streams: Float[Array, "time head column"]
    discounts: Float[Array, "head 1"]
    horizons: Float[Array, "time head column"]  # Σ_k γ^k over the steps that are left
    stops: Bool[Array, "time 1 column"]  # where the next row is another episode's
    goes_on: Bool[Array, "time head column"]  # where it stops, but the head's stream would not

    @classmethod
    def of(cls, critic: Critic, batch: Batch, stretch: Array | float = 1) -> Steps:
        """`stretch` multiplies each discount's horizon, `1 / (1 - γ)`."""
        seen, (step, last, cut, *_) = CriticInput.of(batch), batch.timeline
        discounts, env_spec = 1 - (1 - critic.discounts(seen)) / stretch, batch.env_spec
        horizon = env_spec.full_length
        left = jnp.maximum(horizon - step * (not env_spec.continues), 1)
        horizons = jnp.where(discounts < 1, (1 - discounts**left) / (1 - discounts + 1e-12), left)
        clock = jnp.concatenate(
            [jnp.minimum(3 * step / horizon, 6) - 1.5, 2 * discounts.min() ** left], 1
        )
        lasting = np.vstack([np.ones((len(env_spec.agents), 1), bool), batch.lagrangian.lasting])
        goes_on = cut & (~last | lasting[: len(discounts)])
        return cls(
            seen._replace(clock=clock), critic.heads(seen), discounts, horizons, last | cut, goes_on
        )

    def unescaped(self, scale: ReturnScale) -> Float[Array, "time head column"]:
        """The value after an end: a broken limit's mean penalty goes on for the steps left.

        Otherwise falling over is the quickest way to break it less. At the target this is 0.
        """
        penalties = (np.arange(len(scale.rate)) >= len(self.seen.sharing))[:, None]
        return penalties * jnp.maximum(scale.rate, 0) * (self.horizons - 1)


def evaluate_segments(
    critic: Critic, network: ValueNetwork, scale: ReturnScale, batch: Batch, stretch: Array | float
) -> tuple[ValueNetwork, ReturnScale, Float[Array, "time agent column"], CriticMinibatch]:
    """The rescaled critic and its scale, each agent's GAE, and what the critic should learn.

    A column's last row only lends its value, unless its episode stops there.
    """
    seen, streams, discounts, horizons, stops, goes_on = steps = Steps.of(critic, batch, stretch)
    rows, share = len(streams), batch.schedule.recent
    scale = scale._replace(rate=lerp(scale.rate, streams.mean((0, 2))[:, None], share))
    inputs = critic.inputs(seen)
    outputs = by_time(network.apply(flat(inputs))[0][0], rows)
    values = scale.offset(horizons) + scale.residual.std * outputs
    # What follows a cut is not played, and the value of its last step stands in.
    later = jnp.where(stops, jnp.where(goes_on, values, steps.unescaped(scale)), following(values))
    known = stops | (np.arange(rows) < rows - 1)[:, None, None]
    errors = known * (streams + discounts * later - values)
    (by_head,) = discounted_sums(
        errors, (discounts * (1 - 1 / batch.hyper.gae_horizon))[None], ~stops
    )

    residuals = values + by_head - scale.rate * horizons
    measured = Moments(*(own[0] for own in Moments.of(residuals, known, (0, 2))))
    moments = scale.residual.absorb(measured, share)
    targets = jnp.clip((residuals - moments.mean) / moments.std, -100, 100)
    minibatch = CriticMinibatch(inputs, targets[:, None], known[:, None])
    rescaled = scale.preserving(network, moments), scale._replace(residual=moments)
    return *rescaled, critic.by_agent(by_head, seen), minibatch
