"""What training and checking ask of a simulator, whichever way its episodes are played."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from tailbound.core.arrays import Array
from tailbound.core.signals import SignalInfo
from tailbound.envs.python.signals import Tally
from tailbound.envs.spec import EnvSpec
from tailbound.rollout.actors import Actor
from tailbound.rollout.history import History
from tailbound.rollout.trajectories import Outcomes, Pullback, Segmenting, Segments, Trajectories


class Stream(IntEnum):
    """Each use has random episodes of its own. Check number k takes `CHECK + k`."""

    TRAIN = 0
    SELECT = 1
    STUDY = 2  # for margins and comparisons, which give no verdict
    CHECK = 3
    CONFIRMATION = 2**30  # of a sweep's best run, numbered likewise
    DEMONSTRATION = 2**31
    PILOT = 2**31 + 1  # to see how long episodes are
    DELAYS = 2**31 + 2  # and the next


class Episodes(NamedTuple):
    """Which episodes to play: `size` in a row from a seed's stream."""

    seed: int
    stream: int
    size: int
    during: str  # for an error's message, as in "in the check"
    first: int = 0  # the number of the first of them


type Player = Callable[[Actor, Episodes], Iterator[Outcomes]]  # in chunks, on NumPy


class Speeds(NamedTuple):
    """In steps a second."""

    training: float
    checking: float


class Split(NamedTuple):
    """Recorded scenarios, of which training leaves some out."""

    training: Collector
    held_out: Collector | None  # None where all that is left out is the check's
    share: float  # of the scenarios, that `held_out` plays
    noise: float  # how far the check's mean may be from training's by chance, in std. deviations
    recorded: Collector | None = None  # all the scenarios as they are, if `training` perturbs them


class Description(NamedTuple):
    """What a collector knows of its simulator before it plays."""

    seeding: str
    notes: Sequence[str]
    steps_a_second: float | None = None  # of the bare simulator


class Collector(ABC):
    env_spec: EnvSpec
    signals: Mapping[str, SignalInfo]  # those that are recorded
    segment_workers = 0  # how many can play segments at once, if any can

    @property
    def speeds(self) -> Speeds | None:
        """None where the simulator is too fast to decide a budget."""
        return None

    @abstractmethod
    def player(self, like: Actor, episodes: int) -> Player:
        """For actors of the same shapes as `like`, and about so many episodes at a time."""

    @abstractmethod
    def demonstrate(self, actor: Actor, episodes: Episodes) -> Sequence[Trajectories]:
        """Episodes with their decisions, on NumPy, to imitate."""

    def usual_length(self, actor: Actor, seed: int) -> int:
        """Of this actor's episodes."""
        return self.env_spec.length

    def affordable(self, actor: Actor, episodes: int) -> int:
        """Fewer episodes, if this actor is much slower here than a policy."""
        return episodes

    @abstractmethod
    def at_random(self, which: Episodes, tally: Tally) -> Iterator[Outcomes]:
        """Episodes of random play. `tally` is shown every signal of theirs."""

    @abstractmethod
    def begin(self, history: History, holdout: float) -> History:
        """A new run's history, with what is known of the simulator's scenarios."""

    def follow(self, history: History) -> None:  # noqa: B027 - optional
        """Play only what the history does not hold out, and add to it what is played."""

    @abstractmethod
    def split(self, judged: EnvSpec | None) -> Split | None:
        """`judged` is the check's simulator, if that is another one."""

    @abstractmethod
    def describe(self) -> Description: ...


class TraceableCollector(Collector):
    """Its rollout can be compiled into one program with whatever uses it."""

    programs: dict[Any, Any]  # those traced so far, which later runs share

    @abstractmethod
    def sample(
        self, actor: Actor, seed: Array, batch: Array, size: int, horizon: int, with_gradient: bool
    ) -> tuple[Trajectories, Pullback | None]:
        """This device's share of a training batch."""


class HostCollector(Collector):
    """Its episodes are played outside any compiled program."""

    @abstractmethod
    def collect(
        self, actor: Actor, seed: int, batch: int, size: int, repeats: int, during: str
    ) -> Sequence[Trajectories]:
        """A training batch on NumPy, in parts that are not yet padded to one length.

        So many neighbouring episodes share the simulator's seed, and differ in the actor's.
        """

    @abstractmethod
    def segments(
        self, actor: Actor, seed: int, batch: int, shape: Segmenting, during: str
    ) -> Callable[[], Sequence[Segments]]:
        """Start to play on where the last call stopped. The function waits for the parts."""
