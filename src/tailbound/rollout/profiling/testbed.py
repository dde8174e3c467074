"""In a worker: the surveyed simulator, on which trials of a limited length are run."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from tailbound.core.errors import RunError
from tailbound.envs.python.episode import Episode
from tailbound.rollout.profiling.survey import FIRST_SEED, Surveyed
from tailbound.rollout.scenarios.probing import Trace
from tailbound.rollout.scenarios.rounds import BatchProber
from tailbound.rollout.scenarios.sampling import EpisodeSampler

BRIEF = 0.1  # seconds for a trial of a fast simulator
LONG = 10.0  # and the most for a slow one, past the one episode that it needs
_FURTHEST = 1e6  # episodes that counters are wound on by
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples fill an interval evenly, however few are taken.


def rounds(fewest: int, brief: float = BRIEF, longest: float = LONG) -> Iterator[int]:
    """Count for a brief while, and on to `fewest` unless that takes too long."""
    started = time.perf_counter()
    for done in count():
        spent = time.perf_counter() - started
        if done and spent > (brief if done >= fewest else longest):
            return
        yield done


class Testbed:
    def __init__(self, surveyed: Surveyed, watched: Sequence[str]) -> None:
        self.survey, self.factory, simulator, self.counters = surveyed
        self.sampler = EpisodeSampler(self.factory, self.survey.roster, simulator)
        self.prober = self.sampler.prober(watched)
        self.batch_prober = BatchProber(self.sampler.agent_specs, watched)

    def replay(self) -> Trace:
        """The survey's first episode."""
        return self.prober.trace(Episode(self.sampler.simulator, FIRST_SEED), FIRST_SEED)

    def wound_on(self, play: Callable[[], Trace], patience: float, stride: int = 1) -> list[Trace]:
        """What `play` gives near and far in the future, by multiples of `stride` episodes."""
        later = []
        root = self.sampler.simulator.adapter.given, self.factory.signals
        with self.counters.winding(root) as wind:
            for done in rounds(3, 3 * BRIEF, patience) if wind else ():
                assert wind is not None
                wind(stride * math.ceil(_FURTHEST ** ((done + 1) * _GOLDEN % 1) / stride))
                with contextlib.suppress(RunError):  # It may have run off the end of its data.
                    later.append(play())
        return later
