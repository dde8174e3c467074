import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tailbound import InputError, cvar, effective_horizon, occupation_measure, value_at_risk

values = st.lists(st.integers(-50, 50), min_size=1, max_size=30).map(np.array)
levels = st.floats(0, 0.99)


def test_known_tail_of_ten_numbers():
    numbers = np.arange(1, 11)
    assert value_at_risk(numbers, 0.9) == 9
    assert cvar(numbers, 0.8) == pytest.approx(9.5)
    assert cvar(numbers, 0.85) == pytest.approx((10 + 9 / 2) / 1.5)


def test_cvar_of_a_normal_distribution():
    grid = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    assert cvar(grid, 0.95) == pytest.approx(stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05, 1e-4)


@given(values, levels)
def test_cvar_is_the_least_value_of_the_penalty_over_alpha(numbers, level):
    penalties = [alpha + np.maximum(numbers - alpha, 0).mean() / (1 - level) for alpha in numbers]
    assert cvar(numbers, level) == pytest.approx(min(penalties), abs=1e-6)


@given(values, levels, st.floats(0.01, 100), st.floats(-100, 100))
def test_cvar_follows_a_change_of_units(numbers, level, factor, shift):
    expected = factor * cvar(numbers, level) + shift
    assert cvar(factor * numbers + shift, level) == pytest.approx(expected, abs=1e-6)


@given(values, levels)
def test_a_weight_is_a_repeat(numbers, level):
    repeats = 1 + np.arange(len(numbers)) % 3
    assert cvar(numbers, level, repeats) == pytest.approx(cvar(numbers.repeat(repeats), level))


@pytest.mark.parametrize("level", [0, 0.02, 0.5, 0.9, 0.9999])
@pytest.mark.parametrize("shape", ["smooth", "tied", "misleading"])
def test_the_tail_of_many_values_is_that_of_a_full_sort(level, shape):
    rng = np.random.default_rng(0)
    numbers, weights = rng.standard_normal(50_000), rng.random(50_000)
    if shape == "tied":
        numbers = numbers.round()
    if shape == "misleading":
        numbers[::97] += 100
    alpha = np.quantile(numbers, level, weights=weights, method="inverted_cdf")
    excess = np.average(np.maximum(numbers - alpha, 0), weights=weights)
    assert value_at_risk(numbers, level, weights) == alpha
    assert cvar(numbers, level, weights) == pytest.approx(alpha + excess / (1 - level))


def test_occupation_measure_of_unequal_episodes():
    weights = occupation_measure([3, 1], 0.5)
    np.testing.assert_allclose(weights, np.array([[1, 0.5, 0.25], [1, 0, 0]]) / 2.75)
    assert cvar([[1, 1, 1], [1, np.nan, np.nan]], 0.5, weights) == 1


def test_effective_horizons():
    assert effective_horizon(0.99) == pytest.approx(100)
    assert effective_horizon(0.5, 0.125) == 3
    assert effective_horizon(1) == math.inf


@pytest.mark.parametrize(
    "call",
    [
        lambda: cvar([1, np.nan], 0.9),
        lambda: cvar([], 0.9),
        lambda: cvar([1], 95),
        lambda: cvar([1, 2], 0.9, [1, -1]),
        lambda: value_at_risk([1, 2], 0.9, [1, 1, 1]),
        lambda: occupation_measure([2.5]),
        lambda: effective_horizon(1.5),
    ],
)
def test_bad_arrays_are_refused(call):
    with pytest.raises(InputError):
        call()
