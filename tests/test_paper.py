"""The propositions of Tabas, Zamzam and Zhang, and the figures that show them."""

import io
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tailbound import InputError, Limit, cvar, effective_horizon, occupation_measure, value_at_risk
from tailbound.core.signals import Signal, SignalInfo
from tailbound.paper.drawing import over_seeds
from tailbound.paper.evaluation import figure_5
from tailbound.paper.linear_quadratic import MULTIPLIER_COVARIANCE, LinearQuadraticTask
from tailbound.paper.occupation import DECAY, figure_2, figure_3, step_weights
from tailbound.paper.tails import figure_4
from tailbound.risk.binding import bind
from tailbound.risk.samples import take_samples

seeds = st.integers(0, 2**32 - 1)
discounts = st.floats(0.05, 0.99)

START = np.array([0.8, 0.2, 0.0])
MOVES = np.array([[0.7, 0.3, 0.0], [0.1, 0.6, 0.3], [0.2, 0.1, 0.7]])
COSTS = np.array([-1.0, 0.5, 2.0])


def visits(steps):
    """The chain's distribution at each step."""
    rows = [START]
    for _ in range(steps - 1):
        rows.append(rows[-1] @ MOVES)
    return np.array(rows)


def occupation(discount):
    weights = step_weights(discount)
    return weights @ visits(len(weights))


def exact_occupation(discount):
    return (1 - discount) * START @ np.linalg.inv(np.eye(3) - discount * MOVES)


