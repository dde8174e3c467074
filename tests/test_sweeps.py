"""Sweeps, here and on a real Dask cluster."""

import csv
import os
import shutil
import subprocess
import sys
import threading
import time

import psutil
import pytest
from distributed import Client

import tailbound
from tailbound.workers.pool import Workers

SIMULATOR = """
import jax, jax.numpy as jnp
from tailbound.envs import Discrete, Environment, Step, Team

class Duty(Environment):
    teams, horizon = (Team(["=a"], Discrete(2)),), 5
    def __init__(self, pay=1):
        assert pay > 0, "nobody works for nothing"
        self.pay = pay
    def reset(self, key): return ()
    def observe(self, state): return [jnp.ones((1, 1))]
    def step(self, state, actions, key):
        return Step(state, self.pay * actions[0], {"on": actions[0]})
"""
SPEC = """
env.name = "duty:Duty"
limits = [{signal = "on", kind = "chance", above = 0.5, at_most = 0.3}]
train = {steps = 200_000, hidden = [8]}
check.episodes = 5000
"""
VARY = {"limits[0].at_most": [0.2, 0.6]}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spec")
    (folder / "duty.py").write_text(SIMULATOR)
    (folder / "duty.toml").write_text(SPEC)
    return folder / "duty.toml"


@pytest.fixture(scope="module")
def local(spec, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder, tailbound.sweep(spec, folder, seeds=2, vary=VARY)


@pytest.fixture
def cluster(tmp_path):
    """Its workers run in an empty folder, and so cannot import the simulator."""

    def start(program, *arguments):
        module = f"distributed.cli.dask_{program}"
        options = "--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", "scheduler.json"
        command = [sys.executable, "-m", module, *options, "--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen([*command, *arguments], cwd=tmp_path, stderr=subprocess.DEVNULL)

    processes = [start("scheduler", "--port", "0")]
    processes += [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        with Client(scheduler_file=tmp_path / "scheduler.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield client.scheduler.address, processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_sweep_prices_the_limit(local):
    folder, result = local
    rows = list(csv.DictReader((folder / "sweep.csv").read_text().splitlines()))
    assert [row["share met"] for row in rows] == ["1", "1"]
    assert [float(row["return"]) for row in rows] == pytest.approx([1, 3], abs=0.25)
    assert (folder / "return-by-limits[0].at_most.png").read_bytes().startswith(b"\x89PNG")
    assert len({report.check.policy for report in result.reports.values()}) == 4


def test_a_run_of_a_sweep_is_an_ordinary_run(local, tmp_path):
    folder, report = list(local[1].reports.items())[-1]
    assert tailbound.train(folder / "spec.toml", tmp_path).check.policy == report.check.policy


def test_a_failed_run_loses_no_other_and_a_sweep_goes_on(spec, tmp_path, command):
    arguments = "sweep", spec, "--out", tmp_path, "--seeds", 1, "--vary", "env.options.pay=0,1"
    status, _, errors = command(*arguments)
    report = tmp_path / "env.options.pay=1" / "seed-0" / "report.json"
    written = report.stat().st_mtime_ns
    assert status == 1
    assert "nobody works for nothing" in errors
    assert command(*arguments)[0] == 1
    assert report.stat().st_mtime_ns == written
    assert command(*arguments, "--set", "train.steps=3e5")[0] == 2


def test_a_killed_dask_worker_changes_nothing(spec, local, cluster, tmp_path):
    address, worker = cluster

    def kill_at_work():
        while not psutil.Process(worker.pid).children():
            time.sleep(0.05)
        time.sleep(1)
        worker.kill()

    killer = threading.Thread(target=kill_at_work, daemon=True)
    killer.start()
    result = tailbound.sweep(spec, tmp_path / "out", seeds=2, vary=VARY, scheduler=address)
    assert worker.poll() is not None
    assert result.rows == local[1].rows
    assert tailbound.check(next(iter(result.reports)), episodes=100).check.number == 2


def test_episodes_from_dask_are_those_from_here(cluster, tmp_path):
    tailbound.example("chargers", tmp_path / "example")
    spec, rule = tmp_path / "example" / "chargers.toml", lambda seen: {a: [4.0] for a in seen}
    far, near = (
        tailbound.check(spec, controller=rule, episodes=300, scheduler=address)
        for address in (cluster[0], None)
    )
    assert far.limits == near.limits


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="cores cannot be set aside")
def test_workers_that_are_kept_apart_share_out_the_cores():
    ours = os.sched_getaffinity(0)
    with Workers(len(ours), apart=True) as workers:
        theirs = [workers.submit(os.sched_getaffinity, 0).result() for _ in ours]
    assert sorted(map(list, theirs)) == [[core] for core in sorted(ours)]


def test_workers_do_not_inherit_dasks_eager_return_of_memory(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    with Workers(1) as workers:
        assert workers.submit(os.getenv, "MALLOC_TRIM_THRESHOLD_").result() is None


def test_the_best_run_is_confirmed_on_episodes_of_its_own(spec, local):
    folder, result = local
    for best in result.best:
        rivals = {run: r for run, r in result.reports.items() if run.parent == best.run.parent}
        assert best.run == max(rivals, key=lambda run: rivals[run].returns["=a"])
        assert best.tried[best.run].verdict == "met"
        assert best.tried[best.run].returns != rivals[best.run].returns
    assert len(result.best) == 2
    stored = (folder / "best.json").read_bytes()
    tailbound.sweep(spec, folder, seeds=2, vary=VARY)
    assert (folder / "best.json").read_bytes() == stored


def test_a_run_that_was_met_by_luck_is_not_named(local, spec, tmp_path):
    folder = shutil.copytree(local[0], tmp_path / "sweep")
    (folder / "best.json").unlink()
    lucky, bolder = (folder / best.run.relative_to(local[0]) for best in local[1].best)
    shutil.copy(bolder / "policy.safetensors", lucky)
    best = tailbound.sweep(spec, folder, seeds=2, vary=VARY).best[0]
    assert best.tried[lucky].verdict == "not met"
    assert best.run not in (lucky, None)
