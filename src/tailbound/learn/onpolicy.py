"""MAA2C and MAPPO: the same clipped policy gradient, over one pass or several."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tailbound.arrays import Array
from tailbound.learn import optimiser
from tailbound.learn.episodes import Decisions
from tailbound.learn.schedule import Schedule
from tailbound.learn.settings import Gains, Plan
from tailbound.policy.network import Layer, forward, relu
from tailbound.policy.spaces import Space

_CHUNK_SAMPLES = 2560  # in one backward pass: few enough to stay in a CPU's cache
_GPU_CHUNK_SAMPLES = 1_000_000
_MOST_KEPT = 20_000_000  # activations from the rollout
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
    schedule: Schedule,
) -> tuple[Weights, optimiser.Memory]:
    """Take one batch's gradient steps."""
    passes = plan.epochs * plan.minibatches
    kept = sum(layer.size for lesson in lessons for layer in lesson.decisions.hidden)
    if passes > 1 or kept > _MOST_KEPT:
        lessons = [one._replace(decisions=one.decisions._replace(hidden=())) for one in lessons]
    lessons = [_cut(lesson, plan.minibatches) for lesson in lessons]
    steps, *_, episodes = critic_lesson.inputs.shape
    share = plan.batch * steps // plan.minibatches // _CRITIC_SAMPLES
    critic_parts = plan.minibatches * _divisor(episodes // plan.minibatches, share)
    critic_lesson = _cut(critic_lesson, critic_parts)
    entropy = gains.entropy * schedule.entropy

    rates = [gains.learning_rate] * len(spaces) + [gains.critic_rate]
    rates = [rate * schedule.learning for rate in rates]

    def one_pass(index: Array, carry: Any) -> tuple[Weights, optimiser.Memory]:
        weights, memory = carry
        gradients = [
            _gradient(_actor_loss, layers, _pick(lesson, index), space, entropy, gains.clip)
            for space, layers, lesson in zip(spaces, weights, lessons, strict=False)
        ]
        gradients.append(_gradient(_critic_loss, weights[-1], _pick(critic_lesson, index)))
        return optimiser.step(weights, memory, tuple(gradients), rates)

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
    samples = _CHUNK_SAMPLES if jax.default_backend() == "cpu" else _GPU_CHUNK_SAMPLES
    longest = min(steps, max(1, max(samples // agents, 256) // episodes))
    length = _divisor(steps, longest)
    if 2 * length < longest:  # No divisor is near, so the last chunk is padded.
        length = math.ceil(steps / math.ceil(steps / longest))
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
