"""The primal update: what an algorithm adds to the shared Lagrangian, selection and check."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tailbound.core.arrays import Array
from tailbound.envs.spec import EnvSpec
from tailbound.learn.algorithms.batch import Batch
from tailbound.learn.lagrangian.lagrangian import Lagrangian
from tailbound.learn.plan import Defaults, Plan
from tailbound.learn.settings import TrainSettings
from tailbound.policy.networks import Network
from tailbound.policy.observations import TeamSpec
from tailbound.rollout.trajectories import Trajectories

type Networks = tuple[Network, ...]  # one for each team
type Update = tuple[Networks, Any, Mapping[str, Array]]


class Footprint(NamedTuple):
    """The memory that an algorithm takes besides the policies and the batch, in numbers."""

    per_step: float = 0  # of a batch
    weights: int = 0


@dataclass(frozen=True)
class Algorithm(ABC):
    """`update` is traced once by JAX, so it must be a pure function of its arguments."""

    env_spec: EnvSpec
    plan: Plan
    lagrangian: Lagrangian

    defaults: ClassVar[Defaults] = Defaults()
    segment_defaults: ClassVar[Defaults | None] = None  # if it can learn from segments
    bootstraps: ClassVar[bool] = False  # whether it discounts by default, also in whole episodes
    metrics: ClassVar[tuple[str, ...]] = ()  # the keys of the info, which go into metrics.csv
    data_parallel: ClassVar[bool] = False  # whether `update` averages over the devices itself
    pairs: ClassVar[bool] = False  # whether it gains from episodes that share their scenario
    needs_gradient: ClassVar[bool] = False  # of the simulator, as `Batch.pullback`
    recurrent: ClassVar[bool] = False  # whether it can train a policy with memory
    pools: ClassVar[bool] = False  # whether its critic can pool over the agents
    fixed_batch: ClassVar[bool] = False  # whether the size of a batch is built into its state

    @classmethod
    def refusal(cls, settings: TrainSettings, team: TeamSpec) -> str | None:
        """Why it cannot train this team with these settings, as the end of a sentence."""
        if (
            cls.defaults.most_epochs == 1
            and (settings.epochs or 1) * (settings.minibatches or 1) > 1
        ):
            return "takes one step for each batch"
        return None

    @abstractmethod
    def init(self, rng: np.random.Generator, networks: Networks, example: Trajectories) -> Any:
        """Its first state, as a tree of arrays. `example` has the shapes of one step."""

    @abstractmethod
    def update(self, networks: Networks, state: Any, batch: Batch) -> Update:
        """The improved networks, its next state, and a number for each of its `metrics`."""

    def footprint(self, stored_per_step: int) -> Footprint:
        """Given how many numbers one step of a trajectory holds."""
        return Footprint()

    def vitals(self, state: Any) -> Mapping[str, Any]:
        """Parts of its state that must stay finite, by what a message should call them."""
        return {}
