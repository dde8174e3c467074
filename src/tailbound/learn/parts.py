"""One batch, split over the cores."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "episodes"


def claim_devices() -> list[Any]:
    """One GPU if JAX has any, or else one device for each core.

    A compiled program spreads badly over cores by itself, so each core runs its own share of the
    episodes. JAX fixes its devices at first use, after which we take those that there are.
    """
    if "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with contextlib.suppress(RuntimeError):
            if jax.config.values["jax_num_cpu_devices"] < 0:
                jax.config.update("jax_num_cpu_devices", cores or 1)
    devices = jax.local_devices()
    return devices if devices[0].platform == "cpu" else devices[:1]


def everywhere(devices: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec())


def compile_on(
    devices: Sequence[Any], function: Callable[..., Any], out_specs: Any, *example: Any
) -> Callable[[], Any]:
    """Trace here, and return a function that compiles. That part may run in another thread."""
    sharding = everywhere(devices)
    sharded = jax.shard_map(
        function, mesh=sharding.mesh, in_specs=PartitionSpec(), out_specs=out_specs, check_vma=False
    )
    # A GPU would otherwise round its products, and judge a policy that NumPy does not ship.
    with jax.default_matmul_precision("highest"):
        return jax.jit(sharded, in_shardings=sharding).lower(*example).compile


def pooled(tree: Any) -> Any:
    """The average of a tree over the parts of the batch, in one exchange."""
    flat, rebuild = ravel_pytree(tree)
    return rebuild(jax.lax.pmean(flat, AXIS))
