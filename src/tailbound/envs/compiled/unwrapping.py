"""Keep a JAX library's wrappers, without its reset at the end of a step.

That reset would hide the last state, which is the one that a crash is in.
"""

from collections.abc import Callable
from typing import Any


def rebuilt(env: Any, change: Callable[[Any], Any], inner: str) -> Any:
    """A copy of each layer, passed through `change` from the innermost out."""
    layer = object.__new__(type(env))  # `copy` would loop in a wrapper's `__getattr__`.
    vars(layer).update(vars(env))
    if inner in vars(env) and not hasattr(type(env), "step_env"):
        setattr(layer, inner, rebuilt(vars(env)[inner], change, inner))
    return change(layer)
