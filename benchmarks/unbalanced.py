"""Learning on an OpenDSS circuit: the rules, the policy, and the policy replayed in OpenDSS.

    python benchmarks/unbalanced.py [MASTER.dss] [--seeds 3] [--set env.options.pv_kw=4]

It takes the limits of examples/street.toml. Given a circuit, every load is a house with the task's
default devices. Otherwise it runs the example as it is.
"""

import argparse
import resource
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import tomli_w
from common import EXAMPLES

import tailbound
from tailbound.envs.feeder import Feeder
from tailbound.runs.spec import parse_override


def row(name, judge, *arguments, **keywords):
    began = time.perf_counter(), time.process_time()
    report = judge(*arguments, **keywords)
    seconds = f"{time.perf_counter() - began[0]:.0f} ({time.process_time() - began[1]:.0f})"
    cost = -np.mean(list(report.returns.values()))
    limits = " | ".join(f"{limit.estimate:.4f} ({limit.upper:.4f})" for limit in report.limits)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"| {name} | {report.verdict} | {cost:.2f} | {limits} | {seconds} | {peak} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("master", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", type=parse_override, action="append", default=[])
    options = parser.parse_args()
    overrides = dict(options.set)
    print("| Controller | Verdict | Cost | Voltage (bound) | Unbalance | Transformer ", end="")
    print("| Seconds (of CPU) | Peak MB so far |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        spec = EXAMPLES / "street.toml"
        if options.master:
            tables = tomllib.loads(spec.read_text())
            tables["env"]["options"] = {"network": str(options.master.resolve())}
            (spec := Path(folder, "spec.toml")).write_text(tomli_w.dumps(tables))
        for seed in range(options.seeds):
            run = Path(folder, str(seed))
            row(f"Seed {seed}", tailbound.train, spec, run, seed=seed, overrides=overrides)
        for name, rule in Feeder.baselines.items():
            row(name, tailbound.check, spec, controller=rule, overrides=overrides, episodes=400)
        for seed in range(options.seeds):
            run, live = Path(folder, str(seed)), {"env.options.solver": "opendss"}
            row(f"Seed {seed} in OpenDSS", tailbound.check, run, overrides=live)
