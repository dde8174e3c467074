"""What a log's cells mean: numbers as spreadsheets write them, names, and times."""

from contextlib import suppress
from typing import Any

import numpy as np

from tailbound.core.arrays import Int, NDArray
from tailbound.core.errors import import_extra
from tailbound.rollout.logs.tables import LogTable

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(\{0}\d{{3}})+(\{1}\d+)?$"  # by the group and the decimal mark
_TRUE, _FALSE = ("true", "wahr", "vrai", "yes"), ("false", "falsch", "faux", "no")


def _arrow() -> tuple[Any, Any]:
    return import_extra("pyarrow"), import_extra("pyarrow.compute")


def _filled(table: LogTable, name: str) -> Any:
    (arrow, compute), column = _arrow(), table.columns[name]
    if arrow.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    empty = compute.is_null(column, nan_is_null=True)
    if _is_text(column):
        column = compute.utf8_trim_whitespace(column)
        empty = compute.or_kleene(empty, compute.equal(column, ""))
    if (row := compute.index(empty, True).as_py()) >= 0:
        raise table.error(row, f"'{name}' is empty, and gaps are never filled")
    return column


def _is_text(column: Any) -> bool:
    return str(column.type) in ("string", "large_string")


def _first(flags: Any) -> int:
    return _arrow()[1].index(flags, True).as_py()


def numbers(table: LogTable, name: str) -> NDArray[Any]:
    """Finite. Flags and single precision keep their type."""
    arrow, column = _arrow()[0], _filled(table, name)
    if _is_text(column):
        column = _parsed(table, name, column)
    if str(column.type) not in ("bool", "float"):
        try:
            column = column.cast(arrow.float64(), safe=False)
        except arrow.ArrowException:
            raise table.error(0, f"'{name}' holds {column.type}, and not numbers") from None
    values = column.to_numpy()
    for row in np.flatnonzero(~np.isfinite(values))[:1].tolist():
        raise table.error(row, f"'{name}' is {values[row]}, and gaps are never filled")
    return values


def _parsed(table: LogTable, name: str, text: Any) -> Any:
    arrow, compute = _arrow()
    with suppress(arrow.ArrowInvalid):
        plain = text.cast(arrow.float64())
        _refuse_dots_that_may_group(table, name, text)
        return plain
    if text[0].as_py().lower() in _TRUE + _FALSE:
        words = compute.utf8_lower(text)
        if (row := _first(compute.invert(compute.is_in(words, arrow.array(_TRUE + _FALSE))))) >= 0:
            raise table.error(row, f"'{name}' is {text[row].as_py()!r:.40}, and not true or false")
        return compute.is_in(words, arrow.array(_TRUE))
    clean = compute.replace_substring(text, "−", "-")
    clean = compute.replace_substring_regex(
        clean, r"(\d)[ '\x{2019}\x{a0}\x{202f}](\d{3})", r"\1\2"
    )
    group, point = _marks(table, name, clean)
    grouped = compute.match_substring_regex(clean, _GROUPED.format(group, point))
    stray = compute.and_not(compute.match_substring(clean, group), grouped)
    clean = compute.replace_substring(compute.replace_substring(clean, group, ""), point, ".")
    wrong = compute.or_(stray, compute.invert(compute.match_substring_regex(clean, _PLAIN)))
    if (row := _first(wrong)) >= 0:
        raise table.error(row, f"'{name}' is {text[row].as_py()!r:.40}, which is not a number")
    return clean.cast(arrow.float64())


def _marks(table: LogTable, name: str, text: Any) -> tuple[str, str]:
    """The group mark and the decimal mark of a column."""
    compute = _arrow()[1]
    commas = compute.match_substring(text, ",")
    grouping = compute.match_substring_regex(text, _GROUPED.format(",", "."))
    if _first(compute.and_not(commas, grouping)) >= 0:
        return ".", ","
    if _first(commas) < 0 or _first(compute.match_substring(text, ".")) >= 0:
        return ",", "."
    if table.separator == ";":  # as spreadsheets choose where the comma is the decimal mark
        return ".", ","
    raise _ambiguous(table, name, text, _first(commas))


def _refuse_dots_that_may_group(table: LogTable, name: str, text: Any) -> None:
    """Beside columns with a decimal comma, 1.234 may be over a thousand."""
    compute = _arrow()[1]
    if table.separator == "," or (row := _first(compute.match_substring(text, "."))) < 0:
        return
    others = (own for own in table.columns.values() if _is_text(own))
    if any(_first(compute.match_substring_regex(own, r"^-?\d+,\d+$")) >= 0 for own in others):
        raise _ambiguous(table, name, text, row)


def _ambiguous(table: LogTable, name: str, text: Any, row: int) -> Exception:
    return table.error(
        row,
        f"in '{name}', {text[row].as_py()} may have a decimal mark or one that groups thousands; "
        "save the numbers with no grouping, and with a decimal point",
    )


def names(table: LogTable, name: str) -> tuple[Int[NDArray[Any], " row"], Any]:
    """Each row's place among the column's values, and those values in the order they come."""
    encoded = _filled(table, name).combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def times(table: LogTable, name: str) -> NDArray[Any]:
    """From step numbers, or from times."""
    arrow, column = _arrow()[0], _filled(table, name)
    if _is_text(column) and ":" in column[0].as_py():
        for zone in (None, "UTC"):
            with suppress(arrow.ArrowInvalid):
                return column.cast(arrow.timestamp("ms", zone)).cast(arrow.int64()).to_numpy()
        raise table.error(0, f"'{name}' must hold numbers, or times such as 2024-01-31 23:45")
    if arrow.types.is_temporal(column.type):
        return column.to_numpy().astype(np.int64)
    return numbers(table, name).astype(float, copy=False)
