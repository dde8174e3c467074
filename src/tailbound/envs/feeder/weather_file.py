"""Read the user's weather, and refuse it if its units or its clock are in doubt."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from tailbound.core.errors import InputError, import_extra
from tailbound.core.files import read_text
from tailbound.envs.feeder import labels
from tailbound.envs.feeder.days import time_of_day
from tailbound.envs.feeder.file_options import STANDARD
from tailbound.envs.feeder.options import FeederOptions
from tailbound.envs.feeder.sheet import Lines, Sheet, at_line, column_key, require_within
from tailbound.envs.feeder.stamps import MINUTE, TimeAxis, TimeSeries, even_axis, read_time_axis
from tailbound.envs.feeder.zones import standard_offset

_TMY3_COLUMNS = ["Date (MM/DD/YYYY)", "Time (HH:MM)", "Dry-bulb (C)", "GHI (W/m^2)"]
_TMY3_KEYS = set(map(column_key, _TMY3_COLUMNS[:2]))
_EPW_HEADER_LINES = 8
_TEMPERATURES = (-70, 60)  # °C; the formats' marks for a missing value lie outside both ranges
_IRRADIANCES = (-20, 1_600)  # W/m²; sensors read a little under zero at night
_HOTTEST_UNLABELLED = 40  # above this, degrees with no unit may well be Fahrenheit
_DIMMEST_PEAK = 5  # W/m²
_WATTS = {"W/m2": 1, "kW/m2": 1e3}
_JOULES = {"Wh/m2": 3600, "kWh/m2": 3.6e6, "J/m2": 1, "kJ/m2": 1e3, "MJ/m2": 1e6, "J/cm2": 1e4}
_DAYLIGHT = 50  # W/m², a cap in finding noon: higher adds the bias of clouds, lower sensor noise
_NOONS = (11.25, 14.25)  # the hours at which the sun is highest, in nearly every time zone
_EARLIEST_NOON = 10.5  # for a file that states its clock
_NOON_ERROR = 0.45  # hours: over the seasons' own 0.27, yet under a clock that is half an hour off


def read_weather(path: Path, options: FeederOptions) -> TimeSeries:
    """The air temperature in °C and the global horizontal irradiance in W/m²."""
    expected_noon = None
    if path.suffix.lower() == ".epw":
        series, lines, expected_noon = _read_epw(path, options)
    elif _TMY3_KEYS.issubset(map(column_key, (sheet := Sheet(path)).header)):
        series, lines = _read_tmy3(sheet, options)
    else:
        series, lines = _read_plain(sheet, options)
    temperature, irradiance = series.values.T
    require_within(path, lines, temperature, _TEMPERATURES, "°C (see temperature_unit)")
    require_within(path, lines, irradiance, _IRRADIANCES, "W/m² (see irradiance_unit)")
    if 0 < (brightest := irradiance.max()) < _DIMMEST_PEAK:
        raise InputError(
            f"{path}: the irradiance peaks at {brightest:g} W/m²; set env.options.irradiance_unit."
        )
    if options.weather_timezone != STANDARD:
        _require_local_noon(path, series, None if options.weather_timezone else expected_noon)
    return series


def solar_noon(series: TimeSeries) -> float | None:
    """The circular mean of the hours of daylight, or None if the light has no daily cycle."""
    axis, light = series.axis, series.values[:, 1].clip(0, _DAYLIGHT)
    hours, slots = np.unique(axis.hours(len(light)), return_inverse=True)
    mean_light = np.bincount(slots, light) / np.bincount(slots)
    resultant = complex(mean_light @ np.exp(2j * np.pi * (hours + axis.to_middle / 60) / 24))
    noon = np.angle(resultant) * 12 / np.pi % 24
    return noon if abs(resultant) > 0.05 * mean_light.sum() else None


def _require_local_noon(path: Path, series: TimeSeries, expected: float | None) -> None:
    if (noon := solar_noon(series)) is None:
        return
    earliest = _EARLIEST_NOON if series.axis.zone_stated else _NOONS[0]
    if not earliest <= noon <= _NOONS[1]:
        problem = "so its clock seems not to be the houses'"
    elif expected is not None and abs(noon - expected) > _NOON_ERROR:
        problem = f"where its own longitude and time zone give {time_of_day(expected)}"
    else:
        return
    remedy = (
        'weather_timezone to the zone of its stamps, such as "UTC", '
        f'or to "{STANDARD}" if they are right'
    )
    raise InputError(
        f"{path}: the sun is highest at {time_of_day(noon)}, {problem}; set env.options.timezone "
        f"to the houses' zone{f' and {remedy}' if series.axis.offset is None else ''}."
    )


def _read_plain(sheet: Sheet, options: FeederOptions) -> tuple[TimeSeries, Lines]:
    air = sheet.column(options.temperature_column or "temp_air", "temperature_column")
    sun = sheet.column(options.irradiance_column or "ghi", "irradiance_column")
    axis, cells = read_time_axis(sheet, options, "weather"), sheet.cells([air, sun])
    temperature, irradiance = sheet.numbers(cells).T

    def unit(column: int, option: str, known: dict[str, str], implied: bool) -> str:
        stated = labels.units_in(sheet.label(column), known)
        if found := sheet.unit(column, stated, getattr(options, option), option):
            return found
        if implied and not sheet.units.get(column):
            return next(iter(known))
        remedy = f"set env.options.{option} to one of {', '.join(known)}"
        raise sheet.error(f"'{sheet.label(column)}' has no single clear unit; {remedy}")

    # pvlib's column names imply its units, which come first among the known ones.
    air_key, sun_key = column_key(sheet.header[air]), column_key(sheet.header[sun])
    in_celsius = air_key == "tempair" and temperature.max() <= _HOTTEST_UNLABELLED
    degrees = unit(air, "temperature_unit", labels.TEMPERATURE_UNITS, in_celsius)
    power = unit(sun, "irradiance_unit", labels.IRRADIANCE_UNITS, sun_key == "ghi")
    if power in _JOULES and axis.stamps == "instant":
        problem = f"'{sheet.header[sun]}' is a sum over the interval before or after its stamp"
        remedy = 'set env.options.weather_stamps to "end" or "start"'
        raise sheet.error(f"{problem}; {remedy}")

    celsius = {"C": temperature, "F": (temperature - 32) / 1.8, "K": temperature - 273.15}[degrees]
    watts = irradiance * (_WATTS.get(power) or _JOULES[power] / (60 * axis.step))
    source = (
        f"{sheet.path.name}, columns '{sheet.header[air]}' in {'°' * (degrees != 'K')}{degrees} "
        f"and '{sheet.header[sun]}' in {power.replace('2', '²')}, every {axis.step} minutes"
    )
    return TimeSeries(axis, np.stack([celsius, watts], 1), source), cells.index


def _read_tmy3(sheet: Sheet, options: FeederOptions) -> tuple[TimeSeries, Lines]:
    """pvlib reads the stamps of a tidied copy, since spreadsheets re-save these files too."""
    cells = sheet.cells([sheet.column(name) for name in _TMY3_COLUMNS])
    texts = cells.iloc[:, 0] + " " + cells.iloc[:, 1]
    for line in cells.index[~texts.str.fullmatch(r"\d\d?/\d\d?/\d{4} \d\d?:00(:00)?")][:1]:
        raise at_line(sheet.path, line, "a TMY3 row has a date and hour such as 01/31/1988,24:00")
    values = sheet.numbers(cells.iloc[:, 2:])
    stamps = cells.iloc[:, :2].to_csv(header=_TMY3_COLUMNS[:2], index=False)
    table, _ = _by_pvlib("read_tmy3", sheet.path, f"0,,,0,0,0,0\n{stamps}")
    axis = _typical_axis(sheet.path, cells.index, table.index, 0, options)
    return TimeSeries(axis, values, typical_source(sheet.path.name, "TMY3")), cells.index


def _read_epw(path: Path, options: FeederOptions) -> tuple[TimeSeries, Lines, float]:
    """Also the hour of solar noon by the header, which exposes PVGIS's unmarked UTC stamps."""
    text = read_text(path, errors="replace")  # only the place's name is ever outside ASCII
    table, place = _by_pvlib("read_epw", path, text)
    filled = [number for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = np.array(filled[_EPW_HEADER_LINES:])
    values = table[["temp_air", "ghi"]].apply(import_extra("pandas").to_numeric, errors="coerce")
    # pvlib stamps these rows with the start of their hour.
    axis = _typical_axis(path, lines, table.index, 60, options)
    series = TimeSeries(axis, values.to_numpy(float), typical_source(path.name, "EPW"))
    return series, lines, (12 + place["TZ"] - place["longitude"] / 15) % 24


def typical_source(name: str, kind: str) -> str:
    return f"{name}, {kind}'s hourly dry-bulb temperature in °C and global irradiance in W/m²"


def _by_pvlib(reader: str, path: Path, text: str) -> Any:
    read = getattr(import_extra("pvlib.iotools"), reader)
    try:
        return read(io.StringIO(text))
    except Exception as error:  # pandas raises many kinds
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path}: pvlib's {reader} cannot read it: {reason}.") from None


