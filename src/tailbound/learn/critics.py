"""One central critic with many heads, in the paper's three forms, and the advantages it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.arrays import TINY, Array, Moments, blend, ratio
from tailbound.learn.onpolicy import CriticLesson
from tailbound.learn.parts import pooled
from tailbound.learn.schedule import Schedule
from tailbound.learn.settings import Gains
from tailbound.policy.network import Network, forward, new_network, standardise

_WIDEST = 256


class Baseline(NamedTuple):
    """A head's value is `by_time + spread * output`, so the network works without units."""

    by_time: Array  # [time, head, 1]
    variance: Array  # [head, 1]

    @property
    def spread(self) -> Array:
        return jnp.sqrt(self.variance + 1e-6 * (self.by_time**2).mean(0) + TINY)

    def absorb(self, streams: Array, running: Array, rate: Array) -> "Baseline":
        to_go = Moments.of(traced_sums(streams, jnp.ones(1, streams.dtype))[0], running, (2,))
        alive = running.mean(2, keepdims=True)
        alive, mean, variance = pooled((alive, alive * to_go.mean, (alive * to_go.variance).sum(0)))
        return Baseline(
            blend(self.by_time, ratio(mean, alive), rate * (alive > 0)),
            blend(self.variance, variance / alive.sum(), rate),
        )


class Situation(NamedTuple):
    """What a critic is given about a batch."""

    view: Array  # [time, 1, feature, episode]
    history: Sequence[Array]  # each [time, feature, episode]
    streams: Array  # each agent's reward, then each penalty, as [time, stream, episode]
    running: Array
    multipliers: Array
    units: Array


@dataclass(frozen=True)
class Critic:
    """Structured: a value for each reward and each penalty, combined with today's λ.

    Augmented: a value for each agent's `r - λ·p`, with λ as an input. Generic: the same, without.
    """

    form: str

    def start(
        self,
        rng: np.random.Generator,
        hidden: Sequence[int],
        horizon: int,
        view: int,
        history: int,
        agents: int,
        penalties: int,
    ) -> tuple[Network, Baseline]:
        heads = agents + penalties * (self.form == "structured")
        inputs = view + history + 1 + penalties * (self.form == "augmented")
        hidden = [max(width, min(8 * heads, _WIDEST)) for width in hidden]
        network = new_network(rng, [inputs, *hidden, heads])
        scaling = Moments(*(moment[:, :view] for moment in network.inputs))
        zeros = np.zeros((horizon, heads, 1), np.float32)
        return network._replace(inputs=scaling), Baseline(zeros, zeros[0])

    def evaluate(
        self,
        network: Network,
        baseline: Baseline,
        seen: Situation,
        gains: Gains,
        schedule: Schedule,
    ) -> tuple[Baseline, Array, CriticLesson]:
        """Each agent's advantages for `r - λ·p`, and what the critic should learn."""
        structured = self.form == "structured"
        streams = seen.streams if structured else combine(seen.streams, seen.multipliers)
        steps, _, episodes = streams.shape
        baseline = baseline.absorb(streams, seen.running, schedule.recent)

        inputs = self._inputs(network, seen)
        outputs = forward(
            network.layers, jnp.moveaxis(inputs, 0, 2).reshape(1, -1, steps * episodes)
        )
        outputs = jnp.moveaxis(outputs.reshape(-1, steps, episodes), 1, 0)
        values = seen.running * (baseline.by_time + baseline.spread * outputs)
        traces = schedule.trace(jnp.stack([gains.reach, gains.critic_reach]), steps)
        for_actors, for_critic = advantages(streams, values, traces)

        targets = jnp.clip(outputs + for_critic / baseline.spread, -100, 100)
        lesson = CriticLesson(inputs, targets[:, None], seen.running[:, None])
        return baseline, combine(for_actors, seen.multipliers) if structured else for_actors, lesson

    def _inputs(self, network: Network, seen: Situation) -> Array:
        steps, _, episodes = seen.streams.shape
        extras = [*seen.history, np.linspace(-1.5, 1.5, steps)[:, None, None]]
        if self.form == "augmented":
            extras.append(jnp.log1p(ratio(seen.multipliers, seen.units)))
        extras = [jnp.broadcast_to(x, (steps, x.shape[-2], episodes))[:, None] for x in extras]
        return jnp.concatenate([standardise(network.inputs, seen.view), *extras], 2, jnp.float32)


def combine(streams: Array, multipliers: Array) -> Array:
    """`r_i - λ·p` for each agent."""
    agents = streams.shape[1] - len(multipliers)
    return streams[:, :agents] - (multipliers * streams[:, agents:]).sum(1, keepdims=True)


def traced_sums(increments: Array, traces: Array) -> Array:
    """`sum_k trace**k * increments[t + k]` for each trace, as `[trace, time, ...]`."""
    traces = traces.reshape(-1, *[1] * (increments.ndim - 1)).astype(increments.dtype)

    def earlier(later: Array, now: Array) -> tuple[Array, Array]:
        total = now + traces * later
        return total, total

    start = jnp.zeros((len(traces), *increments.shape[1:]), increments.dtype)
    return jnp.moveaxis(jax.lax.scan(earlier, start, increments, reverse=True)[1], 1, 0)


def advantages(streams: Array, values: Array, traces: Array) -> Array:
    """Generalised advantage estimates. `values` is zero after an episode's end.

    Nothing is discounted here, so a violation at step 500 counts as much as its limit says.
    """
    following = jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])
    return traced_sums(streams + following - values, traces)
