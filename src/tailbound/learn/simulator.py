"""What training and checking ask of a simulator, whether it is compiled or runs in workers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, Protocol

from tailbound.arrays import Array
from tailbound.envs.layout import Layout
from tailbound.learn.episodes import Outcomes
from tailbound.learn.learner import Learner
from tailbound.learn.state import State, Stretch
from tailbound.policy.network import Network
from tailbound.risk.constraints import SignalInfo
from tailbound.simulators.episode import Function


class Purpose(IntEnum):
    """Each has its own stream of episodes. Check number k uses `CHECK + k`."""

    TRAIN = 0
    SELECT = 1
    STUDY = 2  # for margins and comparisons, which give no verdict
    CHECK = 3


class Evaluator(Protocol):
    def __call__(
        self, actors: Sequence[Network] | None, seed: int, purpose: int, episodes: int, during: str
    ) -> Iterator[Outcomes]:
        """Exactly `episodes` finished episodes, a chunk at a time, on NumPy."""


class Trainer(ABC):
    learner: Learner

    @abstractmethod
    def advance(self, state: State, pace: Array, steps: int, during: str) -> tuple[State, Stretch]:
        """Train on at least one batch, and on no more once `steps` are taken."""


class Simulator(ABC):
    layout: Layout
    signals: Mapping[str, SignalInfo]  # those that a limit watches
    devices: Sequence[Any]
    speeds: tuple[float, float] | None = None  # steps a second in training and check, if slow

    @abstractmethod
    def evaluator(self, actors: Sequence[Network], episodes: int) -> Evaluator:
        """For about `episodes` at a time."""

    @abstractmethod
    def controlled(self, controller: Function, episodes: int) -> Evaluator:
        """An evaluator that takes no actors, and asks the controller."""

    @abstractmethod
    def at_random(self, episodes: int) -> Evaluator:
        """An evaluator that takes no actors, and records every signal that it can."""

    @abstractmethod
    def trainer(self, learner: Learner, state: State) -> Trainer: ...
