"""Read prices over time."""

from pathlib import Path

from tailbound.envs.feeder.labels import tokenised
from tailbound.envs.feeder.options import FeederOptions
from tailbound.envs.feeder.sheet import Sheet
from tailbound.envs.feeder.stamps import TimeSeries, read_time_axis


def read_prices(key: str, options: FeederOptions) -> TimeSeries:
    """The price of a kWh in each interval, from the record that the option `key` names."""
    sheet = Sheet(Path(getattr(options, key)))
    name = getattr(options, f"{key}_column")
    columns = [sheet.column(name, f"{key}_column")] if name else sheet.value_columns
    if len(columns) != 1:
        raise sheet.error(f"name the prices in env.options.{key}_column")
    unit = tokenised(getattr(options, f"{key}_unit") or sheet.label(columns[0]))
    if "wh" not in unit:
        raise sheet.error(f"the prices have no clear unit; set env.options.{key}_unit")
    scale = (1e-3 if "mwh" in unit else 1) * (0.01 if "ct" in unit.split() else 1)
    values = scale * sheet.numbers(sheet.cells(columns))
    return TimeSeries(read_time_axis(sheet, options, "price"), values, sheet.path.name)
