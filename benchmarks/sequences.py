"""Wrong verdicts from checks that stop when they are settled, and from logs; and a log's speed.

python benchmarks/sequences.py stopping|logs|speed [--checks 1000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from calibration import CASES, STEPS
from scipy import signal, special

import tailbound
from tailbound.core.signals import SignalInfo
from tailbound.evaluate.judging import judge_all, worth_going_on
from tailbound.evaluate.measurement import Meter
from tailbound.evaluate.premises import Findings
from tailbound.risk.binding import bind
from tailbound.risk.sizing import ladder
from tailbound.rollout.trajectories import Outcomes

ERROR, USUAL = 0.025, 1600


def stopped(case, rng, kept):
    """The verdict of one check, on a limit that lies on the truth."""
    limit = tailbound.Limit(**{"signal": "x", "per": "step", "at_most": case.true} | case.limit)
    constraints = bind([limit], {"x": SignalInfo(("0",))}, STEPS)
    meter, found = Meter(constraints, kept=kept), Findings(0, False, STEPS, STEPS, None)
    for look in ladder(USUAL, 4 * USUAL, early=True):
        drawn = case.draw(rng, look.episodes - meter.episodes)
        acting = np.broadcast_to(drawn.reported, drawn.values.shape)
        meter.add(Outcomes(0.0 * acting, acting, {"x": drawn._replace(reported=acting)}))
        budget = 4 * USUAL if look.episodes >= USUAL else None
        if not worth_going_on(constraints, meter.read(), found, look.share * ERROR, budget):
            break
    return judge_all(constraints, meter.read(), found, look.share * ERROR, 1).limits[0].verdict


class Known:
    def __init__(self, case):
        self.limit, self.draw, self.true = case.limit, case.draw, float(case.truth())


def stopping(checks):
    print("| Case | All kept: met | not met | 300 kept: met | not met |")
    for name, case in CASES.items():
        if case.copies == 1 and ("range" in case.limit or case.limit["kind"] == "chance"):
            rng, known = np.random.default_rng(0), Known(case)
            found = [[stopped(known, rng, kept) for _ in range(checks)] for kept in (None, 300)]
            print(f"| {name} |", *(shares(own) for own in found), flush=True)


def shares(verdicts):
    return " ".join(f"{verdicts.count(own) / len(verdicts):.1%} |" for own in ("met", "not met"))


def logged_days(rng, days, persistence):
    """Standard normal hours. Most of each is its day's level, which follows the day before."""
    level = signal.lfilter(
        [np.sqrt(1 - persistence**2)], [1, -persistence], rng.normal(size=days + 500)
    )
    return {"x": 0.9 * level[500:, None] + np.sqrt(0.19) * rng.normal(size=(days, 24))}


def logs(checks):
    print("| Days | Copies | Persistence | Chance | Met | Not met |")
    for days, copies in (90, 1), (90, 20), (365, 1), (3000, 1):
        for persistence in (0, 0.3, 0.8, 0.98) if copies == 1 else (0,):
            for chance in (0.1, 0.01):
                rng, above = np.random.default_rng(0), float(special.ndtri(1 - chance))
                spec = {
                    "limits": [{"signal": "x", "kind": "chance", "above": above, "at_most": chance}]
                }
                draws = (logged_days(rng, days, persistence)["x"] for _ in range(checks))
                found = [
                    tailbound.check(spec, log={"x": np.tile(x, (copies, 1))}).verdict for x in draws
                ]
                print(
                    f"| {days} | {copies} | {persistence} | {chance} |", shares(found), flush=True
                )


def speed(checks):
    from pyarrow import csv, parquet, table

    limit = 'signal = "volts"\nkind = "chance"\nbelow = 0.95\nabove = 1.05\nat_most = 0.02'
    for agents, steps in (1, 96), (10, 96), (1, 10):
        for rows in (10**6, 10**7):
            index = np.indices((rows // agents // steps, steps, agents)).reshape(3, -1)
            volts = np.random.default_rng(0).normal(1, 0.015, index.shape[1]).round(5)
            whole = table([*index, volts], ["episode", "step", "agent", "volts"])
            with tempfile.TemporaryDirectory() as place:
                (spec := Path(place, "spec.toml")).write_text(f"[[limits]]\n{limit}")
                for name, save in ("log.csv", csv.write_csv), ("log.parquet", parquet.write_table):
                    save(whole, log := f"{place}/{name}")
                    started = time.perf_counter()
                    command = [sys.executable, "-m", "tailbound", "check", spec, "--log", log]
                    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
                    seconds = time.perf_counter() - started
                    print(f"| {rows:,} | {agents} | {steps} | {name} | {seconds:.1f} s |")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (stopping, logs, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--checks", type=int, default=1000)
    options = parser.parse_args()
    studies[options.study](options.checks)
