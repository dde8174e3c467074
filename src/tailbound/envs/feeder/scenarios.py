"""The recorded episodes that a task draws from, and what a verdict on them covers."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tailbound.core.errors import InputError
from tailbound.envs.feeder.days import DAY_NAMES, parse_days, spans, split_days
from tailbound.envs.feeder.options import DAY_SETS, FeederOptions
from tailbound.envs.feeder.profiles import Profiles
from tailbound.envs.feeder.traces import DailyLoads


class Scenarios(NamedTuple):
    """Episodes of `length` days in a row, of which no two share a day."""

    days: Sequence[int]  # of the year, episode after episode
    length: int
    kind: str  # for the scope, such as "test "
    span: str  # that they were taken from
    loads: DailyLoads

    @classmethod
    def chosen(cls, options: FeederOptions, profiles: Profiles) -> Scenarios:
        name, length, loads = options.days[0], options.episode_days, profiles.daily_loads
        train, test, listed = split_days(
            profiles.covered,
            length,
            days=None if name in DAY_SETS else options.days,
            season=options.season,
            train_days=options.train_days,
            test_days=options.test_days,
        )
        both = sorted(train + test)
        if listed is not None:
            days, kind, span = listed, "chosen ", spans(sorted(listed))
        else:
            days = {"train": train, "test": test, "all": train + test}[name]
            kind = {"train": "training ", "test": "test ", "all": ""}[name]
            span = f"of {spans(both)}"
        if not days:
            raise InputError(
                f"env.options.days: there are no {kind}{_noun(length)}s; the files together cover "
                f"{spans(profiles.covered)}, so set season, train_days or test_days."
            )
        found = cls(days, length, kind, span, loads)._sorted()
        return found._apart_from(test) if name == "train" and not options.train_days else found

    @property
    def episodes(self) -> list[list[int]]:
        return np.reshape(self.days, (-1, self.length)).tolist()

    @property
    def names(self) -> tuple[str, ...]:
        ends = ((DAY_NAMES[days[0]], DAY_NAMES[days[-1]]) for days in self.episodes)
        return tuple("..".join(dict.fromkeys(pair)) for pair in ends)

    def split(self) -> tuple[Scenarios, Scenarios]:
        """Three of every four episodes, and the fourth."""
        episodes = self.episodes
        if len(episodes) < 2:
            raise InputError(
                f"env.options.days: one {_noun(self.length)} is too few to hold any out."
            )
        held = self._only(episodes[min(2, len(episodes) - 1) :: 4])
        kept = self._only([days for days in episodes if days[0] not in held.days])
        return kept._apart_from(held.days), held

    def seen(self, trained: Collection[str]) -> set[str]:
        """The episodes that share a day with those of these names, however long those were."""
        known = _days_named(trained)
        pairs = zip(self.names, self.episodes, strict=True)
        return {name for name, days in pairs if known.intersection(days)}

    @property
    def scope(self) -> str:
        count = len(self.episodes)
        noun = _noun(self.length) + "s" * (count > 1)
        return f"The verdict covers the {count} {self.kind}{noun} {self.span}, and no others."

    def scope_after(self, trained: Collection[str]) -> str:
        known, plain = sorted(_days_named(trained)), self._replace(kind="").scope
        seen = np.isin(self.days, known)
        loads_seen = (self.loads.overlaps(self.days, known) & ~seen).sum()
        if not seen.any() and not loads_seen:
            return plain if self.kind == "training " else self.scope
        them = "them" if self.length == 1 else "their days"
        share = f"{seen.sum() or 'none'} of {them}"
        if seen.all():
            share = f"all {share}" if len(seen) > 1 else "it"
        elif loads_seen:
            loads = f"some of the base loads of {loads_seen}"
            share += f", and {loads} more" if seen.any() else f", but {loads}"
        return f"{plain} Training saw {share}."

    def _only(self, episodes: Sequence[Sequence[int]]) -> Scenarios:
        return self._replace(days=[day for days in episodes for day in days])

    def _sorted(self) -> Scenarios:
        return self._only(sorted(self.episodes))

    def _apart_from(self, others: Sequence[int]) -> Scenarios:
        """Less the episodes that copy loads of the `others`, unless that would leave none."""
        rest = set(self.loads.without_copies(self.days, others))
        return self._only([days for days in self.episodes if rest >= set(days)] or self.episodes)


def _noun(length: int) -> str:
    return {1: "day", 7: "week"}.get(length, f"{length}-day episode")


def _days_named(names: Collection[str]) -> set[int]:
    """A run may have started from one on another simulator, whose scenarios are no days."""
    return set(parse_days(name for name in names if set(name.split("..")) <= set(DAY_NAMES)))
