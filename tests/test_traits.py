"""Traits of simulators in the wild: each is read as it is meant, or refused with the remedy."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, MultiBinary, Tuple

import tailbound
from tailbound import InputError, RunError
from tailbound.envs.adapters.recognising import adapt
from tailbound.envs.foreign import action_space, caster
from tailbound.policy.observations import read_mask
from tailbound.runs.task import TaskFactory

MEAN = {"kind": "mean", "at_most": 5, "range": [-9, 9]}
AT_THE_END = {"signal": "cold", "kind": "chance", "above": 0, "per": "episode_end", "at_most": 0.6}


class Tank(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random(1), {}

    def step(self, action):
        self.steps += 1
        return self.np_random.random(1), 1.0, self.steps == 4, False, self.info(action)

    def info(self, action):
        return {"costs": {"kw": action[0], "wear": 3}, "a.b": {"c": {"d": self.steps}}}


def ones(observations):
    return {agent: np.ones(1) for agent in observations}


def check(env, *limits, episodes=100, **table):
    spec = {"env": table, "limits": limits}
    return tailbound.check(spec, env=env, controller=ones, episodes=episodes)


def test_dotted_names_reach_into_infos_and_a_dictionary_has_named_components():
    limits = [{"signal": name} | MEAN for name in ("costs.kw", "a.b.c.d")]
    report = check(Tank, *limits, {"signal": "costs", "over": "each"} | MEAN)
    assert [limit.estimate for limit in report.limits] == [1, 2.5, 1, 3]
    assert ["kw" in report.limits[2].name, "wear" in report.limits[3].name] == [True, True]


class Fickle(Tank):
    """Its dictionary changes its order, and if asked, its keys."""

    def __init__(self, other="wear"):
        self.other = other

    def info(self, action):
        return {"costs": {"kw": 1, "wear": 3} if self.steps % 2 else {self.other: 3, "kw": 1}}


def test_components_go_by_their_keys():
    limit = {"signal": "costs", "over": "each"} | MEAN
    assert [own.estimate for own in check(Fickle, limit).limits] == [1, 3]
    with pytest.raises(RunError, match=r"where it had the keys \['kw', 'wear'\]"):
        check(Fickle, limit, options={"other": "tear"})


class Cold(Tank):
    def __init__(self, forgets=False):
        self.forgets = forgets

    def info(self, action):
        cold = self.np_random.random() < 0.3
        return {"cold": cold} if self.steps == 4 and not (cold and self.forgets) else {}


def test_a_value_on_the_last_step_alone_serves_a_limit_on_the_end():
    (limit,) = check(Cold, AT_THE_END, episodes=400).limits
    assert (limit.verdict, limit.estimate) == ("met", pytest.approx(0.3, abs=0.07))
    assert "while it is reported" not in limit.words
    with pytest.raises(
        InputError, match='only on an episode\'s last step; write per = "episode_end"'
    ):
        check(Cold, AT_THE_END | {"per": "step"})


def test_a_simulator_that_is_already_built_refuses_other_limits_on_that_value_too():
    with TaskFactory.opened(False, Cold) as factory:
        factory.task(tailbound.load_spec({"limits": [AT_THE_END]}))
        with pytest.raises(InputError, match="only on an episode's last step"):
            factory.task(tailbound.load_spec({"limits": [AT_THE_END | {"per": "episode_worst"}]}))


def test_an_episode_that_ends_without_that_value_is_never_left_out():
    with pytest.raises(RunError, match="'cold' of agent_0 is missing at step 3"):
        check(Cold, AT_THE_END, options={"forgets": True})


@pytest.mark.parametrize("end", [np.inf, 1e10])
def test_bounds_are_asked_for_and_narrow_only_the_entries_that_have_none(end):
    wide = Box(np.float32([0, -end, 0]), np.float32([50, end, end]))
    with pytest.raises(InputError, match=r"env\.action_bounds = \[low, high\]"):
        action_space("a", Dict({"part": wide}), None)
    box = action_space("a", wide, (-2, 3))
    assert (box.low.tolist(), box.high.tolist()) == ([0, -2, 0], [50, 3, 3])
    with pytest.raises(InputError, match="lies outside"):
        action_space("a", wide, (-2, -1))


class Strict(Tank):
    action_space = Tuple([Box(-np.inf, np.inf, (1,)), Box(0, 20, (3,), np.int8), MultiBinary(2)])

    def info(self, action):
        assert self.action_space.contains(action)
        assert [part.dtype for part in action] == [np.float32, np.int8, np.int8]
        return {"kw": action[0][0]}


def test_actions_come_within_the_bounds_and_in_the_spaces_own_dtypes():
    spec = {"env": {"action_bounds": [2, 4]}, "limits": [{"signal": "kw"} | MEAN]}
    assert tailbound.doctor(spec, env=Strict).limits[0].estimate == pytest.approx(3, abs=0.2)
    assert caster(Box(0, 1)) is None  # A controller's 0.1 stays 0.1.
    with pytest.raises(InputError, match=r"env\.action_bounds.*low end"):
        tailbound.load_spec({"env": {"action_bounds": [4, 2]}})


class Street(gymnasium.Env):
    """In RLlib's style. West leaves after two steps, and earns only at the first."""

    possible_agents = ["east", "west"]
    action_space = Dict({agent: Box(0, 2, (1,)) for agent in possible_agents})
    observation_space = Dict({agent: Box(0, 1, (1,)) for agent in possible_agents})

    def see(self, agents):
        return {agent: self.np_random.random(1) for agent in agents}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return {agent: self.np_random.random(1) for agent in self.possible_agents}, {}

    def step(self, actions):
        self.steps += 1
        rewards = {"east": 1.0} | ({"west": 5.0} if self.steps == 1 else {})
        ended = {"west": self.steps == 2, "__all__": False}
        infos = {agent: {"kw": action[0]} for agent, action in actions.items()}
        return self.see(actions), rewards, ended, {"__all__": self.steps == 4}, infos


