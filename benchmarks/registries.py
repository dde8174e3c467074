"""Train for a moment on each environment that a library registers, and count the outcomes.

python benchmarks/registries.py [gymnasium pettingzoo mpe2 jaxmarl gymnax brax]
"""

import importlib
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tailbound

HORIZON = 16
TRAIN = {"steps": 320, "batch_episodes": 2, "cores": 1, "hidden": [8], "epochs": 1}


def modules(package, pattern):
    root = Path(importlib.import_module(package).__file__).parent
    return sorted(
        ".".join([package, *p.relative_to(root).with_suffix("").parts]) for p in root.glob(pattern)
    )


def registered(library):
    """Each environment's name, and its `[env]` table."""
    if library == "mpe2":
        return {name: {"name": f"{name}:parallel_env"} for name in modules("mpe2", "*_v[0-9].py")}
    if library == "pettingzoo":
        import pettingzoo

        names = list(pettingzoo.aec_registry)
        return {
            n: {"name": "pettingzoo:make", "options": {"env_type": "aec", "id": n}} for n in names
        }
    if library == "brax":
        import brax.envs

        return {
            n: {"name": "brax.envs:create", "options": {"env_name": n}} for n in brax.envs._envs
        }
    module = importlib.import_module(library)
    key, names = (
        ("id", module.registry) if library == "gymnasium" else ("env_id", module.registered_envs)
    )
    return {name: {"name": f"{library}:make", "options": {key: name}} for name in names}


def attempt(env):
    started = time.perf_counter()
    spec = {"env": env | {"horizon": HORIZON}, "train": TRAIN, "check": {"episodes": 4}}
    try:
        with tempfile.TemporaryDirectory() as folder:
            tailbound.train(spec, folder)
        outcome, reason = "trains", ""
    except (tailbound.InputError, tailbound.RunError) as error:
        unbuilt = str(error).startswith(("building the simulator", "importing"))
        refused = "refused" if isinstance(error, tailbound.InputError) else "stopped"
        outcome, reason = "does not build" if unbuilt else refused, str(error)
    except Exception as error:
        outcome, reason = "crashes", repr(error)
    return outcome, reason[:300], time.perf_counter() - started


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    for library in sys.argv[1:] or ["gymnasium", "pettingzoo", "mpe2", "jaxmarl", "gymnax", "brax"]:
        environments, counts = registered(library), Counter()
        with ProcessPoolExecutor(2, context) as pool:
            results = pool.map(attempt, environments.values())
            for name, (outcome, reason, seconds) in zip(environments, results, strict=True):
                counts[outcome] += 1
                print(f"{name}: {outcome} ({seconds:.0f} s) {reason}", flush=True)
        print(library, dict(counts), flush=True)
