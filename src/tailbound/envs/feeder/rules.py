"""Rule-based baselines: a thermostat, selfish price response, and volt-var and volt-watt droop."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from tailbound.core.arrays import Array
from tailbound.core.errors import InputError
from tailbound.envs.base import Environment, Rule
from tailbound.envs.feeder.days import DT
from tailbound.envs.feeder.flow import COLLAPSED, TOLERANCE, load_currents, magnitudes
from tailbound.envs.feeder.houses import (
    EFFICIENCY,
    Exogenous,
    Houses,
    HouseState,
    PerHouse,
    Setpoints,
    clip,
    heating_cop,
)

if TYPE_CHECKING:
    from tailbound.envs.feeder.task import Feeder

VOLT_VAR = (0.02, 0.05)  # voltage deviations between which reactive power rises from none to full
VOLT_WATT = (0.04, 0.05)  # and between which charging and preheating, or PV, fall to nothing
_MAX_ITERATIONS = 500  # more would settle weaker networks, but a whole batch waits for one
_GAIN_MARGIN = 1.2  # on the estimated loop gain: more is surer to converge, but slower


def _thermostat(feeder: Feeder, state: HouseState, now: Exogenous) -> Setpoints:
    houses, idle = feeder.houses, jnp.zeros_like(state.battery)
    even = state.car_need / jnp.maximum(now.car_hours, DT)
    return Setpoints(
        houses.thermostat_kw(state, now, *houses.inner_band),
        idle,
        clip(even, *houses.car_range(state, now)),
        idle,
        houses.pv(now, 1, idle),
    )


def _selfish(feeder: Feeder, state: HouseState, now: Exogenous) -> Setpoints:
    return _price_response(feeder.houses, state, now, DT)(jnp.ones_like(state.battery))


def _droop(feeder: Feeder, state: HouseState, now: Exogenous) -> Setpoints:
    """The equilibrium of the droop curves and the power flow."""
    houses, network = feeder.houses, feeder.grid.network
    respond = _price_response(houses, state, now, jnp.maximum(now.cheap_hours, DT))

    def powers(voltage: Array) -> tuple[Array, Array]:
        return houses.powers(now, respond(voltage))

    generation = jnp.broadcast_to(feeder.grid.generation(now.irradiance), now.irradiance.shape)
    at_nodes = jax.vmap(network.at_nodes, in_axes=-1, out_axes=-1)

    def update(phasors: Array) -> Array:
        p, q = at_nodes(*powers(magnitudes(phasors)[: houses.count]), generation)
        return network.nodes(load_currents(phasors, p, q))

    # Undamped iteration would oscillate between all and nothing. Dividing each step by the largest
    # loop gain stops that on any network, and Nesterov's momentum wins back most of the speed.
    sag, nominal, swell = (powers(jnp.full_like(state.battery, v))[0] for v in (0.9, 1.0, 1.1))
    z = network.nodes.sensitivity[: houses.count, : houses.count]
    kw_per_pu = jnp.maximum(jnp.abs(nominal - sag), jnp.abs(swell - nominal)) / np.ptp(VOLT_WATT)
    kvar_per_pu = houses.reactive_kvar / np.ptp(VOLT_VAR)
    gain = 1 + _GAIN_MARGIN * (abs(z.real) @ kw_per_pu + abs(z.imag) @ kvar_per_pu).max(0)
    gain = gain.astype(jnp.float32)
    momentum = (gain**0.5 - 1) / (gain**0.5 + 1)

    def iterate(carry: Any) -> Any:
        count, ahead, last, _ = carry
        change = update(ahead) - ahead
        damped = ahead + change / gain
        return count + 1, damped + momentum * (damped - last), damped, abs(change).max(0)

    def unconverged(carry: Any) -> Array:
        return (carry[0] < _MAX_ITERATIONS) & (carry[-1] > 3 * TOLERANCE).any()

    start = network.nodes.no_load_phasors
    phasors = jax.lax.while_loop(unconverged, iterate, iterate((0, start, start, None)))[2]
    # Where no equilibrium exists the voltage has collapsed, and every house sheds all that it can.
    return respond(jnp.nan_to_num(magnitudes(phasors)[: houses.count], nan=COLLAPSED))


def _price_response(
    houses: Houses, state: HouseState, now: Exogenous, hours: Array | float
) -> Callable[[PerHouse], Setpoints]:
    """Setpoints by voltage. At the lowest price, a house buys the day's needs in `hours`."""
    cheap, (low, high) = now.cheap_hours > 0, houses.options.comfort
    pv_yield = houses.pv_kw * now.insolation
    # A colder, darker day stores more. Storing too much wastes heat, and leaves no room for PV.
    warm = jnp.clip(low + 0.3 * (10 - now.mean_outdoor - pv_yield / 10), low, high)
    full = jnp.clip((70 - pv_yield - 2 * now.mean_outdoor) / 30, 0, 1) * houses.battery_kwh

    hold = houses.thermostat_kw(state, now, low, high)
    goal = state.temperature + (warm - state.temperature) * DT / hours
    lift = goal - houses.free_temperature(state, now)
    warming = lift / (houses.kelvin_per_kw * heating_cop(now.outdoor))
    preheat = cheap * clip(warming - hold, 0, houses.heat_pump_kw - hold) * (hold >= 0)
    least, most = houses.battery_range(state)
    filling = clip((full - state.battery) / (EFFICIENCY * hours), 0, most)
    car_range = houses.car_range(state, now)
    charging = cheap * jnp.minimum(state.car_need / hours, houses.car_kw)

    def respond(voltage: Array) -> Setpoints:
        buying, selling = 1 - _ramp(1 - voltage, VOLT_WATT), 1 - _ramp(voltage - 1, VOLT_WATT)
        support = _ramp(jnp.abs(voltage - 1), VOLT_VAR)
        kvar = houses.reactive_kvar * jnp.sign(voltage - 1) * support
        car = clip(buying * charging, *car_range)
        heat = hold + buying * preheat
        setpoints = Setpoints(heat, 0.0, car, kvar, houses.pv(now, selling, kvar))
        cancelling = clip(-houses.powers(now, setpoints)[0], least, most)
        return setpoints._replace(battery=jnp.where(cheap, buying * filling, cancelling))

    return respond


def _ramp(value: Array, ends: tuple[float, float]) -> Array:
    return clip((value - ends[0]) / (ends[1] - ends[0]), 0, 1)


def _rule(decide: Callable[[Feeder, HouseState, Exogenous], Setpoints]) -> Rule:
    def install(env: Any) -> Environment:
        if not hasattr(env, "with_rule"):
            raise InputError(f"this controller is for the feeder task, not {type(env).__name__}.")
        return env.with_rule(decide)

    return Rule(install)


thermostat, selfish, droop = _rule(_thermostat), _rule(_selfish), _rule(_droop)
