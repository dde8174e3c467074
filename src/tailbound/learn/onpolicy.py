"""MAA2C and MAPPO: the same clipped policy gradient, over one pass or several."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tailbound.arrays import Array
from tailbound.learn import optimiser
from tailbound.learn.episodes import Decisions
from tailbound.learn.settings import Gains, Plan
from tailbound.policy.network import Layer, forward, relu
from tailbound.policy.spaces import Space

_CHUNK_SAMPLES = 2560  # in one backward pass: few enough to stay in a CPU's cache
_CRITIC_SAMPLES = 512  # enough for one step of the critic


class ActorLesson(NamedTuple):
    """Entries are `[time, agent, feature, episode]`."""

    decisions: Decisions  # with standardised observations
    advantages: Array
    weights: Array


class CriticLesson(NamedTuple):
    inputs: Array
    targets: Array
    weights: Array


Weights = tuple[tuple[Layer, ...], ...]  # each team's layers, then the critic's


def improve(
    plan: Plan,
    spaces: Sequence[Space],
    weights: Weights,
    memory: optimiser.Memory,
    lessons: Sequence[ActorLesson],
    critic_lesson: CriticLesson,
    gains: Gains,
    left: Array,
) -> tuple[Weights, optimiser.Memory]:
    """Take one batch's gradient steps. `left` is the share of training still to come."""
    passes = plan.epochs * plan.minibatches
    if passes > 1:
        lessons = [lesson._replace(decisions=lesson.decisions._replace(hidden=())) for lesson in lessons]
    lessons = [_cut(lesson, plan.minibatches) for lesson in lessons]
    steps, *_, episodes = critic_lesson.inputs.shape
    share = plan.batch // episodes * steps * episodes // plan.minibatches // _CRITIC_SAMPLES
    critic_parts = plan.minibatches * _divisor(episodes // plan.minibatches, share)
    critic_lesson = _cut(critic_lesson, critic_parts)
    entropy = gains.entropy * left**gains.entropy_power

    rates = [gains.learning_rate * left**gains.rate_power] * len(spaces) + [gains.critic_rate * left]

    def one_pass(index: Array, carry: Any) -> tuple[Weights, optimiser.Memory]:
        weights, memory = carry
        gradients = [
            _gradient(_actor_loss, layers, _pick(lesson, index), space, entropy, gains.clip)
            for space, layers, lesson in zip(spaces, weights, lessons, strict=False)
        ]
        gradients.append(_gradient(_critic_loss, weights[-1], _pick(critic_lesson, index)))
        return optimiser.step(weights, memory, tuple(gradients), rates, gains.momentum)

    if passes == 1:
        return one_pass(0, (weights, memory))
    return jax.lax.fori_loop(0, passes, one_pass, (weights, memory))


def _actor_loss(
    layers: Sequence[Layer], lesson: ActorLesson, space: Space, entropy_bonus: Array, clip: Array
) -> Array:
    log_probability, entropy = _assess(space, layers, lesson.decisions)
    advantages = lesson.advantages[:, 0]
    if lesson.decisions.hidden:
        gain = log_probability * advantages
    else:
        change = jnp.exp(jnp.minimum(log_probability - lesson.decisions.log_probability[:, 0], 2))
        gain = jnp.minimum(change * advantages, change.clip(1 - clip, 1 + clip) * advantages)
    return -(lesson.weights[:, 0] * (gain + entropy_bonus * entropy)).mean()


def _critic_loss(layers: Sequence[Layer], lesson: CriticLesson) -> Array:
    return (lesson.weights * (forward(layers, lesson.inputs, _relu) - lesson.targets) ** 2).mean()


def _assess(space: Space, layers: Sequence[Layer], decisions: Decisions) -> tuple[Array, Array]:
    def recalled(depth: int, sums: Array) -> Array:
        # The first layer is narrow, so it costs less to compute again than to keep.
        return _known_relu(sums, decisions.hidden[depth]) if depth else _relu(depth, sums)

    outputs = forward(layers, decisions.observations, recalled if decisions.hidden else _relu)
    return space.assess(outputs, decisions.mask, decisions.drawn)


def _relu(depth: int, sums: Array) -> Array:
    return _known_relu(sums, relu(depth, jax.lax.stop_gradient(sums)))


@jax.custom_jvp
def _known_relu(sums: Array, result: Array) -> Array:
    """A ReLU whose result the rollout kept, which spares the first pass its matrix products."""
    return result


@_known_relu.defjvp
def _known_relu_slope(given: Any, changes: Any) -> tuple[Array, Array]:
    # Compiled for a CPU, this product runs three times as fast as a `where`.
    return given[1], changes[0] * jnp.sign(given[1])


def _cut(lesson: Any, parts: int) -> Any:
    """Lay a lesson out as `[part, chunk, agent, feature, sample]`.

    A part is a group of whole episodes. Episodes are independent, so they need no shuffling.
    """
    steps, agents, _, episodes = jax.tree.leaves(lesson)[0].shape
    episodes //= parts
    chunks = min(steps, math.ceil(steps * agents * episodes / _CHUNK_SAMPLES))
    chunks = _divisor(steps, chunks) if 2 * _divisor(steps, chunks) > chunks else chunks
    length = math.ceil(steps / chunks)
    chunks = math.ceil(steps / length)

    def lay_out(array: Array) -> Array:
        array = jnp.pad(array, [(0, chunks * length - steps), (0, 0), (0, 0), (0, 0)])
        array = array.reshape(chunks, length, *array.shape[1:3], parts, episodes)
        return array.transpose(4, 0, 2, 3, 1, 5).reshape(parts, chunks, *array.shape[2:4], -1)

    return jax.tree.map(lay_out, lesson)


def _pick(lesson: Any, index: Array) -> Any:
    return jax.tree.map(lambda array: array[index % len(array)], lesson)


def _gradient(loss: Any, layers: Sequence[Layer], chunks: Any, *settings: Any) -> Any:
    def add(total: Any, chunk: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, jax.grad(loss)(layers, chunk, *settings)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, layers), chunks)[0]


def _divisor(number: int, at_most: int) -> int:
    return max(n for n in range(1, max(at_most, 1) + 1) if number % n == 0)
