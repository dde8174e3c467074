"""Read a column of time stamps as evenly spaced standard time, or say which line breaks that."""

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from tailbound.core.arrays import Float, NDArray
from tailbound.core.errors import InputError
from tailbound.envs.feeder.labels import tokenised
from tailbound.envs.feeder.options import FeederOptions
from tailbound.envs.feeder.sheet import DATE, Lines, Sheet, at_line
from tailbound.envs.feeder.zones import AS_WRITTEN, StandardTimes, Times, from_zone, standard_times

MINUTE = np.timedelta64(1, "m")
LONGEST_STEP = 60  # minutes
_LONGEST_SPAN = np.timedelta64(367, "D")
# With no timezone given, a skipped or repeated hour is a clock change only if it fits one of these.
_USUAL_ZONES = ("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York")
_SUMMER = ("03-08", "11-07")  # the longest that summer time lasts in those zones
_STAMP = (
    rf"^(?P<date>{DATE})(?:[ T,]+(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::00(?:\.0+)?)?"
    r" ?(?P<half>[AP]M)? ?(?P<offset>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?\s*$"
)
_STAMP_WORDS = {
    "start": r"\b(start|begin)|\b(from|von|ab)($| \()",
    "end": r"\bend(s|ing|ed|time|date|e|zeit\w*)?\b|\b(until|to|bis|he)($| \()",
}
_MEANINGS = {
    "start": "open their interval",
    "end": "close their interval",
    "instant": "are instants",
}


class TimeAxis(NamedTuple):
    start: np.datetime64  # the first stamp, in standard time
    step: int  # minutes
    stamps: str = "start"  # or "end" of each row's interval, or "instant"
    zone: str = AS_WRITTEN  # how the stamps became standard time, in words
    zone_stated: bool = False  # by the file or its own option
    offset: int | None = None  # minutes ahead of UTC, if the file states its own

    @property
    def opens(self) -> np.datetime64:
        """When the first row's interval begins."""
        return self.start - (self.stamps == "end") * self.step * MINUTE

    @property
    def to_middle(self) -> float:
        """Minutes from a stamp to the middle of its interval."""
        return self.step * {"start": 0.5, "end": -0.5, "instant": 0}[self.stamps]

    @property
    def in_words(self) -> str:
        return f"The stamps {_MEANINGS[self.stamps]}, and are {self.zone}."

    def hours(self, rows: int) -> Float[NDArray[np.float64], " row"]:
        """The time of day at each stamp."""
        return (_minute_of_day(self.start) + self.step * np.arange(rows)) % 1440 / 60


class TimeSeries(NamedTuple):
    axis: TimeAxis
    values: Float[NDArray[np.float64], "row column"]
    source: str  # the file, its columns and their units, in words


def read_time_axis(
    sheet: Sheet, options: FeederOptions, kind: Literal["load", "weather", "price"]
) -> TimeAxis:
    cells = sheet.cells(sheet.time_columns)
    texts = cells.iloc[:, 0] if cells.shape[1] == 1 else cells.iloc[:, 0] + " " + cells.iloc[:, 1]
    written, parts = _written_times(sheet, texts, options)
    standard = standard_times(sheet, written, parts.offset, options, kind)
    if standard is None:
        standard = StandardTimes(written)
        if _unevenness(written):
            zoned = (from_zone(sheet.pandas, written, zone, zone) for zone in _USUAL_ZONES)
            times = min([written, *zoned], key=_unevenness)
            standard = StandardTimes(times, "moved from local clocks to standard time")
    for line in texts.index[np.isnat(standard.times)][:1]:
        problem = f"'{texts[line]}' is skipped by the clock change"
        remedy = f'if the file has no summer time, set env.options.{kind}_timezone to "standard"'
        raise at_line(sheet.path, line, f"{problem}; {remedy}")
    axis = even_axis(sheet.path, texts.index, standard.times)
    own_zone = getattr(options, f"{kind}_timezone")
    if (standard.times == written).all() and not (options.timezone or own_zone):
        _refuse_summer(sheet, written, kind)
    stamps = getattr(options, f"{kind}_stamps")
    stamps = stamps or _stamp_convention(sheet, axis, written, parts, kind)
    stated = standard.offset is not None or own_zone is not None
    return TimeAxis(axis.start, axis.step, stamps, standard.zone, stated, standard.offset)


def _refuse_summer(sheet: Sheet, written: Times, kind: str) -> None:
    """With no winter in a file, no clock change shows whether it keeps summer time."""
    first, last = (str(time)[:10] for time in written[[0, -1]])
    if first[:4] == last[:4] and _SUMMER[0] <= first[5:] and last[5:] <= _SUMMER[1]:
        raise InputError(
            f"{sheet.path} runs from {first} to {last}, so its stamps may be in summer time; "
            f'set env.options.timezone for local clocks, or {kind}_timezone = "standard".'
        )


