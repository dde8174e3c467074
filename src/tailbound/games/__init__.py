"""Tabular zero-sum games with a budget: solved exactly, or learned from play."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailbound.games.constants import Constants as Constants
    from tailbound.games.equilibrium import solve as solve
    from tailbound.games.generator import random_game as random_game
    from tailbound.games.learner import Learner as Learner
    from tailbound.games.model import Game as Game
    from tailbound.games.plots import plot_curves as plot_curves
    from tailbound.games.reading import load_game as load_game
    from tailbound.games.regret import Ledger as Ledger
    from tailbound.games.results import GameResult as GameResult
    from tailbound.games.results import score as score
    from tailbound.games.simulation import learn as learn

# Each name loads on first use, so that the command starts quickly and solving never imports JAX.
_HOMES = {
    "Constants": "constants",
    "Game": "model",
    "GameResult": "results",
    "Learner": "learner",
    "Ledger": "regret",
    "learn": "simulation",
    "load_game": "reading",
    "plot_curves": "plots",
    "random_game": "generator",
    "score": "results",
    "solve": "equilibrium",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
