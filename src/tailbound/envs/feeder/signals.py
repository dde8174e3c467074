"""The ranges that the network's signals never leave, and their values after a failed flow."""

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array, Bool
from tailbound.envs.feeder.flow import COLLAPSED, PowerFlow
from tailbound.envs.feeder.houses import Bounds
from tailbound.envs.feeder.network import DistributionNetwork

UNSAFE_VOLTAGES = (0.85, 1.15)  # outside any grid code's band
UNSAFE_LOADING = 1.5
# Per unit, past the extreme flows. More loosens the bounds; less may count a sound flow as failed.
_MARGIN = 0.005

Ranges = dict[str, tuple[float, float]]


def grid_ranges(network: DistributionNetwork, powers: Bounds, generation: Array) -> Ranges:
    """From the flows at the least and most power of the houses, and share of generation."""
    least, most = (bound[:, 0] for bound in powers)
    corners, shares = np.stack([most, most, least, least]), np.tile(generation, 2)
    flows = jax.jit(jax.vmap(network.flow))(corners.real, corners.imag, shares)
    voltage, converged = np.asarray(flows.voltage, float), np.asarray(flows.converged)
    # Voltages fall as any house draws more. A failed flow holds a linear estimate, which
    # overstates a rise but says nothing of how far a fall goes.
    low = max(voltage.min() - _MARGIN, COLLAPSED) if converged[:2].all() else COLLAPSED
    high = max(voltage.max() + _MARGIN, UNSAFE_VOLTAGES[1])
    ranges = {"voltage": (min(low, UNSAFE_VOLTAGES[0]), high), "unsolved": (0, 1)}
    if network.no_load_current.size:
        kva = np.hypot(abs(corners.real).max(0), abs(corners.imag).max(0))
        others = abs(network.fixed) + max(generation) * abs(network.generated)
        floor = voltage.min(0)[network.node_buses] - _MARGIN if low > COLLAPSED else low
        currents = np.concatenate([kva, others]) / floor
        top = abs(network.no_load_current) + abs(network.current_sensitivity) @ currents
        ranges["loading"] = (0, max(top.max(), UNSAFE_LOADING))
    # Rounded outwards, to ends that single precision holds exactly.
    return {
        name: (float(np.floor(1024 * low)) / 1024, float(np.ceil(1024 * high)) / 1024)
        for name, (low, high) in ranges.items()
    }


def grid_signals(
    network: DistributionNetwork, ranges: Ranges, flow: PowerFlow, importing: Bool[Array, ""]
) -> dict[str, Array]:
    """A failed flow puts the feeder at one end of the range, and the slack bus on the other side.

    So it breaks a limit on either side. The gradient stays that of the linear estimate, which
    leads back to flows that can be solved.
    """
    (low, high), top = ranges["voltage"], ranges.get("loading", (0, 0))[1]
    solved = flow.converged & ((low <= flow.voltage) & (flow.voltage <= high)).all()
    solved &= (flow.loading <= top).all()
    is_slack = np.arange(len(flow.voltage)) == network.slack_bus
    sag = np.where(is_slack, UNSAFE_VOLTAGES[1], low).astype("f4")
    swell = np.where(is_slack, UNSAFE_VOLTAGES[0], high).astype("f4")

    def straight_through(value: Array, if_failed: Array | float) -> Array:
        constant = jax.lax.stop_gradient(value)
        return jnp.where(solved, constant, if_failed) + (value - constant)

    signals = {
        "voltage": straight_through(flow.voltage, jnp.where(importing, sag, swell)),
        "loading": straight_through(flow.loading, top),
        "unsolved": (~solved).astype(jnp.float32),
    }
    return {name: signals[name] for name in ranges}
