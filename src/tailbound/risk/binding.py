"""Match limits to a simulator's signals, and refuse those that do not fit."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tailbound.core.errors import InputError, suggest
from tailbound.core.signals import SignalInfo
from tailbound.core.terminal import listed
from tailbound.risk.constraints import Constraint
from tailbound.risk.kinds import KINDS
from tailbound.risk.limits import Limit


def bind(
    limits: Sequence[Limit], signals: Mapping[str, SignalInfo], horizon: int
) -> tuple[Constraint, ...]:
    """One constraint for each limit. All see the tightest range that anyone gave for a signal."""
    narrowed = dict(signals)
    for number, limit in enumerate(limits):
        for name in limit.signals:
            if name not in signals:
                raise InputError(
                    f"limits[{number}]: the simulator has no signal '{name}'; "
                    + suggest(name, signals)
                )
        for event in limit.events:
            components, (low, high) = narrowed[event.signal]
            if event.range:
                low, high = max(low, event.range[0]), min(high, event.range[1])
                narrowed[event.signal] = SignalInfo(components, (low, high))
            if low > high:
                raise InputError(
                    f"limits[{number}]: range shares no value with the range that '{event.signal}' "
                    "already has."
                )
        if problem := _unclear_on_vectors(limit, signals):
            raise InputError(f"limits[{number}]: {problem}")
    return tuple(
        KINDS[limit.kind](limit, name, narrowed, horizon)
        for limit, name in zip(limits, _names(limits), strict=True)
    )


def require_per(constraints: Sequence[Constraint], shortest: int, longest: int) -> None:
    """A share of the time is only the obvious meaning while everything lasts equally long."""
    for number, constraint in enumerate(constraints):
        if shortest != longest and constraint.limit.per is None:
            raise InputError(
                f"limits[{number}]: episodes or agents last from {shortest} to {longest} steps, so "
                'write per = "episode_worst" (did it ever happen), "episode_sum", "episode_end" '
                'or "step" (a share of the time).'
            )


def _unclear_on_vectors(limit: Limit, signals: Mapping[str, SignalInfo]) -> str | None:
    sizes = [len(signals[event.signal].components) for event in limit.events]
    if limit.over == "each" and len(set(sizes)) > 1:
        return f'over = "each" needs signals of one length, and these have {sizes}.'
    owners = {signals[event.signal].components for event in limit.events}
    if limit.over == "each" and sizes[0] > 1 and sum(own[0] != "0" for own in owners) > 1:
        return 'over = "each" needs signals of the same agents, and these come from different ones.'
    for event, size in zip(limit.events, sizes, strict=True):
        labels = signals[event.signal].components
        for key in event.listed:
            if len(getattr(event, key)) != size:
                return (
                    f"{key} lists {len(getattr(event, key))} numbers, and '{event.signal}' has "
                    f"{size} component{'s' * (size > 1)}: {listed(labels)}."
                )
        if limit.when and len(flags := signals[limit.when].components) > 1:
            unnamed = "0" in (flags[0], labels[0]) and len(flags) == size
            if flags != labels and not unnamed:
                return (
                    f"when needs one flag, or one for each component of '{event.signal}', and "
                    f"'{limit.when}' has {listed(flags)}."
                )
        if event.is_band and size > 1 and limit.over == "worst":
            if limit.sign < 0:
                return (
                    f"at_least asks for the vector '{event.signal}' to leave the band; to keep it "
                    f"inside, write at_most = {1 - limit.bound:g}."
                )
            if limit.per == "episode_sum":
                return (
                    f"a band on the vector '{event.signal}' has no one worst component to sum; "
                    'write over = "each" or "sum".'
                )
    return None


def _names(limits: Sequence[Limit]) -> list[str]:
    plain = [
        limit.name or f"{limit.kind} of {' or '.join(e.signal for e in limit.events)}"
        for limit in limits
    ]
    uses = Counter(plain)
    return [f"{name} (limits[{n}])" if uses[name] > 1 else name for n, name in enumerate(plain)]
