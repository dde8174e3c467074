"""The swarm's geometry, its critic, and its policy on more drones."""

import jax
import numpy as np
import pytest
from common import EXAMPLES

import tailbound
from tailbound import InputError
from tailbound.envs.swarm import DT, SENSING, Swarm, SwarmState
from tailbound.learn.algorithms.pooling import PooledCritic


def distances(position, side):
    """To the nearest image, as `[other, drone]`."""
    apart = np.abs(position[:, :, None] - position[:, None]) % side
    return np.hypot(*np.minimum(apart, side - apart)) + np.diag([np.inf] * position.shape[1])


@pytest.mark.parametrize("drones", [1, 3, 30])
def test_sensing_and_separation_match_a_plain_search(drones):
    env, rng = Swarm(drones), np.random.default_rng(drones)
    state = SwarmState(*np.float32(rng.uniform(-1, 1, (3, 2, drones)) * [[[5]], [[2]], [[5]]]))
    ((members, mask),) = (seen["near"] for seen in jax.jit(env.observe)(state))
    for drone, gaps in enumerate(np.sort(distances(state.position, env.side), 0).T):
        sensed = np.hypot(*members[drone][mask[drone], :2].T)
        assert sensed == pytest.approx(gaps[gaps < SENSING][:4], abs=1e-4)
    step = jax.jit(env.step)(state, [np.zeros((drones, 2))], jax.random.key(0))
    moments = [state.position + t * np.array(step.state.velocity) for t in np.linspace(0, DT, 500)]
    least = np.min([distances(own, env.side).min(0) for own in moments], 0).clip(max=SENSING)
    assert np.array(step.signals["separation"]) == pytest.approx(least, abs=2e-3)


def test_starts_are_safe():
    env = Swarm(14)
    starts = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 300)).position
    assert min(distances(own, env.side).min() for own in np.array(starts)) >= 1 - 1e-5


def pooled(agents):
    return PooledCritic.init(np.random.default_rng(0), [(agents, 5)], 2, 16, agents + 1)


def test_a_pooled_critic_costs_in_step_with_its_agents():
    def flops(agents):
        inputs = np.zeros((1, 5 * agents + 2, 8), np.float32)
        return jax.jit(PooledCritic.apply).lower(pooled(agents), inputs).cost_analysis()["flops"]

    assert flops(1000) <= 10 * flops(100)


def test_swapping_two_agents_swaps_their_values_and_keeps_the_penalty():
    own, common = np.split(np.random.default_rng(0).normal(size=(17, 4)), [15])
    swapped = own.reshape(3, 5, 4)[[1, 0, 2]].reshape(15, 4)
    before, after = (pooled(3).apply(np.vstack([x, common])[None])[0][0] for x in (own, swapped))
    assert np.allclose(after, before[np.array([1, 0, 2, 3])], atol=1e-6)
    assert not np.allclose(after, before, atol=1e-5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    short = {"train.steps": 30_000, "train.memory": True, "check.episodes": 500}
    return tailbound.train(EXAMPLES / "swarm.toml", tmp_path_factory.mktemp("run"), overrides=short)


def test_a_larger_swarm_gets_a_verdict_of_its_own(run):
    assert tailbound.load_spec(run.folder / "spec.toml").train.algorithm == "pathwise"
    larger = tailbound.check(run.folder, overrides={"env.options.drones": 20}, episodes=400)
    assert len(larger.returns) == 20
    assert "trained with 8 agents, and this verdict covers these 20 alone" in larger.check.scope
    assert larger.limits[0].estimate > run.limits[0].estimate
    assert tailbound.Report.load(run.folder).limits == run.limits


def test_a_further_drone_acts_as_one_that_was_trained(run):
    policy, seen = tailbound.load_policy(run.folder), {"own": np.zeros(4), "near": np.zeros((0, 4))}
    drones = ["drone_2", "drone_10"]
    actions = policy.start().act(dict.fromkeys(drones, seen), noise=dict.fromkeys(drones, (0, 0)))
    assert actions["drone_10"].tolist() == actions["drone_2"].tolist()
    assert policy.member("drone_10") is policy.member("drone_2") is not policy.member("drone_3")
    with pytest.raises(InputError, match="there is no agent 'dorne_10'"):
        policy.start().act({"dorne_10": seen})


def test_separate_weights_take_no_further_agents(run_copy):
    with pytest.raises(InputError, match=r'lack agent_2.*train\.weights = "shared"'):
        tailbound.check(run_copy, overrides={"env.options.agents": 3})
