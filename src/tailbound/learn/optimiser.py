"""The optimiser."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.arrays import Array


class Memory(NamedTuple):
    count: Array
    first: Any
    second: Any


def new_memory(weights: Any) -> Memory:
    zeros = jax.tree.map(np.zeros_like, weights)
    return Memory(np.float32(0), zeros, zeros)


def _orthogonal(matrix: Array) -> Array:
    x = matrix / (jnp.sqrt((matrix**2).sum((1, 2), keepdims=True)) + 1e-12)

    def refine(_: int, x: Array) -> Array:
        gram = x @ x.mT
        return 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x

    return jax.lax.fori_loop(0, 5, refine, x) * 0.2 * max(matrix.shape[1:]) ** 0.5


def step(weights: Any, memory: Memory, gradient: Any, gains: Any, left: Array) -> tuple[Any, Memory]:
    import os
    count = memory.count + 1
    b1 = gains.momentum
    first = jax.tree.map(lambda m, g: m + (1 - b1) * (g - m), memory.first, gradient)
    second = jax.tree.map(lambda m, g: m + 0.01 * (g * g - m), memory.second, gradient)
    direction = jax.tree.map(
        lambda m, v: m / (1 - b1**count) / (jnp.sqrt(v / (1 - 0.99**count)) + 1e-8), first, second
    )
    out = []
    for index, (layers, ds, ms) in enumerate(zip(weights, direction, first)):
        critic = index == len(weights) - 1
        rate = gains.critic_rate * left if critic else gains.learning_rate * left**gains.rate_power
        rate = rate * jnp.minimum(count / 10, 1)
        muon = gains.critic_muon if critic else gains.muon
        new = []
        for depth, (layer, d, m) in enumerate(zip(layers, ds, ms)):
            r = rate
            if not critic:
                r = rate * (gains.first if depth == 0 else gains.last if depth == len(layers) - 1 else 1)
            dw = d.weight
            if os.environ.get("MUON") and 0 < depth < len(layers) - 1:
                dw = jnp.where(muon > 0, muon * _orthogonal(m.weight), dw)
            new.append(type(layer)(layer.weight - r * dw, layer.bias - r * d.bias))
        out.append(tuple(new))
    return tuple(out), Memory(count, first, second)