def test_rllibs_style():
    limit = {"signal": "kw", "over": "sum", "per": "step"} | MEAN
    report = check(Street, limit)
    assert (report.returns, report.limits[0].estimate) == ({"east": 4, "west": 5}, 1.5)


def test_a_reset_info_may_have_the_keys_of_the_observation():
    class Echo(Tank):
        observation_space = Dict({"level": Box(0, 1, (1,))})

        def reset(self, *, seed=None, options=None):
            return {"level": 0.5}, {"level": "half"}

    assert adapt(Echo()).reset(0).observations == {"agent_0": {"level": 0.5}}


def test_a_vector_reward_is_bad_input():
    def make():
        return gymnasium.wrappers.TransformReward(Tank(), lambda reward: np.array([reward, 0]))

    with pytest.raises(InputError, match="the reward of agent_0 has 2 numbers"):
        check(make, {"signal": "costs.kw"} | MEAN)


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_running_statistics_are_refused_by_the_wrappers_name_unless_frozen(name):
    inner = getattr(gymnasium.wrappers, name)(Tank())
    with pytest.raises(InputError, match=f"{name} keeps running statistics"):
        adapt(gymnasium.wrappers.TimeLimit(inner, 4))
    inner.update_running_mean = False
    assert adapt(inner).possible_agents == ("agent_0",)


class Switches(Tank):
    """The first switch is free, the second must be on, and the third off."""

    action_space = Dict(
        {"on": MultiBinary(3), "gear": Box(-2, 2, (2,), np.int8), "kw": Box(0, 1, (1,), float)}
    )

    def __init__(self, mask=(2, 1, 0)):
        self.mask = {"on": np.int8(mask)}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": self.mask}

    def info(self, action):
        assert self.action_space.contains(action)
        assert action["on"][1:].tolist() == [1, 0]
        return {"action_mask": self.mask}


