"""The premises on a log: its episodes may repeat, and may depend on their neighbours."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tailbound.core.arrays import NDArray, tree_map
from tailbound.evaluate.independence import FEWEST_BLOCKS, block_length, distinct
from tailbound.evaluate.judging import Evaluation, judge_all
from tailbound.evaluate.measurement import Measurement, Meter
from tailbound.evaluate.premises import Findings
from tailbound.risk.blame import MOST_NAMED, Names
from tailbound.risk.constraints import Constraint
from tailbound.rollout.logs.episodes import Log
from tailbound.rollout.trajectories import Outcomes

_CHUNK_NUMBERS = 1_000_000


def judge_log(log: Log, constraints: Sequence[Constraint], error: float) -> Evaluation:
    _require_sound(log, constraints)
    kept = np.flatnonzero(once := distinct(list(log.outcomes.signals.values())))
    notes = [f"{(~once).sum():,} repeated episodes are left out."] * (not once.all())
    # A bound may be reached early in its episodes, so they must come in no order.
    rng = np.random.default_rng(0)
    measured = _measure(log, constraints, order := rng.permutation(kept))
    series = np.array(list(_summaries(constraints, measured)))
    lengths = [
        (block_length(series[:, np.argsort(places[order])]), kept[np.argsort(places[kept])])
        for places in _sequences(log)
    ]
    (block, sequence), dependence = max(lengths, key=lambda own: own[0]), None
    if block > 1 and len(kept) < FEWEST_BLOCKS * block:
        dependence = (
            f"neighbouring episodes go alike, so the log is fewer than {FEWEST_BLOCKS} independent "
            "samples; it needs to cover a longer time"
        )
    elif block > 1:
        blocks = np.split(sequence, range(block, len(sequence), block))
        order = np.concatenate([*(blocks[n] for n in rng.permutation(len(blocks) - 1)), blocks[-1]])
        constraints = [replace(constraint, block=block) for constraint in constraints]
        measured = _measure(log, constraints, order)
        notes.append(f"Neighbouring episodes go alike, so each {block:,} in a row are one sample.")

    longest = measured.lengths[1]
    found = Findings(longest, False, longest, None, " ".join(notes) or None, dependence=dependence)
    found.names = Names(lambda number: str(log.names[order[number]].as_py()))
    evaluation = judge_all(constraints, measured, found, error, 1)
    return evaluation._replace(episode=lambda number: _chosen(log, order[number : number + 1]))


def _chosen(log: Log, episodes: NDArray[Any]) -> Outcomes:
    return tree_map(lambda array: array.take(episodes, -1), log.outcomes)


def _measure(log: Log, constraints: Sequence[Constraint], order: NDArray[Any]) -> Measurement:
    meter = Meter(constraints, MOST_NAMED, kept=len(order))
    size = max(_CHUNK_NUMBERS // log.outcomes.acting[..., 0].size, 1)
    for start in range(0, len(order), size):
        meter.add(_chosen(log, order[start : start + size]))
    return meter.read()


def _summaries(constraints: Sequence[Constraint], measured: Measurement) -> Iterator[Any]:
    """Of each episode. Its level shows a dependence that too few violations would not."""
    for constraint, samples in zip(constraints, measured.samples, strict=True):
        yield constraint.violations(samples).sum((0, 1))
        for values, known in zip(*samples, strict=True):
            yield values.sum((0, 1)) / np.maximum(known.sum((0, 1)), 1)


def _sequences(log: Log) -> Iterator[NDArray[Any]]:
    """Each episode's place in the file, and among the names. Either may be the order in time."""
    yield (in_file := np.arange(len(log.names)))
    names = log.names
    with suppress(ValueError, NotImplementedError):
        names = names.cast("double")
    by_name = np.argsort(np.argsort(names.to_numpy(False), stable=True))
    if (by_name != in_file).any():
        yield by_name


def _require_sound(log: Log, constraints: Sequence[Constraint]) -> None:
    steps, agents, episodes = log.places
    for name, (values, reported, _) in log.outcomes.signals.items():
        low, high = constraints[0].signals[name].range
        outside = reported & (
            (values < values.dtype.type(low)) | (values > values.dtype.type(high))
        )
        if outside.any():
            by_row = outside.reshape(*log.outcomes.acting.shape[:2], -1, len(log.names)).any(2)
            row = int(by_row[steps, agents, episodes].argmax())
            raise log.table.error(row, f"'{name}' is outside its range [{low:.10g}, {high:.10g}]")
    stays = log.outcomes.acting.sum(0)
    if stays.min() < stays.max() and any(own.limit.per is None for own in constraints):
        agent, odd = divmod(int(abs(stays - np.median(stays)).argmax()), stays.shape[1])
        whose = f" of {log.members[agent]!r}" if log.members else ""
        raise log.table.error(
            log.first_rows[odd],
            f"episode {log.names[odd].as_py()} has {stays[agent, odd]:,} steps{whose}, and others "
            f"{np.median(stays):,.0f}; if no rows "
            'are missing, give each limit its per, such as per = "step"',
        )
