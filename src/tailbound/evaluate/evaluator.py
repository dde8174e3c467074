"""From an actor to a verdict on each limit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tailbound.evaluate.judging import Evaluation, as_measured, judge_all, worth_going_on
from tailbound.evaluate.measurement import Measurement, Meter, measure
from tailbound.evaluate.premises import Findings
from tailbound.evaluate.transcripts import Transcript
from tailbound.risk.blame import MOST_NAMED
from tailbound.risk.constraints import Constraint
from tailbound.risk.sizing import Look
from tailbound.rollout.actors import Actor, PolicyActor
from tailbound.rollout.collector import Collector, Episodes, Player
from tailbound.rollout.history import History
from tailbound.rollout.trajectories import Outcomes

_VISITS = 3  # to each recorded scenario, on average, before a check may stop early


class Check(NamedTuple):
    actor: Actor
    player: Player
    episodes: Episodes  # its size is the usual one
    looks: Sequence[Look]  # at which it may stop
    error: float  # that all its looks share
    history: History | None  # of the run, if there is one
    judge_whole: bool  # whether the user says that the recorded scenarios are all that matter
    on_progress: Callable[[int, int], None]  # told how many episodes are done, and of how many
    named: int = MOST_NAMED  # of each limit's worst episodes

    @property
    def trained(self) -> History | None:
        """A controller learned nothing from the run's scenarios."""
        return self.history if isinstance(self.actor, PolicyActor) else None


@dataclass(frozen=True)
class Evaluator(ABC):
    """Judges actors on one simulator. Each collector has its own way to earn the premises."""

    collector: Collector
    constraints: tuple[Constraint, ...]
    options: Mapping[str, Any]  # of the simulator, as they come back from a JSON file

    @abstractmethod
    def _foresee(self, found: Findings) -> None:
        """Add what is known before any episode."""

    @abstractmethod
    def _examine(self, check: Check, found: Findings) -> Measurement:
        """Play the check on scenarios that training never saw, and add what that shows."""

    @abstractmethod
    def _play_again(self, check: Check, number: int) -> Outcomes:
        """One of the check's episodes."""

    @abstractmethod
    def transcribe(self, check: Check, seeds: Sequence[int]) -> Iterator[Transcript]:
        """Every step of the episodes that a report knows by these seeds."""

    def check(self, check: Check, number: int) -> Evaluation:
        """`number` counts the run's checks."""
        found = self._known(check.history)
        measured = self._examine(check, found)
        share = next(look.share for look in check.looks if look.episodes == measured.episodes)
        evaluation = judge_all(self.constraints, measured, found, share * check.error, number)
        return evaluation._replace(episode=partial(self._play_again, check))

    def study(
        self, chunks: Iterable[Outcomes], error: float, history: History | None = None
    ) -> Evaluation:
        """For a comparison, on episodes whose premises are not tested again."""
        measured = measure(self.constraints, chunks)
        return judge_all(self.constraints, measured, self._known(history), error, 1)

    def forewarnings(self) -> Iterator[str]:
        """Why a limit cannot be met, however well training goes."""
        found = self._known(None)
        for constraint in self.constraints:
            doubt = found.premises(constraint).doubt
            if not (doubt or constraint.bounded):
                doubt = (
                    f"{constraint.limit.events[0].signal} has no range, so a rare spike could hide "
                    "from any check; add range = [low, high] to the limit, now or once the check "
                    "has said how wide it may be"
                )
            if doubt:
                yield f"'{constraint.name}' will be undecided at best: {doubt}."

    def as_measured(self, longest: int) -> list[Constraint]:
        return as_measured(self.constraints, max(self.collector.env_spec.longest or 0, longest))

    def _known(self, history: History | None) -> Findings:
        history, env = history or History(), self.collector.env_spec
        found = Findings(history.longest, history.cut, env.horizon, env.longest, env.scope)
        found.names = found.names._replace(clock=env.clock)
        self._foresee(found)
        return found

    def _measure(
        self,
        check: Check,
        found: Findings,
        play: Callable[[int, int], Iterable[Outcomes]],
        scenarios: int | None,
    ) -> Measurement:
        """Up to the first look that settles it. `play` gives the episodes between two numbers."""
        meter, usual = Meter(self.constraints, check.named), check.episodes.size
        for look in check.looks:
            if look.episodes < min(_VISITS * (scenarios or 0), usual):
                continue
            for chunk in play(meter.episodes, look.episodes):
                meter.add(chunk)
                check.on_progress(meter.episodes, max(look.episodes, usual))
            if look is check.looks[-1]:
                break
            left = check.looks[-1].episodes if look.episodes >= usual else None
            if not worth_going_on(
                self.constraints, meter.read(), found, look.share * check.error, left
            ):
                break
        return meter.read()
