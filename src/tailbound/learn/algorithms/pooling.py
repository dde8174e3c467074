"""A critic for many agents, whose cost grows in step with their number."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Float
from tailbound.policy.networks import Features, Layer, new_layers
from tailbound.rollout.compiled.kernels import fast_relu, matmul


class PooledCritic(NamedTuple):
    """Like agents share one network, which sees an agent beside the mean over each team.

    An agent's value is read from its own last layer, and a penalty's from the sum over the agents.
    """

    teams: tuple[tuple[Layer, ...], ...]  # the first, the second and the value's layer
    context: Layer  # from the means and the common inputs, into every second layer
    penalties: Layer
    layers: tuple[Layer]  # a gain and an offset for each head

    @classmethod
    def init(
        cls,
        rng: np.random.Generator,
        teams: Sequence[tuple[int, int]],
        common: int,
        width: int,
        heads: int,
    ) -> PooledCritic:
        """`teams` gives the number of agents, and of features for each."""
        own = tuple(new_layers(rng, (size, width, width, 1), 1, agents) for agents, size in teams)
        for first, *_ in own:
            first.bias[:] = first.bias[0]
        (context,) = new_layers(rng, (len(teams) * width + common, width), 1, 1, last_gain=0.5)
        (penalties,) = new_layers(rng, (width, heads - sum(n for n, _ in teams)), 1, 1)
        ones = np.ones((1, heads, 1), np.float32)
        return cls(own, context, penalties, (Layer(ones, 0 * ones),))

    def apply(
        self, inputs: Features, dense: Any = None
    ) -> tuple[Float[Array, "1 head sample"], tuple[()]]:
        """The inputs are each agent's features in turn, and then the common ones."""
        rest, firsts = jnp.asarray(inputs[0]), list[Array]()
        for first, *_ in self.teams:
            agents, size = len(first.bias), first.weight.shape[-1]
            own, rest = jnp.split(rest, [agents * size])
            wide = own.reshape(agents, size, rest.shape[-1]).swapaxes(0, 1)
            firsts.append(fast_relu(0, _product(first.weight, wide) + first.bias.swapaxes(0, 1)))
        shared = jnp.concatenate([*(own.mean(1) for own in firsts), rest])
        context = (self.context.weight @ shared + self.context.bias)[0, :, None]
        values, sums, count = [], [], sum(own.shape[1] for own in firsts)
        for hidden, (_, second, value) in zip(firsts, self.teams, strict=True):
            last = fast_relu(1, _product(second.weight, hidden) + context)
            values.append(_product(value.weight, last)[0] + value.bias[0])
            sums.append(last.sum(1))
        total = sum(sums) / math.sqrt(count)
        heads = jnp.concatenate([*values, (self.penalties.weight @ total + self.penalties.bias)[0]])
        return self.layers[0].weight * heads + self.layers[0].bias, ()


def _product(weight: Array, values: Float[Array, "feature agent sample"]) -> Array:
    features, agents, samples = values.shape
    return matmul(weight, values.reshape(1, features, agents * samples)).reshape(
        -1, agents, samples
    )
