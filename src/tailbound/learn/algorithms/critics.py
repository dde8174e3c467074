"""One central critic with many heads, in the three forms of Tabas, Zamzam and Zhang (2023)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import TINY, Array, Bool, Float, Moments, last_step, lerp, ratio
from tailbound.learn.algorithms.base import Algorithm, Footprint
from tailbound.learn.algorithms.batch import Batch
from tailbound.learn.algorithms.minibatches import by_time, flat
from tailbound.learn.algorithms.pooling import PooledCritic
from tailbound.learn.algorithms.returns import discounted_sums, generalised_advantages
from tailbound.learn.lagrangian.lagrangian import combine
from tailbound.learn.lagrangian.penalties import Penalty
from tailbound.learn.plan import Hyperparameters
from tailbound.learn.schedule import Schedule
from tailbound.policy.encoding import learned_features
from tailbound.policy.networks import MLP, standardise
from tailbound.rollout.compiled.kernels import fast_dense
from tailbound.rollout.compiled.sharding import pmean
from tailbound.rollout.trajectories import side_by_side

_WIDEST = 256  # that many heads may make a hidden layer
_BOOTSTRAP = 0.5  # the weight of each further episode's length, after an episode was cut


class ValueScale(NamedTuple):
    """A head's value is `by_time + std * output`, so the network works without units."""

    by_time: Float[Array, "time head 1"]
    variance: Float[Array, "head 1"]

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.variance + 1e-6 * (self.by_time**2).mean(0) + TINY)

    def absorb(self, streams: Array, running: Array, rate: Array, discounts: Array) -> ValueScale:
        to_go = Moments.of(discounted_sums(streams, discounts[None])[0], running, (2,))
        alive = running.mean(2, keepdims=True)
        alive, mean, variance = pmean((alive, alive * to_go.mean, (alive * to_go.variance).sum(0)))
        return ValueScale(
            lerp(self.by_time, ratio(mean, alive), rate * (alive > 0)),
            lerp(self.variance, variance / alive.sum(), rate),
        )


class CriticInput(NamedTuple):
    view: Float[Array, "time 1 feature episode"]  # standardised
    so_far: Sequence[Float[Array, "time feature episode"]]  # for limits on whole episodes
    streams: Float[Array, "time agent+row episode"]
    running: Bool[Array, "time 1 episode"]
    multipliers: Float[Array, "row 1"]
    units: Float[Array, "row 1"]
    sharing: Float[Array, "agent 1"]
    discounts: Float[Array, "agent+row 1"]
    clock: Float[Array, "time feature #episode"]
    features: Sequence[Sequence[Float[Array, "time agent feature episode"]]]  # as `Batch` has them
    actions: Float[Array, "time feature episode"] | None = None  # for a critic of joint actions
    beyond: CriticInput | None = None  # after a cut; its `running` is the streams that go on

    @classmethod
    def of(cls, batch: Batch) -> CriticInput:
        (_, _, outcomes, final, _), state, lagrangian = batch.raw, batch.learner, batch.lagrangian
        steps, _, count = outcomes.rewards.shape
        _, previous = batch.timeline.by_limit
        so_far = [
            jnp.moveaxis(part, 0, 1).reshape(steps, -1, count)
            for parts in lagrangian.apply(Penalty.features, state.penalties, previous)
            for part in parts
        ]
        seen = cls(
            standardise(state.critic_view, batch.raw.critic_view),
            so_far,
            batch.streams(),
            outcomes.running,
            batch.multipliers,
            lagrangian.rows(own.unit for own in state.penalties),
            state.sharing.weights,
            state.discounts,
            np.linspace(-1.5, 1.5, steps)[:, None, None],
            batch.features,
        )
        if final is None:
            return seen
        going_on = jnp.any(final.acting, 1, keepdims=True) & lagrangian.lasting
        last = last_step(outcomes.running)[:, None]
        beyond = seen._replace(
            view=standardise(state.critic_view, final.global_state),
            so_far=[jnp.zeros_like(part[:1]) for part in so_far],
            running=jnp.concatenate([final.acting, going_on], 1),
            clock=seen.clock[:1],
            # Those of the last step stand in.
            features=jax.tree.map(lambda own: (last * own).sum(0, keepdims=True), seen.features),
        )
        return seen._replace(beyond=beyond)

    def combined(self, streams: Array) -> Array:
        return combine(streams, self.multipliers, self.sharing)


class CriticMinibatch(NamedTuple):
    inputs: Float[Array, "time 1 feature episode"]
    targets: Float[Array, "time 1 head episode"]
    weights: Bool[Array, "time 1 1 episode"]


type ValueNetwork = MLP | PooledCritic


def value_loss(critic: ValueNetwork, minibatch: CriticMinibatch) -> tuple[Array, Array]:
    """`E[(V - G^λ)²]`, where `G^λ = V + A^GAE` is the TD(λ) return, in units of the scale."""
    errors = critic.apply(minibatch.inputs, dense=fast_dense)[0] - minibatch.targets
    loss = (minibatch.weights * errors**2).mean()
    return loss, loss


