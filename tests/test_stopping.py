"""With no budget given, training goes on for as long as it pays."""

import jax.numpy as jnp
import numpy as np
import pytest
from common import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

import tailbound
from tailbound.envs import Box, MultiDiscrete
from tailbound.learn.algorithms.exploration import log_barrier
from tailbound.learn.loop import TrainingState
from tailbound.learn.stopping import budget_after
from tailbound.learn.windows import last_share
from tailbound.runs.planning import plan_run
from tailbound.runs.report.summary import ending
from tailbound.runs.task import TaskFactory

USUAL = 10_000_000


@pytest.fixture(scope="module")
def learner():
    spec = tailbound.load_spec(EXAMPLES / "particles.toml")
    with TaskFactory.opened(False) as factory:
        return plan_run(spec, *factory.tasks(spec))[1]


@pytest.fixture(scope="module")
def follow(learner):
    """The budgets, and the windows, of a run with these curves of return and risk."""
    blank, one = TrainingState.init(learner).open_window, np.ones(1)
    blank = blank._replace(params=(), info={"episode length": np.float64(25)}, episodes=1000)
    blank = blank._replace(stds=0.3 * one, targets=0.09 * one, multipliers=one)

    def run(earned, risk=lambda steps: 0.09):
        windows, budgets, steps = [], [budget_after(learner, [])], 0
        while steps < learner.plan.training_part(budgets[-1].steps):
            steps += learner.plan.training_part(budgets[-1].least) // 50
            returns, risks = np.full(2, earned(steps) / 2), risk(steps) * one
            windows.append(blank._replace(steps=steps, returns=returns, risks=risks))
            budgets.append(budget_after(learner, windows))
        return budgets, windows

    return run


def rising_until(end):
    return lambda steps: 1000 + min(steps, end) ** 0.5


@pytest.mark.parametrize(
    ("earned", "steps", "word"),
    [
        (rising_until(2e5), USUAL // 8, "early"),
        (rising_until(1e6), USUAL // 2, "early"),
        (lambda steps: 7.0, USUAL, "usual"),  # It has found nothing yet.
        (lambda steps: 7.0 + (steps > 1e6), USUAL // 2, "early"),
        (lambda steps: min(steps, 2e5) + 1e5 * np.sin(steps), USUAL, "usual"),  # too noisy to tell
        (lambda steps: min(steps, 2e5) / (1 + (5e5 < steps < 5.5e5)), USUAL // 8, "early"),  # a dip
        (rising_until(4e6), 2 * USUAL, "late"),
        (rising_until(1e9), 4 * USUAL, "improving"),
    ],
)
def test_the_curve_decides_the_budget(follow, earned, steps, word):
    budget = follow(earned)[0][-1]
    assert (budget.steps, budget.ending) == (steps, word)


def test_a_broken_limit_keeps_training_going(follow):
    assert follow(rising_until(2e5), risk=lambda steps: 0.2)[0][-1].steps == USUAL


@given(st.floats(1e5, 3e7))
def test_the_schedules_never_jump_and_end_at_one(learner, follow, end):
    budgets, windows = follow(rising_until(end))
    goals = [learner.plan.training_part(budget.steps) for budget in budgets]
    for n, window in enumerate(windows):
        before, after = (budgets[i].pace(window.steps, goals[i])[0] for i in (n, n + 1))
        assert after == pytest.approx(before)
    assert budgets[-1].pace(goals[-1], goals[-1])[0] == pytest.approx(1)
    assert len(windows[last_share(windows, 0.1) :]) == pytest.approx(5, abs=1)


def test_the_example_stops_early_and_says_so(example_run):
    assert example_run.ending == "early"
    assert example_run.env_steps <= USUAL / 4
    assert ending(example_run) in (example_run.folder / "report.html").read_text()


def test_the_barrier_is_the_mean_log_chance_of_the_allowed_options():
    space, chances = MultiDiscrete([3, 2]), np.array([0.7, 0.2, 0.1, 0.999, 0.001])
    logits, mask = jnp.log(chances)[None, :, None], np.array([1, 1, 0, 1, 1], bool)[None, :, None]
    second = np.log(chances[3:]).mean()
    assert log_barrier(space, logits, None) == pytest.approx(np.log(chances[:3]).mean() + second)
    assert log_barrier(space, logits, mask) == pytest.approx(np.log([7 / 9, 2 / 9]).mean() + second)
    assert log_barrier(Box(0, 1), logits[:, :2], None) == 0
