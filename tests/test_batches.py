"""Batched simulators. Those that need PyTorch or EnvPool run with the extra `batched`."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from hypothesis import given
from hypothesis import strategies as st

import tailbound
from tailbound.envs.batched.columns import from_rows, of_copy, replaced
from tailbound.rollout.actors import RandomActor
from tailbound.rollout.profiling.comparing import go_together
from tailbound.rollout.trajectories import Segmenting
from tailbound.runs.task import TaskFactory


class Shifts(gym.Env):
    """Three shifts in ten are long, and only those end in a crash. The mask hides action 0."""

    observation_space, action_space = Box(0, 30, (2,)), Discrete(3)
    ranges = {"wear": (0, 1)}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.time = (20 if self.np_random.random() < 0.3 else 2), 0
        return self.see(), {}

    def see(self):
        return np.float32([self.time, self.np_random.random()])

    def action_masks(self):
        return np.array([False, self.time % 2 == 0, self.time % 2 == 1])

    def step(self, action):
        assert self.action_masks()[action]
        assert self.time < self.length
        self.time += 1
        # An int beside floats, as `max(0, x)` gives.
        info = {"crash": self.time == 20, "wear": 0.9 if self.time == 20 else 0}
        return self.see(), 1.0, self.time == self.length, False, info


def allowed(observations):
    return {agent: int(np.argmax(own["action_mask"])) for agent, own in observations.items()}


def dummy_vec_env(make, size):
    return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv([make] * size)


def vectors(make, size):
    kinds = {
        mode.name: partial(SyncVectorEnv, [make] * size, autoreset_mode=mode)
        for mode in AutoresetMode
    }
    kinds["processes"] = partial(AsyncVectorEnv, [make] * 3, context="fork")
    return kinds | {"sb3": partial(dummy_vec_env, make, size)}


def simulator(kind, make, size=16):
    if kind == "sb3":
        pytest.importorskip("stable_baselines3")
    return vectors(make, size)[kind]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", vectors(Shifts, 1))
def test_a_check_finishes_the_long_episodes_and_reads_their_last_step(kind):
    limits = [
        {"signal": "crash", "kind": "chance", "above": 0.5, "per": "episode_worst", "at_most": 0.2},
        {"signal": "wear", "kind": "mean", "per": "episode_sum", "at_most": 0.5},
    ]
    spec = {"limits": limits, "check": {"episodes": 1000}}
    report = tailbound.check(spec, controller=allowed, env=simulator(kind, Shifts))
    crash, wear = report.limits
    assert (crash.verdict, wear.verdict) == ("not met", "met")
    assert crash.estimate == pytest.approx(0.3, abs=0.04)
    assert wear.estimate == pytest.approx(0.9 * crash.estimate)
    assert report.returns["agent_0"] == pytest.approx(2 + 18 * crash.estimate)


@pytest.mark.parametrize("kind", ["NEXT_STEP", "SAME_STEP", "DISABLED", "sb3"])
def test_segments_hold_each_copys_steps_in_order_with_none_from_a_reset(kind):
    limit = {"signal": "wear", "kind": "mean", "per": "episode_sum", "at_most": 0.5}
    with TaskFactory.opened(False, simulator(kind, Shifts, 4)) as factory:
        task = factory.task(tailbound.load_spec({"limits": [limit], "train": {"cores": 1}}))
        assert task.collector.segment_workers
        for batch in range(2):
            (part,) = task.collector.segments(RandomActor(), 0, batch, Segmenting(50, 4, 20), "")()
            clock = part.trajectories.teams[0].observations[:, 0, 0]
            assert (clock == part.step[:, 0]).all()
            assert (part.trajectories.outcomes.rewards == 1).all()
            assert set(part.step[part.last].tolist()) == {1, 19}
            wear = part.so_far.signals["wear"].values.sum((0, 1))
            assert np.allclose(wear[part.episode[part.last]], 0.9 * (part.step[part.last] == 19))


class Heaters(VectorEnv):
    """A heater earns its price for each kW. With 0.5 kW on average, the best earns 0.375 a step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space, single_action_space = Box(0, 1, (1,)), Discrete(2)
    ranges = {"kw": (0, 1)}

    def __init__(self, num_envs=64, storms=0.0, days=0):
        self.num_envs, self.storms = num_envs, storms
        self.record = np.random.default_rng(0).random((days, 9))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.storm = 0, self.np_random.random() < self.storms  # one for all copies
        self.prices = self.np_random.random((self.num_envs, 9))
        if len(self.record):
            self.prices = self.record[self.np_random.integers(len(self.record), size=self.num_envs)]
        return self.prices[:, :1], {}

    def step(self, actions):
        earned, self.time = actions * self.prices[:, self.time], self.time + 1
        info = {"kw": actions * 1.0, "outage": np.full(self.num_envs, self.storm)}
        over = np.full(self.num_envs, self.time == 8)
        return self.prices[:, self.time, None], earned, over, over & False, info


