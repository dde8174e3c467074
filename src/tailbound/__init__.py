"""Multi-agent reinforcement learning under shared safety limits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailbound.bundled import example as example
    from tailbound.bundled import examples as examples
    from tailbound.errors import InputError as InputError
    from tailbound.errors import RunError as RunError
    from tailbound.paper.reproduce import reproduce as reproduce
    from tailbound.policy.export import export as export
    from tailbound.policy.stored import Policy as Policy
    from tailbound.policy.stored import load_policy as load_policy
    from tailbound.risk.limits import Limit as Limit
    from tailbound.risk.measures import cvar as cvar
    from tailbound.risk.measures import effective_horizon as effective_horizon
    from tailbound.risk.measures import occupation_measure as occupation_measure
    from tailbound.risk.measures import value_at_risk as value_at_risk
    from tailbound.runs.checking import check as check
    from tailbound.runs.doctor import doctor as doctor
    from tailbound.runs.equilibrium import equilibrium as equilibrium
    from tailbound.runs.report import Report as Report
    from tailbound.runs.spec import Spec as Spec
    from tailbound.runs.spec import load_spec as load_spec
    from tailbound.runs.sweep import sweep as sweep
    from tailbound.runs.training import train as train

# Each name loads on first use, so that acting with a policy never imports JAX.
_HOMES = {
    "bundled": ("example", "examples"),
    "errors": ("InputError", "RunError"),
    "paper.reproduce": ("reproduce",),
    "policy.export": ("export",),
    "policy.stored": ("Policy", "load_policy"),
    "risk.limits": ("Limit",),
    "risk.measures": ("cvar", "effective_horizon", "occupation_measure", "value_at_risk"),
    "runs.checking": ("check",),
    "runs.doctor": ("doctor",),
    "runs.equilibrium": ("equilibrium",),
    "runs.report": ("Report",),
    "runs.spec": ("Spec", "load_spec"),
    "runs.sweep": ("sweep",),
    "runs.training": ("train",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    if name in ("envs", "games"):
        return import_module(f"tailbound.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"tailbound.{home}"), name)
    raise AttributeError(f"module 'tailbound' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
