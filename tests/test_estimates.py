"""Every estimate, on random simulators and limits, against a plain reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import scripted
from hypothesis import given
from hypothesis import strategies as st
from jaxmarl.environments import spaces
from jaxmarl.environments.multi_agent_env import MultiAgentEnv
from scripted import SCRIPTS, SIGNALS, STEPS, Script

import tailbound
from tailbound import InputError, Limit
from tailbound.core.signals import Signal, SignalInfo
from tailbound.envs import Discrete, Environment, Step, Team
from tailbound.risk.binding import bind
from tailbound.risk.samples import counted, take_samples
from tailbound.risk.verdicts import Premises, judge
from tailbound.rollout.collector import Stream
from tailbound.rollout.compiled.scan import episode_keys
from tailbound.rollout.compiled.sharding import stream_key
from tailbound.rollout.scenarios.sampling import Sampling

EPISODES = 60


def random_limit(rng, components):
    """Any keys that the manual allows together."""

    def pick(*options):
        return options[rng.integers(len(options))]

    def event(chance):
        low, high = sorted((rng.integers(-1, 7, 2) / 10).tolist())
        lines = pick({"above": high}, {"below": low}, {"above": high, "below": low})
        extra = pick({}, {"deviation_from": pick(0.1, 0.3)}) | pick({}, {"range": [-0.3, 0.7]})
        return {"signal": pick(*SIGNALS)} | extra | (lines if chance else {})

    while True:
        kind, per = (
            pick("mean", "chance", "cvar"),
            pick("step", "episode_sum", "episode_worst", "episode_end"),
        )
        limit = {"kind": kind, "per": per, "over": pick("worst", "sum", "each")}
        limit |= {pick("at_most", "at_least"): 0.4} | pick({}, {"discount": 0.5})
        limit |= {"level": pick(0.5, 0.8)} if kind == "cvar" else {}
        joined = kind == "chance" and pick(0, 0, 1)
        limit |= {"any_of": [event(True), event(True)]} if joined else event(kind == "chance")
        try:
            bind([Limit(**limit)], dict.fromkeys(SIGNALS, SignalInfo(tuple(components))), STEPS)
        except ValueError, InputError:
            continue
        return limit


def expected(limits, script, numbers):
    episodes = [script.episode(number) for number in numbers]
    return [e for limit in limits for e in reference.estimates(limit, episodes, script.agents)]


@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans(), st.booleans(), st.booleans())
def test_the_pipeline(seed, agents, joining, lingering, single):
    script, rng = Script(seed, agents, joining, lingering, single), np.random.default_rng(seed)
    step = np.arange(STEPS)[:, None, None]
    gone, running = step >= script.leaves.T, step < script.leaves.max(1)
    reported = (step >= script.joins.T) & (~gone | lingering) & running
    values = (script.tenths / 10).astype(script.type).transpose(2, 1, 3, 0)
    signals = {
        n: Signal(v * reported, reported, gone) for n, v in zip(SIGNALS, values, strict=True)
    }
    for limit in (random_limit(rng, script.agents) for _ in range(5)):
        infos = dict.fromkeys(SIGNALS, SignalInfo(tuple(script.agents)))
        (constraint,) = bind([Limit(**limit)], infos, STEPS)
        samples = counted(constraint.limit, take_samples(constraint.limit, signals))
        results = judge(constraint, samples, 0.025, premises=Premises(extremes=(-0.3, 0.7)))
        wanted = expected([limit], script, range(SCRIPTS))
        assert [result.estimate for result in results] == pytest.approx(wanted, abs=1e-6), limit


def check(script, env, seed):
    rng = np.random.default_rng(seed)
    limits = [random_limit(rng, script.agents) for _ in range(40)]
    spec = {"env": {"horizon": STEPS}, "limits": limits}
    report = tailbound.check(spec, env=env, controller=scripted.idle, episodes=EPISODES)
    return limits, [limit.estimate for limit in report.limits]


@pytest.mark.parametrize(
    ("style", "script"),
    [
        (scripted.Parallel, Script(1, 3, joining=True)),
        (scripted.Parallel, Script(2, 12, joining=True, lingering=True, single=True)),
        (scripted.by_turns, Script(3, 3)),
        (scripted.Lists, Script(4, 3, single=True)),
        (scripted.Lists, Script(5, 2, lingering=True)),
        (scripted.Single, Script(6, 1)),
        (scripted.SixValues, Script(7, 1, single=True)),
    ],
)
def test_each_python_adapter(style, script):
    limits, found = check(script, lambda: style(script), script.tenths.size)
    numbers = [seed % SCRIPTS for seed in Sampling().seeds(EPISODES, 0, Stream.CHECK + 1)]
    assert found == pytest.approx(expected(limits, script, numbers), abs=1e-6)


def first_state(key):
    return jax.random.randint(key, (), 0, SCRIPTS), jnp.int32(0)


def played(script, state):
    """The next state, each signal's values and who is done."""
    number, step = state
    values = jnp.array(script.tenths / 10, jnp.float32)[number, step]
    done = step + 1 >= jnp.array(script.leaves)[number]
    return (number, step + 1), dict(zip(SIGNALS, values, strict=True)), done


class Native(Environment):
    horizon, agent_signals = STEPS, SIGNALS

    def __init__(self, script):
        self.script, self.teams = script, [Team(script.agents, Discrete(2))]

    def reset(self, key):
        return first_state(key)

    def observe(self, state):
        return [jnp.zeros((len(self.script.agents), 1))]

    def step(self, state, actions, key):
        state, signals, done = played(self.script, state)
        return Step(state, 0.0 * done, signals, done)


class OfJaxMarl(MultiAgentEnv):
    max_steps = STEPS

    def __init__(self, script):
        super().__init__(len(script.agents))
        self.script, self.agents = script, script.agents
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.zeros(1)), first_state(key)

    def step_env(self, key, state, actions):
        def by_agent(values):
            return dict(zip(self.agents, values, strict=True))

        state, signals, done = played(self.script, state)
        infos = {name: by_agent(values) for name, values in signals.items()}
        dones = by_agent(done) | {"__all__": done.all()}
        return dict.fromkeys(self.agents, jnp.zeros(1)), state, by_agent(0.0 * done), dones, infos


@pytest.mark.parametrize("style", [Native, OfJaxMarl])
def test_each_compiled_adapter(style):
    script = Script(8, 12)
    limits, found = check(script, style(script), 8)
    keys = episode_keys(stream_key(0, Stream.CHECK + 1), jnp.arange(EPISODES))[:, 0]
    numbers = jax.vmap(first_state)(keys)[0].tolist()
    assert found == pytest.approx(expected(limits, script, numbers), abs=1e-6)
