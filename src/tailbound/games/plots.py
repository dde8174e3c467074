"""A run's curves as a picture."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tailbound import pictures
from tailbound.games.model import budget_names
from tailbound.games.results import Curves


def plot_curves(curves: Curves) -> Figure:
    """Regret and violation for each episode, averaged over the episodes so far."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    episodes = np.array(curves.episodes)
    if curves.regret is None:
        left.text(0.5, 0.6, "The budget is infeasible.", ha="center", transform=left.transAxes)
    else:
        left.plot(episodes, curves.worst_case_regret / episodes, label="worst-case regret")
        left.plot(episodes, curves.regret / episodes, label="regret")
        left.legend(frameon=False)
    violations = np.transpose(curves.violation) / episodes
    for name, violation in zip(budget_names(len(violations)), violations, strict=True):
        right.plot(episodes, violation, label=name)
    right.legend(frameon=False)
    for axes, title in ((left, "Mean regret so far"), (right, "Mean use over the budget so far")):
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set(title=title, xlabel="episodes", xscale="log")
        tidy(axes)
    return figure


def tidy(axes: Any) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def picture(figure: Figure, kind: str) -> bytes:
    return pictures.picture(figure, kind, dpi=130)
