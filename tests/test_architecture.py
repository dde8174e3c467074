"""The seams that `docs/architecture.md` describes. import-linter checks the layers."""

import subprocess
import sys
import typing

import jax
import pytest
from python_tasks import Jobs

import tailbound
from tailbound.core.tensors import pack, unpack
from tailbound.rollout.actors import RandomActor
from tailbound.runs.task import TaskFactory

CHECK = """
import sys
from tailbound.cli import main
status = main(["check", sys.argv[1], "--controller", "rule:full", "--episodes", "200"])
print(status, sorted({"jax", "optax", "tailbound.learn.learner"} & set(sys.modules)))
"""


def test_checking_a_controller_on_a_python_simulator_imports_no_learning(tmp_path):
    _, spec = tailbound.example("chargers", tmp_path)
    (tmp_path / "rule.py").write_text("def full(seen): return dict.fromkeys(seen, [7.0])")
    output = subprocess.check_output([sys.executable, "-c", CHECK, spec])
    assert output.splitlines()[-1] == b"3 []"


def test_a_network_of_an_unknown_kind_is_refused(run_copy):
    header, tensors = unpack(file := run_copy / "policy.safetensors", 1)
    header["teams"][0]["network"] = "later"
    file.write_bytes(pack(header, tensors))
    with pytest.raises(tailbound.InputError, match="unknown kind 'later'; upgrade"):
        tailbound.load_policy(run_copy)


def test_a_workers_arrays_have_the_shapes_of_their_types():
    with TaskFactory.opened(False, Jobs) as factory:
        task = factory.task(tailbound.load_spec({"limits": Jobs.limits, "env": {"horizon": 7}}))
        played, *_ = task.collector.collect(RandomActor(), 0, 0, 10, 1, "")

    sizes = {"time": 7, "episode": played.outcomes.rewards.shape[-1], "agent": 1, "1": 1}
    records = (*played.teams, played.outcomes, played.final, *played.outcomes.signals.values())
    checked = 0
    for record in records:
        for name, hint in typing.get_type_hints(type(record), include_extras=True).items():
            notes = [
                n for t in (hint, *typing.get_args(hint)) for n in getattr(t, "__metadata__", ())
            ]
            for array in jax.tree.leaves(getattr(record, name)) if notes else ():
                axes = zip(notes[0].split(), array.shape, strict=True)
                assert all(sizes.get(axis, size) == size for axis, size in axes), name
                checked += 1
    assert checked == 9