def _typical_axis(
    path: Path, lines: Lines, index: Any, shift: int, options: FeederOptions
) -> TimeAxis:
    """A typical year takes each month from another year, and its stamps close their hours."""
    for option in ("temperature_unit", "irradiance_unit", "weather_stamps"):
        if getattr(options, option):
            raise InputError(f"the format of {path} settles env.options.{option}; leave it out.")
    if len(index) < 2:
        raise InputError(f"{path} has fewer than two rows of weather under its header.")
    year = "2000" if ((index.month == 2) & (index.day == 29)).any() else "2001"
    months = index.month.to_numpy(int) - 1
    months += 12 * np.cumsum(np.diff(months, prepend=0) == -11)
    minutes = ((index.day.to_numpy(int) - 1) * 24 + index.hour.to_numpy(int)) * 60 + shift
    times = (np.datetime64(year, "M") + months).astype("M8[m]") + minutes * MINUTE
    axis = even_axis(path, lines, times)._replace(stamps="end", zone_stated=True)
    own, home = options.weather_timezone, options.timezone
    if own is None or own == STANDARD or home is None:
        return axis
    latest = int(index.year.max())
    start = axis.start + standard_offset(home, latest) - standard_offset(own, latest)
    return axis._replace(start=start, zone=f"moved from {own} to standard time in {home}")
