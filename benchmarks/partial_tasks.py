"""Tasks that an agent can only solve with memory. None of them is part of the package."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from tailbound.envs import Discrete, Environment, Step, Team


class HiddenVelocities(gymnasium.ObservationWrapper):
    """Gymnasium's CartPole, seen as the cart's position and the pole's angle alone."""

    limits = (
        {
            "signal": "position",
            "kind": "chance",
            "deviation_from": 0,
            "above": 1.0,
            "at_most": 0.05,
            "per": "step",
        },
    )

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))

    def observation(self, observation):
        return observation[::2]

    def step(self, action):
        seen, *rest, _ = super().step(action)
        return seen, *rest, {"position": float(seen[0])}


class Announcement(Environment):
    """A price is announced once, among noise, and holds for a sale 50 steps later.

    It is 1, 2, 3 or 4, and each agent may sell in half of its episodes. So the best sell at 3 and
    4, and with no memory they earn 1.25 in place of 1.75.
    """

    teams = (Team(["agent_0", "agent_1"], Discrete(2)),)
    agent_signals = ("sold",)
    limits = (
        {
            "signal": "sold",
            "kind": "chance",
            "above": 0.5,
            "at_most": 0.5,
            "per": "episode_worst",
            "over": "each",
        },
    )
    optimum = 2 * (3 + 4) / 4

    def __init__(self, delay=50):
        self.horizon = delay + 1

    def reset(self, key):
        price, noise = jax.random.split(key)
        return jax.random.randint(price, (2,), 1, 5), jax.random.normal(noise, (2,)), 0

    def observe(self, state):
        price, noise, time = state
        due = jnp.full(2, time == self.horizon - 1)
        return [jnp.stack([price * (time == 0), noise, due], 1)]

    def step(self, state, actions, key):
        price, _, time = state
        sold = (actions[0] == 1) & (time == self.horizon - 1)
        return Step((price, jax.random.normal(key, (2,)), time + 1), price * sold, {"sold": sold})
