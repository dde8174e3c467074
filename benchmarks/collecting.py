"""What collecting adds to a simulator's own time.

python benchmarks/collecting.py vmas        with the extra `batched`
python benchmarks/collecting.py guest PY    PY is another Python, with NumPy and Gymnasium
"""

import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

HERE = str(Path(__file__).parent)
COPIES, ROUNDS = 256, 5


class Busy(gymnasium.Env):
    """2,000 steps a second, on any interpreter."""

    observation_space = gymnasium.spaces.Box(0, 1, (12,))
    action_space = gymnasium.spaces.Box(-1, 1, (3,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random(12), {}

    def step(self, action):
        until, self.steps = time.perf_counter() + 5e-4, self.steps + 1
        seen = self.np_random.random(12)
        while time.perf_counter() < until:
            pass
        return seen, 1.0, self.steps == 50, False, {"kw": float(action[0])}


def collectors(factory, env, signal, cores):
    """Functions that play so many episodes, as training does and as a check does."""
    import tailbound
    from tailbound.rollout.actors import PolicyActor
    from tailbound.rollout.collector import Episodes, Stream
    from tailbound.runs.planning import plan_run

    limit = {"signal": signal, "kind": "chance", "above": 0, "per": "step", "at_most": 0.5}
    spec = tailbound.load_spec({"env": env, "limits": [limit], "train": {"cores": cores}})
    task = factory.task(spec)
    params = plan_run(spec, task, task)[1].init().params
    actor, collector = PolicyActor(params), task.collector

    def training(episodes):
        return [part.outcomes for part in collector.collect(actor, 0, 0, episodes, 1, "")]

    def checking(episodes):
        return collector.player(actor, episodes)(actor, Episodes(0, Stream.STUDY, episodes, ""))

    return training, checking


def speed(play, episodes):
    started = time.perf_counter()
    steps = sum(outcomes.running.sum() for outcomes in play(episodes))
    return steps / (time.perf_counter() - started)


def vmas(factory):
    import torch
    import vmas

    torch.set_num_threads(1)
    options = {"scenario": "navigation", "num_envs": COPIES, "max_steps": 100}
    env = vmas.make_env(**options)
    actions = [torch.rand(COPIES, 2) * 2 - 1 for _ in env.agents]

    def bare():
        started = time.perf_counter()
        env.reset()
        for _ in range(100):
            env.step(actions)
        return 100 * COPIES / (time.perf_counter() - started)

    ours = {"name": "vmas:make_env", "options": options}
    (one, _), (two, _) = (collectors(factory, ours, "agent_collisions", n) for n in (1, 2))
    rounds = [[bare(), speed(one, COPIES), speed(two, 2 * COPIES)] for _ in range(ROUNDS + 1)]
    print(
        "Bare {:,.0f}, ours on one core {:,.0f} and on two {:,.0f}".format(
            *np.median(rounds[1:], 0)
        )
    )


def guest(factory, python):
    env = {"name": "collecting:Busy", "folder": HERE}
    here, there = (collectors(factory, env | own, "kw", 2) for own in ({}, {"python": python}))
    for name, *plays in zip(("Training", "A check"), here, there, strict=True):
        rounds = [[speed(play, 128) for play in plays] for _ in range(ROUNDS + 1)]
        print(name, "in ours {:,.0f}, in the other {:,.0f}".format(*np.median(rounds[1:], 0)))


if __name__ == "__main__":
    from tailbound.runs.task import TaskFactory

    with TaskFactory.opened(False) as factory:
        {"vmas": vmas, "guest": guest}[sys.argv[1]](factory, *sys.argv[2:])
