"""A log as named columns, from CSV, Parquet or memory. Errors name the row at fault."""

import csv
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tailbound.core.arrays import NDArray
from tailbound.core.errors import InputError, import_extra, suggest

EPISODE, STEP, AGENT, REWARD = "episode", "step", "agent", "reward"
LARGEST_FILE, MOST_CELLS = 4 * 10**9, 200_000_000  # bytes, and cells in the columns that are used

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES, _LONGEST_LINE = 100, 10**6


@dataclass
class LogTable:
    name: str
    columns: dict[str, Any]  # Arrow's arrays, of those that are used
    numbers: NDArray[Any] | range  # of each row, as its reader would count it
    separator: str | None = None  # of a CSV file

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.place(row)}: {problem}.")

    def place(self, row: int) -> str:
        return f"{'line' if self.separator else 'row'} {self.numbers[row]:,}"

    def parts(self, signal: str) -> list[str]:
        return _parts(signal, list(self.columns))


def read_table(source: Any, signals: Sequence[str]) -> LogTable:
    arrow = import_extra("pyarrow")
    try:
        if not isinstance(source, str | os.PathLike):
            whole = _in_memory(source)
            used = _used("the log", whole.column_names, signals)
            table = LogTable("the log", {k: whole[n] for k, n in used.items()}, range(len(whole)))
        else:
            table = _from_file(Path(source), signals)
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror or error}.") from None
    except arrow.ArrowException as error:
        raise InputError(f"cannot read the log: {str(error).partition('\n')[0][:200]}.") from None
    if not len(table.numbers):
        raise InputError(f"{table.name} has no rows.")
    return table


