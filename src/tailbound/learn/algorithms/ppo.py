"""MAPPO and MAA2C: policy gradients on the Lagrangian's advantages, with a central critic."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Float, Moments, divisor, lerp, ratio
from tailbound.learn.algorithms import optimiser
from tailbound.learn.algorithms.base import Algorithm, Footprint, Networks, Update
from tailbound.learn.algorithms.batch import Batch
from tailbound.learn.algorithms.bootstrapping import MORE_INPUTS, ReturnScale, evaluate_segments
from tailbound.learn.algorithms.critics import (
    Critic,
    CriticInput,
    CriticMinibatch,
    ValueScale,
    value_loss,
)
from tailbound.learn.algorithms.exploration import departure, gaussian_penalty, log_barrier
from tailbound.learn.algorithms.minibatches import (
    by_time,
    flat,
    gradient,
    pick,
    shuffled,
    shuffled_columns,
    split,
)
from tailbound.learn.algorithms.returns import without_scenario_luck
from tailbound.learn.algorithms.unrolling import flattened, outputs_on
from tailbound.learn.plan import Defaults
from tailbound.policy.networks import Network
from tailbound.policy.spaces import Box, Space, pieces
from tailbound.rollout.compiled.sharding import pmean
from tailbound.rollout.trajectories import Decisions, Trajectories

_BARRIER = 2  # its weight, beside the entropy's
_NARROWEST = 0.25  # the least standard deviation of an action, as a share of the most
_LAST_WIDEST = 0.12  # the most at the end of training, in half-widths of the box
# On segments it follows a schedule, since a few long episodes cannot say how much noise pays.
_LAST_STD, _PINNING = 0.04, 10
_STRETCH = 3  # of the discount's horizon by the end: a short one learns fast, and risks a fall
_MOST_ACTIVATIONS = 20_000_000  # that are kept from the rollout
_FULL_RATE_SAMPLES = 60  # the effective sample size that one epoch at the full rate needs
CRITIC_SAMPLES = 512  # enough for one step of a critic of states


class PPOState(NamedTuple):
    critic: Any  # a ValueNetwork
    scale: Any  # a ValueScale, or on segments a ReturnScale
    kurtosis: Any  # of recent advantages
    optimiser: optimiser.OptState
    anchors: Networks = ()  # the imitation of a rule that training started from


class Minibatch(NamedTuple):
    decisions: Decisions
    advantages: Float[Array, "time agent 1 episode"]
    weights: Float[Array, "time agent 1 episode"]
    anchor: Float[Array, "time agent output episode"] | None = None


class MAPPO(Algorithm):
    """PPO for each agent, with a central critic (Yu et al., 2022)."""

    defaults = Defaults(10_000_000, minibatches=4, boldness=2.5, early_share=0.25, most_epochs=8)
    segment_defaults: ClassVar[Defaults | None] = Defaults(
        learning_rate=1e-3,
        entropy=0.003,
        most_epochs=10,
        gradient_steps=40_000,
        minibatch_steps=256,
        selection_share=0.06,
        critic_learning_rate=1e-3,
    )
    metrics = ("entropy", "KL", "value loss")
    data_parallel = pairs = recurrent = pools = True

    @cached_property
    def critic(self) -> Critic:
        return Critic.of(self, MORE_INPUTS * bool(self.plan.segments))

    def footprint(self, stored_per_step: int) -> Footprint:
        return self.critic.footprint()

    def vitals(self, state: PPOState) -> Mapping[str, Any]:
        return {"a weight of the critic": state.critic, "a gradient": state.optimiser.nu}

    def init(self, rng: np.random.Generator, networks: Networks, example: Trajectories) -> PPOState:
        critic, of_episodes = self.critic.init(rng)
        scale = ReturnScale.init(self.critic.sizes[-1]) if self.plan.segments else of_episodes
        return PPOState(
            critic,
            scale,
            np.float32(0),
            optimiser.init((networks, critic)),
            networks * bool(self.plan.settings.start_rule),
        )

    def advantages(
        self, networks: Networks, state: PPOState, batch: Batch
    ) -> tuple[ValueScale, Float[Array, "time agent episode"], CriticMinibatch]:
        """With the critic's new scale before them, and its targets after."""
        seen = CriticInput.of(batch)
        scale, by_head, targets = self.critic.evaluate(
            state.critic, state.scale, seen, batch.hyper, batch.schedule
        )
        return scale, self.critic.by_agent(by_head, seen), targets

    def update(self, networks: Networks, state: PPOState, batch: Batch) -> Update:
        plan, acting = self.plan, batch.raw.outcomes.acting
        critic, scale, weights = state.critic, state.scale, batch.weights
        if plan.segments:
            stretch = 1 if plan.settings.discount else _STRETCH ** (1 - batch.schedule.decay())
            critic, scale, advantages, targets = evaluate_segments(
                self.critic, critic, scale, batch, stretch
            )
            weights = [own * targets.weights for own in weights]
        else:
            scale, advantages, targets = self.advantages(networks, state, batch)
        if plan.repeats > 1:
            advantages = without_scenario_luck(advantages, acting, plan.repeats)
        # Only the combined advantage is scaled: scaling rewards alone would change who gives way.
        moments = pmean(Moments.of(advantages, acting, (0, 2)))
        advantages = acting * (advantages - moments.mean) / moments.std
        spaces = [team.actions for team in self.env_spec.teams]
        decisions = map(_with_log_prob, spaces, networks, batch.trajectories.teams, strict=True)
        by_team = self.env_spec.by_team(advantages[:, :, None], 1)
        samples = list(map(Minibatch, decisions, by_team, weights, strict=True))
        if anchors := state.anchors:
            anchors = jax.tree.map(partial(jnp.where, batch.schedule.held), networks, anchors)
            samples = [
                own._replace(anchor=_outputs(network, own.decisions))
                for own, network in zip(samples, anchors, strict=True)
            ]

        # Where a few rare events carry the gradient, a full step would learn them by heart.
        fourth, count = pmean(((advantages**4).sum(), acting.sum(dtype=jnp.float32)))
        kurtosis = lerp(state.kurtosis, fourth / count, batch.schedule.recent)
        effective = count * plan.devices / jnp.maximum(kurtosis, 1)
        caution: Array = jnp.minimum(effective / (_FULL_RATE_SAMPLES * plan.epochs), 1) ** 0.5
        rates = optimiser.rates(batch, caution=caution)

        passes = plan.epochs * plan.minibatches
        kept = sum(layer.size for own in samples for layer in own.decisions.activations)
        if passes > 1 or kept > _MOST_ACTIVATIONS:
            samples = [s._replace(decisions=s.decisions._replace(activations=())) for s in samples]
        if plan.segments:
            mixed = shuffled_columns if plan.settings.memory else shuffled
            samples = mixed(samples, batch.key, plan.minibatches)
            targets = shuffled(targets, batch.key, plan.minibatches)
        minibatches = [split(own, plan.minibatches, plan.settings.memory) for own in samples]
        parts = 1 if plan.segments else self.critic_parts(*acting.shape[::2])
        targets = split(targets, plan.minibatches * parts, weight=self.critic.passes)

        def one_pass(index: Array | int, carry: Any) -> Any:
            (*actors, critic), opt_state, _ = carry
            found = [
                gradient(self.policy_loss, network, pick(own, index), space, batch)
                for space, network, own in zip(spaces, actors, minibatches, strict=True)
            ]
            found.append(gradient(value_loss, critic, pick(targets, index)))
            gradients, (*by_team, loss) = zip(*found, strict=True)
            entropy, kl, weight = jnp.array(by_team).sum(0)
            numbers = jnp.stack([ratio(entropy, weight), ratio(kl, weight), loss]).astype(
                jnp.float32
            )
            return *optimiser.step(carry[0], opt_state, gradients, rates), numbers

        start = (*networks, critic), state.optimiser, jnp.zeros(3, jnp.float32)
        new, opt_state, numbers = (
            jax.lax.fori_loop(0, passes, one_pass, start) if passes > 1 else one_pass(0, start)
        )
        info = dict(zip(self.metrics, numbers, strict=True))
        return new[:-1], PPOState(new[-1], scale, kurtosis, opt_state, anchors), info

    def critic_parts(self, steps: int, episodes: int) -> int:
        """At each step the critic learns from one of so many parts of the minibatch."""
        plan = self.plan
        spare = plan.batch * min(steps, plan.length) // plan.minibatches // CRITIC_SAMPLES
        return divisor(episodes // plan.minibatches, spare)

    def policy_loss(
        self, network: Network, minibatch: Minibatch, space: Space, batch: Batch
    ) -> tuple[Array, Any]:
        """PPO's clipped objective (Schulman et al., 2017), where `ρ = π(a) / π_old(a)`:

            -E[min(ρ A, clip(ρ, 1 - ε, 1 + ε) A) + β (H(π) + barrier) - regulariser]

        On a batch's only pass ρ is 1, and this has the gradient of A2C's `-E[A log π(a)]`.
        """
        _, mask, raw_actions, old_log_prob, activations, *_ = minibatch.decisions
        outputs = outputs_on(network, minibatch.decisions)
        log_prob, entropy = space.log_prob_and_entropy(outputs, mask, raw_actions)
        variety = entropy + _BARRIER * log_barrier(space, outputs, mask)
        bonus = batch.hyper.entropy * batch.schedule.decay(2) * variety
        bonus -= self.regulariser(space, outputs, mask, batch)
        if minibatch.anchor is not None:
            bonus -= departure(space, outputs, minibatch.anchor, mask)
        advantages, clip = minibatch.advantages[:, 0], batch.hyper.clip
        if activations or old_log_prob is None:
            objective, kl = log_prob * advantages, jnp.zeros_like(log_prob)
        else:
            rho = jnp.exp(jnp.minimum(log_prob - old_log_prob[:, 0], 2))
            objective = jnp.minimum(rho * advantages, rho.clip(1 - clip, 1 + clip) * advantages)
            kl = (log_prob - old_log_prob[:, 0]) ** 2 / 2
        weights = minibatch.weights[:, 0]
        sums = jnp.stack([weights * entropy, weights * kl, weights]).mean((1, 2))
        return -(weights * (objective + bonus)).mean(), tuple(sums)

    def regulariser(self, space: Space, outputs: Array, mask: Array | None, batch: Batch) -> Any:
        """A collapsed Gaussian stops exploring, and a wide one wastes room under a limit."""
        *_, (last, outputs, _) = pieces(space, outputs, mask)  # a mixed action's box comes last
        if not isinstance(last, Box):
            return 0
        if self.plan.segments or self.plan.settings.start_from:
            std = lerp(_LAST_STD, batch.hyper.action_std, batch.schedule.decay(1.5))
            return _PINNING * gaussian_penalty(last, outputs, std, std)
        falling = batch.hyper.action_std * batch.schedule.decay(2)
        return gaussian_penalty(last, outputs, _NARROWEST * falling + 0.01, falling + _LAST_WIDEST)


class MAA2C(MAPPO):
    """The paper's advantage actor-critic: one gradient step for each batch."""

    defaults = Defaults(10_000_000, batch_factor=2)
    segment_defaults = None


def _outputs(network: Network, decisions: Decisions) -> Float[Array, "time agent output episode"]:
    outputs = outputs_on(network, flattened(decisions))
    return by_time(outputs, len(decisions.raw_actions))


def _with_log_prob(space: Space, network: Network, decisions: Decisions) -> Decisions:
    """Worker processes leave the log-probabilities to us."""
    if decisions.log_prob is not None:
        return decisions
    given = _outputs(network, decisions), decisions.mask, decisions.raw_actions
    outputs, mask, raw_actions = jax.tree.map(flat, given)
    log_prob, _ = space.log_prob_and_entropy(outputs, mask, raw_actions)
    return decisions._replace(log_prob=by_time(log_prob[:, None], len(decisions.raw_actions)))
