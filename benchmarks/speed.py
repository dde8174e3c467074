"""Time each feature through the command and through Python, small and large.

python benchmarks/speed.py [start learners collectors scaling sweep results feeder games arithmetic]
python benchmarks/speed.py --beside CHECKOUT [particles chargers feeder]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import tomli_w
from common import EXAMPLES, scratch_run

import tailbound
from tailbound.core.arrays import divisor
from tailbound.learn.algorithms.ppo import CRITIC_SAMPLES, MAPPO
from tailbound.workers.devices import cores

HERE, README = Path(__file__).parent, EXAMPLES / "particles.toml"
CHANCE = {"signal": "position_sum", "kind": "chance", "above": 0.1, "at_most": 0.1}
# A process inherits the peak memory of the one that starts it, so a small one stands between.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
assert subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL) in (0, 3)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
ENVIRONMENT = dict(os.environ)  # before JAX and Dask add to it
scratch = tempfile.TemporaryDirectory()


def fresh():
    return Path(tempfile.mkdtemp(dir=scratch.name))


def command(*arguments, cache=None, checkout=None):
    """Seconds and peak megabytes. Without a `cache`, nothing is compiled beforehand."""
    environment = ENVIRONMENT | {"JAX_COMPILATION_CACHE_DIR": str(cache or fresh())}
    environment |= {"PYTHONPATH": str(checkout / "src")} if checkout else {}
    program = [sys.executable, "-m", "tailbound", *map(str, arguments)]
    figures = subprocess.check_output([sys.executable, "-c", LAUNCHER, *program], env=environment)
    return tuple(map(float, figures.split()))


def show(name, seconds, megabytes=None, note=""):
    print(
        f"| {name} | {seconds:.3g} | {f'{megabytes:.0f}' if megabytes else ''} | {note} |",
        flush=True,
    )


def timed(name, function):
    """Called twice, so that the second call finds its modules loaded and programs compiled."""
    show(f"{name}, Python", timeit.repeat(function, number=1, repeat=2)[1])


def describe(report):
    saved, written = (
        (report.folder / name).stat().st_mtime for name in ("policy.safetensors", "report.html")
    )
    seconds = report.seconds | {"report": written - saved - report.seconds["check"]}
    parts = ", ".join(f"{part} {spent:.1f} s" for part, spent in seconds.items())
    return f"{report.env_steps / report.seconds['train']:,.0f} steps a second; {parts}"


def train(name, spec, *changes, cache=None, flags=()):
    if isinstance(spec, dict):
        tables, spec = spec, fresh() / "spec.toml"
        spec.write_text(tomli_w.dumps(tables))
    out, sets = fresh(), [word for change in changes for word in ("--set", change)]
    figures = command("train", spec, "--out", out, *sets, *flags, cache=cache)
    show(name, *figures, describe(tailbound.Report.load(out)))
    return out


def start():
    show("--help", *min(command("--help") for _ in range(5)))
    cache = fresh()
    train("README example, cold", README, cache=cache)
    out, launched = fresh(), time.time()
    figures = command("train", README, "--out", out, cache=cache)
    note = f"training starts after {(out / 'versions.json').stat().st_mtime - launched:.1f} s"
    show("README example, again", *figures, f"{note}; {describe(tailbound.Report.load(out))}")
    timed("README example, again", lambda: scratch_run(README))


def beside(checkout, examples, rounds=3):
    """Another checkout's examples and ours in turn, so that both meet the same noise."""
    print("| Example | Start | Its seconds | Ours | Ratio | Its peak MB | Ours |")
    for name in examples:
        figures = []
        for _ in range(1 if name == "feeder" else rounds):
            caches = {checkout: fresh(), HERE.parent: fresh()}
            figures += [
                command("train", spec, "--out", fresh(), cache=cache, checkout=root)
                for _ in ("cold", "again")
                for root, cache in caches.items()
                for spec in [root / "examples" / f"{name}.toml"]
            ]
        medians = np.median(np.reshape(figures, (-1, 2, 2, 2)), 0)
        for start, ((its, its_peak), (ours, peak)) in zip(("cold", "again"), medians, strict=True):
            times = f"{its:.1f} | {ours:.1f} | {ours / its:.2f}"
            print(f"| {name} | {start} | {times} | {its_peak:.0f} | {peak:.0f} |", flush=True)


def learners():
    for algorithm in ("maa2c", "mappo", "coma", "maddpg", "pathwise"):
        actions = "continuous" if algorithm in ("maddpg", "pathwise") else "discrete"
        train(algorithm, README, f"train.algorithm={algorithm}", f"env.options.actions={actions}")


def collectors():
    from distributed import LocalCluster

    spec, few = EXAMPLES / "chargers.toml", "check.episodes=2000"
    for steps in (50_000, 200_000):
        train(f"Python simulator, {steps:,} steps", spec, f"train.steps={steps}", few)
    changes = {"train.steps": 50_000, "check.episodes": 2000}
    timed("Python simulator, 50,000 steps", lambda: scratch_run(spec, overrides=changes))
    with LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        flags = "--scheduler", cluster.scheduler_address
        train("The same on Dask, 200,000 steps", spec, "train.steps=2e5", few, flags=flags)


