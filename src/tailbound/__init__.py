"""Multi-agent reinforcement learning under shared safety limits."""

import lazy_loader

# Each name loads on first use, so that acting with a policy never imports JAX.
# They are listed in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
