"""How much memory training needs at its peak, so that it is refused before it is killed.

Sizes are counted in numbers of four bytes. The factors are fitted to measured peaks.
"""

import contextlib
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from tailbound.learn.learner import Learner
from tailbound.learn.stopping import most_windows
from tailbound.policy.encoding import learned_features

_PROGRAM_BYTES = 700_000_000  # Python, JAX and the compiler
_SAVING_COPIES = 3.5  # of whatever is in a checkpoint, while it is written
_FOR_EACH_FEATURE, _FOR_EACH_SLOT = 6, 100  # at each step, where a policy has sets or memory
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


class Shortage(NamedTuple):
    need: str
    setting: str  # that weighs most


def usable_bytes() -> int:
    """The machine's memory, or the container's limit, which psutil does not see."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # With no limit, it holds "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


def shortage(learner: Learner, host_copies: int) -> Shortage | None:
    """`host_copies` of a batch are made on its way from worker processes."""
    env_spec, plan, settings = learner.env_spec, learner.plan, learner.plan.settings
    agents, teams = len(env_spec.agents), env_spec.teams
    record = sum(len(team.agents) * (team.inputs + team.actions.outputs) for team in teams)
    record += agents + sum(len(signal.components) for signal in learner.signals.values())
    own = learner.algorithm.footprint(stored := record + env_spec.state_size)
    step = 3 * record + 2 * env_spec.critic_size + 10 * (agents + learner.lagrangian.size)

    policy = 0
    for team in teams:
        learned, first = (
            learned_features(team, settings.hidden, settings.memory),
            settings.hidden[0],
        )
        seen = team.plain_inputs + learned
        sizes = pairwise((seen, *settings.hidden, team.actions.outputs))
        copies = len(team.agents) if settings.weights == "separate" else 1
        policy += copies * sum(inputs * outputs for inputs, outputs in sizes)
        policy += copies * settings.memory * first * (seen + first)
        policy += len(team.agents) * (2 * team.plain_inputs + first)
        step += len(team.agents) * (
            _FOR_EACH_FEATURE * learned + _FOR_EACH_SLOT * team.slots * len(team.sets)
        )
    for_batch = plan.batch * plan.rows(env_spec) * (step + own.per_step + host_copies * stored)
    windows = most_windows(plan)  # Each keeps its policy.
    for_weights = _SAVING_COPIES * windows * policy + (9 + 5 * plan.devices) * (
        policy + own.weights
    )

    peak, usable = _PROGRAM_BYTES + 4 * (for_batch + for_weights), usable_bytes()
    if peak <= usable:
        return None
    need = f"about {peak / 1e9:,.1f} GB, and this machine has {usable / 1e9:,.1f}"
    if for_batch >= for_weights:
        return Shortage(
            need, "train.batch_steps" if plan.segments else "train.batch_episodes or env.horizon"
        )
    wide = env_spec.critic_size + sum(team.inputs for team in teams) > sum(settings.hidden)
    return Shortage(need, "train.hidden" + " or the size of the observations" * wide)
