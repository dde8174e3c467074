"""The 365 days of the year, each named MM-DD, and which are training and test days."""

import re
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from itertools import chain, takewhile

from tailbound.core.errors import InputError

YEAR = 365
STEPS = 96  # in a day
DT = 24 / STEPS  # hours in a step
DAY_NAMES = tuple(f"{date(2001, 1, 1) + timedelta(day):%m-%d}" for day in range(YEAR))
WINTER = ("01-01..03-31", "11-01..12-31")

_DAY = r"\s*(?:\d{4}-)?(\d\d-\d\d)\s*"


def time_of_day(hour: float) -> str:
    return "{:02}:{:02}".format(*divmod(round(60 * hour) % 1440, 60))


def is_day(name: str) -> bool:
    return bool((found := re.fullmatch(_DAY, name)) and found[1] in DAY_NAMES)


def parse_days(entries: Iterable[str]) -> list[int]:
    """Days of the year from `MM-DD` and `MM-DD..MM-DD`. A span may cross the new year."""
    days: set[int] = set()
    for entry in entries:
        found = re.fullmatch(rf"{_DAY}(?:\.\.{_DAY})?", entry)
        ends = [found[1], found[2] or found[1]] if found else []
        if not found or not set(ends) <= set(DAY_NAMES):
            raise ValueError(
                f"'{entry}' is not a day such as '01-31' or a span such as '11-01..03-31' "
                "(the calendar has no 29 February)."
            )
        first, last = map(DAY_NAMES.index, ends)
        days.update((first + step) % YEAR for step in range((last - first) % YEAR + 1))
    return sorted(days)


def spans(days: Sequence[int], most: int = 6) -> str:
    """Sorted days in the form that `parse_days` reads, cut short after `most` spans."""
    present = set(days)
    firsts = [day for day in days if day - 1 not in present]
    lasts = [day for day in days if day + 1 not in present]
    names = [
        DAY_NAMES[first] if first == last else f"{DAY_NAMES[first]}..{DAY_NAMES[last]}"
        for first, last in zip(firsts, lasts, strict=True)
    ]
    return ", ".join([*names[:most], "..."] if len(names) > most else names) or "no whole day"


def blocks(days: Iterable[int], length: int) -> list[list[int]]:
    """As many runs of `length` days as fit, with no day in two. One may span New Year."""
    present, found = set(days), list[list[int]]()
    for first in sorted(day for day in present if (day - 1) % YEAR not in present) or [0]:
        run = list(takewhile(present.__contains__, ((first + n) % YEAR for n in range(YEAR))))
        found += [run[start : start + length] for start in range(0, len(run) - length + 1, length)]
    return sorted(found)


def split_days(
    covered: Sequence[int], length: int = 1, **given: Sequence[str] | None
) -> tuple[list[int], list[int], list[int] | None]:
    """The training days, the test days and any listed `days`, from the options of those names.

    Each list has whole episodes of `length` days, one after the other.
    """
    lists = {key: parse_days(entries) for key, entries in given.items() if entries is not None}
    for key, days in lists.items():
        if missing := sorted(set(days) - set(covered)):
            raise InputError(
                f"env.options.{key} names {spans(missing)}, "
                f"but the files together cover {spans(covered)}."
            )
    season = set(lists.get("season", set(parse_days(WINTER)) & set(covered)))
    train, test = lists.get("train_days"), lists.get("test_days")
    if train is None and test is None:
        episodes = blocks(season, length)
        season, test = set(chain(*episodes)), list(chain(*episodes[1::3]))
    test = sorted(season - set(train or ())) if test is None else test
    train = sorted(season - set(test)) if train is None else train
    if both := sorted(set(train) & set(test)):
        raise InputError(f"env.options.train_days and test_days both name {spans(both)}.")

    def whole(days: list[int]) -> list[int]:
        return list(chain(*blocks(days, length)))

    return whole(train), whole(test), whole(lists["days"]) if "days" in lists else None
