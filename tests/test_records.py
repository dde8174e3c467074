"""A finite record of scenarios is found, partly held out, and named."""

import json

import numpy as np
import premise_tasks as tasks
import pytest
from premise_tasks import ONE_IN_TWENTY, idle

import tailbound
from tailbound.rollout.scenarios.detection import find_scenarios
from tailbound.rollout.scenarios.probing import SEEN, SIGNAL
from tailbound.runs.report.summary import conclusion

DATA = np.random.default_rng(0).lognormal(size=(365, 25))


def probes(draw, count=400):
    """`draw` gives an episode's observations as `[row, column]`."""
    rng = np.random.default_rng(1)
    return [
        [
            {(SEEN, "a"): np.atleast_1d(row).astype(float), (SIGNAL, "s"): np.zeros(1)}
            for row in draw(rng)
        ]
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("draw", "size", "steps"),
    [
        (lambda rng: DATA[rng.integers(365)], 365, 0),
        (lambda rng: DATA[rng.integers(30)].round(), 30, None),
        (lambda rng: np.c_[DATA[rng.integers(30)], rng.random(25)], 30, 0),
        (lambda rng: np.c_[DATA[rng.integers(30)], rng.integers(2, size=25)], 30, 0),
        (lambda rng: np.c_[DATA[rng.integers(90)], DATA[rng.integers(30)]], 90, 0),
        (lambda rng: DATA[rng.integers(30)] * (np.arange(25) >= 14), 30, 14),
        (lambda rng: np.full(3, rng.integers(20)), 20, 0),
    ],
)
def test_a_record_is_found_by_its_content(draw, size, steps):
    record = find_scenarios(probes(draw))
    assert record.size == pytest.approx(size, rel=0.2)
    assert steps in (None, record.key.steps)
    held = np.mean(np.array(record.found) < record.boundary(0.25))
    assert held == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.random(25),
        lambda rng: rng.normal(size=25).round(1),
        lambda rng: rng.integers(2, size=5),
        lambda rng: rng.integers(-1, 2, rng.geometric(0.3) + 2).cumsum() / 7,
        lambda rng: rng.choice([0.1, 0.37, 2.9], 4),
        lambda rng: 2.5 * (np.arange(25) == rng.integers(100)),
        lambda rng: np.maximum(rng.normal(-1, 1, 3), 0),
        lambda rng: np.c_[np.full(25, rng.integers(20) / 19), rng.random(25)],
    ],
)
def test_dice_are_no_record(draw):
    assert find_scenarios(probes(draw)) is None


def test_windows_into_one_series_cannot_be_held_out():
    record = find_scenarios(probes(lambda rng: DATA.ravel()[rng.integers(2000) :][:25]))
    assert (record.overlapping, record.boundary(0.25)) == (True, 0)


@pytest.mark.parametrize("env", [tasks.Days, tasks.InTurn, tasks.InTurnByPlaying])
def test_a_controller_is_judged_on_the_record_and_bounded_on_new_days(env):
    spec = {"env": {"options": {"risk": 0}}, "limits": [ONE_IN_TWENTY | {"per": "episode_worst"}]}
    report = tailbound.check(spec, env=env, controller=idle, episodes=600)
    new = report.limits[0].new_scenarios
    assert (report.verdict, new.verdict) == ("met", "undecided")
    assert "600 episodes of 50 recorded scenarios" in conclusion(report)[1]
    assert "too few to show the same for new" in conclusion(report)[1]
    assert new.upper == pytest.approx(1 - 0.025 ** (1 / 50))
    assert 72 <= new.scenarios_needed <= 150  # 72 faultless days would just show 5%.


def test_a_cycle_is_drawn_from_at_random():
    spec = {"env": {"options": {"risk": 0.1, "days": 700}}, "limits": [ONE_IN_TWENTY]}
    report = tailbound.check(spec, env=tasks.InTurn, controller=idle, episodes=600)
    assert report.limits[0].estimate == pytest.approx(0.1, abs=0.04)


class Logged(tasks.ByHeart):
    """It notes each day on which anybody acts, and names its days."""

    def __init__(self, log, **options):
        super().__init__(**options)
        self.log = log

    def reset(self, *, seed=None, options=None):
        seen, _ = super().reset(seed=seed)
        return seen, {"day": self.day}

    def signal(self, action):
        if (self.log / "run" / "spec.toml").exists():
            checking = (self.log / "run" / "policy.safetensors").exists()
            (self.log / f"{'check' if checking else 'train'} {self.day}").touch()
        return super().signal(action)


@pytest.mark.parametrize("name", [None, "day"])
def test_days_learned_by_heart_are_not_those_checked(tmp_path, name):
    spec = {
        "env": {"scenario": name},
        "limits": [ONE_IN_TWENTY],
        "train": {"steps": 8000, "cores": 1},
    }
    spec["check"] = {"episodes": 400}

    def env():
        return Logged(tmp_path, days=32)

    report = tailbound.train(spec, tmp_path / "run", env=env)
    assert len(list(tmp_path.glob("train *"))) == 24
    assert report.check.scenarios.model_dump() == {"checked": 8, "seen_in_training": 0}
    assert "8 recorded scenarios that training never saw" in conclusion(report)[1]
    assert report.limits[0].new_scenarios.upper > 0.3
    if name:
        history = json.loads((file := tmp_path / "run" / "history.json").read_text())
        for seen, changes in (0, {}), (8, {"key": None, "boundary": 0}):
            file.write_text(json.dumps(history | changes))
            start = {"train.start_from": tmp_path / "run", "train.steps": 2000, "train.seed": 1}
            later = tailbound.train(spec, tmp_path / str(seen), env=env, overrides=start)
            assert later.check.scenarios.model_dump() == {"checked": 8, "seen_in_training": seen}
        return
    spec["check"]["holdout"] = 0
    whole = tailbound.check(tmp_path / "run", spec=spec, env=env)
    assert "32 recorded scenarios, of which training saw 24" in conclusion(whole)[1]
    assert whole.limits[0].new_scenarios is None

    (tmp_path / "run" / "history.json").unlink()
    unknown = tailbound.check(tmp_path / "run", env=env)
    assert unknown.check.scenarios.seen_in_training == 32
    assert unknown.limits[0].upper is None


def starts(values):
    return [[{(SEEN, "agent_0"): np.float32([value])}] for value in values]


def test_ten_years_of_a_narrow_reading_are_still_a_record():
    rng = np.random.default_rng(0)
    hertz = rng.normal(50, 0.01, 3650)
    assert find_scenarios(starts(rng.choice(hertz, 5_000))).divisible


@pytest.mark.parametrize(("low", "high"), [(-0.05, 0.05), (229, 231)])
def test_starts_that_only_rounding_makes_equal_are_no_record(low, high):
    rng = np.random.default_rng(0)
    drawn = rng.uniform(low, high, 20_000).astype(np.float32)
    assert len(np.unique(drawn)) < len(drawn) - 2
    assert find_scenarios(starts(drawn)) is None
    assert find_scenarios(starts(rng.choice(drawn[:365], 20_000))).size == pytest.approx(365, 0.02)
