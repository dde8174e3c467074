"""A balanced network, reduced to the sensitivities of its voltages and currents to the loads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from tailbound.core.arrays import Array, Bool, Complex, Float, Int, NDArray
from tailbound.core.errors import InputError, RunError
from tailbound.envs.feeder.flow import PhasorMap, PowerFlow, power_flow
from tailbound.envs.feeder.grid_file import read_grid

DATA = Path(__file__).parent / "data"


@dataclass(frozen=True, eq=False)
class DistributionNetwork:
    """Power is drawn at *nodes*: one for each supplied load, then the buses with fixed powers.

    Only buses, loads and transformers that are in service and reach a source take part.
    """

    live_buses: Bool[NDArray[np.bool], " bus_row"]  # over pandapower's bus table
    live_loads: Bool[NDArray[np.bool], " load_row"]
    slack_bus: Int[NDArray[np.int64], ""]  # an index among the live buses
    node_buses: Int[NDArray[np.int64], " node"]  # likewise
    fixed: Complex[NDArray[np.complex128], " node-house"]  # kVA of storage, motors and wards
    generated: Complex[NDArray[np.complex128], " node-house"]  # of static generators, so negative
    no_load_voltage: Complex[NDArray[np.complex128], " bus"]  # per unit
    voltage_sensitivity: Complex[NDArray[np.complex128], "bus node"]
    # Per unit of the transformers' rated currents: every high side, then every low side.
    no_load_current: Complex[NDArray[np.complex128], " winding"]
    current_sensitivity: Complex[NDArray[np.complex128], "winding node"]
    bus_indices: Int[NDArray[np.int64], " bus"]  # pandapower's, of the live buses

    @property
    def houses(self) -> int:
        return int(self.live_loads.sum())

    @property
    def nodes(self) -> PhasorMap:
        buses = self.node_buses
        return PhasorMap(self.no_load_voltage[buses], self.voltage_sensitivity[buses])

    def at_nodes(self, p: Array, q: Array, generation: Array | float = 1.0) -> tuple[Array, Array]:
        """Append the fixed powers to the houses', with generators scaled by `generation`."""
        if not self.fixed.size:
            return p, q
        return (
            jnp.concatenate([p, self.fixed.real + generation * self.generated.real], dtype=p.dtype),
            jnp.concatenate([q, self.fixed.imag + generation * self.generated.imag], dtype=q.dtype),
        )

    def flow(
        self, p: Float[Array, " house"], q: Float[Array, " house"], generation: Array | float = 1.0
    ) -> PowerFlow:
        """One power flow in JAX, from each house's kW and kvar."""
        p, q = jnp.asarray(p, jnp.float32), jnp.asarray(q, jnp.float32)
        return self._solve(*self.at_nodes(p, q, generation))

    def voltages(self, p_kw: ArrayLike, q_kvar: ArrayLike) -> Float[Array, "*batch bus_row"]:
        """Magnitudes in per unit, in the order of the bus table, and NaN at a bus with no supply.

        It takes one value for each load, consumption positive, after any leading batch axes.
        """
        live = self._checked_flow(p_kw, q_kvar).voltage
        table = np.full((*live.shape[:-1], len(self.live_buses)), np.nan)
        table[..., self.live_buses] = live
        return table

    def loadings(self, p_kw: ArrayLike, q_kvar: ArrayLike) -> Float[Array, "*batch transformer"]:
        """The current of each transformer in service, as a share of its rating."""
        return self._checked_flow(p_kw, q_kvar).loading.astype(float)

    @cached_property
    def _solve(self) -> Callable[[Array, Array], PowerFlow]:
        buses = PhasorMap(self.no_load_voltage, self.voltage_sensitivity)
        windings = PhasorMap(self.no_load_current, self.current_sensitivity)
        return power_flow(self.nodes, buses, windings)

    @cached_property
    def _batched_flow(self) -> Callable[[Array, Array], PowerFlow]:
        return jax.jit(jax.vmap(self.flow))

    def _checked_flow(self, p_kw: ArrayLike, q_kvar: ArrayLike) -> PowerFlow:
        p, q, loads = np.asarray(p_kw, float), np.asarray(q_kvar, float), len(self.live_loads)
        if p.shape != q.shape or p.shape[-1:] != (loads,) or not p.size:
            raise InputError(
                f"p_kw and q_kvar need one value for each of the {loads} loads, "
                f"not the shapes {p.shape} and {q.shape}."
            )
        if not np.isfinite(p + q).all():
            raise InputError("p_kw and q_kvar must be finite numbers.")
        flow = self._batched_flow(*(part.reshape(-1, loads)[:, self.live_loads] for part in (p, q)))
        if not np.all(flow.converged):
            raise RunError("the power flow did not converge: the network cannot carry this power.")
        return jax.tree.map(lambda x: np.asarray(x).reshape(p.shape[:-1] + x.shape[1:]), flow)


def load_network(path: str | Path | None = None) -> DistributionNetwork:
    """Read a pandapower JSON file. With no path, give the task's rural feeder of 14 houses."""
    if path is not None:
        return DistributionNetwork(**read_grid(Path(path)))
    with np.load(DATA / "network.npz") as stored:
        return DistributionNetwork(**stored)
