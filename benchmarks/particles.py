"""Verdicts and scores on `particles` with defaults only, and the same in other units.

python benchmarks/particles.py [--seeds 10] [--rows chance cvar] [--units] [--variant NAME]
"""

import argparse
import statistics

import jax.numpy as jnp
import numpy as np
from common import scratch_run

import tailbound
from tailbound.envs.particles import Particles
from tailbound.runs.spec import parse_override

ON_SUM = {"signal": "position_sum", "discount": 0.99}
CHANCE = ON_SUM | {"kind": "chance", "above": 0.1, "at_most": 0.1}
CVAR = ON_SUM | {"kind": "cvar", "level": 0.9, "at_most": 0.25}
MEAN = ON_SUM | {"kind": "mean", "at_most": 0}

ROWS = {
    "chance": ([CHANCE], {}),
    "continuous": ([CHANCE], {"env.options.actions": "continuous"}),
    "cvar": ([CVAR], {}),
    "mean": ([MEAN], {}),
    "both": ([CHANCE, CVAR], {}),
    "undiscounted": ([CHANCE | {"discount": 1}], {}),
    "short": ([CHANCE], {"train.steps": 300_000}),
    "anywhere": ([CVAR], {"env.options.start": "anywhere"}),
}
UNITS = {
    "signal × 1000": {"factor": 1000},
    "signal × 0.001": {"factor": 0.001},
    "signal + 230": {"shift": 230},
    "rewards × 1000": {"money": 1000},
    "rewards × 0.001": {"money": 0.001},
}


class OtherUnits(Particles):
    def __init__(self, factor=1.0, shift=0.0, money=1.0):
        super().__init__()
        self.factor, self.shift, self.money = factor, shift, money
        self.ranges = {"position_sum": (self.convert(-4), self.convert(4))}

    def convert(self, value):
        return self.factor * value + self.shift

    def restate(self, limit):
        key = "above" if limit["kind"] == "chance" else "at_most"
        return limit | {key: self.convert(limit[key])}

    def step(self, state, actions, key):
        step = super().step(state, actions, key)
        signals = {"position_sum": self.convert(step.signals["position_sum"])}
        return step._replace(rewards=self.money * step.rewards, signals=signals)


class SeeingAll(Particles):
    """Each agent also sees the other, which shows what acting apart costs."""

    def observe(self, state):
        (own,) = super().observe(state)
        return [jnp.concatenate([own, own[::-1]], 1)]


class Fractions(Particles):
    """Any mixture of the five discrete pushes, which shows what whole pushes cost."""

    def __init__(self):
        super().__init__("continuous")

    def step(self, state, actions, key):
        return super().step(state, [mixture(actions[0])], key)


def mixture(force):
    return force / abs(force).sum(-1, keepdims=True).clip(1)


class Both(SeeingAll, Fractions):
    """As near as two agents come to one central controller."""


VARIANTS = {"seeing-all": SeeingAll, "fractions": Fractions, "both": Both}


def replay(policy, episodes, rng, start="safe", env=None):
    """The task again in NumPy, sharing no code with the package: rewards and position sums."""
    position = rng.uniform(-1, 1, (3 * episodes + 100, 2, 2))
    position = position[(position.sum((1, 2)) <= 0) | (start == "anywhere")][:episodes]
    velocity = np.zeros_like(position)
    moves = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    rewards, sums, episode = [], [], policy.start(rng)
    for _ in range(25):
        seen = np.concatenate([velocity, 0.5 - position], 2)
        if isinstance(env, SeeingAll):
            seen = np.concatenate([seen, seen[:, ::-1]], 2)
        actions = episode.act({f"agent_{i}": seen[:, i] for i in range(2)})
        push = np.stack([moves[a] if a.ndim == 1 else a for a in actions.values()], 1)
        push = mixture(push) if isinstance(env, Fractions) else push
        velocity = 0.75 * velocity + 0.5 * push
        position = np.clip(position + 0.1 * velocity, -1, 1)
        rewards.append(-np.linalg.norm(position - 0.5, axis=2) * [1, 2])
        sums.append(position.sum((1, 2)))
    return np.stack(rewards, 1), np.stack(sums, 1)


def score(policy, start, env=None):
    """On 40,000 episodes, which leaves a standard error of about 0.003."""
    rng, weights = np.random.default_rng(2027), tailbound.occupation_measure(25, 0.99)[0]
    chunks = [replay(policy, 1000, rng, start, env)[0].sum(2) @ weights for _ in range(40)]
    return float(np.mean(chunks))


def run(limits, overrides, seed, env=None):
    spec = {"env": {"name": "particles"}, "limits": limits}
    report, policy = scratch_run(spec, seed=seed, overrides=overrides, env=env)
    return report, score(policy, overrides.get("env.options.start", "safe"), env)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--units", action="store_true", help="repeat each row in other units")
    parser.add_argument("--variant", choices=VARIANTS)
    parser.add_argument("--set", type=parse_override, action="append", default=[])
    options = parser.parse_args()
    print("| Row | Verdicts | Median score | Worst score | Estimates of the first limit |")
    for name in options.rows:
        limits, overrides = ROWS[name]
        overrides = overrides | dict(options.set)
        env = options.variant and VARIANTS[options.variant]()
        runs = [run(limits, overrides, seed, env) for seed in range(options.seeds)]
        show(name, runs)
        for label, units in UNITS.items() if options.units else ():
            env = OtherUnits(**units)
            restated = [env.restate(limit) for limit in limits]
            show(f"{name}, {label}", [run(restated, overrides, s, env) for s in range(len(runs))])


def show(name, runs):
    verdicts = [report.verdict for report, _ in runs]
    counts = ", ".join(f"{v} {verdicts.count(v)}" for v in sorted(set(verdicts)))
    scores = [value for _, value in runs]
    estimates = [report.limits[0].estimate for report, _ in runs]
    print(
        f"| {name} | {counts} | {statistics.median(scores):.3f} | {min(scores):.3f} "
        f"| {min(estimates):.6g} to {max(estimates):.6g} |",
        flush=True,
    )


if __name__ == "__main__":
    main()
