"""A year of base loads and weather on the task's calendar, from the package or the user's files."""

from pathlib import Path

import numpy as np

from tailbound.core.arrays import Float, NDArray
from tailbound.core.errors import InputError
from tailbound.envs.feeder.days import DAY_NAMES, DT, STEPS, YEAR, spans, time_of_day
from tailbound.envs.feeder.file_options import is_record
from tailbound.envs.feeder.load_file import read_loads
from tailbound.envs.feeder.network import DATA
from tailbound.envs.feeder.options import FeederOptions
from tailbound.envs.feeder.price_file import read_prices
from tailbound.envs.feeder.stamps import MINUTE, TimeAxis, TimeSeries
from tailbound.envs.feeder.traces import DailyLoads
from tailbound.envs.feeder.weather_file import read_weather, solar_noon, typical_source
from tailbound.envs.feeder.zones import Times

YEARLY_KWH = 4_000
_STEP = 60 * DT  # minutes

type ByStep = Float[NDArray[np.float64], "day step ..."]


class Profiles:
    """`loads` (a column for each profile), `outdoor` and `irradiance`: NaN on uncovered days."""

    def __init__(self, options: FeederOptions, houses: int) -> None:
        self.houses = houses
        self.loads, load_axis, load_source = _loads(options)
        self.daily_loads = DailyLoads(self.loads, houses)
        weather = read_weather(options.weather, options) if options.weather else _greensboro()
        if len({load_axis.offset, weather.axis.offset} - {None}) > 1:
            raise InputError(
                f"the stamps of {options.loads} and {options.weather} have different UTC offsets; "
                "set env.options.timezone to the houses' zone."
            )
        self.outdoor, self.irradiance = _weather(options.weather, weather)
        whole = np.isfinite(self.loads).all((1, 2))
        known, shape = self.loads[whole], (houses, 1)
        self.load_range = np.resize(known.min((0, 1)), shape), np.resize(known.max((0, 1)), shape)
        self.covered = np.flatnonzero(whole & np.isfinite(self.outdoor).all(1)).tolist()
        self.prices, self.export_prices = (_prices(k, options) for k in ("tariff", "export_price"))
        for prices in (self.prices, self.export_prices):
            if prices is not None:
                self.covered = [day for day in self.covered if np.isfinite(prices[day]).all()]
        use = _loads_in_words(known[..., :houses], np.flatnonzero(whole).tolist())
        self.readings = (
            f"Loads: {load_source}. {load_axis.in_words} {use}",
            f"Weather: {weather.source}. {weather.axis.in_words} {_weather_in_words(weather)}",
        )


def _loads(options: FeederOptions) -> tuple[ByStep, TimeAxis, str]:
    if options.loads is None:
        with np.load(DATA / "loads.npz") as stored:
            loads, shapes = stored["loads"].astype(float), True
        axis = TimeAxis(np.datetime64("2001-01-01T00:00"), round(_STEP))
        source = "SimBench's bundled households H0-A, B, C, G and L, as shapes for each 15 minutes"
    else:
        (axis, values, source), shapes = read_loads(options.loads, options)
        # Resampling the cumulative energy conserves it, for longer and for shorter steps alike.
        energy = np.cumsum(np.vstack([0 * values[:1], values]), 0) * axis.step
        days = _whole_days(options.loads, axis, len(values))
        edges = TimeAxis(axis.opens, axis.step)
        before, after = (_interpolated(edges, energy, days, shift) for shift in (0, _STEP))
        loads = _on_calendar(days, (after - before) / _STEP)
    if shapes or options.yearly_kwh is not None:
        loads = loads * (options.yearly_kwh or YEARLY_KWH) / (24 * YEAR * np.nanmean(loads, (0, 1)))
    return loads, axis, source


def _prices(key: str, options: FeederOptions) -> ByStep | None:
    if not is_record(path := getattr(options, key)):
        return None
    axis, values, _ = read_prices(key, options)
    days = _whole_days(path, axis, len(values))
    total, edges = np.cumsum(np.vstack([[0], values]), 0), TimeAxis(axis.opens, axis.step)
    before, after = (_interpolated(edges, total, days, shift) for shift in (0, _STEP))
    return _on_calendar(days, (after - before) * axis.step / _STEP)[..., 0].round(9)


def _greensboro() -> TimeSeries:
    with np.load(DATA / "weather.npz") as stored:
        values = np.stack([stored["temp_air"], stored["ghi"]], 1)
    axis = TimeAxis(np.datetime64("2001-01-01T01:00"), 60, "end")
    return TimeSeries(axis, values, typical_source("the bundled year of Greensboro", "TMY3"))


def _weather(path: Path | None, series: TimeSeries) -> tuple[ByStep, ByStep]:
    """A temperature belongs at its stamp, and a mean irradiance in the middle of its interval."""
    axis, values, _ = series
    days = _whole_days(path, axis, len(values))
    outdoor, sun = (
        _on_calendar(days, _interpolated(axis, values, days, shift))[..., column]
        for column, shift in enumerate((0, -axis.to_middle))
    )
    return outdoor, np.maximum(sun, 0) / 1000


def _loads_in_words(loads: ByStep, days: list[int]) -> str:
    yearly = 24 * YEAR * loads.mean((0, 1))
    kwh = " to ".join(dict.fromkeys(f"{end:,.0f}" for end in (yearly.min(), yearly.max())))
    peak = time_of_day(DT * loads.mean((0, 2)).round(9).argmax())
    return f"On {spans(days)} a house uses {kwh} kWh a year, and most at {peak}."


def _weather_in_words(series: TimeSeries) -> str:
    temperature, irradiance = series.values.T
    noon = solar_noon(series)
    return (
        f"It is {temperature.min():.0f} to {temperature.max():.0f} °C, and the sun gives up to "
        f"{irradiance.max():,.0f} W/m²{f', around {time_of_day(noon)}' if noon else ''}."
    )


def _whole_days(path: Path | None, axis: TimeAxis, rows: int) -> Times:
    start, end = axis.opens, axis.opens + rows * axis.step * MINUTE
    days = np.arange((start - MINUTE).astype("M8[D]") + 1, end.astype("M8[D]"))
    days = days[~np.strings.endswith(days.astype(str), "02-29")][:YEAR]
    if not days.size:
        raise InputError(f"{path} covers no whole day: it runs from {start} to {end}.")
    return days


def _interpolated(axis: TimeAxis, rows: NDArray[np.float64], days: Times, shift: float) -> ByStep:
    """The `rows` at `shift` minutes after each step begins. End rows are held."""
    wanted = ((days - axis.start) / MINUTE)[:, None] + _STEP * np.arange(STEPS) + shift
    return np.stack([np.interp(wanted, axis.step * np.arange(len(rows)), c) for c in rows.T], -1)


def _on_calendar(days: Times, values: ByStep) -> ByStep:
    year = np.full((YEAR, *values.shape[1:]), np.nan)
    year[[DAY_NAMES.index(str(day)[-5:]) for day in days]] = values
    return year
