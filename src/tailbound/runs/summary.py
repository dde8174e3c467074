"""The closing table. Everything is `Text`, so that a user's names are never read as markup."""

import math

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tailbound.risk.limits import percent
from tailbound.risk.verdicts import LimitResult, Tail
from tailbound.runs.report import Report

_COLOURS = {"met": "bold green", "not met": "bold red", "undecided": "bold yellow"}


def summary(report: Report) -> Group:
    parts: list[Table | Text] = [_limits(report)] if report.limits else []
    returns = ", ".join(f"{agent} {value:.4g}" for agent, value in report.returns.items())
    parts += [Text(f"Mean return for each episode: {returns}"), Text(), _conclusion(report)]
    effort = f"{report.env_steps:,} training steps, " if report.env_steps else ""
    seconds = sum(report.seconds.values())
    parts.append(Text(f"Saved in {report.folder} ({effort}{seconds:.0f} s).", "dim"))
    return Group(*parts)


def _limits(report: Report) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, leading=1)
    table.add_column("Limit", max_width=70)
    for heading in ("Estimate", "Bound", "Verdict"):
        table.add_column(heading, no_wrap=True)
    for limit in report.limits:
        description = Text.assemble(
            (limit.name, "bold"), "\n", limit.words, "\n", (_detail(limit), "dim")
        )
        verdict = Text(limit.verdict, _COLOURS[limit.verdict])
        table.add_row(description, Text(_number(limit, limit.estimate)), _bound(limit), verdict)
    return table


def _bound(limit: LimitResult) -> Text:
    """The end of the interval that decides the verdict, or both ends if neither does."""
    ends = {"at least": limit.lower, "at most": limit.upper}
    if limit.verdict != "undecided":
        from_above = (limit.relation == "at_most") == (limit.verdict == "met")
        del ends["at least" if from_above else "at most"]
    lines = [f"{words} {_number(limit, end)}" for words, end in ends.items()]
    return Text("\n".join(lines + ["(approximate)"] * limit.approximate))


def _detail(limit: LimitResult) -> str:
    sentences = [_tail(limit, tail) for tail in limit.tails]
    sentences.append(f"Over the line in {percent(limit.episodes_with_violation, 3)} of episodes.")
    if limit.verdict == "not met" and limit.estimate is not None:
        sentences.append(f"It misses by {_number(limit, abs(limit.estimate - limit.bound))}.")
    if limit.note:
        sentences.append(f"{limit.note[0].upper()}{limit.note[1:]}.")
    return " ".join(sentences)


def _tail(limit: LimitResult, tail: Tail) -> str:
    samples = "the time" if limit.per == "step" else "episodes"
    gap = abs(tail.worst - tail.cvar)
    return (
        f"In the {tail.side} {percent(1 - tail.level)} of {samples} {tail.of} averages "
        f"{_rounded(tail.cvar, gap)}; the {tail.side} seen is {_rounded(tail.worst, gap)}."
    )


def _number(limit: LimitResult, value: float | None) -> str:
    """Enough digits to tell the estimate, its bounds and the limit apart."""
    if value is None:
        return "unknown"
    gaps = [abs(end - limit.bound) for end in (limit.lower, limit.upper) if end is not None]
    gap = min(gaps, default=0)
    if limit.kind == "chance":
        return _rounded(100 * value, 100 * gap) + "%"
    return _rounded(value, gap)


def _rounded(value: float, gap: float) -> str:
    needed = math.floor(math.log10(abs(value) / gap)) + 2 if value and gap else 0
    return (
        f"{value:.{min(max(needed, 3), 10)}g}"
        if abs(value) < 1000 or needed > 6
        else f"{value:,.6g}"
    )


def _conclusion(report: Report) -> Text:
    record = report.check
    if not report.limits:
        return Text(f"No limits were set. Returns come from {record.episodes:,} fresh episodes.")
    headline = {
        "met": "Every limit is met",
        "not met": "A limit is not met",
        "undecided": "A limit is undecided",
    }[report.verdict]
    basis = f", at {percent(record.confidence)} confidence, on {record.episodes:,} fresh episodes"
    if record.number > 1:
        basis += f" (check {record.number} of this run)"
    advice = ""
    if report.verdict == "not met" and report.env_steps:
        advice = " The saved policy is the nearest that training found."
    elif any(limit.verdict == "undecided" and not limit.note for limit in report.limits):
        advice = " A check with more --episodes may settle it."
    return Text.assemble((headline, _COLOURS[report.verdict]), f"{basis}.{advice}")
