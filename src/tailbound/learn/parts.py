"""One batch, split over the cores."""

import contextlib
import os
from typing import Any

import jax
from jax.flatten_util import ravel_pytree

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


def pooled(tree: Any) -> Any:
    """The average of a tree over the parts of the batch, in one exchange."""
    flat, rebuild = ravel_pytree(tree)
    return rebuild(jax.lax.pmean(flat, AXIS))
