"""Simulators from other JAX libraries as an `Environment`."""
