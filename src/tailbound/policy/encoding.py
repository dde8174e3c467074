"""A policy that sums up sets and remembers, written once for NumPy and JAX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import Array, Float, namespace
from tailbound.policy.networks import (
    Dense,
    Features,
    Layer,
    Recur,
    dense_layers,
    gated_step,
    layers_from,
    layers_named,
    new_layers,
    unpacked,
)
from tailbound.policy.observations import TeamSpec

_CONTEXT = 4  # numbers of an agent's own that its members are seen beside
_MEMBER_WIDTHS = 32, 32, 20
_MAXIMA = 4  # of the outputs; the others are summed
_CODE = _MEMBER_WIDTHS[-1] + 1
_SPANS = 20, 1_000  # the least and the most steps that the slowest unit starts out keeping


def learned_features(team: TeamSpec, hidden: Sequence[int], memory: bool) -> int:
    """How many an agent has besides its plain inputs."""
    return _CODE * len(team.sets) + hidden[0] * memory


class SetEncoder(NamedTuple):
    """Deep Sets (Zaheer et al., 2017): one network for each member, and then pooling."""

    context: Layer
    layers: tuple[Layer, ...]

    @property
    def size(self) -> int:
        """Of a slot, with its flag."""
        return self.layers[0].weight.shape[-1] - self.context.weight.shape[-2] + 1

    def apply(
        self, own: Features, slots: Float[Array, "agent slot feature sample"], dense: Dense
    ) -> Features:
        """The sum and the largest of what the members give, and the log of their count."""
        xp, (agents, count, size, samples) = namespace(slots), slots.shape
        # Agents that share weights go side by side, so that each layer is one wide product.
        copies = len(self.context.weight)
        slots = slots.reshape(copies, -1, count, size, samples).swapaxes(1, 3)
        context = (
            dense((self.context,), own)
            .reshape(copies, -1, self.context.weight.shape[1], samples)
            .swapaxes(1, 2)
        )
        share = slots[:, -1:]  # of a set of the usual size
        present = (share > 0).astype(np.float32)
        inputs = xp.concatenate([slots[:, :-1], context[:, :, None] * present], 1)
        each = dense(self.layers, inputs.reshape(copies, inputs.shape[1], -1))
        each = each.reshape(copies, each.shape[1], count, -1, samples)
        number = share.sum(2)
        # Past twice the usual size the sum becomes a mean, so that a crowd does not swamp it.
        total = (share * each[:, _MAXIMA:]).sum(2) / xp.maximum(0.5 * number, 1)
        largest = xp.maximum((present * each[:, :_MAXIMA]).max(2), 0)  # as an empty slot gives
        code = xp.concatenate([total, largest, xp.log(number + 1)], 1)
        return code.swapaxes(1, 2).reshape(agents, -1, samples)


class EncodedMLP(NamedTuple):
    """An MLP on the plain inputs, each set's code, and the state of a recurrent cell.

    The cell is a minimal GRU (Feng et al., 2024), `h ← h + z (c - h)`, whose gate `z` and candidate
    `c` depend on the observation alone. So training runs every product over all steps at once. The
    MLP sees the observation directly too, and so loses nothing where that is enough.
    """

    encoders: tuple[SetEncoder, ...]
    cell: tuple[Layer, ...]  # none, without memory
    layers: tuple[Layer, ...]

    @classmethod
    def init(
        cls,
        rng: np.random.Generator,
        team: TeamSpec,
        hidden: Sequence[int],
        shared: bool,
        remembered_steps: int = 0,
    ) -> EncodedMLP:
        agents, plain = len(team.agents), team.plain_inputs
        copies = 1 if shared else agents
        encoders = tuple(
            SetEncoder(
                new_layers(rng, (plain, _CONTEXT), copies, copies, last_gain=0.5)[0],
                new_layers(rng, (own.size - 1 + _CONTEXT, *_MEMBER_WIDTHS), copies, copies, 1),
            )
            for own in team.sets
        )
        seen, memory = plain + _CODE * len(encoders), hidden[0] * bool(remembered_steps)
        cell: tuple[Layer, ...] = ()
        if memory:
            first, (weight, bias) = new_layers(rng, (seen, memory, 2 * memory), copies, copies, 1)
            # Units start with spans from one step to an episode (Tallec and Ollivier, 2018).
            bias[:, :memory, 0] = -np.log(
                np.geomspace(0.3, np.clip(remembered_steps, *_SPANS), memory)
            )
            cell = first, Layer(weight, bias)
        sizes = seen + memory, *hidden, team.actions.outputs
        (weight, bias), *rest = new_layers(rng, sizes, copies, agents)
        # The many units of memory must not drown a few inputs.
        weight[..., :seen] *= np.sqrt(1 + memory / seen)
        if encoders and shared:  # Agents that meet as a set start out interchangeable.
            bias[:] = bias[0]
        return cls(encoders, cell, (Layer(weight, bias), *rest))

    @property
    def member_inputs(self) -> int:
        return sum(encoder.size for encoder in self.encoders)

    @property
    def memory(self) -> int:
        return self.cell[-1].bias.shape[-2] // 2 if self.cell else 0

    def initial_carry(self, samples: int) -> Any:
        agents = len(self.layers[0].bias)
        return np.zeros((agents, self.memory, samples), np.float32) if self.cell else ()

    def features(
        self,
        inputs: Features,
        carry: Any = (),
        dense: Dense = dense_layers,
        recur: Recur = gated_step,
    ) -> list[Features]:
        xp, features = namespace(inputs), [inputs]
        if self.encoders:
            plain = self.encoders[0].context.weight.shape[-1]
            own, slots = unpacked(inputs, plain, self.member_inputs)
            features, start = [own], 0
            for encoder in self.encoders:
                features.append(
                    encoder.apply(own, slots[:, :, start : start + encoder.size], dense)
                )
                start += encoder.size
        if memory := self.memory:
            sums = dense(self.cell, xp.concatenate(features, 1))
            gate = 0.5 + 0.5 * xp.tanh(0.5 * sums[:, :memory])
            features.append(recur(carry, gate, xp.tanh(sums[:, memory:])))
        return features

    def apply(
        self,
        inputs: Features,
        carry: Any = (),
        dense: Dense = dense_layers,
        recur: Recur = gated_step,
    ) -> tuple[Features, Any]:
        features = self.features(inputs, carry, dense, recur)
        outputs = dense(self.layers, namespace(inputs).concatenate(features, 1))
        return outputs, features[-1] if self.cell else carry

    def to_tensors(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header = {
            "layers": len(self.layers),
            "cell": len(self.cell),
            "encoders": [len(own.layers) for own in self.encoders],
        }
        tensors = layers_named(self.layers) | layers_named(self.cell, "cell.")
        for index, (context, layers) in enumerate(self.encoders):
            tensors |= layers_named((context, *layers), f"set{index}.")
        return header, tensors

    @classmethod
    def from_tensors(cls, header: Mapping[str, Any], tensors: Mapping[str, Array]) -> EncodedMLP:
        found = (layers_from(tensors, 1 + n, f"set{i}.") for i, n in enumerate(header["encoders"]))
        return cls(
            tuple(SetEncoder(own[0], own[1:]) for own in found),
            layers_from(tensors, header["cell"], "cell."),
            layers_from(tensors, header["layers"]),
        )
