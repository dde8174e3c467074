"""Choose the policy to ship, on episodes that neither training nor the check sees."""

from collections.abc import Callable, Sequence

import numpy as np

from tailbound.arrays import TINY, Array
from tailbound.learn.learner import Learner
from tailbound.learn.loop import Window, merge
from tailbound.learn.measurement import Measurement
from tailbound.learn.settings import CANDIDATES
from tailbound.risk.verdicts import component

_DISAGREEMENT = 1.5  # standard errors, past which selection overrules what training measured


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
    """The average of the last tenth, the safest late window, and the best by training's measure.

    Training wanders around its target, and the average of its weights lies much nearer to it.
    """
    late = len(windows) * 3 // 4
    safest = late + int(_shortfalls(learner, windows[late:]).max(1, initial=-np.inf).argmin())
    others = [windows[i] for i in dict.fromkeys([safest, *_ranking(learner, windows)])]
    return [merge(windows[len(windows) * 9 // 10 :]), *others][:CANDIDATES]


def _ranking(learner: Learner, windows: Sequence[Window]) -> list[int]:
    """Feasible policies by their total return, then the others by how near they come."""
    distances = np.maximum(_shortfalls(learner, windows), 0).sum(1)
    return sorted(range(len(windows)), key=lambda i: (distances[i], -windows[i].returns.sum()))


def _shortfalls(learner: Learner, windows: Sequence[Window]) -> Array:
    """`[window, row]`, on a scale that makes different limits comparable."""
    margins = [
        margin
        for margin, constraint in zip(learner.margins, learner.constraints, strict=True)
        for _ in constraint.components
    ]
    gaps = np.array(
        [
            [m.shortfall(w.risks[row], w.spreads[row], w.episodes) for row, m in enumerate(margins)]
            for w in windows
        ]
    )
    return gaps / (np.mean([w.spreads for w in windows], 0) + abs(gaps).mean(0) + TINY)


def _remeasured(learner: Learner, window: Window, measurement: Measurement) -> Window:
    """Pool the selection episodes with those that the window's policies played in training."""
    risks, spreads = window.risks.copy(), window.spreads.copy()
    fresh = measurement.episodes
    parts = (
        (constraint, component(samples, index))
        for constraint, samples in zip(learner.constraints, measurement.samples, strict=True)
        for index in range(len(constraint.components))
    )
    for row, (constraint, samples) in enumerate(parts):
        if samples.known.any():
            risk = constraint.risk(samples)
            weights = [window.episodes, fresh]
            spreads[row] = np.average([spreads[row], risk.residuals.std()], weights=weights)
            pooled = np.average([risks[row], risk.estimate], weights=weights)
            leeway = _DISAGREEMENT * spreads[row] / fresh**0.5
            risks[row] = np.clip(pooled, risk.estimate - leeway, risk.estimate + leeway)
    return window._replace(
        episodes=window.episodes + fresh, returns=measurement.returns, risks=risks, spreads=spreads
    )
