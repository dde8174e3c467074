"""The dual rules and the Lagrangian, on problems and identities with known answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailbound import Limit
from tailbound.core.signals import Signal, SignalInfo
from tailbound.learn.lagrangian.duals import DUAL_RULES, Dual, Violation, dual_ascent
from tailbound.learn.lagrangian.lagrangian import Lagrangian, combine
from tailbound.learn.lagrangian.margins import Aim
from tailbound.learn.lagrangian.penalties import Penalty
from tailbound.learn.lagrangian.timeline import Timeline
from tailbound.learn.plan import Hyperparameters
from tailbound.learn.schedule import Schedule
from tailbound.risk.binding import bind
from tailbound.rollout.trajectories import Outcomes, Trajectories

HYPER = Hyperparameters(0, 0, 0, 0, 1, 1, integral_gain=0.05, dual_step=0.0)
BATCHES = 2000
each_rule = pytest.mark.parametrize("rule", DUAL_RULES.values(), ids=DUAL_RULES)


def multipliers(rule, error_at, std=1.0, unit=1.0):
    """After each batch, where `error_at(multiplier, batch)` is how far the risk is off target."""

    def step(dual, batch):
        violation = Violation(error_at(dual.multipliers, batch), std, unit)
        dual = rule(dual, violation, HYPER, Schedule(batch, batch / BATCHES))
        return dual, dual.multipliers

    return np.asarray(jax.lax.scan(step, Dual.init(jnp.zeros(())), jnp.arange(BATCHES))[1])


@each_rule
@pytest.mark.parametrize(("limit", "optimal"), [(0.5, 1), (0.1, 1.8), (1.5, 0)])
def test_a_rule_finds_the_kkt_multiplier(rule, limit, optimal):
    """To maximise `-(1 - x)² - λ x`, an agent plays `x = 1 - λ / 2`."""
    found = multipliers(rule, lambda price, _: 1 - price / 2 - limit)
    assert found[-1] == pytest.approx(optimal, abs=0.01)
    assert found.min() >= 0


@each_rule
def test_a_rule_has_no_units(rule):
    plain = multipliers(rule, lambda price, _: 0.5 - price / 2)
    scaled = multipliers(rule, lambda price, _: 1e3 * (0.5 - price * 1e5 / 2), 1e3, 1e-5)
    np.testing.assert_allclose(scaled * 1e5, plain, rtol=1e-3, atol=1e-5)


@each_rule
def test_rare_violations_still_hold_the_average_risk_near_its_target(rule):
    """Every tenth batch shows ten times the risk, and the others none."""
    found = multipliers(rule, lambda price, n: 10 * (n % 10 == 0) * (1 - price / 2) - 0.5, 3.0)
    assert (1 - found[-201::10] / 2).mean() == pytest.approx(0.5, rel=0.1)


@each_rule
def test_an_impossible_limit_leaves_a_finite_multiplier(rule):
    found = multipliers(rule, lambda price, _: 1e6 + 0 * price)
    assert found[0] < found[-1] < np.inf


@given(st.floats(0, 5), st.floats(-5, 5), st.floats(0.01, 2))
def test_dual_ascent_with_a_step_is_the_papers(old, error, step):
    dual, hyper = Dual(old, 0.0, 0.0, 0.0), HYPER._replace(dual_step=step)
    new = dual_ascent(dual, Violation(error, 1.0, 1.0), hyper, Schedule(3, 0.5))
    assert new.multipliers == pytest.approx(max(old + step * error, 0), abs=1e-5)


STEPS, EPISODES = 6, 50
VALUES = np.random.default_rng(0).random((STEPS, 2, EPISODES), np.float32)
WORST, WEIGHTS = VALUES.max(1), 0.5 ** np.arange(STEPS)
LIMITS = [  # Each with its risks. The first and the last have one form, and so are stacked.
    ({"kind": "mean"}, [WORST.mean()]),
    ({"kind": "mean", "over": "each"}, VALUES.mean((0, 2))),
    ({"kind": "mean", "discount": 0.5}, [np.average(WORST.mean(1), weights=WEIGHTS)]),
    ({"kind": "mean", "per": "episode_sum"}, [WORST.sum(0).mean()]),
    ({"kind": "mean", "per": "episode_end"}, [WORST[-1].mean()]),
    ({"kind": "mean", "per": "episode_worst"}, [WORST.max(0).mean()]),
    ({"kind": "mean", "at_most": 0.9}, [WORST.mean()]),
]


@pytest.fixture(scope="module")
def penalties():
    """The Lagrangian, its states after one batch, and each row's penalty at each step."""
    limits = [Limit(**{"signal": "s", "at_most": 0.25} | keys) for keys, _ in LIMITS]
    constraints = bind(limits, {"s": SignalInfo(("a", "b"))}, STEPS)
    lagrangian, everywhere = Lagrangian(constraints, dual_ascent), np.ones(VALUES.shape, bool)
    aims = lagrangian.stacked([Aim(constraint.ceiling, 0) for constraint in constraints])
    given = {"return_std": 1.0, "length": STEPS, "hyper": HYPER, "schedule": Schedule(0, 1.0)}

    @jax.jit
    def one_batch(states):
        samples = lagrangian.samples(states, {"s": Signal(VALUES, everywhere)})
        readings = lagrangian.apply(Penalty.read, states, samples, aims)
        states = lagrangian.apply(Penalty.update, states, readings, aims, **given)
        outcomes = Outcomes(None, jnp.array(everywhere[:, :1]), {})
        timeline = Timeline.of_episodes(Trajectories((), None, outcomes), samples)
        known = {"timeline": timeline, "length": STEPS, "smoothing": None}
        streams = lagrangian.apply(Penalty.stream, states, *timeline.by_limit, **known)
        return states, lagrangian.rows(streams)

    return lagrangian, *one_batch(lagrangian.init())


def test_penalties_add_up_to_each_limits_violation_in_the_specs_order(penalties):
    """So a multiplier is a price for each step, or for each episode, in the user's units."""
    expected = [
        (risk - keys.get("at_most", 0.25)) * (1 if "per" in keys else STEPS)
        for keys, risks in LIMITS
        for risk in risks
    ]
    np.testing.assert_allclose(penalties[2].sum(0).mean(1), expected, rtol=1e-4)


def test_only_a_broken_limit_gets_a_price(penalties):
    lagrangian, states, _ = penalties
    prices = np.ravel(lagrangian.rows(state.dual.multipliers for state in states))
    assert (prices > 0).tolist() == [True] * 7 + [False]


def test_each_agent_pays_its_weight_times_the_same_price():
    streams = np.array([1.0, 2.0, 10.0, 100.0])[None, :, None]  # two rewards, then two penalties
    paid = combine(streams, np.array([[0.5], [0.25]]), np.array([[1.0], [2.0]]))
    assert paid.ravel().tolist() == [1 - 30, 2 - 60]
