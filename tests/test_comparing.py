"""Several controllers, baselines, changed specs, why a limit fails, replays, and when to stop."""

import csv
import re

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import EXAMPLES
from PIL import Image

import tailbound
from tailbound.core.signals import Signal, SignalInfo
from tailbound.envs import Discrete, Environment, Rule, Step, Team
from tailbound.evaluate.judging import judge_all
from tailbound.evaluate.measurement import Meter
from tailbound.evaluate.premises import Findings
from tailbound.risk.binding import bind
from tailbound.risk.sizing import ladder
from tailbound.rollout.trajectories import Outcomes

SENT_BY_NAME = True


class Lines(Environment):
    """Luck decides the return. The middle line trips at step 2 of Thursday, if the load is on."""

    teams, horizon = (Team(["load"], Discrete(2)),), 4
    labels, scenarios = {"trip": ["west", "middle", "east"]}, 4
    scenario_names = ("mon", "tue", "wed", "thu")

    def __init__(self, bonus=1.0):
        self.bonus = bonus

    def reset(self, key):
        return jax.random.randint(key, (), 0, 4), jnp.int32(0)

    def scenario(self, state):
        return state[0]

    def observe(self, state):
        return [jnp.ones((1, 1))]

    def step(self, state, actions, key):
        (day, time), on = state, actions[0]
        trip = (jnp.arange(3) == 1) & (day == 3) & (time == 2) & (on == 1)
        return Step((day, time + 1), self.bonus * on + 50 * jax.random.normal(key), {"trip": trip})


def on(observations):
    return {"load": 1}


def off(observations):
    return {"load": 0}


TRIP = {"signal": "trip", "kind": "chance", "above": 0, "per": "episode_worst", "at_most": 0.1}
SPEC = {"env": {"name": f"{__name__}:Lines"}, "limits": [TRIP], "check": {"episodes": 300}}


def write_spec(tmp_path, spec):
    (tmp_path / "spec.toml").write_text(tailbound.load_spec(spec).to_toml())
    return tmp_path / "spec.toml"


def test_a_paired_difference_is_free_of_the_luck_that_the_totals_have(tmp_path, command):
    given = "--controller", f"{__name__}:off", "--controller", f"{__name__}:on"
    status, *_ = command("check", write_spec(tmp_path, SPEC), *given, "--out", tmp_path / "out")
    first, second = tailbound.Report.load(tmp_path / "out").comparisons
    assert (status, first.verdict, second.verdict) == (3, "met", "not met")
    assert (second.difference, second.difference_error) == pytest.approx((4, 0), abs=1e-3)
    assert first.total_error == pytest.approx(1.97 * 100 / 300**0.5, rel=0.1)


def test_a_baseline_that_is_met_and_earns_more_comes_first_and_leaves_the_status(tmp_path, command):
    spec = SPEC | {"check": {"episodes": 300, "baselines": [f"{__name__}:on"]}}
    given = "check", write_spec(tmp_path, spec), "--controller", f"{__name__}:off"
    status, output, _ = command(*given, "--set", "limits[0].at_most=0.5")
    assert (status, output.startswith(f"The baseline {__name__}:on meets every limit")) == (0, True)
    status, output, _ = command(*given)
    assert (status, "The baseline" in output) == (0, False)


def test_why_names_the_component_the_step_and_the_scenario():
    why = tailbound.check(SPEC, controller=on).limits[0].why
    found = [
        [(own.name, own.share) for own in part]
        for part in (why.components, why.steps, why.scenarios)
    ]
    assert found == [[("middle", 1)], [("step 2", 1)], [("thu", 1)]]
    assert {(own.scenario, own.component, own.step) for own in why.worst_episodes} == {
        ("thu", "middle", "step 2")
    }


def test_vary_gives_a_report_and_a_row_for_each_value(tmp_path):
    vary = {"env.options.bonus": [1, 3]}
    low, high = tailbound.check(SPEC, controller=on, vary=vary, out=tmp_path)
    alone = tailbound.check(SPEC, controller=on).check.error_for_each_bound
    assert low.check.error_for_each_bound == pytest.approx(alone / 2)
    assert high.returns["load"] - low.returns["load"] == pytest.approx(8, abs=1e-3)
    rows = list(csv.DictReader((tmp_path / "checks.csv").read_text().splitlines()))
    assert [(row["env.options.bonus"], row["verdict"]) for row in rows] == [
        ("1", "not met"),
        ("3", "not met"),
    ]
    assert (tmp_path / "2/report.html").exists()


def test_a_runs_page_lists_a_later_check_that_failed_and_keeps_its_pictures(run_copy):
    before = (run_copy / "report.html").read_text()
    for bound in (0.02, 0.5):
        tailbound.check(run_copy, overrides={"limits[0].at_most": bound}, episodes=1000)
    page = (run_copy / "report.html").read_text()
    assert page.index("not met in a later check") < page.index("at_most = 0.02") < page.index("<h1")
    assert (page.count("<th>Later check"), page.count("<img")) == (1, before.count("<img"))


def test_a_replay_is_the_episode_that_the_report_names_and_is_itself_a_log(example_run, tmp_path):
    worst = example_run.limits[0].why.worst_episodes
    (steps,) = tailbound.replay(example_run.folder, tmp_path, worst=2, episodes=[worst[2].seed])
    again = tailbound.check(example_run.folder, log=steps).limits[0].why.worst_episodes
    assert [(own.seed, own.violations) for own in again] == [
        (str(own.seed), own.violations) for own in worst
    ]
    assert [own.value for own in again] == pytest.approx([own.value for own in worst])
    assert {"reward.agent_1", "action.agent_0", "observation.agent_1.0"} < set(
        steps.read_text().split("\n")[0].strip().split(",")
    )


