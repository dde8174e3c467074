"""The interface for simulators written in JAX, and the built-in tasks."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from tailbound.envs.base import Environment, Rule, Step, Team
from tailbound.policy.parts import Padded
from tailbound.policy.spaces import Box, Discrete, MultiDiscrete

__all__ = ["Box", "Discrete", "Environment", "MultiDiscrete", "Padded", "Rule", "Step", "Team"]


def __getattr__(name: str) -> Any:
    """The built-in tasks load on first use, since they import JAX."""
    if name in ("feeder", "particles", "swarm"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
