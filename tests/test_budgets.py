"""Checks that are sized from the trained policy and kept within minutes."""

import time

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tailbound
from tailbound import InputError
from tailbound.rollout.actors import ControllerActor
from tailbound.runs.budgets import check_episodes, episodes_for
from tailbound.runs.comparing import find_controller
from tailbound.runs.planning import expected_time, plan_run, too_slow_to_show
from tailbound.runs.task import TaskFactory

LIMITS = [{"signal": "x", "kind": "mean", "at_most": 0.5, "range": [0, 1], "per": "step"}]


class Tightrope(gymnasium.Env):
    """Chance falls off within a few steps, and a steady walker lasts for all of them."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)
    max_cycles, falls, pause = 400, True, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random(1), {}

    def step(self, action):
        time.sleep(self.pause)
        self.steps += 1
        fell = self.falls and action == 1
        return self.np_random.random(1), 1.0, fell, self.steps == self.max_cycles, {"x": 0.1}


class Slow(Tightrope):
    falls, pause = False, 0.002


def steady(observations):
    return dict.fromkeys(observations, 0)


def test_a_check_is_sized_for_the_episodes_that_the_policy_plays():
    spec = tailbound.load_spec({"limits": LIMITS})
    with TaskFactory.opened(False, Tightrope) as factory:
        task, actor = factory.task(spec), ControllerActor(find_controller(steady, spec, spec))
        assert task.collector.usual_length(actor, 0) == 400
        assert episodes_for(spec, task, actor) == check_episodes(spec, task, 400)
        assert check_episodes(spec, task, 400) < check_episodes(spec, task) / 4
        assert "if episodes grow to 400 steps" in expected_time(
            task, task, plan_run(spec, task, task)[1], 0
        )


def test_a_slow_simulators_default_run_is_planned_within_minutes_and_says_what_that_costs():
    rare = {"signal": "x", "kind": "chance", "above": 1, "at_most": 0.001}
    spec = tailbound.load_spec({"limits": [rare]})
    with TaskFactory.opened(False, Slow) as factory:
        task = factory.task(spec)
        learner, speeds = plan_run(spec, task, task)[1], task.collector.speeds
        assert learner.plan.steps / speeds.training <= 300
        assert learner.check_episodes * 400 / speeds.checking <= 150
        assert "kept within minutes" in too_slow_to_show(task, learner)[0]


class Brief(Tightrope):
    max_cycles, falls = 5, False


def test_a_check_that_has_not_ended_can_be_resized(tmp_path):
    spec = {"limits": LIMITS, "train": {"steps": 2000}, "check": {"episodes": 100}}
    tailbound.train(spec, tmp_path, env=Brief)
    larger = {"env": Brief, "resume": True, "overrides": {"check.episodes": 150}}
    with pytest.raises(InputError, match="use check --episodes"):
        tailbound.train(spec, tmp_path, **larger)
    for path in [tmp_path / "report.json", *(tmp_path / "checks").iterdir()]:
        path.unlink()  # as it was before the check began
    report = tailbound.train(spec, tmp_path, **larger)
    assert (report.check.episodes, report.check.number) == (150, 1)
    assert np.isclose(report.limits[0].estimate, 0.1)
