"""Sets in observations: neither their order, their padding nor their form counts."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tailbound
from tailbound import InputError, RunError
from tailbound.core.arrays import Moments
from tailbound.envs import Box, Padded
from tailbound.envs.foreign import observation_parts
from tailbound.policy.encoding import EncodedMLP
from tailbound.policy.networks import TeamParams
from tailbound.policy.observations import TeamSpec
from tailbound.policy.parts import MOST_MEMBERS, Part, SetPart

POINT, LEVEL = spaces.Box(-9, 9, (2,)), spaces.Box(0, 1, (1,))
NO_NOISE = {"a": np.zeros(1)}


def policy_for(space, memory=0):
    """Untrained, with outputs large enough to show any difference."""
    parts = list(observation_parts("a", space.sample(), space))
    plain, sets = (tuple(p for p in parts if isinstance(p, kind)) for kind in (Part, SetPart))
    team = TeamSpec(("a",), plain, Box(-1, 1), None, sets)
    network = EncodedMLP.init(np.random.default_rng(0), team, (16,), False, memory)
    network.layers[-1].weight[:] *= 30
    ones = np.ones((1, team.inputs, 1), np.float32)
    return tailbound.Policy([team], [TeamParams.of(Moments(0 * ones, 2 * ones), network)])


def acted(policy, seen):
    return policy.act({"a": seen}, noise=NO_NOISE)["a"]


NEAR = policy_for(spaces.Dict(level=LEVEL, near=spaces.Sequence(POINT, stack=True)))


@given(st.integers(0, 40), st.integers(0, 9), st.integers(0, 99))
def test_order_and_padding_never_count(count, spare, seed):
    rng = np.random.default_rng(seed)
    members, order = rng.normal(size=(count, 2)), rng.permutation(count + spare)
    slots = np.concatenate([members, np.full((spare, 2), np.nan)])[order]
    plain, padded, more = (
        acted(NEAR, {"level": [0.5], "near": near})
        for near in (members, Padded(slots, order < count), np.vstack([members, [1, 1]]))
    )
    assert padded == pytest.approx(plain, abs=1e-5)
    assert more != plain


def test_every_form_of_a_set_reads_alike():
    points, kinds = np.float32([[1, 2], [3, 4], [5, 6]]), np.array([0, 2, 1])
    keyed, paired = (
        spaces.Dict(a=POINT, b=spaces.Discrete(3)),
        spaces.Tuple([POINT, spaces.Discrete(3)]),
    )
    forms = [
        (
            spaces.Sequence(keyed),
            tuple({"a": a, "b": b} for a, b in zip(points, kinds, strict=True)),
        ),
        (spaces.Sequence(keyed, stack=True), {"a": points, "b": kinds}),
        (spaces.Sequence(paired), tuple(zip(points, kinds, strict=True))),
        (spaces.Sequence(paired, stack=True), (points, kinds)),
    ]
    wanted = np.hstack([points, np.eye(3)[kinds], np.ones((3, 1))]).reshape(1, -1)
    for space, seen in forms:
        assert (policy_for(space).teams[0].read(seen)[0] == wanted).all()
    graph = policy_for(spaces.Graph(POINT, None))
    nodes = acted(graph, spaces.GraphInstance(points, None, None))
    assert nodes == acted(policy_for(spaces.Sequence(POINT)), tuple(points))


def test_a_batch_of_sets_acts_as_each_does_alone():
    sets = [np.ones((count, 2)) * count for count in (0, 3, 1)]
    together = NEAR.act({"a": {"level": np.ones((3, 1)), "near": sets}}, noise={"a": np.zeros(3)})
    alone = [acted(NEAR, {"level": [1], "near": own}) for own in sets]
    assert together["a"] == pytest.approx(alone, abs=1e-6)


@pytest.mark.parametrize(
    ("near", "words"),
    [
        (np.zeros((MOST_MEMBERS + 1, 2)), "2,001 members at .* the most is 2,000"),
        (np.zeros((3, 5)), r"shape \(3, 5\) at \['near'\]"),
        ([[1, 2], [3]], "no set of like members"),
        (Padded(np.zeros((3, 2)), [True]), "unlike its members"),
        ([[np.nan, 0]], "is not finite"),
    ],
)
def test_a_bad_set_is_named(near, words):
    with pytest.raises(InputError, match=words):
        acted(NEAR, {"level": [0], "near": near})


def test_a_set_of_sets_is_refused():
    with pytest.raises(InputError, match="no sets inside them"):
        policy_for(spaces.Sequence(spaces.Sequence(POINT)))


@pytest.mark.parametrize("plain", [{"level": LEVEL}, {}], ids=["mixed", "sets alone"])
def test_onnx_follows_sets_and_memory_for_a_thousand_steps(tmp_path, plain):
    kinds = spaces.Sequence(spaces.Discrete(3), stack=True)
    policy = policy_for(spaces.Dict(**plain, near=spaces.Sequence(POINT), kinds=kinds), memory=1000)
    (tmp_path / "policy.safetensors").write_bytes(policy.to_bytes())
    session = onnxruntime.InferenceSession(tailbound.export(tmp_path, tmp_path)["a"])
    episode, rng = tailbound.load_policy(tmp_path).start(), np.random.default_rng(0)
    memory, actions = np.zeros((3, 16), np.float32), []
    for _ in range(1000):
        shape = 3, rng.integers(1, 9)
        sets = {"near": rng.normal(size=(*shape, 2)), "kinds": rng.integers(3, size=shape)}
        seen = {key: rng.random((3, 1)) for key in plain}
        inputs = {f"observation.{key}": np.float32(own) for key, own in (seen | sets).items()}
        inputs |= {f"present.{key}": rng.random(shape) < 0.6 for key in sets}
        inputs |= {"noise": rng.standard_normal((3, 1), np.float32), "memory": memory}
        action, memory, valid = session.run(None, inputs)
        seen |= {key: Padded(own, inputs[f"present.{key}"]) for key, own in sets.items()}
        actions.append([action, episode.act({"a": seen}, noise={"a": inputs["noise"]})["a"]])
        assert valid.all()
    assert np.ptp(actions, axis=1).max() < 1e-5
    inputs["present.near"][:] = [[True], [False], [False]]
    inputs["observation.near"][:2] = np.nan
    assert session.run(["valid"], inputs)[0].tolist() == [False, True, True]


class Queue(gymnasium.Env):
    """It pays to answer with the largest job. The queue grows long only after good answers."""

    action_space = spaces.Box(0, 1, (1,))
    observation_space = spaces.Dict(jobs=spaces.Sequence(spaces.Box(0, 1, ()), stack=True))

    def __init__(self, longest=12):
        self.longest = longest

    def _seen(self, most):
        self.jobs = self.np_random.random(self.np_random.integers(most + 1), np.float32)
        self.jobs *= self.np_random.random()
        return {"jobs": self.jobs}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.streak = 0
        return self._seen(3), {}

    def step(self, action):
        miss = abs(action[0] - self.jobs.max(initial=0))
        self.steps, self.streak = self.steps + 1, (self.streak + 1) * (miss < 0.1)
        most = self.longest if self.streak > 4 else 3
        return self._seen(most), -float(miss), self.steps == 10, False, {}


def queues():
    return gymnasium.vector.SyncVectorEnv([Queue] * 16, autoreset_mode="SameStep")


@pytest.mark.parametrize(
    ("env", "algorithm"), [(Queue, "mappo"), pytest.param(queues, "sac", marks=pytest.mark.slow)]
)
def test_a_queue_is_learned_as_it_outgrows_its_slots(tmp_path, env, algorithm):
    spec = {"train": {"algorithm": algorithm, "cores": 1}, "check": {"episodes": 100}}
    steps = 8_000 if algorithm == "sac" else 20_000
    report = tailbound.train(spec, tmp_path, env=env, overrides={"train.steps": steps})
    assert report.returns["agent_0"] > -0.8  # Ignoring the queue earns about -2.
    more = {"train.steps": steps + 1_000}
    assert tailbound.train(spec, tmp_path, env=env, overrides=more, resume=True).check.number == 2


def test_a_set_past_the_most_stops_the_simulator_by_name():
    class Flood(Queue):
        def _seen(self, most):
            self.jobs = np.zeros(1 + 3_000 * self.steps, np.float32)
            return {"jobs": self.jobs}

    with pytest.raises(RunError, match=r"a set of 3,001 members at \['jobs'\].* at step"):
        tailbound.doctor({}, env=Flood)
