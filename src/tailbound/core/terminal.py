"""The look of what the commands print. Cells are `Text`, so a user's names are never markup."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

COLOURS = {"met": "bold green", "not met": "bold red", "undecided": "bold yellow"}


def listed(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def new_table(*headings: str, leading: int = 0) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, leading=leading)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    return table


def plain_table(rows: Sequence[Mapping[str, str]]) -> Table:
    table = new_table(*rows[0])
    for row in rows:
        table.add_row(*map(Text, row.values()))
    return table
