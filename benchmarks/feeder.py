"""Learning on the feeder: cost and limits on the test days.

python benchmarks/feeder.py [--seeds 5] [--spec feeder_band] [--set train.algorithm=mappo]

`--spec` names an example or a file. Below each seed is what each rule costs more.
"""

import argparse
import time

import numpy as np
from common import EXAMPLES, scratch_run

from tailbound.runs.spec import load_spec, parse_override

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--spec", default="feeder")
    parser.add_argument("--set", type=parse_override, action="append", default=[])
    options = parser.parse_args()
    spec = options.spec if options.spec.endswith(".toml") else EXAMPLES / f"{options.spec}.toml"
    days = load_spec(spec, dict(options.set)).env.options.get("episode_days", 1)
    print("| Seed | Verdict | € for each house and day | Estimates (bounds) | Seconds |")
    for seed in range(options.seeds):
        started = time.perf_counter()
        report, _ = scratch_run(spec, seed=seed, overrides=dict(options.set))
        cost = -np.mean(list(report.returns.values())) / days
        limits = ", ".join(f"{limit.estimate:.4f} ({limit.upper:.4f})" for limit in report.limits)
        seconds = time.perf_counter() - started
        print(f"| {seed} | {report.verdict} | {cost:.3f} | {limits} | {seconds:.0f} |", flush=True)
        for rule in report.comparisons[1:]:
            more = -rule.difference / len(report.returns) / days
            print(f"| | {rule.name}: {rule.verdict} | {more:+.3f} | | |", flush=True)
