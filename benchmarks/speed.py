"""Time each feature through the command and through Python, small and large.

python benchmarks/speed.py [start learners collectors scaling sweep results feeder games arithmetic]
"""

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

HERE, README = Path(__file__).parent, EXAMPLES / "particles.toml"
CHANCE = {"signal": "position_sum", "kind": "chance", "above": 0.1, "at_most": 0.1}
scratch = tempfile.TemporaryDirectory()


def fresh():
    return Path(tempfile.mkdtemp(dir=scratch.name))


def command(*arguments, cache=None):
    """Seconds and peak megabytes. Without a `cache`, nothing is compiled beforehand."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or fresh())}
    program, started = (
        [sys.executable, "-m", "tailbound", *map(str, arguments)],
        time.perf_counter(),
    )
    process = subprocess.Popen(program, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 3), arguments
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def show(name, seconds, megabytes=None, note=""):
    print(
        f"| {name} | {seconds:.3g} | {f'{megabytes:.0f}' if megabytes else ''} | {note} |",
        flush=True,
    )


def timed(name, function):
    show(f"{name}, Python", timeit.timeit(function, number=1))


def describe(report):
    parts = ", ".join(f"{part} {seconds:.1f} s" for part, seconds in report.seconds.items())
    return f"{report.env_steps / report.seconds['train']:,.0f} steps a second; {parts}"


def train(name, spec, *changes, cache=None):
    if isinstance(spec, dict):
        tables, spec = spec, fresh() / "spec.toml"
        spec.write_text(tomli_w.dumps(tables))
    out, sets = fresh(), [word for change in changes for word in ("--set", change)]
    figures = command("train", spec, "--out", out, *sets, cache=cache)
    show(name, *figures, describe(tailbound.Report.load(out)))
    return out


def start():
    show("--help", *min(command("--help") for _ in range(5)))
    cache = fresh()
    train("README example, cold", README, cache=cache)
    out, launched = fresh(), time.time()
    command("train", README, "--out", out, cache=cache)
    note = f"training starts after {(out / 'spec.toml').stat().st_mtime - launched:.1f} s"
    show("README example, again", time.time() - launched, note=note)
    timed("README example, again", lambda: scratch_run(README))


def learners():
    for algorithm in ("maa2c", "mappo", "coma", "maddpg", "pathwise"):
        actions = "continuous" if algorithm in ("maddpg", "pathwise") else "discrete"
        train(algorithm, README, f"train.algorithm={algorithm}", f"env.options.actions={actions}")


def collectors():
    for steps in (50_000, 500_000):
        changes = f"train.steps={steps}", "check.episodes=2000"
        train(f"Python simulator, {steps:,} steps", EXAMPLES / "chargers.toml", *changes)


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
    out, cache = fresh(), fresh()
    seconds, _ = command("sweep", README, "--out", out, "--seeds", 16, cache=cache)
    reports = [tailbound.Report.load(run) for run in out.glob("seed-*")]
    steps, programs = sum(r.env_steps for r in reports), len(list(cache.rglob("*")))
    training = sum(report.seconds["train"] for report in reports) / len(os.sched_getaffinity(0))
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
    train("feeder", EXAMPLES / "feeder.toml")
    droop = "--controller", "tailbound.envs.feeder:droop"
    show("feeder, check of droop", *command("check", EXAMPLES / "feeder.toml", *droop))


def games():
    (game,) = EXAMPLES.glob("jammer.*")
    show("game solve", *command("game", "solve", game, "--out", fresh() / "result.json"))
    for episodes in (1_000, 100_000):
        arguments = "game", "learn", game, "--episodes", episodes, "--out", fresh() / "result.json"
        show(f"game learn, {episodes:,} episodes", *command(*arguments))


def arithmetic():
    """Matrix products only. Selection takes 12% of the steps, which then have no gradient."""
    square = np.ones((3000, 3000), np.float32)
    peak = 2 * 3000**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    for width, steps in ((64, 1e7), (256, 2e6)):
        changes = {"train.algorithm": "maa2c", "train.hidden": [width] * 2, "train.steps": steps}
        report, policy = scratch_run(README, overrides=changes | {"check.episodes": 1000})
        actors = sum(layer.weight.size for layer in policy.networks[0].layers)
        critic = (9 + width + 3) * width  # It makes a forward pass on every step.
        rate = 2 * (2.76 * actors + 0.88 * critic) * report.env_steps / report.seconds["train"]
        note = f"{rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s, {rate / peak:.0%}"
        show(f"maa2c, {width}×{width}", report.seconds["train"], note=note)


if __name__ == "__main__":
    parts = start, learners, collectors, scaling, sweep, results, feeder, games, arithmetic
    print("| What | Seconds | Peak MB | Notes |")
    for part in parts:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
