"""What the figures share: their result, their seeds, their intervals and their look."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tailbound.arrays import Array
from tailbound.errors import InputError
from tailbound.risk.bounds import half_width

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")


class Result(NamedTuple):
    figure: Figure
    numbers: dict[str, Any]  # what was measured, ready for JSON


class Estimate(NamedTuple):
    """A mean over seeds with its 95% interval, for one number or for each point of a curve."""

    mean: Array
    low: Array
    high: Array

    def numbers(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in self._asdict().items()}


def generators(seeds: int) -> list[np.random.Generator]:
    if seeds < 2:
        raise InputError(f"seeds must be at least 2 to give an interval, not {seeds}.")
    return [np.random.default_rng(seed) for seed in range(seeds)]


def over_seeds(runs: ArrayLike) -> Estimate:
    """Student's interval on the mean of `runs`, which is `[seed, ...]`."""
    mean, reach = np.asarray(runs, dtype=float).mean(0), half_width(runs)
    return Estimate(mean, mean - reach, mean + reach)


def panels(title: str, *labels: tuple[str, str, str]) -> tuple[Figure, Sequence[Axes]]:
    """A row of panels, each given as its heading and the labels of its x and y axes."""
    figure = Figure(figsize=(1 + 4.4 * len(labels), 4.4), dpi=150, layout="constrained")
    figure.suptitle(title, fontweight="bold")
    row = list(figure.subplots(1, len(labels), squeeze=False)[0])
    for axes, (heading, x, y) in zip(row, labels, strict=True):
        axes.set(xlabel=x, ylabel=y)
        axes.set_title(heading, fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
    return figure, row


def draw_mean(
    axes: Axes, x: ArrayLike, runs: ArrayLike, label: str, colour: str, style: str = "-"
) -> None:
    """The mean of `runs`, which is `[seed, x]`, in a band that is its 95% interval.

    On a logarithmic axis the mean is geometric, so that the band cannot reach below zero.
    """
    if axes.get_yscale() == "log":
        curve = Estimate(*np.exp(over_seeds(np.log(runs))))
    else:
        curve = over_seeds(runs)
    axes.plot(x, curve.mean, style, color=colour, label=label)
    axes.fill_between(x, curve.low, curve.high, color=colour, alpha=0.2, linewidth=0)
