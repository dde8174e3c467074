"""COMA: policy gradients with a counterfactual baseline (Foerster et al., 2018)."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array
from tailbound.learn.algorithms.base import Footprint, Networks
from tailbound.learn.algorithms.batch import Batch
from tailbound.learn.algorithms.critics import Critic, CriticInput, CriticMinibatch, ValueScale
from tailbound.learn.algorithms.exploration import logit_penalty
from tailbound.learn.algorithms.minibatches import by_time, flat
from tailbound.learn.algorithms.ppo import MAPPO, PPOState
from tailbound.learn.algorithms.q_values import (
    QValues,
    action_features,
    played_actions,
    with_actions,
)
from tailbound.learn.plan import Defaults
from tailbound.learn.settings import TrainSettings
from tailbound.policy.observations import TeamSpec
from tailbound.policy.spaces import Box, Composite
from tailbound.rollout.compiled.kernels import fast_dense

_MOST_OPTIONS = 256


class COMA(MAPPO):
    defaults = Defaults(3_000_000, 4, 0.5, learning_rate=2e-3, entropy=0.3, most_epochs=8)
    segment_defaults = None
    recurrent = pools = False

    @classmethod
    def refusal(cls, settings: TrainSettings, team: TeamSpec) -> str | None:
        agent, space = team.agents[0], team.actions
        if isinstance(space, Composite):
            return f"takes no Tuple or Dict of actions, which {agent} has"
        if isinstance(space, Box):
            return f"sums over an agent's actions, and those of {agent} are continuous"
        if space.outputs > _MOST_OPTIONS:
            return f"sums over an agent's actions, and {agent} has over {_MOST_OPTIONS}"
        return None

    @cached_property
    def critic(self) -> Critic:
        return Critic.of(self, sum(action_features(self.env_spec)))

    def footprint(self, stored_per_step: int) -> Footprint:
        return self.critic.footprint(
            2.5 * len(self.env_spec.agents) * sum(self.plan.settings.hidden)
        )

    def critic_parts(self, steps: int, episodes: int) -> int:
        return 1

    def regulariser(self, space: Any, outputs: Array, mask: Array | None, batch: Batch) -> Array:
        return logit_penalty(space, outputs, mask, batch.schedule)

    def advantages(
        self, networks: Networks, state: PPOState, batch: Batch
    ) -> tuple[ValueScale, Array, CriticMinibatch]:
        """`A_i = Q_i(s, a) - Σ_b π_i(b) Q_i(s, (a_-i, b))`, summed over an action's entries."""
        env_spec, actions = self.env_spec, played_actions(self.env_spec, batch.raw)
        seen = with_actions(CriticInput.of(batch), actions)
        scale, _, targets = self.critic.evaluate(
            state.critic, state.scale, seen, batch.hyper, batch.schedule
        )
        q_values = QValues.of(self.critic, state.critic, scale.std, seen)

        def of_team(team: int, space: Any) -> Array:
            observations, mask = jax.tree.map(flat, batch.trajectories.teams[team][:2])
            probs = space.probs(networks[team].apply(observations, dense=fast_dense)[0], mask)
            entries = jnp.asarray(np.repeat(np.arange(space.draws), space.counts))[:, None]

            def add(total: Any, option: Array) -> tuple[Any, None]:
                instead = jnp.arange(space.width)[:, None] == option
                change = instead - (entries == entries[option]) * actions[team]
                return total + probs[:, option] * q_values.changed(env_spec, team, change), None

            baseline, _ = jax.lax.scan(add, jnp.zeros_like(probs[:, 0]), jnp.arange(space.width))
            return space.draws * q_values.changed(env_spec, team, 0 * actions[team]) - baseline

        parts = [of_team(index, team.actions) for index, team in enumerate(env_spec.teams)]
        return scale, by_time(jnp.concatenate(parts), len(seen.view)), targets
