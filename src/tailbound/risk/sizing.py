"""How many episodes a check needs, and which limits it could never settle."""

from collections.abc import Sequence
from typing import NamedTuple

from tailbound.core.errors import InputError
from tailbound.risk.bounds import MOST_KEPT
from tailbound.risk.constraints import Constraint

MOST_EPISODES = 10_000_000
MOST_SAMPLES = 200_000_000  # that a check holds in memory

_USUAL_AGENT_STEPS = 5_000_000
_USUAL_EPISODES = (1_000, 100_000)
_USUAL_SAMPLES = 50_000_000
_MOST_BY_DEFAULT = 2_000_000
_ROOM_LOST = 0.05  # the share of a limit's room that the bound may take for a faultless policy
_MOST_LOST = 0.4
_FEWEST_ON_SLOW = 50
_KEPT_SAMPLES, _FEWEST_KEPT = 10_000_000, 1_000
_EARLY_LOOKS, _EARLY_SHARE, _FEWEST_AT_A_LOOK = 4, 0.04, 100
_LATE_LOOKS, _LATE_SHARE = 2, 0.08


class Look(NamedTuple):
    """A size at which a check may stop."""

    episodes: int
    share: float = 1  # of the check's chance of error


def ladder(usual: int, most: int, early: bool) -> list[Look]:
    """The shares add up to one, so each verdict holds wherever the check stops."""
    fewer = [
        usual >> n for n in range(_EARLY_LOOKS, 0, -1) if early and usual >> n >= _FEWEST_AT_A_LOOK
    ]
    more = [usual << n for n in range(1, _LATE_LOOKS + 1) if usual << n <= most]
    left = 1 - _EARLY_SHARE * len(fewer) - _LATE_SHARE * len(more)
    return [
        *(Look(size, _EARLY_SHARE) for size in fewer),
        Look(usual, left),
        *(Look(size, _LATE_SHARE) for size in more),
    ]


def kept_episodes(constraints: Sequence[Constraint]) -> int:
    """How many of a check's episodes keep their samples."""
    return min(max(_KEPT_SAMPLES // _samples_each(constraints), _FEWEST_KEPT), MOST_KEPT)


def default_episodes(
    constraints: Sequence[Constraint],
    agent_steps_each: int,
    error: float,
    in_time: int | None = None,
) -> int:
    """About a second's worth on a small task, and more where a limit is about rare events.

    A slow simulator plays `in_time`, or more only where so few could show next to nothing.
    """
    fewest, most = _USUAL_EPISODES
    episodes = min(max(_USUAL_AGENT_STEPS // agent_steps_each, fewest), most)
    affordable = min(max(_USUAL_SAMPLES // _samples_each(constraints), 30), _MOST_BY_DEFAULT)

    if in_time is not None:
        episodes = min(episodes, max(in_time, _FEWEST_ON_SLOW))

    def cramped(constraint: Constraint) -> bool:
        low = constraint.span[0]
        lost, room = constraint.best_showable(episodes, error) - low, constraint.ceiling - low
        if in_time is not None and 2 * episodes > in_time:
            return episodes < 2 * constraint.fewest_episodes() or 0 < _MOST_LOST * room < lost
        return episodes < 5 * constraint.fewest_episodes() or 0 < _ROOM_LOST * room < lost

    while episodes < affordable and any(map(cramped, constraints)):
        episodes *= 2
    return min(episodes, affordable)


def require_room(constraints: Sequence[Constraint], episodes: int, longest: int = 0) -> None:
    """All episodes are padded to the longest, which a Python simulator may only now reveal."""
    each = _samples_each(constraints, longest)
    if episodes * each > MOST_SAMPLES:
        steps = f" of up to {longest:,} steps" * bool(longest)
        raise InputError(
            f"a check of {episodes:,} episodes{steps} would hold over {MOST_SAMPLES:,} samples; "
            f"lower check.episodes to {MOST_SAMPLES // each:,} or fewer."
        )


def require_settleable(constraints: Sequence[Constraint], episodes: int, error: float) -> None:
    """Refuse a limit that even a faultless policy could not be shown to meet.

    One that lies outside the signal's range passes, since the check can show it is not met.
    """
    for number, constraint in enumerate(constraints):
        if episodes < (needed := constraint.fewest_episodes()):
            raise InputError(
                f"limits[{number}]: {episodes:,} episodes can show nothing of this limit; "
                f"raise check.episodes to {needed:,} or more, or give the signal a range."
            )
        best = constraint.best_showable(episodes, error)
        if constraint.span[0] <= constraint.ceiling < best:
            relation = constraint.limit.relation
            remedy = "loosen it"
            if constraint.span[0] < constraint.ceiling:
                remedy += " or raise check.episodes"
            raise InputError(
                f"limits[{number}]: {relation} = {constraint.limit.bound:.10g} can never be shown, "
                f"since {episodes:,} faultless episodes would only show "
                f"{relation} = {constraint.shown(best):.6g}; {remedy}."
            )


def _samples_each(constraints: Sequence[Constraint], longest: int = 0) -> int:
    sizes = (
        len(c.limit.sides) * len(c.components) * ((longest or c.horizon) if c.limit.per_step else 1)
        for c in constraints
    )
    return max(sum(sizes), 1)