def random_episodes(seed):
    """Costs as `[episode, step]`, with ties, and the episodes' unequal lengths."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 15, 8)
    return rng.normal(size=(8, lengths.max())).round(1), lengths


def average_penalty(costs, lengths, **keys):
    """The discounted average of the cost that training would use for this limit."""
    limit = Limit(signal="c", **keys)
    (constraint,) = bind([limit], {"c": SignalInfo(("",))}, costs.shape[1])
    happened = np.arange(costs.shape[1]) < lengths[:, None]
    samples = take_samples(limit, {"c": Signal(costs.T[:, None], happened.T[:, None])})
    return constraint.average(
        samples, lambda own: constraint.cost(own, constraint.start())
    ).estimate


@pytest.fixture(scope="module")
def chain_episodes():
    rng, episodes = np.random.default_rng(0), 20_000
    states = [rng.choice(3, episodes, p=START)]
    for _ in range(39):
        states.append((rng.random((episodes, 1)) > MOVES.cumsum(1)[states[-1], :2]).sum(1))
    return COSTS[np.array(states).T], np.full(episodes, len(states))


@pytest.fixture(scope="module")
def figures():
    return {n: f(quick=True) for n, f in enumerate((figure_2, figure_3, figure_4, figure_5), 2)}


@given(discounts)
def test_proposition_3_the_occupation_measure_is_a_distribution(discount):
    assert occupation(discount).sum() == pytest.approx(1)
    np.testing.assert_allclose(occupation(discount), exact_occupation(discount), atol=1e-8)


def test_proposition_4_the_measure_runs_from_the_start_to_the_long_run():
    long_run = np.linalg.matrix_power(MOVES, 200)[0]
    for step in (0.1, 0.01, 0.001):
        assert 0 < abs(occupation(step) - START).max() < step
        assert 0 < abs(occupation(1 - step) - long_run).max() < 2 * step


def test_proposition_4_with_episodes_that_end_the_limit_is_the_time_average():
    measure = occupation_measure(5, 1 - 1e-9)[0] @ visits(5)
    np.testing.assert_allclose(measure, visits(5).mean(0), atol=1e-8)
    assert abs(measure - visits(200)[-1]).max() > 0.1


@given(st.floats(0.01, 0.9999))
def test_proposition_5_the_horizons_agree_up_to_rounding(discount):
    usual = effective_horizon(discount)
    assert -1e-6 < effective_horizon(discount, discount**usual) - usual < 1


@pytest.mark.parametrize("steps", [2, 10, 100, 1000])
def test_proposition_5_a_whole_horizon_carries_all_but_about_one_over_e(steps):
    discount = 1 - 1 / steps
    beyond = step_weights(discount)[steps:].sum()
    assert effective_horizon(discount, discount**steps) == steps
    assert beyond == pytest.approx(discount**steps, abs=1e-8)
    assert beyond == pytest.approx(1 / math.e, abs=0.25 / steps)


@given(seeds, discounts, st.integers(-10, 10))
def test_proposition_6_the_chance_penalty_averages_to_the_chance(seed, discount, tenths):
    costs, lengths = random_episodes(seed)
    chance = occupation_measure(lengths, discount)[costs > tenths / 10].sum()
    keys = {"kind": "chance", "above": tenths / 10, "at_most": 0.1, "discount": discount}
    assert average_penalty(costs, lengths, **keys) == pytest.approx(chance)


def test_proposition_6_on_a_chain_with_a_known_answer(chain_episodes):
    keys = {"kind": "chance", "above": 1, "at_most": 0.1, "discount": 0.8}
    chance = exact_occupation(0.8)[2]
    assert average_penalty(*chain_episodes, **keys) == pytest.approx(chance, abs=0.005)


@given(seeds, discounts, st.floats(0.5, 0.99), st.floats(-3, 3))
def test_proposition_8_the_penalty_bounds_the_cvar_tightly_at_var(seed, discount, level, alpha):
    costs, lengths = random_episodes(seed)
    weights = occupation_measure(lengths, discount)
    tail, at_risk = cvar(costs, level, weights), value_at_risk(costs, level, weights)
    keys = {"kind": "cvar", "level": level, "at_most": 10, "discount": discount}
    assert average_penalty(costs, lengths, alpha=alpha, **keys) >= tail - 1e-6
    assert average_penalty(costs, lengths, alpha=at_risk, **keys) == pytest.approx(tail, abs=1e-5)


def test_proposition_8_on_a_chain_with_a_known_answer(chain_episodes):
    keys = {"kind": "cvar", "level": 0.7, "alpha": 0.5, "at_most": 2, "discount": 0.8}
    worst = exact_occupation(0.8)[2]
    tail = (worst * COSTS[2] + (0.3 - worst) * COSTS[1]) / 0.3
    assert average_penalty(*chain_episodes, **keys) == pytest.approx(tail, abs=0.025)


def test_proposition_9_the_gap_is_the_predicted_one(figures):
    measured = figures[5].numbers["assumptions_hold"]
    assert (
        0.9 < measured["gap_over_predicted"]["low"] < measured["gap_over_predicted"]["high"] < 1.1
    )
    errors = measured["td_error"]
    assert errors["structured"]["high"] < errors["augmented"]["low"]
    assert errors["augmented"]["high"] < errors["generic"]["low"]
    assert measured["value_error"]["structured"]["high"] < 0.1


def test_proposition_9_is_only_a_ceiling_where_its_assumptions_fail(figures):
    slow, noisy = (figures[5].numbers[name] for name in ("slow_multipliers", "noisy_dynamics"))
    assert 0 < slow["gap_over_predicted"]["mean"] < 0.9
    corrected = noisy["predicted_gap"] - noisy["lost_to_noise"]
    assert noisy["gap"]["mean"] == pytest.approx(corrected, abs=0.05)
    values = noisy["value_error"]
    assert values["structured"]["high"] < values["generic"]["low"] / 10


@pytest.mark.parametrize(
    "task", [LinearQuadraticTask(), LinearQuadraticTask(noise=0.3), LinearQuadraticTask(cycle=100)]
)
def test_the_linear_task_matches_its_closed_forms(task):
    data = task.sample(np.random.default_rng(0), 100, 1000)
    multipliers, costs = data.multipliers.reshape(-1, 2), data.costs.reshape(-1, 2)
    assert multipliers.min() >= 0
    np.testing.assert_allclose(np.cov(multipliers.T), MULTIPLIER_COVARIANCE, atol=0.005)
    swing = ((multipliers - multipliers.mean(0)) * costs).sum(1)
    assert (swing**2).mean() == pytest.approx(task.predicted_gap(), rel=0.05)
    for signal, now, following in zip(
        (data.rewards, data.costs),
        task.values(data.states),
        task.values(data.next_states),
        strict=True,
    ):
        np.testing.assert_allclose((signal + 0.9 * following - now).mean((0, 1)), 0, atol=0.02)


def test_figure_2_finds_the_known_distances(figures):
    numbers = figures[2].numbers
    gammas = np.array(numbers["discounts"])
    means = (1 - gammas) / (1 - gammas * DECAY)
    np.testing.assert_allclose(numbers["mass"], 1, atol=1e-5)
    np.testing.assert_allclose(numbers["distance_to_long_run"], means, atol=1e-4)
    assert numbers["turning_point"]["equal_distances"] == pytest.approx(1 / (2 - DECAY), abs=1e-4)


def test_figure_3_finds_only_rounding(figures):
    excess = figures[3].numbers["t2_minus_t1"]
    assert -1e-6 < excess["least"] < excess["most"] < 1


def test_figure_4_finds_the_normal_tail(figures):
    numbers = figures[4].numbers
    for name, exact in (("value_at_risk", 1.28155), ("cvar", 1.75498)):
        assert numbers[name]["exact"] == pytest.approx(exact, abs=1e-5)
        assert exact - 0.05 < numbers[name]["low"] < exact < numbers[name]["high"] < exact + 0.05
    assert min(numbers["bound_minus_cvar"]["mean"]) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("number", [2, 3, 4, 5])
def test_a_figure_and_its_numbers_can_be_saved(figures, number):
    figure, numbers = figures[number]
    figure.set_layout_engine(None)  # the slow part of drawing
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=40)
    assert picture.getvalue().startswith(b"\x89PNG")
    assert json.loads(json.dumps(numbers, allow_nan=False)) == numbers


def test_the_interval_over_seeds_is_students():
    runs = np.random.default_rng(0).normal(size=(5, 3))
    expected = stats.ttest_1samp(runs, 0).confidence_interval(0.95)
    np.testing.assert_allclose(over_seeds(runs)[1:], expected)


@pytest.mark.parametrize("figure", [figure_4, figure_5])
def test_one_seed_is_refused(figure):
    with pytest.raises(InputError, match="at least 2"):
        figure(seeds=1)
