"""How near the defaults come to the known optimum of each task in `tasks.py` and `standards.py`.

python benchmarks/optima.py [--seeds 5] [--tasks Swarm]
"""

import argparse

import numpy as np
from common import scratch_run
from standards import STANDARDS
from tasks import KNOWN


def main():
    tasks = {task.__name__: task for task in (*KNOWN, *STANDARDS)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    options = parser.parse_args()
    print("| Task | Met | Share of the optimum: median | Worst | Multipliers | True multipliers |")
    for name in options.tasks:
        env = tasks[name]()
        reports = [
            scratch_run({"limits": env.limits}, env=env, seed=seed)[0]
            for seed in range(options.seeds)
        ]
        met = sum(report.verdict == "met" for report in reports)
        shares = [sum(report.returns.values()) / env.optimum for report in reports]
        if hasattr(env, "free"):
            prices = [
                (env.free - sum(r.returns.values())) / (env.free - env.optimum) for r in reports
            ]
            print(
                f"| {name} | {met} of {len(reports)} | {np.median(prices):.2f} times the least "
                f"price | {max(prices):.2f} |",
                flush=True,
            )
            continue
        found = np.median([[limit.multiplier for limit in r.limits] for r in reports], 0)
        print(
            f"| {name} | {met} of {len(reports)} | {np.median(shares):.1%} | {min(shares):.1%} "
            f"| {listed(found)} | {listed(env.multipliers)} |",
            flush=True,
        )


def listed(numbers):
    return ", ".join(f"{number:.3g}" for number in numbers)


if __name__ == "__main__":
    main()
