"""A limit as the user writes it: its keys, the combinations that mean something, its wording."""

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, StrictBool, WrapValidator, model_validator

from tailbound.core.tables import Count, Number, Table

_End = Annotated[float, Field(strict=True)]

_MOST_LISTED = 4  # thresholds, in a limit's words


def _number_or_list(value: Any, validate: Any) -> Any:
    try:
        return validate(value)
    except ValueError:
        raise ValueError(
            f"write a number, or a list with one for each component, not {value!r:.60}."
        ) from None


Level = Annotated[
    Number | Annotated[tuple[Number, ...], Field(min_length=1)], WrapValidator(_number_or_list)
]

_KEYS_OF_ONE_KIND = {
    "above": "chance",
    "below": "chance",
    "any_of": "chance",
    "tolerate": "chance",
    "level": "cvar",
    "alpha": "cvar",
}


class _Levels(Table):
    @property
    def listed(self) -> list[str]:
        """The keys that hold a number for each component."""
        keys = ("above", "below", "deviation_from")
        return [key for key in keys if isinstance(getattr(self, key), tuple)]


class Event(_Levels):
    """A signal, and for a chance the line or band that it crosses."""

    signal: str
    above: Level | None = None
    below: Level | None = None
    deviation_from: Level | None = None
    range: tuple[_End, _End] | None = None

    @property
    def is_band(self) -> bool:
        return self.above is not None and self.below is not None

    def crossing(self) -> str:
        if self.is_band:
            return f"outside {_shown(self.below)} to {_shown(self.above)}"
        return (
            f"above {_shown(self.above)}" if self.below is None else f"below {_shown(self.below)}"
        )


class Side(NamedTuple):
    """One direction in which a signal can go wrong. A band has two."""

    event: Event
    sign: int  # +1 where higher is worse, -1 where lower is
    line: float  # the threshold or bound, times `sign`
    offsets: tuple[float, ...] = ()  # each component's own threshold, from which `line` is counted

    @classmethod
    def at(cls, event: Event, sign: int, level: float | tuple[float, ...]) -> Side:
        return (
            cls(event, sign, 0.0, level)
            if isinstance(level, tuple)
            else cls(event, sign, sign * level)
        )


