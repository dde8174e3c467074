"""Read the user's base loads and weather."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tailbound.arrays import Array
from tailbound.envs.feeder.options import Options
from tailbound.envs.feeder.sheet import Sheet, at_line, plain
from tailbound.envs.feeder.stamps import MINUTE, Clock, even_clock, read_clock
from tailbound.errors import InputError, import_extra
from tailbound.files import read_text

_SIMBENCH_HOUSEHOLD = r"h0\w+pload"
_TMY3_COLUMNS = ["Date (MM/DD/YYYY)", "Time (HH:MM)", "Dry-bulb (C)", "GHI (W/m^2)"]
_EPW_HEADER_LINES = 8
_LARGEST_LOAD = 500  # kW
_TEMPERATURES = (-70, 60)  # °C; the formats' marks for a missing value lie outside both ranges
_IRRADIANCES = (-20, 1_600)  # W/m²; sensors read a little under zero at night


class Series(NamedTuple):
    clock: Clock
    values: Array  # [row, column]


def read_loads(path: Path, options: Options) -> tuple[Series, bool]:
    """The mean kW in each interval, and whether they are SimBench's shapes, which have no unit."""
    sheet = Sheet(path)
    columns = sheet.value_columns
    if options.load_columns:
        columns = [sheet.column(name, "load_columns") for name in options.load_columns]
    elif households := [
        c for c in columns if re.fullmatch(_SIMBENCH_HOUSEHOLD, plain(sheet.header[c]))
    ]:
        columns = sorted(households, key=lambda column: plain(sheet.header[column]))
    elif columns and columns[0] < sheet.time_columns[0]:
        problem = f"'{sheet.header[columns[0]]}' stands before the time, so may be no load"
        raise at_line(path, sheet.header_line, f"{problem}; set env.options.load_columns")
    if not columns:
        raise at_line(path, sheet.header_line, "no column of loads has a name")
    names = [sheet.header[column] for column in columns]
    clock, lines, values = _read(sheet, columns, options)

    unit = options.load_unit or _unit_of(columns, sheet)
    values = values * (60 / clock.step if "h" in unit else 1) / (1 if "k" in unit else 1_000)
    shapes = all(plain(name).endswith("pload") for name in names) and not options.load_unit
    scaled = shapes or options.yearly_kwh is not None
    limits = (0, np.inf if scaled else _LARGEST_LOAD)
    for name, column in zip(names, values.T, strict=True):
        _require_within(path, lines, column, limits, f"kW under '{name}' (see load_unit)")
        if scaled and not column.any():
            raise InputError(f"{path}: '{name}' is all zeros, and cannot be scaled to yearly_kwh.")
    return Series(clock, values), shapes


def read_weather(path: Path, options: Options) -> Series:
    """The air temperature in °C and the global horizontal irradiance in W/m²."""
    if path.suffix.lower() == ".epw":
        clock, lines, values = _read_epw(path)
    elif plain(_TMY3_COLUMNS[0]) in map(plain, (sheet := Sheet(path)).header):
        clock, lines, values = _read_tmy3(sheet)
    else:
        columns = [
            sheet.column(options.temperature_column or "temp_air", "temperature_column"),
            sheet.column(options.irradiance_column or "ghi", "irradiance_column"),
        ]
        clock, lines, values = _read(sheet, columns, options)
    _require_within(path, lines, values[:, 0], _TEMPERATURES, "°C")
    _require_within(path, lines, values[:, 1], _IRRADIANCES, "W/m²")
    if 0 < (brightest := values[:, 1].max()) < 2:
        raise InputError(f"{path}: the irradiance peaks at {brightest:g}; give it in W/m².")
    return Series(clock, values)


def _read(sheet: Sheet, columns: list[int], options: Options) -> tuple[Clock, Array, Array]:
    cells, times = sheet.cells([*sheet.time_columns, *columns]), len(sheet.time_columns)
    clock = read_clock(sheet, cells.iloc[:, :times], options)
    return clock, cells.index, sheet.numbers(cells.iloc[:, times:])


def _unit_of(columns: list[int], sheet: Sheet) -> str:
    """The unit that the names end in, as in `house_1_kwh` or `Load (W)`, or else kW."""
    names = (f"{sheet.header[c]} {sheet.units.get(c, '')}".strip().lower() for c in columns)
    found = (re.search(r"(?:^|[ _(\[/])([km]?wh?)[)\]]?$", name) for name in names)
    units = {unit[1] if unit else "kw" for unit in found}
    if len(units) > 1 or units & {"mw", "mwh"}:
        problem = "the columns must all be in kW, W, kWh or Wh; set load_columns or load_unit"
        raise at_line(sheet.path, sheet.header_line, problem)
    return units.pop()


def _read_tmy3(sheet: Sheet) -> tuple[Clock, Array, Array]:
    """pvlib reads the stamps of a tidied copy, since spreadsheets re-save these files too."""
    cells = sheet.cells([sheet.column(name) for name in _TMY3_COLUMNS])
    stamped = (cells.iloc[:, 0] + " " + cells.iloc[:, 1]).str.fullmatch(
        r"\d\d?/\d\d?/\d{4} \d\d?:00(:00)?"
    )
    for line in cells.index[~stamped][:1]:
        raise at_line(sheet.path, line, "a TMY3 row has a date and hour such as 01/31/1988,24:00")
    values = sheet.numbers(cells.iloc[:, 2:])
    stamps = cells.iloc[:, :2].to_csv(header=_TMY3_COLUMNS[:2], index=False)
    table = _by_pvlib("read_tmy3", sheet.path, f"0,,,0,0,0,0\n{stamps}")
    return _typical_clock(sheet.path, cells.index, table.index, 0), cells.index, values


def _read_epw(path: Path) -> tuple[Clock, Array, Array]:
    text = read_text(path, errors="replace")  # only the place's name is ever outside ASCII
    table = _by_pvlib("read_epw", path, text)
    filled = [number for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = np.array(filled[_EPW_HEADER_LINES:])
    values = table[["temp_air", "ghi"]].apply(import_extra("pandas").to_numeric, errors="coerce")
    # pvlib stamps these rows with the start of their hour.
    return _typical_clock(path, lines, table.index, 60), lines, values.to_numpy(float)


def _by_pvlib(reader: str, path: Path, text: str) -> Any:
    read = getattr(import_extra("pvlib.iotools"), reader)
    try:
        return read(io.StringIO(text))[0]
    except Exception as error:  # pandas raises many kinds
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path}: pvlib's {reader} cannot read it: {reason}.") from None


def _typical_clock(path: Path, lines: Array, index: Any, shift: int) -> Clock:
    """A typical year takes each month from another year, and its stamps close their hours."""
    year = "2000" if ((index.month == 2) & (index.day == 29)).any() else "2001"
    months = index.month.to_numpy(int) - 1
    months += 12 * np.cumsum(np.diff(months, prepend=0) == -11)
    minutes = ((index.day.to_numpy(int) - 1) * 24 + index.hour.to_numpy(int)) * 60 + shift
    times = (np.datetime64(year, "M") + months).astype("M8[m]") + minutes * MINUTE
    return even_clock(path, lines, times)._replace(ending=True)


def _require_within(
    path: Path, lines: Array, values: Array, limits: tuple[float, float], unit: str
) -> None:
    for row in np.flatnonzero(~((limits[0] <= values) & (values <= limits[1])))[:1]:
        problem = f"is not between {limits[0]:g} and {limits[1]:g}, and gaps are never filled"
        raise at_line(path, lines[row], f"{values[row]:g} {unit} {problem}")