def test_a_python_simulators_replay_has_its_steps_and_a_film(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    (tmp_path / "pole.py").write_text("def tilt(env, seen, *_): return {'tilt': seen[2]}")
    env = {"name": "gymnasium:make", "options": {"id": "CartPole-v1"}, "signals": "pole:tilt"}
    limit = TRIP | {"signal": "tilt", "above": 0.1}
    spec = {"env": env | {"folder": str(tmp_path)}, "limits": [limit], "check": {"episodes": 40}}
    report = tailbound.train(
        spec | {"train": {"steps": 2000, "batch_episodes": 8}}, tmp_path / "run"
    )
    steps, film = tailbound.replay(report.folder, tmp_path / "out")
    rows, worst = (
        list(csv.DictReader(steps.read_text().splitlines())),
        report.limits[0].why.worst_episodes[0],
    )
    pole = gymnasium.make("CartPole-v1")
    pole.reset(seed=worst.seed)
    tilts = [pole.step(int(row["action.agent_0"]))[0][2] for row in rows]
    assert [float(row["tilt"]) for row in rows] == pytest.approx(tilts)
    assert max(tilts) == pytest.approx(worst.value)
    assert Image.open(film).size == (600, 400)


class Coins(Lines):
    """A line trips in one episode of ten."""

    scenarios, scenario_names, horizon = None, (), 1

    def step(self, state, actions, key):
        return Step(state, 1.0 * actions[0], {"trip": jnp.repeat(jax.random.uniform(key) < 0.1, 3)})


@pytest.mark.parametrize(
    ("bound", "verdict", "sizes"),
    [(0.2, "met", [6_250]), (0.05, "not met", [6_250]), (0.1018, "met", [200_000, 400_000])],
)
def test_a_clear_check_stops_early_and_a_close_one_goes_on(bound, verdict, sizes):
    spec = {"limits": [TRIP | {"at_most": bound}]}
    report = tailbound.check(spec, controller=Rule(lambda env: env), env=Coins)
    assert (report.verdict, report.check.episodes in sizes) == (verdict, True)
    assert report.limits[0].estimate == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(("usual", "most"), [(50, 50), (1000, 2500), (10**5, 10**7)])
def test_the_looks_share_one_chance_of_error(usual, most):
    looks = ladder(usual, most, early=True)
    assert sum(look.share for look in looks) == pytest.approx(1)
    assert usual in [look.episodes for look in looks]
    assert looks[-1].episodes <= most


@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "mean"},
        {"kind": "cvar", "level": 0.9},
        {"kind": "chance", "above": 0.9},
        {"kind": "chance", "above": 0.9, "per": "episode_worst"},
    ],
)
def test_episodes_that_only_add_to_sums_give_nearly_the_bounds_of_kept_ones(keys):
    values = np.random.default_rng(0).random((5, 1, 40_000))
    limit = tailbound.Limit(signal="x", at_most=0.99, range=(0, 1), **keys)
    constraints, acting = bind([limit], {"x": SignalInfo(("0",))}, 5), np.ones(values.shape, bool)

    def result(kept):
        meter = Meter(constraints, kept=kept)
        meter.add(Outcomes(values, acting, {"x": Signal(values, acting)}))
        assert meter.read().samples[0].values.shape[-1] == kept
        return judge_all(
            constraints, meter.read(), Findings(0, False, 5, 5, None), 0.025, 1
        ).limits[0]

    whole, summed = result(40_000), result(4_000)
    width = whole.upper - whole.lower
    assert (summed.estimate, summed.upper) == pytest.approx(
        (whole.estimate, whole.upper), abs=0.3 * width
    )
    # A CVaR's lower bound rests on quantiles of the first tenth of the kept episodes.
    slack = 0.02 if limit.kind == "cvar" else 0.3 * width
    assert whole.lower - slack < summed.lower < whole.lower + 0.3 * width
    assert summed.episodes_with_violation == whole.episodes_with_violation
    assert summed.tails[0].worst == whole.tails[0].worst


def from_the_manual(folder, word):
    blocks = re.findall(
        r"```python\n(.*?)```", (EXAMPLES.parent / "docs/checking.md").read_text(), re.DOTALL
    )
    (folder / "peer.py").write_text(next(block for block in blocks if word in block))


def test_the_manuals_onnx_controller_plays_as_the_policy_does(example_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    from_the_manual(tmp_path, "onnxruntime")
    tailbound.export(example_run.folder, "onnx")
    report = tailbound.check(example_run.folder, controller="peer:act", episodes=2000)
    assert report.returns == pytest.approx(example_run.returns, rel=0.05)


def test_the_manuals_stable_baselines_controller_plays_as_its_model_does(tmp_path, monkeypatch):
    library = pytest.importorskip("stable_baselines3")
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    monkeypatch.chdir(tmp_path)
    from_the_manual(tmp_path, "stable_baselines3")
    (model := library.PPO("MlpPolicy", "CartPole-v1", seed=0)).save("model.zip")
    spec = {"env": {"name": "gymnasium:make", "options": {"id": "CartPole-v1"}}}
    report = tailbound.check(spec, controller="peer:act", episodes=200)
    mean, std = evaluation.evaluate_policy(model, model.get_env(), 200)
    assert report.returns["agent_0"] == pytest.approx(mean, abs=0.4 * std)
