"""Every step of an episode that was played again."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.arrays import NDArray
from tailbound.core.signals import SignalInfo
from tailbound.envs.spec import EnvSpec
from tailbound.policy.spaces import by_leaf
from tailbound.rollout.trajectories import Trajectories


class Transcript(NamedTuple):
    seed: int
    steps: list[dict[str, Any]]  # each with a number under each heading that has one
    frames: Sequence[NDArray[Any]]  # RGB, where the simulator renders

    @classmethod
    def of(
        cls,
        seed: int,
        played: Trajectories,
        env_spec: EnvSpec,
        signals: Mapping[str, SignalInfo],
        frames: Sequence[NDArray[Any]] = (),
    ) -> Transcript:
        """From one episode. The headings are those of a log, so that it can be judged again."""
        outcomes, columns = played.outcomes, {}

        def add(name: str, values: Any, known: Any, labels: Sequence[str] | None = None) -> None:
            flat = np.reshape(values, (len(values), -1))
            shown = np.broadcast_to(np.reshape(known, (len(values), -1)), flat.shape)
            for index, label in enumerate(labels or range(flat.shape[1])):
                heading = f"{name}.{label}" if flat.shape[1] > 1 else name
                columns[heading] = flat[:, index], shown[:, index]

        for name, signal in outcomes.signals.items():
            add(name, signal.values, signal.reported, signals[name].components)
        add("reward", outcomes.rewards, outcomes.acting, env_spec.agents)
        for team, decisions in zip(env_spec.teams, played.teams, strict=True):
            for slot, agent in enumerate(team.agents):
                acting = outcomes.acting[:, env_spec.agents.index(agent)]
                for path, leaf, raw in by_leaf(team.actions, decisions.raw_actions[:, slot]):
                    add(".".join(map(str, ["action", agent, *path])), leaf.actions(raw), acting)
                add(f"observation.{agent}", decisions.observations[:, slot], acting)
        steps = [
            {"episode": str(seed), "step": step}
            | {name: own[step].item() for name, (own, known) in columns.items() if known[step]}
            for step in range(int(outcomes.running.sum()))
        ]
        return cls(seed, steps, frames)
