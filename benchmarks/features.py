"""Time each way of training and checking, small and large, on other libraries' simulators.

python benchmarks/features.py [segments sac start vector turns memory controller circuit]

No default was tuned on these. The command starts with nothing compiled. Python's time is that of
a process that has made the call before, so the large size may find its programs compiled.
"""

import sys
import time

import tomli_w
from common import EXAMPLES
from speed import HERE, command, describe, fresh

import tailbound

LIMIT = {"signal": "reading", "kind": "chance", "deviation_from": 0, "above": 0.5, "at_most": 0.5}
PUMP = "feature_tasks:pump"


def simulator(name, signals, **options):
    return {"name": name, "signals": f"feature_tasks:{signals}", "options": options}


ACROBOT = simulator("gymnasium:make", "last_reading", id="Acrobot-v1")
CAR = simulator("gymnasium:make", "last_reading", id="MountainCarContinuous-v0")
POLES = simulator("gymnasium:make_vec", "last_reading", id="CartPole-v1", num_envs=64)
FOUR = simulator("pettingzoo.classic.connect_four_v3:env", "centre_column")
TAG = simulator("jaxmarl:make", "first_speed", env_id="MPE_simple_tag_v3")
TRAINING = {
    "segments": (ACROBOT, {}, (20_000, 200_000)),
    "sac": (CAR, {"algorithm": "sac"}, (10_000, 30_000)),
    "start": (ACROBOT, {"start_from": PUMP}, (20_000, 200_000)),
    "vector": (POLES, {}, (50_000, 1_000_000)),
    "turns": (FOUR, {}, (10_000, 100_000)),
    "memory": (TAG, {"memory": True}, (50_000, 500_000)),
}


def spec_file(env, **tables):
    path, limit = fresh() / "spec.toml", LIMIT | {"per": "step"}
    path.write_text(tomli_w.dumps({"env": env | {"folder": str(HERE)}, "limits": [limit]} | tables))
    return path


def show(name, size, arguments, function, note=lambda: ""):
    seconds, megabytes = command(*arguments)
    started = time.perf_counter()
    function()
    times = f"{seconds:.1f} | {megabytes:.0f} | {time.perf_counter() - started:.1f}"
    print(f"| {name} | {size} | {times} | {note()} |", flush=True)


def training(name):
    env, settings, sizes = TRAINING[name]
    for steps in sizes:
        spec = spec_file(env, train=settings | {"steps": steps}, check={"episodes": 50})
        if steps == sizes[0]:
            tailbound.train(spec, fresh())
        show(
            name,
            f"{steps:,} steps",
            ("train", spec, "--out", out := fresh()),
            lambda spec=spec: tailbound.train(spec, fresh()),
            lambda out=out: describe(tailbound.Report.load(out)),
        )


def checking(name, spec, controller, sizes):
    tailbound.check(spec, controller=controller, episodes=sizes[0])
    for episodes in sizes:
        show(
            name,
            f"{episodes:,} episodes",
            ("check", spec, "--controller", controller, "--episodes", episodes),
            lambda episodes=episodes: tailbound.check(
                spec, controller=controller, episodes=episodes
            ),
        )


if __name__ == "__main__":
    print("| Feature | Size | Command, s | Peak MB | Python, s | Of the command |")
    for name in sys.argv[1:] or (*TRAINING, "controller", "circuit"):
        if name == "controller":
            checking(name, spec_file(ACROBOT), PUMP, (50, 2_000))
        elif name == "circuit":
            checking(name, EXAMPLES / "street.toml", "tailbound.envs.feeder:droop", (1_000, 10_000))
        else:
            training(name)
