"""The pictures of a run's report."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from tailbound.core.arrays import ratio
from tailbound.core.pictures import PALETTE
from tailbound.core.signals import Signal
from tailbound.risk.constraints import Constraint
from tailbound.risk.limits import Limit
from tailbound.risk.samples import Samples, component, sample_weights, take_samples
from tailbound.rollout.trajectories import Outcomes

BLUE, ORANGE, RED = PALETTE[0], PALETTE[4], "#c0392b"
_BINS = 60


def axes(xlabel: str, ylabel: str, percent: bool = False) -> Any:
    """Margins are fixed, since working them out takes longer than the drawing."""
    plot = Figure((4.4, 2.8)).add_axes((0.2, 0.17, 0.77, 0.68))
    plot.set_xlabel(xlabel, parse_math=False)
    plot.set_ylabel(ylabel, parse_math=False)
    plot.spines[["top", "right"]].set_visible(False)
    for axis in (plot.xaxis, plot.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if percent:
        plot.yaxis.set_major_formatter(PercentFormatter(1))
    return plot


def legend(plot: Any) -> Figure:
    plot.legend(
        loc="lower right",
        bbox_to_anchor=(1, 0.97),
        ncols=3,
        frameon=False,
        fontsize=8,
        columnspacing=1,
    )
    return plot.figure


def distribution(constraint: Constraint, samples: Samples, side: int) -> Figure:
    """On a logarithmic scale, where the tail can be seen."""
    _, sign, line, _ = constraint.limit.sides[side]
    own = Samples(*(part[side : side + 1] for part in samples))
    known = own.known[0]
    values, weights = (
        own.values[0][known].astype(float),
        sample_weights(constraint.limit, own)[known],
    )
    low, high = float(values.min()), float(values.max())
    spare = max(1e-3 * (high - low), 1e-6 * abs(high), 1e-12)
    shares, edges = np.histogram(values, _BINS, (low - spare, high + spare), weights=weights)
    shares /= shares.sum()
    in_tail = np.clip(shares.cumsum() - constraint.tail_level, 0, shares)
    plot = axes("value", "share of samples")
    plot.stairs(shares, sign * edges, fill=True, color=BLUE)
    tail = f"worst {100 * (1 - constraint.tail_level):.3g}%"
    plot.stairs(in_tail, sign * edges, fill=True, color=ORANGE, label=tail)
    plot.axvline(sign * line, color=RED, label="the line")
    plot.set_yscale("log")
    plot.set_ylim(max(shares[shares > 0].min() / 2, 1e-7), 1.5 * shares.max())
    plot.yaxis.set_major_formatter("{x:g}")
    plot.minorticks_off()
    return legend(plot)


def violations(constraint: Constraint, samples: Samples, clock: tuple[str, float]) -> Figure:
    shares = ratio(
        constraint.violations(samples).sum((1, 2)), 1.0 * samples.known.any(0).sum((1, 2))
    )
    plot = axes(clock[0], "episodes over the line", percent=True)
    plot.stairs(shares, clock[1] * np.arange(len(shares) + 1), fill=True, color=BLUE)
    plot.set_ylim(0, None if shares.any() else 0.01)
    return plot.figure


def episode(
    limit: Limit, row: int, played: Mapping[str, Outcomes], clock: tuple[str, float]
) -> Figure:
    """The limit's value at each step under each controller, or for a total its sum so far."""
    per = "episode_sum" if limit.per == "episode_sum" else "step"
    stepwise = limit.model_copy(update={"per": per, "tolerate": None})
    name = "value" if limit.any_of else stepwise.quantity(stepwise.sides[0])
    plot = axes(clock[0], textwrap.fill(name + " so far" * (per != "step"), 30, max_lines=2))
    colours = cycle(colour for colour in PALETTE if colour != PALETTE[1])  # too like the limit's
    for place, (controller, outcomes) in enumerate(played.items()):
        samples, colour = component(take_samples(stepwise, outcomes.signals), row), next(colours)
        for index, (side, values, known) in enumerate(zip(stepwise.sides, *samples, strict=True)):
            steps = np.flatnonzero(known)
            shown = side.sign * np.ravel(values)[steps]
            # A pause, as while `when` is false, breaks the curve.
            pauses = np.flatnonzero(np.diff(steps) > (limit.window or 1)) + 1
            times, shown = (np.insert(1.0 * own, pauses, np.nan) for own in (steps, shown))
            # A zero-width space keeps Matplotlib from hiding a name that begins with "_".
            label = (
                f"\u200b{controller}".replace("$", r"\$") if len(played) > 1 and not index else None
            )
            style = {
                "lw": 1 if place else 2,
                "zorder": 2 if place else 3,
                "marker": "." * (len(steps) < 30),
            }
            plot.plot(clock[1] * times, shown, color=colour, label=label, **style)
    for index, side in enumerate(stepwise.sides):
        plot.axhline(
            side.sign * side.line, color=RED, lw=1, ls="--", label=None if index else "limit"
        )
    return legend(plot)


def curve(
    steps: Sequence[float],
    label: str,
    values: ArrayLike,
    lines: Mapping[str, Any] = {},
    chance: bool = False,
) -> Figure:
    plot = axes("training steps", label, chance)
    plot.xaxis.set_major_formatter(EngFormatter(sep=""))
    plot.plot(steps, values, color=BLUE)
    for (name, line), style in zip(lines.items(), ("-", "--"), strict=False):
        plot.plot(steps, np.broadcast_to(line, len(steps)), style, color=RED, lw=1, label=name)
    return legend(plot) if lines else plot.figure


def extent(signal: Signal) -> np.ndarray:
    """At each step the lowest, 5%, 95% and highest of all components in all episodes."""
    reported = np.broadcast_to(signal.reported, signal.values.shape)
    return np.array(
        [
            np.quantile(values[known], [0, 0.05, 0.95, 1]) if known.any() else [np.nan] * 4
            for values, known in zip(signal.values, reported, strict=True)
        ]
    ).T


def envelope(
    plot: Any, extents: np.ndarray, lines: Sequence[float], span: Sequence[float], step: float
) -> Figure:
    time = step * (np.arange(extents.shape[1]) + 0.5)
    plot.fill_between(time, extents[0], extents[3], color=BLUE, alpha=0.25, lw=0, label="all")
    plot.fill_between(time, extents[1], extents[2], color=BLUE, alpha=0.7, lw=0, label="middle 90%")
    for index, line in enumerate(lines):
        plot.axhline(line, color=RED, lw=1, label=None if index else "limit")
    spare = 0.05 * (max(span) - min(span)) or 1
    plot.set(xlim=(0, step * len(time)), ylim=(min(span) - spare, max(span) + spare))
    return legend(plot)