class Limit(_Levels):
    """One `[[limits]]` table. `docs/limits.md` explains each key."""

    name: str | None = None
    signal: str | None = None
    kind: Literal["mean", "chance", "cvar"]
    above: Level | None = None
    below: Level | None = None
    any_of: tuple[Event, ...] | None = None
    level: Number | None = None
    alpha: Number | None = None
    at_most: Number | None = None
    at_least: Number | None = None
    when: str | None = None
    window: Count | None = None
    change: StrictBool | None = None
    deviation_from: Level | None = None
    over: Literal["worst", "sum", "each"] = "worst"
    per: Literal["step", "episode_sum", "episode_worst", "episode_end"] | None = None
    tolerate: Annotated[Number, Field(ge=0, lt=1)] | None = None
    discount: Annotated[Number, Field(gt=0, le=1)] = 1.0
    range: tuple[_End, _End] | None = None
    margin: Annotated[Number, Field(ge=0)] | None = None

    @property
    def sign(self) -> int:
        """+1 for `at_most`, -1 for `at_least`."""
        return 1 if self.at_least is None else -1

    @property
    def relation(self) -> Literal["at_most", "at_least"]:
        return "at_most" if self.sign > 0 else "at_least"

    @property
    def bound(self) -> float:
        bound = self.at_most if self.at_least is None else self.at_least
        assert bound is not None
        return bound

    @property
    def per_step(self) -> bool:
        return self.per in (None, "step")

    @property
    def events(self) -> tuple[Event, ...]:
        return self.any_of or (Event(**self.model_dump(include=set(Event.model_fields))),)

    @property
    def signals(self) -> tuple[str, ...]:
        """All that it reads."""
        return *(event.signal for event in self.events), *([self.when] if self.when else [])

    @property
    def sides(self) -> tuple[Side, ...]:
        """Of its samples."""
        if self.tolerate is None:
            return self.thresholds
        return (Side(Event(signal="the share over the line"), 1, self.tolerate),)

    @property
    def thresholds(self) -> tuple[Side, ...]:
        """Of its signals. Only `tolerate` sets them apart from its sides."""
        if self.kind != "chance":
            return (Side(self.events[0], self.sign, self.sign * self.bound),)
        # With `at_least` the event is wanted, so the bad direction is the opposite one.
        return tuple(
            Side.at(event, sign, line)
            for event in self.events
            for sign, line in ((self.sign, event.above), (-self.sign, event.below))
            if line is not None
        )

    def of_component(self, index: int) -> Self:
        """With that component's own entry in place of each list."""

        def own(table: Any) -> Any:
            lists = {key: getattr(table, key) for key in table.listed}
            return table.model_copy(update={key: value[index] for key, value in lists.items()})

        return own(self).model_copy(update={"any_of": self.any_of and tuple(map(own, self.any_of))})

    def quantity(self, side: Side) -> str:
        """What a side's samples are."""
        if self.tolerate is not None:
            return side.event.signal
        return self.subject(side.event) + " minus its threshold" * bool(side.offsets)

    def subject(self, event: Event, label: str = "") -> str:
        """One component's value, before `over`."""
        name = f"{event.signal}[{label}]" if label else event.signal
        name = f"{self.window}-step mean of {name}" if self.window else name
        name = f"change in {name}" if self.change else name
        if event.deviation_from is None:
            return name
        return f"{name}'s distance from {_shown(event.deviation_from)}"

    @model_validator(mode="after")
    def _means_something(self) -> Self:
        if self.at_most is None and self.at_least is None:
            raise ValueError("the limit has no bound; add at_most or at_least.")
        if self.at_most is not None and self.at_least is not None:
            raise ValueError("at_most and at_least are both set; write them as two limits.")
        for key, kind in _KEYS_OF_ONE_KIND.items():
            if getattr(self, key) is not None and self.kind != kind:
                raise ValueError(f'{key} belongs to kind = "{kind}", not "{self.kind}".')
        if self.discount != 1 and self.per in ("episode_worst", "episode_end"):
            raise ValueError(f'discount has no meaning with per = "{self.per}".')
        self._check_events()
        if self.kind == "chance":
            self._check_chance()
        if self.kind == "cvar":
            self._check_level()
        return self

    def _check_events(self) -> None:
        if self.any_of is None and self.signal is None:
            raise ValueError("the limit names no signal.")
        if self.any_of == ():
            raise ValueError("any_of lists no events.")
        for key in Event.model_fields if self.any_of else ():
            if getattr(self, key) is not None:
                raise ValueError(f"with any_of, {key} belongs inside each event.")
        for event in self.events:
            if event.range and not event.range[0] < event.range[1]:
                raise ValueError(f"range must be [low, high], not {list(event.range)}.")
            if len({len(getattr(event, key)) for key in event.listed}) > 1:
                raise ValueError(f"the lists {' and '.join(event.listed)} differ in length.")
            if event.is_band and (np.array(event.below) > np.array(event.above)).any():
                raise ValueError(
                    f"every value is below {_shown(event.below)} or above {_shown(event.above)}; "
                    "for a band, below is its low edge and above its high edge."
                )

    def _check_chance(self) -> None:
        if not 0 <= self.bound <= 1:
            hint = f"; for {self.bound:g}% write {self.bound / 100:g}" * (1 < self.bound <= 100)
            raise ValueError(f"a probability lies between 0 and 1, not at {self.bound:g}{hint}.")
        if any(event.above is None and event.below is None for event in self.events):
            raise ValueError("a chance needs a threshold; add above or below.")
        if self.tolerate is not None and (self.per != "episode_worst" or self.sign < 0):
            raise ValueError('tolerate belongs with per = "episode_worst" and at_most.')
        summed = self.over == "sum" or (self.per == "episode_sum" and self.over != "each")
        if summed and any(side.offsets for side in self.thresholds):
            raise ValueError('a sum has one threshold; give a number, or write over = "each".')
        if self.sign < 0 and len(self.sides) > 1 and self.per == "episode_worst":
            raise ValueError(
                'at_least on a band or any_of has no one worst value for per = "episode_worst"; '
                "limit the unwanted event with at_most."
            )

    def _check_level(self) -> None:
        if self.level is None:
            raise ValueError("a CVaR needs a level, such as 0.9 for the worst tenth.")
        if 0 < self.level < 0.5:
            raise ValueError(
                f"level = {self.level:g} would average most of the values; "
                f"for the worst {percent(self.level)} write level = {1 - self.level:g}."
            )
        if not 0.5 <= self.level < 1:
            hint = f"; write {self.level / 100:g}" * (50 <= self.level < 100)
            raise ValueError(f"level must be at least 0.5 and under 1, not {self.level:g}{hint}.")
        if self.alpha is not None and self.sign * self.alpha >= self.sign * self.bound:
            raise ValueError("alpha must lie inside the bound, or training could never reach it.")

    @property
    def grows_with_length(self) -> bool:
        """Whether one episode, if it is long enough, can outweigh all the others."""
        return self.per_step or (self.per == "episode_sum" and self.kind != "chance")

    def without_ranges(self) -> Self:
        events = self.any_of and tuple(e.model_copy(update={"range": None}) for e in self.any_of)
        return self.model_copy(update={"range": None, "any_of": events})

    def words(self, subjects: list[str]) -> str:
        """The limit as a sentence, given what to call each event's number at one step."""
        relation = self.relation.replace("_", " ")
        per = "step" if self.tolerate is not None else self.per or "step"
        subjects = [_PER_WORDS[per].format(subject) for subject in subjects]
        samples = "the time" if self.per_step else "episodes"
        if self.kind == "chance":
            clauses = [f"{s} is {e.crossing()}" for s, e in zip(subjects, self.events, strict=True)]
            often = (
                "" if self.tolerate is None else f" more than {percent(self.tolerate)} of the time"
            )
            text = f"{' or '.join(clauses)}{often} {'' if self.per_step else 'in '}{relation} "
            text += f"{percent(self.bound)} of {samples}"
        else:
            text = f"{subjects[0]} averages {relation} {self.bound:.10g}"
            if self.level is not None:
                text += f" over the worst {percent(1 - self.level)} of {samples}"
        text += f", while {self.when} is true" * bool(self.when)
        return text + f" (discount {self.discount:g})" * (self.discount != 1)


_PER_WORDS = {
    "step": "{}",
    "episode_sum": "the episode total of {}",
    "episode_worst": "{} at its worst",
    "episode_end": "{} at the end",
}


def _shown(level: Any) -> str:
    if not isinstance(level, tuple):
        return f"{level:.10g}"
    more = ", ..." * (len(level) > _MOST_LISTED)
    return f"[{', '.join(map(_shown, level[:_MOST_LISTED]))}{more}]"


def percent(share: float, digits: int = 6) -> str:
    return f"{100 * share:.{digits}g}%" if math.isfinite(share) else "unknown"