def _from_file(path: Path, signals: Sequence[str]) -> LogTable:
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is larger than {LARGEST_FILE // 10**9} GB.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook; save its sheet as CSV in UTF-8.")
    if path.suffix.lower() not in (".parquet", ".pq"):
        return _from_csv(path, signals)
    file = import_extra("pyarrow.parquet").ParquetFile(path)
    names, rows = file.schema_arrow.names, file.metadata.num_rows
    used = _used(str(path), names, signals)
    _require_room(str(path), rows * len(used))
    whole = file.read([names[n] for n in used.values()])
    return LogTable(str(path), dict(zip(used, whole.columns, strict=True)), range(1, rows + 1))


def _in_memory(source: Any) -> Any:
    arrow = import_extra("pyarrow")
    if isinstance(source, Mapping) and EPISODE not in source:
        return arrow.table(_stacked({name: np.asarray(own) for name, own in source.items()}))
    try:
        return arrow.table(source)
    except (TypeError, ValueError) as error:
        raise InputError(f"a log must be a path, a DataFrame or arrays by name: {error}.") from None


def _stacked(arrays: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """From arrays `[episode, step]` or `[episode, step, component]`."""
    shapes = {own.shape[:2] for own in arrays.values()}
    if len(shapes) != 1 or not all(own.ndim in (2, 3) for own in arrays.values()):
        raise InputError(
            f"arrays with no '{EPISODE}' must all be [episode, step], maybe with a third axis, "
            f"and these have the shapes {[own.shape for own in arrays.values()]}."
        )
    columns = dict(zip((EPISODE, STEP), np.indices(shapes.pop()).reshape(2, -1), strict=True))
    for name, own in arrays.items():
        for index, part in enumerate(np.moveaxis(np.atleast_3d(own), -1, 0)):
            columns[f"{name}.{index}" if own.ndim == 3 else name] = part.ravel()
    return columns


def _from_csv(path: Path, signals: Sequence[str]) -> LogTable:
    arrow, reader, compute = map(import_extra, ("pyarrow", "pyarrow.csv", "pyarrow.compute"))
    above, separator, header = _header(path)
    used, ragged = _used(str(path), header, signals), list[Any]()
    names = [str(place) for place in range(len(header))]

    def on_ragged(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip(f" \t{separator}") else "skip"

    wanted = [names[place] for place in used.values()]
    try:
        whole = reader.read_csv(
            path,
            # With threads, Arrow would not know the number of a ragged row.
            reader.ReadOptions(
                skip_rows=above, column_names=names, use_threads=False, block_size=2**23
            ),
            reader.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            reader.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, arrow.string())
            ),
        )
    except arrow.ArrowInvalid as error:
        if "UTF8" in str(error):
            raise _not_utf8(path) from None
        if not ragged:
            raise InputError(f"{path} has no rows.") from None
        row = ragged[-1]
        raise InputError(
            f"{path}, line {row.number:,}: it has {row.actual_columns} cells, and the header "
            f"{row.expected_columns}."
        ) from None
    _require_room(str(path), len(whole) * len(used))
    columns = dict(zip(used, whole.columns, strict=True))
    lines: Any = range(above + 1, above + 1 + len(whole) + len(ragged))
    lines = np.setdiff1d(lines, [row.number for row in ragged]) if ragged else lines
    if compute.any(blank := compute.equal(columns[EPISODE], "")).as_py():
        for column in columns.values():
            blank = compute.and_(blank, compute.equal(column, ""))
        columns = {name: own.filter(compute.invert(blank)) for name, own in columns.items()}
        lines = np.asarray(lines)[~blank.to_numpy()]
    return LogTable(str(path), columns, lines, separator)


def _header(path: Path) -> tuple[int, str, list[str]]:
    """The number of lines up to it, its separator and its cells. A title may stand above it."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            top = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _MOST_TITLE_LINES))
    except UnicodeError:
        raise _not_utf8(path) from None
    rows = [
        (number, separator, cells)
        for number, line in enumerate(top, 1)
        for separator in _SEPARATORS
        for cells in csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    ]
    named = [row for row in rows if len(row[2]) > 1 and EPISODE in map(_key, row[2])]
    # Failing that, the widest of the first lines, for an error that lists its cells.
    return named[0] if named else max(rows, key=lambda row: len(row[2]), default=(0, ",", []))


def _not_utf8(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8.")


def _key(name: str) -> str:
    """A spreadsheet's apostrophe keeps a heading from being a formula."""
    return name.strip().removeprefix("'").casefold()


def _used(log: str, header: Sequence[str], signals: Sequence[str]) -> dict[str, int]:
    """Each column that is needed, by our name for it, with its place."""
    names = [name.strip().removeprefix("'") for name in header]
    for wanted in (EPISODE, STEP, AGENT, REWARD, *signals):
        if wanted not in names:
            names = [wanted if _key(name) == wanted.casefold() else name for name in names]
    spare = [name for name in names if name not in (EPISODE, STEP, AGENT, REWARD, *signals)]
    for wanted in (EPISODE, *signals):
        if not _parts(wanted, names):
            raise InputError(f"{log} has no column '{wanted}'; {suggest(wanted, spare)}")
    for optional in {STEP, AGENT} - set(names):
        if close := get_close_matches(optional, map(_key, spare), 1, 0.75):
            raise InputError(
                f"{log} has a column '{close[0]}' and no '{optional}'; name it '{optional}', or if "
                "it is something else, give it a name less like that."
            )
    if taken := {EPISODE, STEP, AGENT}.intersection(signals):
        raise InputError(f"the column '{min(taken)}' says where a row belongs, and is no signal.")
    used = [n for n in (EPISODE, STEP, AGENT) if n in names]
    used += [part for signal in (REWARD, *signals) for part in _parts(signal, names)]
    for name in used:
        if names.count(name) > 1:
            raise InputError(f"{log} has {names.count(name)} columns named '{name}'.")
    return {name: names.index(name) for name in used}


def _parts(signal: str, names: Sequence[str]) -> list[str]:
    """Its own column, or one for each component, as in `voltage.north`."""
    return [signal] if signal in names else [n for n in names if n.startswith(f"{signal}.")]


def _require_room(log: str, cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(f"{log} has over {MOST_CELLS:,} cells in the columns that are used.")
