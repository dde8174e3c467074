"""The AC power flow: a fixed point on the impedance matrix, with an implicit gradient.

Phasors are real arrays `[2 * node, case]`, real parts above imaginary ones, which a CPU handles
far faster than complex ones. Powers are in kW and kvar, consumption positive.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from tailbound.arrays import Array

TOLERANCE = 1e-5  # per unit, on the last sweep's change
MOST_SWEEPS = 60
COLLAPSED = 0.5  # per unit: a feeder has no stable operating point below about this
_ADJOINT_SWEEPS = 3  # each cuts the gradient's error by about the largest voltage drop


class Response(NamedTuple):
    """Complex quantities that are linear in the currents drawn at the nodes."""

    idle: Array  # [quantity], with nothing drawn
    slope: Array  # [quantity, node]

    def __call__(self, currents: Array) -> Array:
        real, imaginary = self.slope.real, self.slope.imag
        matrix = np.block([[real, -imaginary], [imaginary, real]]).astype(np.float32)
        unloaded = self.unloaded if currents.ndim > 1 else self.unloaded[:, 0]
        return unloaded + jnp.matmul(matrix, currents, precision="highest")

    @property
    def unloaded(self) -> Array:
        return np.concatenate([self.idle.real, self.idle.imag]).astype(np.float32)[:, None]

    def rows(self, chosen: Array) -> "Response":
        return Response(self.idle[chosen], self.slope[chosen])


class Flow(NamedTuple):
    voltage: Array  # per unit, for each bus
    loading: Array  # 1 at the rating, for each transformer
    solved: Array  # if not, the others are a linear estimate


def magnitudes(phasors: Array) -> Array:
    real, imaginary = jnp.split(phasors, 2)
    return jnp.sqrt(real**2 + imaginary**2 + 1e-12)  # a finite gradient at zero


def drawn_currents(phasors: Array, p: Array, q: Array) -> Array:
    """conj(s / V) at each node."""
    real, imaginary = jnp.split(phasors, 2)
    scale = 1 / (real**2 + imaginary**2)
    return jnp.concatenate([(p * real + q * imaginary) * scale, (p * imaginary - q * real) * scale])


def power_flow(
    nodes: Response, buses: Response, windings: Response
) -> Callable[[Array, Array], Flow]:
    """The function from each node's p and q to the flow, ready for `vmap` and `grad`."""

    def read(currents: Array) -> tuple[Array, Array]:
        high_side, low_side = jnp.split(magnitudes(windings(currents)), 2)
        return magnitudes(buses(currents)), jnp.where(high_side > low_side, high_side, low_side)

    @cases_last
    def forward(p: Array, q: Array) -> tuple[Flow, Any]:
        phasors, solved = _settle(nodes, p, q)
        return Flow(*read(drawn_currents(phasors, p, q)), solved), (phasors, p, q, solved)

    @cases_last
    def backward(kept: Any, pulls: tuple[Array, Array]) -> tuple[Array, Array]:
        phasors, p, q, solved = kept
        currents, through_currents = jax.vjp(drawn_currents, phasors, p, q)
        _, through_network = jax.vjp(nodes, currents)
        (direct,) = jax.vjp(read, currents)[1](pulls)
        pull = direct
        for _ in range(_ADJOINT_SWEEPS):
            pull = direct + solved * through_network(through_currents(pull)[0])[0]
        return through_currents(pull)[1:]

    @jax.custom_vjp
    def solve(p: Array, q: Array) -> Flow:
        return forward(p, q)[0]

    solve.defvjp(forward, lambda kept, pulls: backward(kept, (pulls.voltage, pulls.loading)))
    return solve


def _settle(nodes: Response, p: Array, q: Array) -> tuple[Array, Array]:
    """Sweep until every case has converged or run away. Those that fail get unloaded voltages."""

    def sweep(phasors: Array) -> Array:
        return nodes(drawn_currents(phasors, p, q))

    def again(carry: Any) -> Any:
        count, phasors, _ = carry
        swept = sweep(phasors)
        return count + 1, swept, ((swept - phasors) ** 2).max(0)

    def unsettled(carry: Any) -> Array:
        count, _, change = carry
        return (count < MOST_SWEEPS) & (change > TOLERANCE**2).any()

    # No loaded feeder settles in two sweeps, so they go untested.
    _, phasors, change = jax.lax.while_loop(
        unsettled, again, again((2, sweep(sweep(nodes.unloaded)), None))
    )
    # A maximum may skip NaN, which a sum never does.
    solved = (change <= TOLERANCE**2) & jnp.isfinite(phasors.sum(0))
    return jnp.where(solved, phasors, nodes.unloaded), solved


def cases_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of one case from one whose arrays have the cases on a last axis.

    `vmap` then hands over its whole batch in that layout, with one loop for all the cases.
    """
    batched = custom_vmap(function)

    @batched.def_vmap
    def fold(size: int, mapped: Any, *given: Any) -> Any:
        def inward(array: Array, has_axis: bool) -> Array:
            array = array if has_axis else jnp.broadcast_to(array, (size, *array.shape))
            return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], size * array.shape[-1])

        def outward(array: Array) -> Array:
            cases = array.shape[-1] // size
            return jnp.moveaxis(array.reshape(*array.shape[:-1], size, cases), -2, 0)

        results = batched(*jax.tree.map(inward, given, tuple(mapped)))
        return jax.tree.map(outward, results), jax.tree.map(lambda _: True, results)

    def one_case(*given: Any) -> Any:
        results = batched(*jax.tree.map(lambda array: jnp.asarray(array)[..., None], given))
        return jax.tree.map(lambda array: array[..., 0], results)

    return one_case
