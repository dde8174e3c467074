"""Tabular zero-sum games with a budget: solved exactly, or learned from play."""

import lazy_loader

# Each name loads on first use, so that the command starts quickly and solving never imports JAX.
# They are listed in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
