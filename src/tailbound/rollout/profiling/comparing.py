"""Tests on samples of episodes, for what no replay can show."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from tailbound.rollout.scenarios.probing import Trace, table

_FALSE_ALARM = 1e-4  # of each test
_ENOUGH_EXTREMES = 20  # for a chi-squared test


def _summaries(*samples: Sequence[Trace]) -> list[Any]:
    """Each trace's start and its average over the steps, as `[trace, number]` for each sample."""
    values = np.nan_to_num(table([trace for sample in samples for trace in sample])[1])
    summary = np.hstack([values[:, 0], values.mean(1)])
    return np.split(summary, np.cumsum([len(sample) for sample in samples])[:-1])


def differ(ours: Sequence[Trace], theirs: Sequence[Trace]) -> bool:
    """By a rank test on each number."""
    first, second = _summaries(ours, theirs)
    chances = scipy.stats.mannwhitneyu(first, second, method="asymptotic").pvalue
    return bool((chances < _FALSE_ALARM / len(chances)).any())


def outgrows(older: Sequence[Trace], new: Sequence[Trace]) -> bool:
    """Whether an old build often leaves the range of many new ones."""
    first, second = _summaries(older, new)
    outside = ((first < second.min(0)) | (first > second.max(0))).sum(0)
    # If all are alike, this many old ones outside are about as likely as so many draws in a row.
    chances = (outside + 1) * scipy.stats.hypergeom.sf(
        outside - 1, len(first) + len(second), len(first), outside
    )
    return bool((chances < _FALSE_ALARM / len(chances)).any())


def comes_in_runs(traces: Sequence[Trace]) -> bool:
    """Whether extreme episodes follow each other more often than by chance."""
    (values,) = _summaries(traces)
    values = np.hstack([values, -values])
    extreme = values > np.quantile(values, 0.95, 0)
    pairs, usual = (extreme[1:] & extreme[:-1]).sum(0), extreme.sum(0) ** 2 / len(values)
    return bool((scipy.stats.poisson.sf(pairs - 1, usual) < _FALSE_ALARM / len(pairs)).any())


def go_together(values: Any) -> bool:
    """Whether one round's copies are more alike than chance allows, in `[round, copy, number]`.

    One round that holds too many extremes shows a rare draw that all share. Rounds that lean to one
    side of the median show a common one.
    """
    rounds, size, _ = values.shape
    values, total = np.concatenate([values, -values], -1), rounds * size
    ordered, chances = np.sort(values.reshape(total, -1), 0), []
    for top in {min(size, total // 2), math.ceil(total / 10), total // 2}:
        counts = (values > ordered[-top - 1]).sum(1)
        extremes = counts.sum(0)
        chances.append(rounds * scipy.stats.hypergeom.sf(counts.max(0) - 1, total, extremes, size))
        share = extremes / total
        usual = np.minimum(share, 1 - share) * total >= _ENOUGH_EXTREMES + rounds / 2
        spread = counts.var(0)[usual] * rounds / (size * share * (1 - share))[usual]
        chances.append(scipy.stats.chi2.sf(spread, rounds - 1))
    tests = np.concatenate(chances)
    return bool((tests < _FALSE_ALARM / len(tests)).any())
