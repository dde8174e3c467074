"""Gymnax, Brax, JaxMARL's wrappers and STORM, and `env.signals` on JAX environments."""

import brax.envs
import gymnax
import jax
import jax.numpy as jnp
import jaxmarl
import pytest
from common import EXAMPLES
from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper
from jaxmarl.wrappers import baselines

import tailbound
from tailbound.runs.task import TaskFactory

SENT_BY_NAME = True
HERE = __name__


def spec(signals, limit, **env):
    return {"env": {"signals": signals and f"{HERE}:{signals.__name__}", **env}, "limits": [limit]}


def always(action):
    return lambda observations: dict.fromkeys(observations, action)


def leaning(env, observation, action, info):
    state = getattr(info["state"], "env_state", info["state"])
    return {"pole": {"angle": state.theta, "seen": observation[2]}}


def wrapped_cart_pole():
    env, params = gymnax.make("CartPole-v1")
    return LogWrapper(FlattenObservationWrapper(env)), params.replace(max_steps_in_episode=30)


@pytest.mark.parametrize("make", [lambda: gymnax.make("CartPole-v1"), wrapped_cart_pole])
def test_gymnax_shows_the_state_that_ended_an_episode(make):
    """Its own step would have reset the pole by then."""
    limit = {"signal": "pole", "kind": "chance", "below": -0.209, "per": "episode_end"}
    limit |= {"over": "worst", "at_most": 0.5}
    report = tailbound.check(spec(leaning, limit), controller=always(1), env=make, episodes=200)
    assert report.limits[0].estimate == 1
    assert report.returns["agent_0"] == pytest.approx(9.36, abs=0.2)


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}])
def test_brax_gives_the_return_that_its_own_loop_does(options):
    env = brax.envs.create("fast", episode_length=6)
    state, total = env.reset(jax.random.key(0)), 0.0
    for _ in range(6):
        state = env.step(state, jnp.ones(1))
        total += float(state.reward)
    options = options | {"env_name": "fast", "episode_length": 6}
    limit = {"signal": "steps", "kind": "mean", "per": "episode_end", "at_most": 7}
    own = spec(None, limit, name="brax.envs:create", options=options)
    report = tailbound.check(own, controller=always([1.0]), episodes=50)
    assert report.returns["agent_0"] == pytest.approx(total)
    assert report.limits[0].estimate == 6


class Tolled(baselines.JaxMARLWrapper):
    def step(self, key, state, actions):
        observations, state, rewards, dones, infos = self._env.step(key, state, actions)
        infos = {"clock": {"step": state.env_state.step}}
        return observations, state, dict.fromkeys(rewards, 2.0), dones, infos


def test_a_jaxmarl_wrapper_has_its_say_on_every_step_and_the_last_is_not_reset():
    env = Tolled(baselines.MPELogWrapper(jaxmarl.make("MPE_simple_v3")))
    limit = {"signal": "clock.step", "kind": "mean", "per": "episode_end", "at_most": 99}
    report = tailbound.check(spec(None, limit), controller=always(0), env=env, episodes=20)
    assert report.limits[0].estimate == report.check.longest >= 25
    assert report.returns["agent_0"] == 2 * report.check.longest


def test_masks_are_found_through_a_jaxmarl_wrapper():
    env = baselines.LogWrapper(jaxmarl.make("SMAX", num_allies=1, num_enemies=1))
    with TaskFactory.opened(False, env) as factory:
        assert factory.task(tailbound.load_spec({})).env_spec.teams[0].mask


@pytest.mark.parametrize("name", ["storm", "storm_2p", "storm_np"])
def test_storm_gives_each_agent_its_own_view(name):
    with TaskFactory.opened(False, jaxmarl.make(name)) as factory:
        found = factory.task(tailbound.load_spec({})).env_spec
    assert found.agents == ("agent_0", "agent_1")
    assert all(part.shape[0] > 2 for part in found.teams[0].observation)


def doubled(env, observations, actions, infos):
    return {"twice": 2 * infos["position_sum"], "pushed": {a: actions[a] == 1 for a in actions}}


def test_signals_on_our_own_environment_see_its_signals_and_each_agents_action():
    limits = [{"signal": n, "kind": "mean", "at_most": 9} for n in ("position_sum", "twice")]
    limits += [{"signal": "pushed", "kind": "mean", "over": "each", "at_most": 0.5}]
    own = spec(doubled, None, name="particles") | {"limits": limits}
    report = tailbound.check(own, controller=lambda _: {"agent_0": 1, "agent_1": 0}, episodes=50)
    once, twice, first, second = (limit.estimate for limit in report.limits)
    assert twice == pytest.approx(2 * once)
    assert (first, second) == (1, 0)


def volts(env, observations, actions, infos):
    return {"volts": 230 * infos["voltage"]}


def test_signals_on_the_feeder_also_serve_its_rules():
    limits = [
        {"signal": name, "kind": "mean", "over": "worst", "at_most": 999}
        for name in ("voltage", "volts")
    ]
    own = tailbound.load_spec(EXAMPLES / "feeder.toml", {"limits": limits})
    own = tailbound.load_spec(own, {"env.signals": f"{HERE}:volts"})
    report = tailbound.check(own, controller="tailbound.envs.feeder:droop", episodes=16)
    assert report.limits[1].estimate == pytest.approx(230 * report.limits[0].estimate)
    assert report.check.scenarios.checked > 1