def test_dtypes_and_binary_masks_hold_through_to_onnx(tmp_path):
    tailbound.train({"train": {"steps": 400}, "check": {"episodes": 8}}, tmp_path, env=Switches)
    seen = {"observation": [0.5], "action_mask": Switches().mask}
    action = tailbound.load_policy(tmp_path).act({"agent_0": seen})["agent_0"]
    session = onnxruntime.InferenceSession(tailbound.export(tmp_path, tmp_path / "onnx")["agent_0"])
    given = {
        "observation": np.full((50, 1), 0.5, np.float32),
        "action_mask": np.tile(np.bool_([1] * 10 + [1, 1, 0, 1, 1, 0]), (50, 1)),
        "noise": np.random.default_rng(0).random((50, 6), np.float32),
    }
    for key, space in Switches.action_space.items():
        (exported,) = session.run([f"action.{key}"], given)
        assert exported.dtype == action[key].dtype == space.dtype
    assert {*map(tuple, session.run(["action.on"], given)[0])} == {(0, 1, 0), (1, 1, 0)}
    assert action["on"][1:].tolist() == [1, 0]


def test_a_binary_mask_of_booleans_says_what_may_be_on_and_one_with_no_choice_is_refused():
    flags = read_mask(np.array([True, False]), action_space("a", MultiBinary(2), None))
    assert flags.tolist() == [[True, True, True, False]]

    class Forced(Tank):
        action_space = MultiBinary(2)

        def action_masks(self):
            return np.int8([1, 0])

    with pytest.raises(InputError, match=r"never leave a choice.*give booleans"):
        tailbound.doctor({}, env=Forced)


class Deep(Tank):
    def state(self):
        return np.arange(5.0)


@pytest.mark.parametrize(("inner_state", "size"), [(True, 5), (False, 0)])
def test_state_is_found_through_wrappers_unless_a_run_began_without_it(inner_state, size):
    with TaskFactory.opened(False, lambda: gymnasium.Wrapper(Deep()), inner_state=inner_state) as f:
        assert f.task(tailbound.load_spec({})).env_spec.state_size == size


READER = """
import gymnasium

class Reader(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(0, 1, (1,))
    def reset(self, seed=None, options=None):
        return [0.0], {}
    def step(self, action):
        return [0.0], float(open("price.txt").read()), True, False, {}

class Rule:
    def __call__(self, observations):
        return {"agent_0": [float(open("setting.txt").read())]}
"""


@pytest.mark.parametrize("beside", [True, False])
def test_files_are_beside_the_spec_or_else_where_the_command_runs(tmp_path, monkeypatch, beside):
    (tmp_path / "project").mkdir()
    files = {"project/reader.py": READER, "project/spec.toml": 'env.name = "reader:Reader"'}
    files |= {"price.txt": "2", "setting.txt": "1"} | ({"project/price.txt": "3"} if beside else {})
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    report = tailbound.check("project/spec.toml", controller="reader:Rule", episodes=4)
    assert report.returns["agent_0"] == 2 + beside


class Rare(Tank):
    def info(self, action):
        return {"kw": action[0], "copy": action[0]} | ({"trip": 7} if action[0] > 1.99 else {})


def test_doctors_ranges_are_those_of_its_own_episodes_and_name_a_rare_signal():
    found = tailbound.doctor({"limits": [{"signal": "kw"} | MEAN]}, env=Rare)
    assert found.signals["kw"] == found.signals["copy"]
    assert found.signals["trip"] == (1, 7, 7)


def test_a_long_wait_is_reported_with_no_terminal_too(monkeypatch, capsys):
    monkeypatch.setattr("tailbound.core.progress._FIRST_LINE", 0)
    tailbound.doctor({}, env=Tank, progress=True)
    assert "the simulator is being tried" in capsys.readouterr().err
