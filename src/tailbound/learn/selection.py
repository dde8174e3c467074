"""Choose the policy to ship, on episodes that neither training nor the check sees."""

from collections.abc import Callable, Sequence

import numpy as np

from tailbound.arrays import TINY, Array
from tailbound.learn.learner import Learner
from tailbound.learn.loop import Window
from tailbound.learn.measurement import Measurement
from tailbound.learn.settings import CANDIDATES
from tailbound.risk.verdicts import component


def choose(
    learner: Learner, windows: Sequence[Window], measure: Callable[[Window], Measurement]
) -> tuple[Window, int]:
    """The best policy that should pass the check, or else the nearest, and the steps spent."""
    measured, steps = [], 0
    for window in _shortlist(learner, windows):
        measurement = measure(window)
        measured.append(_remeasured(learner, window, measurement))
        steps += measurement.steps
    return measured[_ranking(learner, measured)[0]], steps


def _shortlist(learner: Learner, windows: Sequence[Window]) -> list[Window]:
    """The last policy, the safest of the late ones, and the best by training's own measure."""
    late = len(windows) * 3 // 4
    safest = late + int(_shortfalls(learner, windows[late:]).max(1, initial=-np.inf).argmin())
    order = dict.fromkeys([len(windows) - 1, safest, *_ranking(learner, windows)])
    return [windows[index] for index in order][:CANDIDATES]


def _ranking(learner: Learner, windows: Sequence[Window]) -> list[int]:
    """Feasible policies by their total return, then the others by how near they come."""
    distances = np.maximum(_shortfalls(learner, windows), 0).sum(1)
    return sorted(range(len(windows)), key=lambda i: (distances[i], -windows[i].returns.sum()))


def _shortfalls(learner: Learner, windows: Sequence[Window]) -> Array:
    """`[window, constraint]`, on a scale that makes different limits comparable."""
    margins = [
        margin
        for margin, constraint in zip(learner.margins, learner.constraints, strict=True)
        for _ in constraint.components
    ]
    gaps = np.array(
        [
            [m.shortfall(*seen) for m, *seen in zip(margins, w.risks, w.spreads, strict=True)]
            for w in windows
        ]
    )
    return gaps / (np.mean([w.spreads for w in windows], 0) + abs(gaps).mean(0) + TINY)


def _remeasured(learner: Learner, window: Window, measurement: Measurement) -> Window:
    risks, spreads = window.risks.copy(), window.spreads.copy()
    parts = (
        (constraint, component(samples, index))
        for constraint, samples in zip(learner.constraints, measurement.samples, strict=True)
        for index in range(len(constraint.components))
    )
    for row, (constraint, samples) in enumerate(parts):
        if samples.known.any():
            risk = constraint.risk(samples)
            risks[row], spreads[row] = risk.estimate, risk.residuals.std()
    return window._replace(returns=measurement.returns, risks=risks, spreads=spreads)
