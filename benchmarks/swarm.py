"""The `swarm` example beside its rule, on more drones, and as its size grows.

python benchmarks/swarm.py train [--seeds 0 1] [--set train.algorithm=mappo]
python benchmarks/swarm.py tune        finds the numbers of the potential field
python benchmarks/swarm.py scaling     the time for a step of training, by the number of drones
"""

import argparse
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
from common import EXAMPLES

import tailbound
from tailbound.envs.swarm import PotentialField, Swarm, following
from tailbound.runs.spec import load_spec, parse_override

SPEC = EXAMPLES / "swarm.toml"
(COLLISION,) = load_spec(SPEC).limits


def collisions_for_each_drone(run, drones):
    """The share of drones that collide in an episode, from as many flights at any size."""
    each = COLLISION.model_dump(exclude_none=True) | {"over": "each"}
    spec = {"env": {"name": "swarm", "options": {"drones": drones}}, "limits": [each]}
    report = tailbound.check(run, spec=spec, episodes=160_000 // drones)
    return np.mean([limit.estimate for limit in report.limits])


def train(options):
    print("| Seed | Verdict | Collisions | Return | The rule's | Seconds | Of 8 | Of 64 |")
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as run:
            started = time.perf_counter()
            report = tailbound.train(SPEC, run, seed=seed, overrides=dict(options.set))
            seconds, (ours, rule) = time.perf_counter() - started, report.comparisons
            shares = " | ".join(f"{collisions_for_each_drone(run, n):.3%}" for n in (8, 64))
        print(
            f"| {seed} | {report.verdict} | {report.limits[0].estimate:.2%} | {ours.total:.2f} "
            f"| {rule.total:.2f} | {seconds:.0f} | {shares} |",
            flush=True,
        )


def flight(rule, key):
    """An episode's total return, and each drone's least separation."""
    env, (start, wind) = following(rule, Swarm()), jax.random.split(key)

    def advance(state, key):
        step = env.step(state, [], key)
        return step.state, (step.rewards.sum(), step.signals["separation"])

    _, (rewards, gaps) = jax.lax.scan(
        advance, env.reset(start), jax.random.split(wind, env.horizon)
    )
    return rewards.sum(), gaps.min(0)


def tune(options):
    """By the cross-entropy method, with a price on collisions that holds them at the limit."""
    keys = jax.random.split(jax.random.key(0), (options.rounds, 1_000))

    @jax.jit
    def tried(logs, keys):
        rule = PotentialField(*jnp.exp(logs))
        returns, gaps = jax.vmap(flight, (None, 0), -1)(rule, keys)
        return returns.mean(), gaps.min(0)

    rng, mean = np.random.default_rng(0), np.log(PotentialField())
    spread, price = np.eye(len(mean)) * 0.2, 100.0
    for own in keys:
        drawn = rng.multivariate_normal(mean, spread, 24)
        returns, gaps = map(np.array, zip(*(tried(logs, own) for logs in drawn), strict=True))
        # A count of rare events is too noisy to rank by, so near misses count a little too.
        soft = np.asarray(jax.nn.sigmoid((COLLISION.below - gaps) / 0.02)).mean(1)
        best = np.argsort(price * soft - returns)[:6]
        share = (gaps[best] < COLLISION.below).mean()
        price *= np.exp(0.3 * np.clip(share / COLLISION.at_most - 1, -1, 1))
        moves = drawn[best] - mean
        mean, spread = mean + moves.mean(0), 0.75 * spread + 0.25 * moves.T @ moves / len(best)
        print(f"{returns[best].mean():.2f} at {share:.2%}", np.exp(mean).round(3), flush=True)


def scaling(options):
    print("| Drones | Algorithm | Microseconds for each drone and step |")
    for algorithm in "pathwise", "mappo":
        for drones in options.drones:
            settings = {"algorithm": algorithm, "batch_episodes": 32, "epochs": 1}
            settings["steps"] = 2_400_000 // drones
            spec = {"env": {"name": "swarm", "options": {"drones": drones}}, "train": settings}
            spec |= {"limits": [COLLISION], "check": {"episodes": 400}}
            with tempfile.TemporaryDirectory() as run:
                tailbound.train(spec, run)
                rows = np.loadtxt(f"{run}/metrics.csv", delimiter=",", skiprows=1, usecols=(0, 1))
            # The median leaves out the batches beside which the check was being compiled.
            steps, seconds = np.diff(rows, axis=0).T
            each = 1e6 * np.median(seconds / steps) / drones
            print(f"| {drones} | {algorithm} | {each:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["train", "tune", "scaling"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--rounds", type=int, default=32)
    parser.add_argument("--drones", type=int, nargs="+", default=[8, 80])
    parser.add_argument("--set", type=parse_override, action="append", default=[])
    given = parser.parse_args()
    globals()[given.study](given)