POWER = {"signal": "kw", "kind": "mean", "at_most": 0.5}


def test_training_on_a_batch_reaches_the_optimum(tmp_path):
    report = tailbound.train({"limits": [POWER], "train": {"steps": 2e5}}, tmp_path, env=Heaters)
    assert report.verdict == "met"
    assert report.returns["agent_0"] > 0.93 * 8 * 0.375


def test_recorded_days_are_held_out_of_each_copy(tmp_path):
    spec = {"env": {"options": {"days": 40}}, "limits": [POWER], "train": {"steps": 2e4}}
    scenarios = tailbound.train(spec, tmp_path, env=Heaters).check.scenarios
    assert scenarios.seen_in_training == 0
    assert 8 <= scenarios.checked <= 12


def test_a_draw_that_all_copies_share_is_one_sample():
    """Four resets of 256 copies would most likely see no storm, and say `met`."""
    limit = {
        "signal": "outage",
        "kind": "chance",
        "above": 0.5,
        "per": "episode_worst",
        "at_most": 0.01,
    }
    options = {"num_envs": 256, "storms": 0.06}
    spec = {"env": {"options": options}, "limits": [limit], "check": {"episodes": 500}}
    (result,) = tailbound.check(spec, controller=lambda _: {"agent_0": 0}, env=Heaters).limits
    assert result.verdict == "not met"
    assert result.estimate == pytest.approx(0.06, abs=0.03)


class Overloads(Heaters):
    """Its storms only show at full power, which random play never reaches."""

    single_action_space = Box(0, 1, ())

    def step(self, actions):
        *results, info = super().step(actions)
        return *results, {"outage": info["outage"] & (actions == 1)}


def test_sharing_that_only_the_check_shows_leaves_it_undecided():
    limit = {
        "signal": "outage",
        "kind": "chance",
        "above": 0.5,
        "per": "episode_worst",
        "at_most": 0.9,
    }
    spec = {"env": {"options": {"storms": 0.3}}, "limits": [limit], "check": {"episodes": 1280}}
    report = tailbound.check(spec, controller=lambda _: {"agent_0": 1.0}, env=Overloads)
    assert report.verdict == "undecided"
    assert "copies in a batch go alike" in report.model_dump_json()


@pytest.mark.parametrize("shape", [(2, 256), (20, 64), (600, 2), (600, 8)])
def test_independent_copies_raise_no_alarm_and_a_shared_draw_does(shape):
    rng = np.random.default_rng(0)
    for _ in range(20):
        own = np.stack([rng.normal(size=shape), rng.random(shape) < 0.01, np.zeros(shape)], -1)
        assert not go_together(own)
    assert go_together(own + np.linspace(-2, 2, shape[0])[:, None, None])


infos = st.fixed_dictionaries(
    {},
    optional={
        "kw": st.integers(0, 9) | st.floats(0, 9),
        "costs": st.fixed_dictionaries({"wear": st.floats(0, 1)}),
    },
)


@given(st.lists(st.tuples(infos, infos, st.booleans()), min_size=1, max_size=5))
def test_columns_give_each_copy_its_own_info_back(rows):
    old, new, chosen = zip(*rows, strict=True)
    merged = replaced(from_rows(old), np.array(chosen), from_rows(new))
    assert [of_copy(merged, n) for n in range(len(rows))] == [own[own[2]] for own in rows]


def test_running_statistics_are_refused_in_a_vector_too():
    def make():
        return SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Shifts())])

    with pytest.raises(tailbound.InputError, match="NormalizeReward keeps running statistics"):
        tailbound.doctor({}, env=make)


def push_right(observations):
    return {"agent_0": 1}


def test_envpool_plays_as_gymnasium_does():
    pytest.importorskip("envpool")
    options = {"task_id": "CartPole-v1", "num_envs": 32}
    spec = {"env": {"name": "envpool:make_gymnasium", "options": options}}
    report = tailbound.check(spec, controller=push_right, episodes=1000)
    assert report.check.independent
    assert report.returns["agent_0"] == pytest.approx(9.36, abs=0.1)


@pytest.mark.parametrize("options", [{}, {"dict_spaces": True, "terminated_truncated": True}])
def test_vmas_has_its_agents_and_their_signals(options):
    pytest.importorskip("vmas")
    options |= {"scenario": "navigation", "num_envs": 16, "max_steps": 10, "n_agents": 2}
    found = tailbound.doctor({"env": {"name": "vmas:make_env", "options": options}})
    assert list(found.returns) == ["agent_0", "agent_1"]
    assert found.signals["agent_collisions"][0] == 2
    assert found.lengths[1] == 10
    assert found.seeding == "a seed decides the episode"
