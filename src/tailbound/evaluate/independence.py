"""Which of a log's episodes are separate samples. No replay can test that, so statistics must."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailbound.core.arrays import Bool, Float, NDArray, occurrence
from tailbound.core.signals import Signal

FEWEST_BLOCKS = 12
_PLAIN = 2.5  # standard errors, past which a correlation is no accident
_BLOCK_TIMES = 4  # a block's length, in correlation times
_SPARE_BITS = 10
_LEVELS_SEEN = 100_000  # values from which a signal's resolution is judged


def distinct(signals: Sequence[Signal]) -> Bool[NDArray[Any], " episode"]:
    """Which episodes to keep, so that each that was copied counts once.

    Plain episodes, such as those with no event, repeat by chance. They are thinned as much as the
    others were copied, or they would outweigh them.
    """
    count = signals[0].values.shape[-1]
    digests, bits, changes = np.zeros(count, np.uint64), np.zeros(count), np.zeros(count)
    rng = np.random.default_rng(0)
    for values, reported, _ in signals:
        flat = np.where(reported, values + np.float64(0), np.pi).reshape(-1, count).view(np.uint64)
        flat ^= flat >> np.uint64(32)  # A round number's low bits are all zero.
        digests += np.einsum(
            "te,t->e", flat, rng.integers(2**63, size=len(flat), dtype=np.uint64) * 2 + 1
        )
        moves = ((values[1:] != values[:-1]) & reported[1:]).sum((0, 1))
        changes, bits = changes + moves, bits + (moves + 1) * _bits_each(values, reported)
    _, firsts, groups, copies = np.unique(digests, True, True, True)
    if len(firsts) == count:
        return np.ones(count, bool)
    telling = bits[firsts] > 2 * math.log2(count) + _SPARE_BITS
    if telling.any():  # A constant that is far more common than others is a floor, such as zero.
        telling &= (changes[firsts] > 2) | (copies <= 4 * np.median(copies[telling]))
    factor = copies[telling].mean() if telling.any() else 1
    kept = np.where(telling, 1, np.ceil(copies / factor))
    return occurrence(groups) < kept[groups]


def _bits_each(values: Any, reported: Any) -> float:
    """About how much one value tells. A flag's change tells little but when it came."""
    every = max(values.size // _LEVELS_SEEN, 1) | 1
    levels = np.unique(values.ravel()[::every][reported.ravel()[::every]])
    if len(levels) < FEWEST_BLOCKS:
        return math.log2(max(len(levels), 1))
    gaps = np.diff(levels)
    on_a_grid = np.median(gaps) < 1.5 * gaps.min() or not (levels * 1e4 % 1).round(6).any()
    return math.log2(np.ptp(levels) / np.median(gaps)) if on_a_grid else 40


def block_length(series: Float[NDArray[Any], "number episode"]) -> int:
    """How many episodes in a row make one sample. 1 unless neighbours are plainly alike."""
    count = series.shape[1]
    centred = [own - own.mean() for own in map(_ranks, series) if np.ptp(own) > 0]
    plain = _PLAIN + math.sqrt(math.log(max(len(centred), 1)))
    times = [
        _correlation_time(own)
        for own in centred
        if count >= FEWEST_BLOCKS and own[1:] @ own[:-1] / (own @ own) > plain / math.sqrt(count)
    ]
    return max(math.ceil(_BLOCK_TIMES * (max(times) - 1)), 2) if times else 1


def _ranks(values: NDArray[Any]) -> NDArray[Any]:
    """So that one spike cannot hide a trend."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]


def _correlation_time(centred: NDArray[Any]) -> float:
    """`1 + 2 Σ ρ(k)`, up to the first pair of lags that adds nothing (Geyer, 1992)."""
    size = 2 ** math.ceil(math.log2(2 * len(centred)))
    covariances = np.fft.irfft(abs(np.fft.rfft(centred, size)) ** 2)[: len(centred) // 2 * 2]
    pairs = (covariances / covariances[0]).reshape(-1, 2).sum(1)
    return float(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1)