def scaling():
    """The same episodes, batches and passes in each row."""
    sizes = [
        (2, 25, 1),
        (20, 25, 1),
        (200, 25, 1),
        (2, 250, 1),
        (2, 2500, 1),
        (2, 25, 10),
        (2, 25, 100),
    ]
    for agents, horizon, limits in sizes:
        options = {"agents": agents, "horizon": horizon}
        spec = {
            "env": {"name": "tasks:long_particles", "folder": str(HERE), "options": options},
            "limits": [CHANCE | {"above": 0.1 + 0.01 * index} for index in range(limits)],
            "train": {"steps": 4000 * horizon, "batch_episodes": 32, "epochs": 1},
            "check": {"episodes": 2000},
        }
        train(f"{agents} agents, {horizon} steps, {limits} limits", spec)


def sweep():
    train("One seed", README)
    out, cache = fresh(), fresh()
    seconds, _ = command("sweep", README, "--out", out, "--seeds", 16, cache=cache)
    reports = [tailbound.Report.load(run) for run in out.glob("seed-*")]
    steps, programs = sum(r.env_steps for r in reports), len(list(cache.rglob("*")))
    training = sum(report.seconds["train"] for report in reports) / cores()
    note = f"{steps / training:,.0f} steps a second in training, {steps / seconds:,.0f} in all"
    met = sum(report.verdict == "met" for report in reports)
    show("16 seeds", seconds, note=f"{note}; {programs} programs compiled; {met} met")


def results():
    run = train("a short run", README, "train.steps=1e5")
    for episodes in (1_000, 1_000_000):
        show(f"check, {episodes:,} episodes", *command("check", run, "--episodes", episodes))
        timed(f"check, {episodes:,} episodes", lambda n=episodes: tailbound.check(run, episodes=n))
    show("export", *command("export", run, "--onnx", fresh()))
    timed("export", lambda: tailbound.export(run, fresh()))
    show("doctor", *command("doctor", README))
    policy, seen = tailbound.load_policy(run), {"agent_0": np.zeros(4)}
    show("act, one agent", min(timeit.repeat(lambda: policy.act(seen), number=1000)) / 1000)


def feeder():
    spec, droop = EXAMPLES / "feeder.toml", "tailbound.envs.feeder:droop"
    run = train("feeder", spec)
    timed("feeder, check", lambda: tailbound.check(run))
    show("feeder, check of droop", *command("check", spec, "--controller", droop))
    timed("feeder, check of droop", lambda: tailbound.check(spec, controller=droop))


def games():
    path = EXAMPLES / "jammer.toml"
    game = tailbound.games.load_game(path)
    show("game solve", *command("game", "solve", path))
    timed("game solve", lambda: tailbound.games.solve(game))
    for episodes in (1_000, 100_000):
        name = f"game learn, {episodes:,} episodes"
        show(name, *command("game", "learn", path, "--episodes", episodes))
        timed(name, lambda n=episodes: tailbound.games.learn(game, n))


def operations(report, policy, settings):
    """Multiplications and additions in the networks' matrix products, and nothing else."""

    def costs(weights):
        """Of a forward pass, and of a backward one, which takes no gradient in the inputs."""
        return 2 * sum(weights), 2 * (2 * sum(weights) - weights[0])

    forward, backward = costs([layer.weight.size for layer in policy.params[0].network.layers])
    width = settings.hidden[0]
    valuing, correcting = costs([9 * width, width * width, width * 3])
    minibatch = settings.batch_episodes // settings.minibatches
    # The critic learns from one part of each minibatch, and MAA2C keeps its activations.
    parts = divisor(minibatch // cores(), 25 * minibatch // CRITIC_SAMPLES)
    again = forward * (settings.algorithm != "maa2c")
    learning = valuing + settings.epochs * (again + backward + (valuing + correcting) / parts)
    return report.env_steps * (forward + (1 - MAPPO.defaults.selection_share) * learning)


def arithmetic():
    """The seconds are all of training: the simulator, saving and choosing the policy too."""
    square = np.ones((3000, 3000), np.float32)
    peak = 2 * 3000**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    for algorithm, width in itertools.product(("mappo", "maa2c"), (64, 128, 256)):
        changes = {"algorithm": algorithm, "hidden": [width] * 2, "steps": 6.4e8 // width}
        changes = {f"train.{key}": value for key, value in changes.items()}
        report = tailbound.train(README, fresh(), overrides=changes | {"check.episodes": 1000})
        settings = tailbound.load_spec(report.folder / "spec.toml").train
        seconds = report.seconds["train"]
        rate = operations(report, tailbound.load_policy(report.folder), settings) / seconds
        note = f"{rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s, {rate / peak:.0%}"
        show(f"{algorithm}, {width}×{width}", seconds, note=note)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--beside"]:
        beside(Path(sys.argv[2]).resolve(), sys.argv[3:] or ["particles", "chargers", "feeder"])
        sys.exit()
    parts = start, learners, collectors, scaling, sweep, results, feeder, games, arithmetic
    print("| What | Seconds | Peak MB | Notes |")
    for part in parts:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
