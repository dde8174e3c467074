"""The options of the feeder task that choose its network."""

from pathlib import Path
from typing import Literal

from tailbound.core.tables import Table


class NetworkOptions(Table):
    network: Path | None = None
    generators: Literal["fixed", "solar", "off"] = "fixed"
