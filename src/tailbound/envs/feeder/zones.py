"""Move a file's times to the houses' standard time, or say why their zone is in doubt."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from tailbound.core.arrays import NDArray
from tailbound.envs.feeder.file_options import STANDARD
from tailbound.envs.feeder.options import FeederOptions
from tailbound.envs.feeder.sheet import Sheet, at_line

AS_WRITTEN = "taken as the houses' standard time"
_NAMED_OFFSET = r"(?:utc(?!h|om)|(?<!m)gmt)(?: ?([-+])(\d\d?)(?::?(\d\d))?)?"
_LOCAL = r"local|bst"  # as in "Local time (from UTC)" or "GMT/BST"


type Times = Annotated[NDArray[np.datetime64], " time"]


class StandardTimes(NamedTuple):
    times: Times
    zone: str = AS_WRITTEN  # how they were converted, in words
    offset: int | None = None  # minutes ahead of UTC, if the file states its own


def standard_times(
    sheet: Sheet, written: Times, offsets: Any, options: FeederOptions, kind: str
) -> StandardTimes | None:
    """None if neither the file nor an option names a zone. `offsets` are the stamps' own texts."""
    option, home = f"{kind}_timezone", options.timezone
    own = getattr(options, option)

    if (shifts := _stated_shifts(sheet, offsets)) is not None:
        in_utc = not shifts.astype(int).any()
        if own and not (in_utc and own == "UTC"):
            raise sheet.error(f"the stamps state their own zone; leave out env.options.{option}")
        if home:
            utc = written - shifts
            ahead = standard_offset(home, utc[0].item().year)
            zone = f"moved from {'UTC' if in_utc else 'their offsets'} to standard time in {home}"
            return StandardTimes(utc + ahead, zone, int(ahead.astype(int)))
        if in_utc:
            raise sheet.error(
                "the stamps are in UTC, and the tariff follows the houses' clocks; "
                'set env.options.timezone to their zone, such as "Europe/London"'
            )
        ahead = shifts.min()
        minutes = int(ahead.astype(int))
        zone = f"{AS_WRITTEN}, UTC{minutes / 60:+g}"
        return StandardTimes(written - shifts + ahead, zone, minutes)

    # A title's own time, such as that of the export, says nothing of the rows.
    title = re.sub(r"\d:\d\d(:\d\d)? ?(UTC|GMT)", "", sheet.title)
    if not own and re.search(_NAMED_OFFSET, f"{title} {sheet.time_label}".lower()):
        raise sheet.error(
            "the title or the header mentions UTC or GMT; set env.options.timezone to the "
            f'houses\' zone and {option} to that of the stamps, such as "UTC" or "{STANDARD}"'
        )
    if own == STANDARD:
        return StandardTimes(written)
    if not home:
        return None
    zone = f"moved from the clocks of {own or home} to standard time{f' in {home}' * bool(own)}"
    return StandardTimes(from_zone(sheet.pandas, written, own or home, home), zone)


def from_zone(pandas: Any, written: Times, zone: str, home: str) -> Times:
    """From the clocks of `zone` to standard time in `home`. A skipped hour becomes NaT."""
    index = pandas.DatetimeIndex(written)
    # The first pass through a repeated hour is summer time.
    zoned = index.tz_localize(ZoneInfo(zone), ambiguous=~index.duplicated(), nonexistent="NaT")
    return zoned.tz_convert(None).to_numpy("M8[m]") + standard_offset(home, written[0].item().year)


def standard_offset(zone: str, year: int) -> np.timedelta64:
    offsets = (datetime(year, month, 1, tzinfo=ZoneInfo(zone)).utcoffset() for month in (1, 7))
    return np.timedelta64(min(offset or timedelta() for offset in offsets)).astype("m8[m]")


def _stated_shifts(sheet: Sheet, offsets: Any) -> NDArray[np.timedelta64] | None:
    """Each row's UTC offset: by its stamp, by the header, or by a column for the zone."""
    if offsets.isna().all():
        named = re.search(_NAMED_OFFSET, label := sheet.time_label.lower())
        if named and (named[1] or not re.search(_LOCAL, label)):
            return np.full(len(offsets), _shift(named))
        cells = sheet.first_row.items()
        zones = [column for column, text in cells if re.fullmatch(_NAMED_OFFSET, text.lower())]
        if not zones:
            return None
        offsets = sheet.cells(zones[:1]).iloc[:, 0]
    texts = offsets.fillna("").str.lower().str.replace(r"^(?=[-+])|^z$", "utc", regex=True)
    found = {text: re.fullmatch(_NAMED_OFFSET, text) for text in texts.unique()}
    shifts = texts.map({text: _shift(named) for text, named in found.items() if named})
    for line in shifts.index[shifts.isna()][:1]:
        raise at_line(sheet.path, line, "the time has no UTC offset, as other rows have")
    return shifts.to_numpy("m8[m]")


def _shift(named: re.Match[str]) -> np.timedelta64:
    sign, hours, minutes = named.groups("0")
    return np.timedelta64((60 * int(hours) + int(minutes)) * (-1 if sign == "-" else 1), "m")
