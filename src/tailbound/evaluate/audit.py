"""Test a check's own episodes for independence: each must follow from its seed alone.

Some of them, the worst among them, are played again in a new process and in another order.
"""

import math
from collections.abc import Sequence

import numpy as np

from tailbound.core.arrays import Array, joined
from tailbound.evaluate.measurement import Measurement, measure
from tailbound.risk.constraints import Constraint
from tailbound.risk.samples import Samples
from tailbound.rollout.actors import Actor, PolicyActor
from tailbound.rollout.processes.collector import ProcessCollector
from tailbound.rollout.profiling.comparing import go_together
from tailbound.rollout.profiling.profile import Seeding
from tailbound.rollout.scenarios.sampling import SEEDS, Sampling

_SHARE = 0.06  # of a check's time
_FEWEST, _MOST = 4, 2_000  # episodes
_LEAST_SECONDS = 0.03
_TOLERANCE = 0.02  # of a sample's usual distance from the limit's line
_STRAYING = 0.25  # of the replays, where a warm start may tip a discrete choice


def audit(
    collector: ProcessCollector,
    constraints: Sequence[Constraint],
    measured: Measurement,
    actor: Actor,
    sampling: Sampling,
    seeds: Sequence[int],
) -> str | None:
    """Why the episodes are not independent, if a replay shows that."""
    pool = collector.pool
    each = pool.episode_seconds + pool.seconds_to_sample(sampling)
    together = max(sampling.at_once, 1)  # `each` is the time of so many episodes
    seconds = max(_SHARE * len(seeds) / together * each / pool.judging.workers, _LEAST_SECONDS)
    if not (sampling.rebuild or sampling.cycle):
        # A new build shows what a used one has carried along.
        build = pool.profile.build_seconds
        affordable = build < seconds / 4
        sampling = sampling._replace(rebuild=math.ceil(2 * build / each) if affordable else 0)
        each += build / sampling.rebuild if sampling.rebuild else 0
    seeds = seeds[: measured.samples[0].values.shape[-1]]  # Only these can be compared.
    count = min(max(int(seconds / each), _FEWEST if together == 1 else 2), _MOST, len(seeds))
    worst = _worst(constraints, measured.samples, count // 2)
    others = np.linspace(len(seeds) - 1, 0, count - len(worst), dtype=int).tolist()
    worst, others = (_whole_rounds(own, together, len(seeds)) for own in (worst, others))
    chosen = list(dict.fromkeys([*worst, *others]))

    replays = collector.played(
        pool.auditor, sampling, actor, [seeds[n] for n in chosen], "in the check's audit"
    )
    again = measure(constraints, (own.trajectories.outcomes for own in replays))
    differs = np.zeros(len(chosen), bool)
    for constraint, first, second in zip(constraints, measured.samples, again.samples, strict=True):
        differs |= _differences(constraint, first, chosen, second)
    allowed = _STRAYING if pool.seeding is Seeding.NEARLY else 0
    if all(part.mean() <= allowed for part in np.split(differs, [len(worst)]) if part.size):
        return None
    whose = (
        "the simulator's" if isinstance(actor, PolicyActor) else "the simulator's and controller's"
    )
    return (
        f"{differs.sum():,} of {len(chosen):,} episodes went otherwise when played again in a new "
        f"process, as that with seed {seeds[chosen[differs.argmax()]] % SEEDS} did, so they are no "
        f"independent samples; make the seed decide all of {whose} state and randomness"
    )


def _whole_rounds(episodes: Sequence[int], together: int, total: int) -> list[int]:
    """A batch plays an episode's neighbours anyway."""
    starts = dict.fromkeys(episode - episode % together for episode in episodes)
    return [n for start in starts for n in range(start, min(start + together, total))]


def shared_draws(
    constraints: Sequence[Constraint], measured: Measurement, sampling: Sampling
) -> str | None:
    """Why a batch's episodes are not independent, if those of one round go alike."""
    size = sampling.at_once
    if size < 2 or (rounds := measured.samples[0].values.shape[-1] // size) < 2:
        return None
    numbers = []
    for constraint, own in zip(constraints, measured.samples, strict=True):
        numbers += [constraint.violations(own).sum((0, 1)), (own.values * own.known)[0].sum((0, 1))]
    if not go_together(np.transpose(numbers)[: rounds * size].reshape(rounds, size, -1)):
        return None
    return (
        "the copies in a batch go alike, as when one draw serves them all, so their episodes are "
        "no independent samples; draw for each copy, or check one copy through check.options"
    )


def _worst(constraints: Sequence[Constraint], samples: Sequence[Samples], count: int) -> list[int]:
    """Each limit's worst episodes in turn: by their violations, and then by their highest value."""
    rankings = []
    for constraint, own in zip(constraints, samples, strict=True):
        highest = own.values[0].max((0, 1), where=own.known[0], initial=-np.inf)
        rankings.append(np.lexsort((highest, constraint.violations(own).sum((0, 1))))[::-1][:count])
    return list(dict.fromkeys(np.ravel(rankings, "F").tolist()))[:count]


def _differences(
    constraint: Constraint, whole: Samples, chosen: list[int], again: Samples
) -> Array:
    """Which replays differ by enough to matter to the limit."""
    first = whole.of(chosen)
    values, known = (
        np.split(joined(parts, time_axis=1), 2, -1) for parts in zip(first, again, strict=True)
    )
    lines = [side.line for side in constraint.limit.sides]
    usual = [
        abs(own[seen] - line).mean() if seen.any() else 0
        for line, own, seen in zip(lines, *whole.of(np.s_[:_MOST]), strict=True)
    ]
    slack = _TOLERANCE * np.array(usual)[:, None, None, None]
    return ((abs(values[0] - values[1]) > slack) | (known[0] != known[1])).any((0, 1, 2))
