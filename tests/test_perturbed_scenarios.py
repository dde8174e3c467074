"""Training plays an environment's perturbed scenarios, and the verdict rests on none of them."""

import csv

import jax
import jax.numpy as jnp
import pytest

import tailbound
from tailbound.envs import Discrete, Environment, Step, Team


class Days(Environment):
    """Work pays, and wears less on the perturbed days than on the recorded ones."""

    teams, horizon, scenarios = (Team(["worker"], Discrete(2)),), 10, 2

    def __init__(self, wear=(0.9, 1.1), pay=1.0):
        self.wear, self.pay = jnp.array(wear), pay

    def perturbed(self):
        return Days((0.7, 0.8), pay=2.0)

    def reset(self, key):
        return jax.random.choice(key, self.wear)

    def observe(self, wear):
        return [jnp.ones((1, 1))]

    def step(self, wear, actions, key):
        return Step(wear, self.pay * actions[0], {"wear": wear * actions[0]})


def test_the_margin_makes_up_for_perturbed_scenarios_that_are_milder(tmp_path):
    spec = {
        "limits": [{"signal": "wear", "kind": "mean", "at_most": 0.5, "range": [0, 2]}],
        "train": {"steps": 2e5, "hidden": [8], "cores": 1},
    }
    report = tailbound.train(spec, tmp_path, env=Days)
    *_, last = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    (limit,) = report.limits
    assert (report.verdict, limit.estimate > 0.4) == ("met", True)
    assert float(last["target: mean of wear"]) < 0.5 * 0.75
    assert report.returns["worker"] == pytest.approx(10 * limit.estimate, rel=0.02)
    assert float(last["return: worker"]) == pytest.approx(20 * limit.estimate, rel=0.15)
