"""Policies with memory, and without it, on tasks that need it.

python benchmarks/memory.py [--seeds 3] [--tasks cartpole] [--set train.memory=false]
"""

import argparse

from common import scratch_run
from partial_tasks import Announcement, HiddenVelocities

from tailbound.runs.spec import parse_override

TASKS = {
    "cartpole": (HiddenVelocities, {"train.steps": 300_000}, 500),
    "announcement": (Announcement, {}, Announcement.optimum),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--set", type=parse_override, action="append", default=[])
    options = parser.parse_args()
    print("| Task | Seed | Verdict | Estimate | Return | Share of the optimum | Seconds |")
    for name in options.tasks:
        env, overrides, optimum = TASKS[name]
        overrides = {"train.memory": True} | overrides | dict(options.set)
        for seed in range(options.seeds):
            report, _ = scratch_run({"limits": env.limits}, env=env, seed=seed, overrides=overrides)
            total, seconds = sum(report.returns.values()), sum(report.seconds.values())
            print(
                f"| {name} | {seed} | {report.verdict} | {report.limits[0].estimate:.2%} "
                f"| {total:.4g} | {total / optimum:.1%} | {seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
