"""Read a column of time stamps as evenly spaced standard time, or say which line breaks that."""

import re
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from tailbound.arrays import Array
from tailbound.envs.feeder.options import Options
from tailbound.envs.feeder.sheet import DATE, Sheet, at_line

MINUTE = np.timedelta64(1, "m")
LONGEST_STEP = 60  # minutes
_LONGEST_SPAN = np.timedelta64(367, "D")
# With no timezone given, a skipped or repeated hour is a clock change only if it fits one of these.
_USUAL_ZONES = ("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York")
_STAMP = (
    rf"^(?P<date>{DATE})(?:[ T,]+(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::00(?:\.0+)?)?"
    r" ?(?P<half>[AP]M)? ?(?P<offset>Z|UTC|[-+]\d\d(?::?\d\d)?)?)?\s*$"
)


class Clock(NamedTuple):
    start: np.datetime64  # the first stamp, in standard time
    step: int  # minutes
    ending: bool = False  # whether a stamp closes its interval, as 24:00 shows

    @property
    def opens(self) -> np.datetime64:
        """When the first row's interval begins."""
        return self.start - self.ending * self.step * MINUTE


def read_clock(sheet: Sheet, cells: Any, options: Options) -> Clock:
    pandas, path, lines = sheet.pandas, sheet.path, cells.index
    texts = cells.iloc[:, 0] if cells.shape[1] == 1 else cells.iloc[:, 0] + " " + cells.iloc[:, 1]
    parts = texts.str.extract(_STAMP, flags=re.IGNORECASE)
    hour = parts.hour.astype(float).fillna(0)  # spreadsheets leave out midnight
    hour = hour.where(parts.half.isna(), hour % 12 + 12 * (parts.half.str.upper() == "PM"))
    minutes = (60 * hour + parts.minute.astype(float).fillna(0)).to_numpy(int) * MINUTE

    def stamps(day_first: bool) -> Array:
        days = pandas.to_datetime(parts.date, format="mixed", dayfirst=day_first, errors="coerce")
        return days.to_numpy("M8[m]") + minutes

    # The wrong order of day and month leaps at each midnight.
    orders = _date_orders(parts.date.iloc[0], options.date_order)
    local, *other = sorted(map(stamps, orders), key=_unevenness)
    for line in lines[np.isnat(local)][:1]:
        raise at_line(path, line, f"'{texts[line]}' is not a time such as 2024-01-31 23:45")
    if other and not _unevenness(other[0]) and (other[0] != local).any():
        problem = "may have the day or the month first; set env.options.date_order"
        raise at_line(path, lines[0], f"'{texts.iloc[0]}' {problem}")

    if parts.offset.notna().any():
        for line in lines[parts.offset.isna()][:1]:
            raise at_line(path, line, f"'{texts[line]}' has no UTC offset, as other rows have")
        times = _from_offsets(pandas, local, parts.offset, options.timezone)
    elif options.timezone:
        times = _from_zone(pandas, local, options.timezone)
        for line in lines[np.isnat(times)][:1]:
            problem = f"is skipped by the clock change in {options.timezone}"
            raise at_line(path, line, f"'{texts[line]}' {problem}; leave out env.options.timezone")
    else:
        times = local
        if _unevenness(local):
            zoned = (_from_zone(pandas, local, zone) for zone in _USUAL_ZONES)
            times = min([local, *zoned], key=_unevenness)
    return even_clock(path, lines, times)._replace(ending=bool((hour == 24).any()))


def even_clock(path: Path, lines: Array, times: Array) -> Clock:
    if len(times) < 2:
        raise at_line(path, lines[0], "one row covers no day")
    gaps, step = _gaps(times)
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
    return Clock(times[0], step)


def _date_orders(first: str, given: str | None) -> tuple[bool, ...]:
    """Whether the day may come first."""
    if re.match(r"\d{4}", first):
        return (False,)
    if given:
        return (given == "day_first",)
    return (True,) if "." in first else (True, False)


def _gaps(times: Array) -> tuple[Array, int]:
    """The minutes between rows, and the most common of them."""
    gaps = np.diff(times).astype(int)
    values, counts = np.unique(gaps, return_counts=True)
    return gaps, int(values[counts.argmax()]) if gaps.size else 0


def _unevenness(times: Array) -> float:
    gaps, step = _gaps(times)
    return np.inf if np.isnat(times).any() else float((gaps != step).sum())


def _from_zone(pandas: Any, local: Array, zone: str) -> Array:
    """Of an hour that the clock repeats, the first pass is summer time."""
    index = pandas.DatetimeIndex(local)
    zoned = index.tz_localize(ZoneInfo(zone), ambiguous=~index.duplicated(), nonexistent="NaT")
    return _standard(pandas, zoned.tz_convert(None).to_numpy("M8[m]"), zone)


def _from_offsets(pandas: Any, local: Array, offsets: Any, zone: str | None) -> Array:
    ahead = {
        text: pandas.Timestamp(f"2001-01-01 00:00:00 {text.upper()}").utcoffset()
        for text in offsets.unique()
    }
    shifts = offsets.map(ahead).to_numpy("m8[m]")
    return _standard(pandas, local - shifts, zone) if zone else local - shifts + shifts.min()


def _standard(pandas: Any, utc: Array, zone: str) -> Array:
    year = utc[~np.isnat(utc)].astype("M8[Y]").astype(int)[:1].sum() + 1970
    winter = min(pandas.Timestamp(year, m, 1, tz=ZoneInfo(zone)).utcoffset() for m in (1, 7))
    return utc + np.timedelta64(winter).astype("m8[m]")
