"""The networks of a team's agents, written once for NumPy and JAX."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tailbound.core.arrays import Array, Float, Moments, clipped, lerp, namespace

if TYPE_CHECKING:
    from typing import Self

LEAK = 0.1
COLD = 0.01  # the temperature of a policy that all but always takes its likeliest action
_FURTHEST_INPUT = 10  # in standard deviations

Features: TypeAlias = Float[Array, "agent feature sample"]
Activation: TypeAlias = Callable[[int, Array], Array]  # of a layer's depth and pre-activations


class Layer(NamedTuple):
    """Agents that share weights have a leading axis of length one."""

    weight: Float[Array, "#agent out in"]
    bias: Float[Array, "#agent out 1"]


Dense: TypeAlias = Callable[[Sequence[Layer], Features], Features]
Recur: TypeAlias = Callable[[Array, Array, Array], Array]  # as `gated_step`


def leaky_relu(depth: int, values: Array) -> Array:
    """It leaks, since a unit that has died in an early overshoot would never come back."""
    return namespace(values).maximum(values, LEAK * values)


def dense_layers(
    layers: Sequence[Layer],
    values: Features,
    activate: Activation = leaky_relu,
    matmul: Callable[[Array, Array], Array] = operator.matmul,
) -> Features:
    for depth, layer in enumerate(layers[:-1]):
        values = activate(depth, matmul(layer.weight, values) + layer.bias)
    return matmul(layers[-1].weight, values) + layers[-1].bias


def gated_step(carry: Array, gate: Array, candidate: Array, moving: Any = 1) -> Array:
    """An empty memory takes in all that it sees, so that slow units keep an episode's start."""
    empty = (carry == 0).astype(np.float32)
    return lerp(carry, candidate, namespace(gate).maximum(gate, empty) * moving)


def unpacked(
    inputs: Float[Array, "... feature sample"], plain: int, member_inputs: int
) -> tuple[Array, Float[Array, "... slot feature sample"]]:
    """The plain inputs, and the slots of the sets."""
    *leading, _, samples = inputs.shape
    slots = inputs[..., plain:, :].reshape(*leading, -1, member_inputs, samples)
    return inputs[..., :plain, :], slots


def new_layers(
    rng: np.random.Generator,
    sizes: Sequence[int],
    copies: int,
    agents: int,
    last_gain: float = 0.01,
) -> tuple[Layer, ...]:
    """`sizes` are the widths from the inputs to the outputs. Each agent has its own first bias."""
    layers = []
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        gain = last_gain if index == len(sizes) - 2 else 1.0
        weight = gain * rng.standard_normal((copies, outputs, inputs)) / math.sqrt(inputs or 1)
        bias = np.zeros((copies, outputs, 1))
        if index == 0:
            bias = 0.5 * gain * rng.standard_normal((agents, outputs, 1))
        layers.append(Layer(weight.astype(np.float32), bias.astype(np.float32)))
    return tuple(layers)


def layers_named(layers: Sequence[Layer], prefix: str = "") -> dict[str, Array]:
    return {
        f"{prefix}{name}{depth}": array
        for depth, layer in enumerate(layers)
        for name, array in layer._asdict().items()
    }


def layers_from(tensors: Mapping[str, Array], count: int, prefix: str = "") -> tuple[Layer, ...]:
    return tuple(
        Layer(*(tensors[f"{prefix}{name}{depth}"] for name in Layer._fields))
        for depth in range(count)
    )


class Network(Protocol):
    """A named tuple of weights, so that JAX sees a tree. Each array has the agent axis first."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        """Those from the features to the outputs."""

    @property
    def member_inputs(self) -> int:
        """In one slot of its sets."""

    @property
    def memory(self) -> int:
        """The numbers that each agent carries from step to step."""

    def initial_carry(self, samples: int) -> Any:
        """What it remembers at the start of an episode."""

    def features(
        self,
        inputs: Features,
        carry: Any = (),
        dense: Dense = dense_layers,
        recur: Recur = gated_step,
    ) -> list[Features]:
        """The plain inputs, and then what it has learned to make of sets and of the past."""

    def apply(
        self,
        inputs: Features,
        carry: Any = (),
        dense: Dense = dense_layers,
        recur: Recur = gated_step,
    ) -> tuple[Features, Any]:
        """The outputs and the next carry.

        Compiled code passes a faster `dense`, and training a `recur` that takes many steps at once.
        """

    def to_tensors(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Its entries in a policy file's header, and its arrays by name."""

    @classmethod
    def from_tensors(cls, header: Mapping[str, Any], tensors: Mapping[str, Array]) -> Self: ...


class MLP(NamedTuple):
    """A multilayer perceptron for each agent."""

    layers: tuple[Layer, ...]

    @classmethod
    def init(
        cls, rng: np.random.Generator, sizes: Sequence[int], agents: int = 1, shared: bool = False
    ) -> MLP:
        """Outputs start near zero."""
        return cls(new_layers(rng, sizes, 1 if shared else agents, agents))

    @property
    def member_inputs(self) -> int:
        return 0

    @property
    def memory(self) -> int:
        return 0

    def initial_carry(self, samples: int) -> tuple[()]:
        return ()

    def features(
        self,
        inputs: Features,
        carry: Any = (),
        dense: Dense = dense_layers,
        recur: Recur = gated_step,
    ) -> list[Features]:
        return [inputs]

    def apply(
        self,
        inputs: Features,
        carry: Any = (),
        dense: Dense = dense_layers,
        recur: Recur = gated_step,
    ) -> tuple[Features, Any]:
        return dense(self.layers, inputs), carry

    def to_tensors(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return {"layers": len(self.layers)}, layers_named(self.layers)

    @classmethod
    def from_tensors(cls, header: Mapping[str, Any], tensors: Mapping[str, Array]) -> MLP:
        return cls(layers_from(tensors, header["layers"]))


class TeamParams(NamedTuple):
    """All that a team's policy has learned."""

    inputs: Moments  # of the observations, as [agent, feature, 1], with one slot for all
    network: Network
    temperature: Float[Array, "agent 1 1"]  # scales its randomness; 1 for an agent that learns

    @classmethod
    def of(cls, inputs: Moments, network: Network) -> TeamParams:
        return cls(inputs, network, np.ones((len(inputs.mean), 1, 1), np.float32))

    def at(self, temperature: Array | float) -> TeamParams:
        return self._replace(temperature=np.asarray(temperature + 0 * self.temperature, np.float32))

    def scaled(self, observations: Float[Array, "... agent feature sample"]) -> Array:
        """As the network takes them."""
        if not (size := self.network.member_inputs):
            return standardise(self.inputs, observations)
        plain = self.inputs.mean.shape[1] - size
        parts = zip(*(unpacked(a, plain, size) for a in (*self.inputs, observations)), strict=True)
        own, slots = (standardise(Moments(mean, variance), x) for mean, variance, x in parts)
        slots = slots.reshape(*slots.shape[:-3], -1, slots.shape[-1])
        return namespace(slots).concatenate([own, slots], -2)


def standardise(moments: Moments, inputs: Array) -> Array:
    return clipped((inputs - moments.mean) * (1 / moments.std), -_FURTHEST_INPUT, _FURTHEST_INPUT)
