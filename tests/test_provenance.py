"""A verdict belongs to one simulator, and to one run folder."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import premise_tasks as tasks
import pytest
from mpe2 import simple_spread_v4
from premise_tasks import ONE_IN_TWENTY, idle
from tasks import DutyCycle

import tailbound
from tailbound import InputError
from tailbound.envs.fingerprint import take_fingerprint
from tailbound.envs.sources import Opened
from tailbound.rollout.collector import Stream
from tailbound.rollout.scenarios.sampling import Sampling
from tailbound.runs.folder import new_folder
from tailbound.runs.report import charts

SENT_BY_NAME = True  # so that a worker's import can differ from our changed copy

PLANT = """
import os
from pathlib import Path

from premise_tasks import Seeded
from settings import OFFSET

HERE = Path(__file__).parent

class Plant(Seeded):
    def build(self):
        self.mean += OFFSET + float(Path("data/bias.txt").read_text())
        self.mean += float(os.environ.get("PLANT_BIAS", 0))
        os.chdir(HERE / "data")  # as OpenDSS does
"""
COMPILED = """
import jax
from tasks import Blind
from settings import OFFSET
from tailbound.envs import Discrete, Step, Team

class Plant(Blind):
    teams, horizon = (Team(["a"], Discrete(2)),), 2
    def step(self, state, actions, key):
        return Step(state, 1.0 * actions[0], {"s": jax.random.normal(key) - 3 + OFFSET})
"""
SPEC = """
env.name = "plant:Plant"
limits = [{signal = "s", kind = "chance", above = 0, at_most = 0.05}]
train = {steps = 600, hidden = [4], cores = 1}
check.episodes = 400
"""
TRAIN = "train", "spec.toml", "--out", "run", "--resume"


def project(folder, plant, monkeypatch):
    (folder / "data").mkdir(parents=True)
    files = {
        "plant.py": plant,
        "settings.py": "OFFSET = 0",
        "data/bias.txt": "0",
        "spec.toml": SPEC,
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("plant", [PLANT, COMPILED], ids=["python", "jax"])
def test_a_copied_project_is_judged_on_its_own_code(tmp_path, command, monkeypatch, plant):
    original = project(tmp_path / "original", plant, monkeypatch)
    assert command(*TRAIN)[0] == 0
    report = tailbound.Report.load(original / "run")
    assert {"plant.py", "settings.py"} <= report.check.simulator.files.keys()
    assert report.check.simulator.packages["numpy"]
    assert str(tmp_path) not in (original / "run" / "spec.toml").read_text()

    monkeypatch.chdir(shutil.copytree(original, tmp_path / "copy"))
    assert command(*TRAIN)[0] == 0
    assert tailbound.Report.load("run").check.number == 1
    Path("settings.py").write_text("OFFSET = 3.0")
    later = tailbound.check("run")
    assert (later.verdict, later.check.changed) == ("not met", ["settings.py"])

    status, _, errors = command(*TRAIN)
    again = tailbound.Report.load("run")
    assert (status, "settings.py" in errors) == (3, True)
    assert (again.check.number, again.check.policy) == (3, report.check.policy)
    assert tailbound.Report.load("run/earlier/1").verdict == "met"
    if plant == COMPILED:
        moved = shutil.move(original / "run", tmp_path / "elsewhere")
        assert tailbound.check(moved).verdict == "met"
        return

    monkeypatch.chdir(original)
    assert "data/bias.txt" in report.check.simulator.files
    monkeypatch.setenv("PLANT_BIAS", "3")
    status, _, errors = command(*TRAIN)
    assert (status, "how it behaves" in errors) == (3, True)


def collisions(env, observations, actions, infos):
    scenario, (first, second, _) = env.unwrapped.scenario, env.unwrapped.world.agents
    return {"s": scenario.is_collision(first, second)}


def test_an_object_is_judged_as_it_is():
    env = simple_spread_v4.parallel_env(max_cycles=3)
    for agent in env.unwrapped.world.agents:
        agent.size = 0.45
    spec = {"env": {"signals": "test_provenance:collisions"}, "limits": [ONE_IN_TWENTY]}
    report = tailbound.check(spec, env=env, controller=idle, episodes=200)
    collided = []
    for seed in Sampling().seeds(200, 0, Stream.CHECK + 1):
        env.reset(seed=seed)
        while env.agents:
            env.step(idle(env.agents))
            collided.append(collisions(env, None, None, None)["s"])
    assert report.limits[0].estimate == pytest.approx(sum(collided) / len(collided))
    assert report.verdict == "not met"


class Forgetful(tasks.Seeded):
    def __reduce__(self):
        return Forgetful, ()


class Configured(tasks.Seeded):
    offset = 0

    def signal(self, action):
        return super().signal(action) + self.offset


def test_an_object_that_would_arrive_changed_is_refused(monkeypatch):
    env, spec = Forgetful(), {"limits": [ONE_IN_TWENTY]}
    env.mean = 9
    monkeypatch.setattr(Configured, "offset", 9)
    for given, name in ((gymnasium.Wrapper(env), "env.mean"), (Configured, "offset")):
        with pytest.raises(InputError, match=f"another '{name}'"):
            tailbound.check(spec, env=given, controller=idle)


class Growing(DutyCycle):
    def __init__(self, agents=2):
        self.agents = agents

    agent_signals = ()

    def step(self, state, actions, key):
        step = super().step(state, actions, key)
        return step._replace(signals={"running": actions[0].repeat(self.agents // 2)})


def test_no_picture_costs_the_verdict(tmp_path, monkeypatch, capsys):
    spec = {"limits": DutyCycle.limits, "train": {"steps": 1e4, "hidden": [4]}}
    spec["check"] = {"episodes": 300, "options": {"agents": 4}}
    assert len(tailbound.train(spec, tmp_path / "more", env=Growing).limits) == 4
    assert "<img" in (tmp_path / "more" / "report.html").read_text()

    monkeypatch.setattr(charts, "curve", None)
    report = tailbound.train(spec, tmp_path / "broken", env=Growing)
    assert tailbound.Report.load(tmp_path / "broken").limits == report.limits
    assert report.limits[0].name in (tmp_path / "broken" / "report.html").read_text()
    assert "lacks its pictures" in capsys.readouterr().err


def test_commands_that_start_together_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claims = [new_folder("spec") for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda claim: claim.__enter__(), claims))) == 8
    for claim in claims:
        claim.__exit__(None, None, None)
    assert not any(tmp_path.iterdir())


def test_a_users_cache_is_in_the_fingerprint_and_jaxs_is_not(tmp_path):
    own, compiled = tmp_path / "loads-cache", tmp_path / f"jit_step-{'0a' * 32}-cache"

    def digest():
        opened = Opened({str(own), str(compiled)}, set())
        return take_fingerprint(opened, str(tmp_path), "", None).digest

    own.write_text("1")
    compiled.write_text("1")
    before = digest()
    compiled.write_text("22")
    assert digest() == before
    own.write_text("22")
    assert digest() != before
