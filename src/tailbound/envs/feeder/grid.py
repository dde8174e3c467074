"""The network as the task meets it: from the houses' powers to the signals of one step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Float
from tailbound.envs.feeder.houses import Bounds, Exogenous
from tailbound.envs.feeder.placement import Placement
from tailbound.envs.feeder.signals import grid_ranges, grid_signals


class GridState(NamedTuple):
    voltage: Float[Array, " house"]  # at each meter, in the step before


class Grid:
    """`powers` bound each house's p + jq, and `brightest` the irradiance."""

    def __init__(self, placement: Placement, powers: Bounds, brightest: float) -> None:
        self.options, self.network = placement.options, placement.network
        shares = np.array([self.generation(g) for g in (0, brightest)])
        self.ranges = grid_ranges(self.network, powers, shares)
        self.labels = {"voltage": list(map(str, self.network.bus_indices))}
        self.nouns = {"voltage": "bus", "loading": "transformer"}
        self.readings: tuple[str, ...] = ()
        self._house_buses = self.network.node_buses[: self.network.houses]

    def generation(self, irradiance: Array | float) -> Array | float:
        """The share of their power that the network's own generators give."""
        return {"fixed": 1.0, "solar": irradiance, "off": 0.0}[self.options.generators]

    def start(self) -> GridState:
        no_load = abs(self.network.no_load_voltage[self._house_buses])
        return GridState(jnp.asarray(no_load, jnp.float32))

    def step(
        self, state: GridState, p: Float[Array, " house"], q: Float[Array, " house"], now: Exogenous
    ) -> tuple[GridState, dict[str, Array]]:
        flow = self.network.flow(p, q, self.generation(now.irradiance))
        signals = grid_signals(self.network, self.ranges, flow, p.sum() > 0)
        return GridState(signals["voltage"][self._house_buses]), signals
