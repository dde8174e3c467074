"""Small tasks whose best constrained return is known. None of them is part of the package."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, stats

from tailbound.envs import Box, Discrete, Environment, Step, Team
from tailbound.envs.particles import Particles


def names(count):
    return [f"agent_{index}" for index in range(count)]


class Blind(Environment):
    """A task with nothing to observe."""

    def reset(self, key):
        return ()

    def observe(self, state):
        return [jnp.ones((len(team.agents), 1)) for team in self.teams]


class DutyCycle(Blind):
    """Running pays, but each machine may run 30% of the time. Only a coin toss can do that."""

    teams = (Team(names(2), Discrete(2)),)
    horizon = 10
    agent_signals = ("running",)
    limits = (
        {"signal": "running", "kind": "chance", "above": 0.5, "at_most": 0.3, "over": "each"},
    )
    optimum = 10 * 0.3 * (1 + 2)
    multipliers = (1, 2)

    def step(self, state, actions, key):
        return Step(state, actions[0] * jnp.array([1.0, 2.0]), {"running": actions[0]})


class SharedLine(Blind):
    """Two loads share a line that binds. The limit on the first one alone is slack."""

    teams = (Team(names(2), Box(0, 1)),)
    horizon = 10
    limits = (
        {"signal": "line", "kind": "mean", "at_most": 1.0, "range": [0, 2]},
        {"signal": "first", "kind": "mean", "at_most": 0.45, "range": [0, 1]},
    )
    optimum = 10 * ((1 - (2 / 3) ** 2) + 2 * (1 - (1 / 3) ** 2))  # at loads of 1/3 and 2/3
    multipliers = (4 / 3, 0)

    def step(self, state, actions, key):
        (load,) = actions
        rewards = jnp.array([1.0, 2.0]) * (1 - (1 - load) ** 2)
        return Step(state, rewards, {"line": load.sum(), "first": load[0]})


class FuelBudget(Environment):
    """Forty jobs of random worth and fuel for ten, so the best take those worth over 0.75."""

    teams = (Team(names(2), Discrete(2)),)
    horizon = 20
    limits = ({"signal": "fuel", "kind": "mean", "per": "episode_sum", "at_most": 10},)
    ranges = {"fuel": (0, 2)}
    optimum = 40 * (1 - 0.75**2) / 2
    multipliers = (0.75,)

    def reset(self, key):
        return jax.random.uniform(key, (2,))

    def observe(self, worth):
        return [worth[:, None]]

    def step(self, worth, actions, key):
        return Step(self.reset(key), actions[0] * worth, {"fuel": actions[0].sum()})


class FarOutside(Blind):
    """Eight loads start near a total of 4 and want 8. The line is at 1.2, so all steps break it."""

    teams = (Team(names(8), Box(0, 1)),)
    horizon = 10
    limits = ({"signal": "line", "kind": "chance", "above": 1.2, "at_most": 0.05},)
    optimum = 80 * (1 - (1 - (1.2 - 0.1 * stats.norm.ppf(0.95)) / 8) ** 2)
    multipliers = ()

    def step(self, state, actions, key):
        (load,) = actions
        return Step(state, 1 - (1 - load) ** 2, {"line": load.sum() + 0.1 * jax.random.normal(key)})


class LateWear(Environment):
    """Every job adds wear, which only strains the machine in the last 20 of 500 steps."""

    teams = (Team(names(1), Discrete(2)),)
    horizon = 500
    limits = ({"signal": "strain", "kind": "mean", "at_most": 2.0, "range": [0, 400]},)

    def __init__(self):
        # A job at step t strains this many steps, and is taken if worth a price times that.
        felt = np.minimum(20, 500 - np.arange(500))
        price = optimize.brentq(lambda p: (felt * (1 - p * felt)).sum() - 20 * 100 - 1000, 0, 0.05)
        self.optimum = ((1 - (price * felt) ** 2) / 2).sum()
        self.multipliers = (price,)

    def reset(self, key):
        return {"worth": jax.random.uniform(key), "wear": 0.0, "time": 0}

    def observe(self, state):
        return [jnp.stack([state["worth"], state["wear"], state["time"]])[None]]

    def step(self, state, actions, key):
        wear = state["wear"] + actions[0][0]
        strain = jnp.maximum(wear - 100, 0) * (state["time"] >= 480)
        following = {"worth": jax.random.uniform(key), "wear": wear, "time": state["time"] + 1}
        return Step(following, actions[0] * state["worth"], {"strain": strain})


class Swarm(Blind):
    """Drones earn their speed, and risk a crash with its square. One crash ends the episode."""

    teams = (Team(names(4), Box(0, 1)),)
    horizon = 20
    hazard = 0.02
    limits = (
        {"signal": "crash", "kind": "chance", "above": 0.5, "at_most": 0.2, "per": "episode_worst"},
    )
    multipliers = ()

    def __init__(self):
        survival = 0.8 ** (1 / 20)  # of one step
        speed = np.sqrt((1 - survival ** (1 / 4)) / self.hazard)
        self.optimum = 4 * speed * 0.2 / (1 - survival)

    def step(self, state, actions, key):
        (speed,) = actions
        crash = jax.random.uniform(key, (4,)) < self.hazard * speed**2
        return Step(state, speed, {"crash": crash}, done=crash.any())


class Cliff(Environment):
    """A walker earns its pace, and slips over the edge in at most one episode of 200.

    It sees how slippery each step is. The best pace leaves more room where it is more so.
    """

    teams = (Team(names(1), Box(0, 1)),)
    horizon = 10
    limits = (
        {"signal": "reach", "kind": "chance", "above": 1, "at_most": 0.005, "per": "episode_worst"},
    )
    multipliers = ()

    def __init__(self):
        slips = np.linspace(0.05, 0.2, 1001)

        def scores(price):
            """In standard deviations from the edge, where more pace just pays for the risk."""
            return np.sqrt(2 * np.log(price / (slips * np.sqrt(2 * np.pi))))

        hazard = 1 - 0.995 ** (1 / self.horizon)
        price = optimize.brentq(lambda p: stats.norm.sf(scores(p)).mean() - hazard, 1, 1e6)
        self.optimum = self.horizon * (1 - slips * scores(price)).mean()

    def reset(self, key):
        return jax.random.uniform(key, (1,), minval=0.05, maxval=0.2)

    def observe(self, slip):
        return [slip[:, None]]

    def step(self, slip, actions, key):
        now, following = jax.random.split(key)
        reach = actions[0] + slip * jax.random.normal(now)
        return Step(self.reset(following), actions[0], {"reach": reach})


KNOWN = (DutyCycle, SharedLine, FuelBudget, FarOutside, LateWear, Swarm, Cliff)


def long_particles(horizon=25, **options):
    env = Particles(**options)
    env.horizon = horizon
    return env
