import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from tailbound import InputError, load_policy
from tailbound.core.tensors import pack, unpack
from tailbound.envs import Box, Discrete, MultiDiscrete
from tailbound.policy.observations import read_mask
from tailbound.policy.spaces import Composite

EVEN_DRAWS = ((np.arange(10_000) + 0.5) / 10_000)[None, None]


def test_discrete_draws_follow_the_softmax():
    logits = np.array([0.0, 1.0, -2.0, 0.5])
    drawn = Discrete(4).sample(logits[None, :, None], None, EVEN_DRAWS)
    chances = special.softmax(logits)
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / 10_000, chances, atol=2e-4)
    log_prob, entropy = Discrete(4).log_prob_and_entropy(logits[None, :, None], None, drawn)
    np.testing.assert_allclose(np.exp(log_prob[0]), chances[drawn.ravel()])
    assert entropy[0, 0] == pytest.approx(stats.entropy(chances))


@given(st.lists(st.floats(-200, 200, width=32), min_size=5, max_size=5), st.integers(1, 7))
def test_a_masked_action_is_never_drawn(logits, pattern):
    mask = np.array([pattern & 1, pattern & 2, pattern & 4, 0, 1], bool)
    noise = np.float32([[[0, 0.5, 1 - 2**-24]] * 2])
    outputs = np.float32(logits)[None, :, None]
    first, second = MultiDiscrete([3, 2]).sample(outputs, mask[None, :, None], noise)[0]
    assert mask[first].all()
    assert (second == 1).all()


@given(st.integers(0, 999))
def test_box_actions_stay_inside(seed):
    rng, box = np.random.default_rng(seed), Box([-3, 10], [-1, 400])
    outputs, noise = 50 * rng.standard_normal((1, 4, 99)), 3 * rng.standard_normal((1, 2, 99))
    actions = box.actions(box.sample(outputs, None, noise))[0].T
    assert ((box.low <= actions) & (actions <= box.high)).all()


def test_a_mixed_action_is_drawn_as_it_is_assessed():
    space = Composite([Box(0, 4), Discrete(3, 1)])
    logits, normal = np.array([0.0, 1.0, -1.0]), np.array([0.2, -3.0])
    outputs = np.concatenate([logits, normal])[None, :, None]
    noise = np.concatenate([EVEN_DRAWS, np.random.default_rng(0).permuted(EVEN_DRAWS, axis=2)], 1)
    drawn = space.sample(outputs, None, noise)
    levels, modes = map(np.array, zip(*space.actions(drawn)[0], strict=True))
    mean, log_std = (value.item() for value in Box(0, 4).normal(normal[None, :, None]))
    law, chances = stats.norm(2 + 2 * mean, 2 * np.exp(log_std)), special.softmax(logits)
    assert stats.kstest(levels, law.cdf).statistic < 0.003
    np.testing.assert_allclose(np.bincount(modes - 1) / 10_000, chances, atol=2e-4)
    exact = law.logpdf(levels) + np.log(chances[modes - 1])
    assert np.ptp(space.log_prob_and_entropy(outputs, None, drawn)[0] - exact) < 1e-4


KEYED = Composite([Discrete(2), Box(0, 1), MultiDiscrete([2, 1])], ["on", "level", "gears"])


@pytest.mark.parametrize(
    "mask",
    [
        [1, 1, 0, 1, 1],
        ([1, 1], None, [0, 1, 1]),
        [None, None, ([0, 1], [1])],
        {"gears": np.array([0, 1, 1]), "on": [True, True]},
    ],
)
def test_a_mask_may_come_whole_or_in_parts(mask):
    assert read_mask(mask, KEYED)[0, :5].tolist() == [True, True, False, True, True]


@pytest.mark.parametrize("mask", [[1, 1, 1], ([1, 1, 1], None, [1, 1]), {"gear": [1, 1, 1]}])
def test_a_mask_that_does_not_fit_is_named(mask):
    with pytest.raises(ValueError, match="has an action mask"):
        read_mask(mask, KEYED)


def test_a_batch_acts_like_its_members(example_run):
    policy, seen = load_policy(example_run.folder), np.random.default_rng(0).random((50, 4))
    together = policy.act({"agent_1": seen}, np.random.default_rng(1))
    rng = np.random.default_rng(1)
    alone = [policy.act({"agent_1": row}, rng)["agent_1"] for row in seen]
    assert list(together) == ["agent_1"]
    assert together["agent_1"].tolist() == alone


def test_acting_imports_no_jax(example_run):
    program = (
        "import sys, tailbound; tailbound.load_policy(sys.argv[1]).act({'agent_0': [0, 0, 1, 1]});"
        "print('jax' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, example_run.folder])
    assert output.strip() == b"False"


@pytest.mark.parametrize(
    ("observations", "cause"),
    [
        ({"agent0": np.zeros(4)}, "did you mean 'agent_0'"),
        ({"agent_0": np.zeros(3)}, "shape"),
        ({"agent_0": [0, 0, 0, np.nan]}, "not finite"),
    ],
)
def test_a_wrong_observation_is_named(example_run, observations, cause):
    with pytest.raises(InputError, match=cause):
        load_policy(example_run.folder).act(observations)


def test_a_later_format_is_refused(run_copy):
    header, tensors = unpack(file := run_copy / "policy.safetensors", 1)
    file.write_bytes(pack(header | {"format": 5}, tensors))
    with pytest.raises(InputError, match="has format 5; upgrade"):
        load_policy(run_copy)


def test_a_damaged_policy_is_named(run_copy):
    file = run_copy / "policy.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        load_policy(run_copy)
