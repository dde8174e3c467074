"""Data parallelism: one batch split by episode over the devices, and their random streams."""

import ctypes
import platform
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tailbound.core.arrays import Array

AXIS = "episodes"
WHOLE, BY_DEVICE = PartitionSpec(), PartitionSpec(AXIS)  # the latter along the first axis
# LLVM's level 3 takes four times as long over a random generator, and its code is no faster.
_CPU_OPTIONS: Any = {"xla_backend_optimization_level": 2}
# A simulator may change itself while it is traced, as Brax's wrappers do.
TRACING = threading.RLock()


def replicated(devices: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec())


@dataclass
class Program:
    """It has been traced. Compiling waits until it is needed, and lets other threads run."""

    lowered: jax.stages.Lowered
    options: Any

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        compiled = self.lowered.compile(self.options)
        # glibc would keep the hundreds of megabytes that the compiler's threads have freed.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
        return compiled


def trace_on(
    devices: Sequence[Any],
    function: Callable[..., Any],
    *example: Any,
    in_specs: Any = WHOLE,
    out_specs: Any = WHOLE,
) -> Program:
    mesh = replicated(devices).mesh
    sharding = jax.tree.map(partial(NamedSharding, mesh), in_specs)
    sharded = jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
    # A GPU would otherwise round its products, and judge a policy that NumPy does not ship.
    with TRACING, jax.default_matmul_precision("highest"):
        lowered = jax.jit(sharded, in_shardings=sharding).lower(*example)
    return Program(lowered, _CPU_OPTIONS if devices[0].platform == "cpu" else None)


def to_32_bits(tree: Any) -> Any:
    """In 32 bits, in which networks act and learn even if the user has switched JAX's x64 on."""

    def narrowed(leaf: Array) -> Array:
        narrow = {"float64": jnp.float32, "int64": jnp.int32}.get(jnp.result_type(leaf).name)
        return jnp.asarray(leaf, narrow) if narrow else leaf

    return jax.tree.map(narrowed, tree)


def pmean(tree: Any) -> Any:
    """The average of a tree over the devices, in one exchange."""
    flat, rebuild = ravel_pytree(tree)
    return rebuild(jax.lax.pmean(flat, AXIS))


def pmin(places: Any) -> Any:
    """The least of each whole number over all devices, in one exchange."""
    leaves, structure = jax.tree.flatten(places)
    return jax.tree.unflatten(structure, jax.lax.pmin(jnp.stack(leaves).astype(jnp.int32), AXIS))


def stream_key(seed: Array | int, stream: Array | int) -> Array:
    counters = jnp.stack([jnp.uint32(seed), jnp.uint32(stream)])
    return jax.random.wrap_key_data(counters, impl="threefry2x32")
