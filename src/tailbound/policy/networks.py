"""The networks of a team's agents, written once for NumPy and JAX."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tailbound.core.arrays import Array, Float, Moments, clipped, namespace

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


class Network(Protocol):
    """A named tuple of weights, so that JAX sees a tree. Each array has the agent axis first."""

    @classmethod
    def init(
        cls, rng: np.random.Generator, sizes: Sequence[int], agents: int = 1, shared: bool = False
    ) -> Self:
        """`sizes` are the widths from the inputs to the outputs."""

    def initial_carry(self, samples: int) -> Any:
        """What it remembers at the start of an episode."""

    def apply(
        self, inputs: Features, carry: Any = (), dense: Dense = dense_layers
    ) -> tuple[Features, Any]:
        """The outputs and the next carry. Compiled code passes a faster `dense`."""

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
        """Outputs start near zero. Agents that share weights keep their own first bias."""
        copies, layers = 1 if shared else agents, []
        for index, (inputs, outputs) in enumerate(pairwise(sizes)):
            gain = 0.01 if index == len(sizes) - 2 else 1.0
            weight = gain * rng.standard_normal((copies, outputs, inputs)) / math.sqrt(inputs)
            bias = np.zeros((copies, outputs, 1))
            if index == 0:
                bias = 0.5 * gain * rng.standard_normal((agents, outputs, 1))
            layers.append(Layer(weight.astype(np.float32), bias.astype(np.float32)))
        return cls(tuple(layers))

    def initial_carry(self, samples: int) -> tuple[()]:
        return ()

    def apply(
        self, inputs: Features, carry: Any = (), dense: Dense = dense_layers
    ) -> tuple[Features, Any]:
        return dense(self.layers, inputs), carry

    def to_tensors(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return {"layers": len(self.layers)}, {
            f"{name}{depth}": array
            for depth, layer in enumerate(self.layers)
            for name, array in layer._asdict().items()
        }

    @classmethod
    def from_tensors(cls, header: Mapping[str, Any], tensors: Mapping[str, Array]) -> MLP:
        depths = range(header["layers"])
        return cls(tuple(Layer(tensors[f"weight{d}"], tensors[f"bias{d}"]) for d in depths))


NETWORKS: dict[str, type[Network]] = {"dense": MLP}  # by the name that a policy file stores


class TeamParams(NamedTuple):
    """All that a team's policy has learned."""

    inputs: Moments  # of the observations, as [agent, feature, 1]
    network: Network
    temperature: Float[Array, "agent 1 1"]  # scales its randomness; 1 for an agent that learns

    @classmethod
    def of(cls, inputs: Moments, network: Network) -> TeamParams:
        return cls(inputs, network, np.ones((len(inputs.mean), 1, 1), np.float32))

    def at(self, temperature: Array | float) -> TeamParams:
        return self._replace(temperature=np.asarray(temperature + 0 * self.temperature, np.float32))


def standardise(moments: Moments, inputs: Array) -> Array:
    return clipped((inputs - moments.mean) * (1 / moments.std), -_FURTHEST_INPUT, _FURTHEST_INPUT)