@dataclass(frozen=True)
class Critic:
    """Structured: `V_i = V_Ri - w_i λ·V_C`, with a head for each reward and each penalty.

    Augmented: a head for each agent's `r - λ·p`, with λ as an input. Generic: the same, without.

    It also sees what each policy remembers, since a value of the state alone is biased for a policy
    that acts on its history (Baisero and Amato, 2022).
    """

    form: str
    sizes: Sequence[int]  # from the inputs to the heads
    horizon: int
    anneals: bool  # whether GAE's λ starts out near 1
    pooled: Sequence[tuple[int, int]] = ()  # each team's agents and features, if it pools them
    has_state: bool = False  # whether the simulator gives a view of its own

    @classmethod
    def of(cls, algorithm: Algorithm, more_inputs: int = 0, hidden: Sequence[int] = ()) -> Critic:
        env_spec, lagrangian = algorithm.env_spec, algorithm.lagrangian
        settings = algorithm.plan.settings
        form, hidden = settings.critic, hidden or settings.hidden
        heads = len(env_spec.agents) + lagrangian.size * (form == "structured")
        teams = [
            (
                len(team.agents),
                team.plain_inputs,
                learned_features(team, settings.hidden, settings.memory),
            )
            for team in env_spec.teams
        ]
        inputs = sum(p.feature_size for p in lagrangian.penalties) + 1
        inputs += lagrangian.size * (form == "augmented") + more_inputs
        anneals = settings.gae_lambda is None
        if settings.pooling:
            pooled = [(agents, plain + learned) for agents, plain, learned in teams]
            sizes = [inputs + env_spec.state_size, max(hidden), heads]
            return cls(form, sizes, env_spec.horizon, anneals, pooled, bool(env_spec.state_size))
        inputs += env_spec.critic_size + sum(agents * learned for agents, _, learned in teams)
        widths = [max(width, min(8 * heads, _WIDEST)) for width in hidden]
        return cls(form, [inputs, *widths, heads], env_spec.horizon, anneals)

    @property
    def passes(self) -> int:
        """Of its network, for one sample."""
        return sum(agents for agents, _ in self.pooled) or 1

    def init(self, rng: np.random.Generator) -> tuple[Any, ValueScale]:
        """The network is a `ValueNetwork`."""
        zeros = np.zeros((self.horizon, self.sizes[-1], 1), np.float32)
        scale = ValueScale(zeros, zeros[0])
        if self.pooled:
            return PooledCritic.init(rng, self.pooled, *self.sizes), scale
        return MLP.init(rng, self.sizes), scale

    def footprint(self, more_per_step: float = 0) -> Footprint:
        weights = sum(inputs * outputs for inputs, outputs in pairwise(self.sizes))
        activations = sum(self.sizes[1:-1]) * (2 * self.passes if self.pooled else 1)
        return Footprint(1.5 * activations + more_per_step, weights)

    def evaluate(
        self,
        critic: ValueNetwork,
        scale: ValueScale,
        seen: CriticInput,
        hyper: Hyperparameters,
        schedule: Schedule,
    ) -> tuple[ValueScale, Float[Array, "time head episode"], CriticMinibatch]:
        """The new scale, each head's advantages, and what the critic should learn."""
        streams = self.heads(seen)
        steps, heads, _ = streams.shape
        if seen.beyond is not None:
            outputs, _ = critic.apply(self.inputs(seen.beyond)[0])
            later = seen.beyond.running[:, :heads] * (scale.by_time[0] + scale.std * outputs)
            streams += last_step(seen.running) * _BOOTSTRAP * later
        scale = scale.absorb(
            streams, seen.running, schedule.recent, discounts := self.discounts(seen)
        )

        inputs = self.inputs(seen)
        outputs = by_time(critic.apply(flat(inputs))[0][0], steps)
        values = seen.running * (scale.by_time + scale.std * outputs)
        lambdas = schedule.gae_lambda(
            jnp.stack([hyper.gae_horizon, hyper.critic_gae_horizon]), steps if self.anneals else 1
        )
        for_actors, for_critic = generalised_advantages(streams, values, lambdas, discounts)

        targets = jnp.clip(outputs + for_critic / scale.std, -100, 100)
        return scale, for_actors, CriticMinibatch(inputs, targets[:, None], seen.running[:, None])

    def heads(self, seen: CriticInput) -> Array:
        return seen.streams if self.form == "structured" else seen.combined(seen.streams)

    def discounts(self, seen: CriticInput) -> Float[Array, "head 1"]:
        if self.form == "structured":
            return seen.discounts
        return jnp.full((self.sizes[-1], 1), seen.discounts.max())

    def by_agent(self, by_head: Array, seen: CriticInput) -> Array:
        return seen.combined(by_head) if self.form == "structured" else by_head

    def inputs(self, seen: CriticInput) -> Float[Array, "time 1 feature episode"]:
        steps, *_, episodes = seen.view.shape
        extras = [*seen.so_far, seen.clock]
        if self.form == "augmented":
            extras.append(jnp.log1p(ratio(seen.multipliers, seen.units)))
        extras += [] if seen.actions is None else [seen.actions]
        extras = [jnp.broadcast_to(x, (steps, x.shape[-2], episodes))[:, None] for x in extras]
        if self.pooled:
            own = side_by_side([jnp.concatenate(list(parts), 2) for parts in seen.features])
            return jnp.concatenate([own, *[seen.view] * self.has_state, *extras], 2, jnp.float32)
        learned = [side_by_side([part]) for _, *parts in seen.features for part in parts]
        return jnp.concatenate([seen.view, *learned, *extras], 2, jnp.float32)