def _stamp_convention(sheet: Sheet, axis: TimeAxis, written: Times, parts: Any, kind: str) -> str:
    """Whether the stamps are the start or the end of an interval, or instants."""
    label = tokenised(sheet.time_label)
    said = {meaning for meaning, words in _STAMP_WORDS.items() if re.search(words, label)}
    if (parts.hour == "24").any():
        said.add("end")
    if len(said) == 1:
        return said.pop()
    first, last = _minute_of_day(written[0]), _minute_of_day(written[-1])
    late = first == axis.step and _minute_of_day(axis.start) != 0
    # Hourly stamps from 01:00 to 00:00 stay in doubt: they may be a UTC day in central Europe.
    if late and not said and axis.step < LONGEST_STEP and last == 0:
        return "end"
    midway = kind == "load" and axis.step >= 15 and first % axis.step
    if said or midway or late:
        problem = f"stamps that begin at {str(written[0])[-5:]} may open or close their interval"
        choices = '"start" or "end"' if kind == "load" else '"start", "end" or "instant"'
        remedy = f"set env.options.{kind}_stamps to {choices}"
        raise at_line(sheet.path, parts.index[0], f"{problem}; {remedy}")
    return "instant" if kind == "weather" else "start"


def _minute_of_day(time: np.datetime64) -> int:
    return int(time.astype("M8[m]").astype(int) % 1440)


def _written_times(sheet: Sheet, texts: Any, options: FeederOptions) -> tuple[Times, Any]:
    """The times by the file's own clock, and the parts of each stamp."""
    pandas, path, lines = sheet.pandas, sheet.path, texts.index
    parts = texts.str.extract(_STAMP, flags=re.IGNORECASE)
    hour = parts.hour.astype(float).fillna(0)  # spreadsheets leave out midnight
    hour = hour.where(parts.half.isna(), hour % 12 + 12 * (parts.half.str.upper() == "PM"))
    minutes = (60 * hour + parts.minute.astype(float).fillna(0)).to_numpy(int) * MINUTE

    def stamps(day_first: bool) -> Times:
        days = pandas.to_datetime(parts.date, format="mixed", dayfirst=day_first, errors="coerce")
        return days.to_numpy("M8[m]") + minutes

    # With day and month swapped, the stamps jump at each midnight, so the more even order wins.
    orders = _date_orders(parts.date.iloc[0], options.date_order)
    local, *other = sorted(map(stamps, orders), key=_unevenness)
    for line in lines[np.isnat(local)][:1]:
        raise at_line(path, line, f"'{texts[line]}' is not a time such as 2024-01-31 23:45")
    if other and not _unevenness(other[0]) and (other[0] != local).any():
        problem = "may have the day or the month first; set env.options.date_order"
        raise at_line(path, lines[0], f"'{texts.iloc[0]}' {problem}")
    if parts.hour.isna().all():
        raise at_line(path, lines[0], f"'{texts.iloc[0]}' has no time of day, such as 23:45")
    return local, parts


def even_axis(path: Path, lines: Lines, times: Times) -> TimeAxis:
    if len(times) < 2:
        raise at_line(path, lines[0], "one row covers no day")
    gaps, step = _gaps(times)
    if len(np.unique(times)) < 0.75 * len(times):  # too many repeats for a few faulty rows
        problem = "the times recur, as with a row for each house and time"
        remedy = "give one row for each time, with a column for each house"
        raise at_line(path, lines[1:][gaps * np.sign(step) <= 0][0], f"{problem}; {remedy}")
    if step < 0:
        raise at_line(path, lines[1], "the rows run from newest to oldest; sort them oldest first")
    for place in np.flatnonzero((gaps != step) | (gaps <= 0))[:1]:
        gap = gaps[place]
        if gap <= 0:
            problem = "the time repeats" if gap == 0 else f"the time goes back {-gap} minutes"
        else:
            problem = f"{gap} minutes have passed since the row before, where the step is {step}"
            problem += ", and gaps are never filled"
        if abs(gap - step) == 60:
            problem += "; if the clock changes here, set env.options.timezone"
        raise at_line(path, lines[place + 1], problem)
    if step > LONGEST_STEP:
        raise at_line(path, lines[1], f"a step of {step} minutes is longer than an hour")
    for place in np.flatnonzero(times - times[0] > _LONGEST_SPAN)[:1]:
        raise at_line(path, lines[place], "the rows go on for over a year; keep one year")
    return TimeAxis(times[0], step)


def _date_orders(first: str, given: str | None) -> tuple[bool, ...]:
    """The values of pandas' `dayfirst` that may fit a file with this first date."""
    if re.match(r"\d{4}", first):
        return (False,)
    if given:
        return (given == "day_first",)
    return (True,) if "." in first else (True, False)


def _gaps(times: Times) -> tuple[NDArray[np.int64], int]:
    """The minutes between rows, and the most common of them."""
    gaps = np.diff(times).astype(int)
    values, counts = np.unique(gaps, return_counts=True)
    return gaps, int(values[counts.argmax()]) if gaps.size else 0


def _unevenness(times: Times) -> float:
    gaps, step = _gaps(times)
    return np.inf if np.isnat(times).any() else float((gaps != step).sum())
