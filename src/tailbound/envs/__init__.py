"""The interface for simulators written in JAX, and the built-in tasks."""

from tailbound.envs.base import Environment, Rule, Step, Team
from tailbound.policy.spaces import Box, Discrete, MultiDiscrete

__all__ = ["Box", "Discrete", "Environment", "MultiDiscrete", "Rule", "Step", "Team"]
