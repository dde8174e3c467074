"""The options of the feeder task that name its records of loads and weather, and describe them."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from tailbound.core.tables import Positive, Table

STANDARD = "standard"  # as a file's zone: the houses' own, with no summer time


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _known_zone(zone: str) -> str:
    if zone not in available_timezones():
        raise ValueError(f"'{zone}' is not a time zone such as 'Europe/Berlin'.")
    return zone


def is_record(value: Any) -> bool:
    """Whether an option's value is a path, or a pandas DataFrame or Series."""
    return isinstance(value, str | os.PathLike) or hasattr(value, "to_csv")


def as_record(value: Any) -> Any:
    if not is_record(value):
        raise ValueError(f"it must be a path or a pandas DataFrame, not {value!r}.")
    return value if hasattr(value, "to_csv") else Path(value)


Record = Annotated[Any, PlainValidator(as_record)]
_Zone = Annotated[str, AfterValidator(_known_zone)]
_FileZone = Annotated[str, AfterValidator(lambda z: z if z == STANDARD else _known_zone(z))]
_Names = Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)]


class FileOptions(Table):
    loads: Path | None = None
    load_columns: _Names | None = None
    load_unit: Literal["kW", "W", "kWh", "Wh"] | None = None
    load_stamps: Literal["start", "end"] | None = None
    load_timezone: _FileZone | None = None
    yearly_kwh: Annotated[Positive, Field(le=1e8)] | None = None
    weather: Path | None = None
    temperature_column: str | None = None
    irradiance_column: str | None = None
    temperature_unit: Literal["C", "F", "K"] | None = None
    irradiance_unit: (
        Literal["W/m2", "kW/m2", "Wh/m2", "kWh/m2", "J/m2", "kJ/m2", "MJ/m2", "J/cm2"] | None
    ) = None
    weather_stamps: Literal["start", "end", "instant"] | None = None
    weather_timezone: _FileZone | None = None
    tariff_column: str | None = None
    tariff_unit: str | None = None
    export_price_column: str | None = None
    export_price_unit: str | None = None
    price_stamps: Literal["start", "end"] | None = None
    price_timezone: _FileZone | None = None
    date_order: Literal["day_first", "month_first"] | None = None
    timezone: _Zone | None = None

    @model_validator(mode="after")
    def _files_for_their_options(self) -> Self:
        for file, keys in (
            ("loads", ("load_columns", "load_unit", "load_stamps", "load_timezone")),
            ("weather", ("temperature_column", "temperature_unit", "weather_stamps")),
            ("weather", ("irradiance_column", "irradiance_unit", "weather_timezone")),
        ):
            for key in keys:
                if getattr(self, key) is not None and getattr(self, file) is None:
                    raise ValueError(f"{key} describes a file, but no '{file}' is given.")
        for key in ("load_timezone", "weather_timezone"):
            if getattr(self, key) not in (None, STANDARD) and self.timezone is None:
                raise ValueError(f"{key} needs 'timezone' too, the zone of the houses.")
        return self
