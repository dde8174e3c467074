"""Dense layers as XLA runs them fastest on a CPU. They compute what `dense_layers` does."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tailbound.core.arrays import Array
from tailbound.policy.networks import (
    LEAK,
    Activation,
    Dense,
    Features,
    Layer,
    dense_layers,
    leaky_relu,
)


def fast_relu(depth: int, sums: Array) -> Array:
    return _known_relu(sums, leaky_relu(depth, jax.lax.stop_gradient(sums)))


def fast_dense(
    layers: Sequence[Layer], inputs: Features, activate: Activation = fast_relu
) -> Features:
    """Agents that share weights go side by side, so that each layer is one wide product."""
    agents, features, samples = inputs.shape
    if len(layers[0].weight) == agents:
        return dense_layers(layers, inputs, activate)
    first = layers[0]
    if len(first.bias) > 1:
        first = first._replace(bias=first.bias.T.repeat(samples, 2))
    wide = inputs.swapaxes(0, 1).reshape(1, features, agents * samples)
    outputs = dense_layers((first, *layers[1:]), wide, activate, matmul)
    return outputs.reshape(-1, agents, samples).swapaxes(0, 1)


def recording(activations: list[Array]) -> Dense:
    """It appends each hidden layer's activations to the list."""

    def record(depth: int, sums: Array) -> Array:
        activations.append(fast_relu(depth, sums))
        return activations[-1]

    return lambda layers, inputs: fast_dense(layers, inputs, record)


def recalling(activations: Sequence[Array]) -> Dense:
    """It takes recorded activations in place of a forward pass, and has the same gradient."""

    def recall(depth: int, sums: Array) -> Array:
        # The first layer is narrow, so it costs less to compute again than to keep.
        if depth and activations:
            return _known_relu(sums, activations[depth].reshape(sums.shape))
        return fast_relu(depth, sums)

    return lambda layers, inputs: fast_dense(layers, inputs, recall)


@jax.custom_vjp
def matmul(weight: Array, values: Array) -> Array:
    """JAX's own gradient comes out with the samples first, and turning it costs as much again."""
    return weight @ values


def _matmul_backward(given: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (weight,), (values,) = given
    return (cotangent[0] @ values.T)[None], (weight.T @ cotangent[0])[None]


matmul.defvjp(lambda *given: (matmul(*given), given), _matmul_backward)


@jax.custom_jvp
def _known_relu(sums: Array, result: Array) -> Array:
    return result


@_known_relu.defjvp
def _known_relu_jvp(given: Any, tangents: Any) -> tuple[Array, Array]:
    # Compiled for a CPU, this product runs three times as fast as a `where`.
    return given[1], tangents[0] * ((1 + LEAK) / 2 + (1 - LEAK) / 2 * jnp.sign(given[1]))
