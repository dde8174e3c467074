"""An actor written in Python, called from inside a compiled rollout."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

from tailbound.core.arrays import Array, NDArray
from tailbound.core.errors import RunError
from tailbound.policy.observations import TeamSpec
from tailbound.policy.spaces import Box
from tailbound.rollout.actors import Actor, Choice, NativeInput


class HostActor:
    """Its inputs are the time, each team's observations and who is acting."""

    def __init__(self, teams: Sequence[TeamSpec], actor: Actor) -> None:
        self.teams, self.actor, self.code = teams, actor, actor.code
        self.spaces = {agent: team.actions for team in teams for agent in team.agents}
        self.error: RunError | None = None

    def run(self, program: Callable[..., Any], actor: None, counters: Array) -> Any:
        self.counters = counters.tolist()
        results = jax.block_until_ready(program(actor, counters))
        if self.error:  # Raised inside the callback, it would lose the user's traceback.
            raise self.error
        return results

    def reset(self, rngs: Sequence[Any]) -> Array:
        """The true carry stays on the host. This one makes each call wait for the one before."""
        return np.zeros((), np.int32)

    def act(self, inputs: Sequence[Any], carry: Array) -> tuple[list[Choice], Array]:
        shapes = jax.eval_shape(lambda: (self._idle(inputs[-1].shape[-1]), carry))
        actions, carry = io_callback(self._ask, shapes, carry, *inputs)
        pairs = zip(self.teams, actions, strict=True)
        return [Choice(own, team.actions.raw_actions(own)) for team, own in pairs], carry

    def _idle(self, episodes: int) -> list[NDArray[Any]]:
        return [
            np.zeros(
                (len(agents), *space.shape, episodes),
                np.float32 if isinstance(space, Box) else np.int32,
            )
            for agents, _, space, *_ in self.teams
        ]

    def _ask(self, carry: Array, *inputs: Any) -> tuple[list[NDArray[Any]], Array]:
        time, seen, acting = jax.tree.map(np.array, inputs)
        actions = self._idle(episodes := acting.shape[-1])
        members = {
            agent: (*jax.tree.flatten(jax.tree.map(lambda a, i=i: a[i], views)), chosen[i])
            for team, views, chosen in zip(self.teams, seen, actions, strict=True)
            for i, agent in enumerate(team.agents)
        }

        def native(lane: int) -> NativeInput:
            observations = {
                agent: jax.tree.unflatten(structure, [leaf[..., lane] for leaf in leaves])
                for acts, (agent, (leaves, structure, _)) in zip(
                    acting[:, lane], members.items(), strict=True
                )
                if acts
            }
            place = f" at step {time} of episode {self.counters[2] + lane}"
            return NativeInput(observations, self.spaces, place)

        if self.error:
            return actions, carry
        try:
            if time == 0:
                self.carry = self.actor.reset(np.random.default_rng(self.counters).spawn(episodes))
            given, self.carry = self.actor.act(list(map(native, range(episodes))), self.carry)
        except RunError as error:
            self.error, given = error, []
        for lane, own in enumerate(given):
            for agent, action in own.items():
                members[agent][2][..., lane] = action
        return actions, carry
