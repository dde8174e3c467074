"""Minibatches, and gradients over them in chunks that suit the processor."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from tailbound.core.arrays import Array, Float, divisor
from tailbound.policy.networks import Features

_CHUNK_SAMPLES = 2560  # in one backward pass: few enough to stay in a CPU's cache
_GPU_CHUNK_SAMPLES = 1_000_000
_FEWEST_SEQUENCES = 8  # in a chunk, so that a step of a memory fills a vector register


def flat(array: Float[Array, "time agent feature episode"]) -> Features:
    steps, agents, features, episodes = array.shape
    return jnp.moveaxis(array, 0, 2).reshape(agents, features, steps * episodes)


def by_time(array: Array, steps: int) -> Array:
    """The inverse of `flat`."""
    return jnp.moveaxis(array.reshape(*array.shape[:-1], steps, array.shape[-1] // steps), -2, 0)


def split(tree: Any, parts: int, in_sequence: bool = False, weight: int = 1) -> Any:
    """From a tree of `[time, agent, feature, episode]` to `[part, chunk, agent, feature, sample]`.

    A part is a group of whole episodes. Episodes are independent, so they need no shuffling.
    `in_sequence` keeps them whole within a chunk too. Each sample costs as much as `weight`.
    """
    steps, agents, _, episodes = jax.tree.leaves(tree)[0].shape
    episodes //= parts
    samples = _CHUNK_SAMPLES if jax.default_backend() == "cpu" else _GPU_CHUNK_SAMPLES
    samples = max(samples // agents, 256) // weight
    if in_sequence:
        together = divisor(episodes, max(samples // steps, _FEWEST_SEQUENCES))
        return jax.tree.map(partial(_sequences, parts, together), tree)
    longest = min(steps, max(1, samples // episodes))
    length = divisor(steps, longest)
    if 2 * length < longest:  # No divisor is near, so the last chunk is padded.
        length = math.ceil(steps / math.ceil(steps / longest))
    chunks = math.ceil(steps / length)

    def lay_out(array: Array) -> Array:
        array = jnp.pad(array, [(0, chunks * length - steps), (0, 0), (0, 0), (0, 0)])
        array = array.reshape(chunks, length, *array.shape[1:3], parts, episodes)
        return array.transpose(4, 0, 2, 3, 1, 5).reshape(parts, chunks, *array.shape[2:4], -1)

    return jax.tree.map(lay_out, tree)


def _sequences(parts: int, together: int, array: Array) -> Array:
    array = array.reshape(*array.shape[:3], parts, -1, together).transpose(3, 4, 1, 2, 0, 5)
    return array.reshape(*array.shape[:4], -1)


def pick(tree: Any, index: Array | int) -> Any:
    return jax.tree.map(lambda array: array[index % len(array)], tree)


def shuffled(tree: Any, key: Array, parts: int) -> Any:
    """All steps as one row in a random order, since neighbours in a segment are much alike."""
    steps, *_, columns = jax.tree.leaves(tree)[0].shape
    order = jax.random.permutation(key, steps * columns)[: steps * columns // parts * parts]
    return jax.tree.map(lambda array: flat(array)[None][..., order], tree)


def shuffled_columns(tree: Any, key: Array, parts: int) -> Any:
    """For a memory, which needs each column's steps in order."""
    columns = jax.tree.leaves(tree)[0].shape[-1]
    order = jax.random.permutation(key, columns)[: columns // parts * parts]
    return jax.tree.map(lambda array: array[..., order], tree)


def gradient(loss: Any, network: Any, chunks: Any, *settings: Any) -> tuple[Any, Any]:
    """Of the sum of `loss(network, chunk, *settings)` over a minibatch's chunks.

    The loss returns further numbers beside itself, whose means are returned too.
    """

    def add(total: Any, chunk: Any) -> tuple[Any, Any]:
        own, numbers = jax.grad(loss, has_aux=True)(network, chunk, *settings)
        return jax.tree.map(jnp.add, total, own), numbers

    total, numbers = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, network), chunks)
    return total, jax.tree.map(jnp.mean, numbers)
