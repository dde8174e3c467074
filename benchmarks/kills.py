"""Kill a run twenty times at random moments, and compare its end with an unbroken run's.

python benchmarks/kills.py [particles|chargers]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import EXAMPLES

import tailbound
from tailbound.runs import checkpoint


def saved_steps(folder):
    saved = checkpoint.load(folder)
    return int(saved.tensors[".steps"]) if saved else 0


def main(name="particles"):
    rng, budget = np.random.default_rng(0), {"particles": 2e7, "chargers": 4e5}[name]
    program = [sys.executable, "-m", "tailbound", "train", EXAMPLES / f"{name}.toml", "--resume"]
    program += ["--set", f"train.steps={budget}", "--out"]
    with tempfile.TemporaryDirectory() as place:
        whole, broken = Path(place, "whole"), Path(place, "broken")
        subprocess.run([*program, whole], capture_output=True, check=True)
        start_up = tailbound.Report.load(whole).seconds["compile"] + 1
        progress, left_behind, errors = [], 0, ""
        for _ in range(20):
            process = psutil.Popen(
                [*program, broken], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )
            time.sleep(rng.uniform(0.3, min(start_up, 4) + 4))
            workers = process.children(recursive=True)
            process.kill()
            errors += process.communicate()[1]
            alive = psutil.wait_procs(workers, timeout=1)[1]
            left_behind += sum(worker.status() != psutil.STATUS_ZOMBIE for worker in alive)
            progress.append(saved_steps(broken))
        subprocess.run([*program, broken], capture_output=True, check=True)
        first, second = (tailbound.Report.load(run) for run in (whole, broken))
    print("Steps saved after each kill:", progress)
    print("No saved work lost:", progress == sorted(progress))
    print("Workers left behind:", left_behind, "Error output:", repr(errors))
    print(
        "The same policy and limits:", (first.check, first.limits) == (second.check, second.limits)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
