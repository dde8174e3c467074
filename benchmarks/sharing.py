"""Who pays for the limits, by default and with even sharing.

python benchmarks/sharing.py [particles|feeder] [--seeds 3]
"""

import argparse

import numpy as np
from common import EXAMPLES, scratch_run

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print(
        "| Seed | Sharing | Verdict | Highest less lowest | Standard deviation | Total | Prices |"
    )
    for seed in range(options.seeds):
        spec = EXAMPLES / f"{options.spec}.toml"
        even, _ = scratch_run(spec, seed=seed, overrides={"train.sharing": "even"})
        usual, _ = scratch_run(spec, seed=seed)
        for name, report in (("default", usual), ("even", even)):
            # Both runs are judged on the same episodes, so one run without limits serves both.
            prices = [even.returns[a] + even.prices[a] - own for a, own in report.returns.items()]
            figures = f"{np.ptp(prices):.3f} | {np.std(prices):.3f} | {sum(prices):.3f}"
            print(f"| {seed} | {name} | {report.verdict} | {figures} | {np.round(prices, 2)} |")
