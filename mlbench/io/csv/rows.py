"""Parsing of a text file's data rows: directly if they are regular, or else after normalizing each line."""

import codecs
import io
import re
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
lazy from pyarrow import compute

from mlbench.core.tables.numbers import is_integer
from mlbench.core.tables.table import MIN_COUNTER_LENGTH, create_numeric_column
from mlbench.errors import InputError
from mlbench.io.compression import StreamOpener
from mlbench.io.csv.cells import IrregularTextError, Strings, has_match, split_cells
from mlbench.io.csv.dialect import Dialect, strip_trailing_empty
from mlbench.io.csv.ids import has_row_shape
from mlbench.io.csv.lines import SPACES, Line, is_empty_row
from mlbench.validation import Array

_NUMBER = {mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?", re.ASCII) for mark in ".,"}
_MAX_EXACT_DIGITS = 15  # of an integer in float64
_NORMALIZED_SEPARATOR = b"\xff"  # no UTF-8 text contains it


class Rows(NamedTuple):
    is_numeric: Array  # for each column, whether it is in `matrix` and not in `strings`
    matrix: Array
    strings: list[Strings]
    reported_lines: dict[str, list[int]]  # line numbers, by the decision that the user is told of


def parse_regular_rows(
    open_stream: StreamOpener, lines: Iterable[Line], names: list[str], dialect: Dialect, mark: str
) -> Rows:
    """Parse the unmodified file. The matrix holds the columns that are features in the first of `lines`.

    Raises `IrregularTextError` at a comment, a blank line, a ragged row, a run of spaces or a quoted
    separator. Each leaves a wrong cell count, text in a numeric column or a match of `irregular_pattern`.
    """
    head = [line.text.split(dialect.separator) for line in islice(lines, MIN_COUNTER_LENGTH)]
    is_numeric = _find_features(names, head, mark)
    if not is_numeric.any():
        raise IrregularTextError
    offset = _find_line_offset(open_stream, dialect.first_data_line)
    matrix, strings = split_cells(open_stream, offset, ord(dialect.separator), is_numeric, mark)
    irregular_pattern = r'["#\r\x{feff}]' + (r"|\s|^$" if dialect.separator == SPACES else "")
    strings = [compute.replace_substring_regex(cells, r'^"([^"]+)"$', r"\1") for cells in strings]
    if any(has_match(cells, irregular_pattern) for cells in strings):
        raise IrregularTextError
    return Rows(is_numeric, matrix, [compute.ascii_trim(cells, " \t") for cells in strings], {})


def parse_irregular_rows(
    open_stream: StreamOpener, body: Iterable[Line], names: list[str], dialect: Dialect, mark: str
) -> Rows:
    """Parse the lines of `body` after normalizing each. If a feature has text, every column is strings."""
    buffer, last_number = io.BytesIO(), 0
    reported_lines: dict[str, list[int]] = {}
    for line in body:
        if line.has_id:
            reported_lines.setdefault("Read as data, as # starts an id", []).append(line.number)
        if not line.is_comment:
            buffer.write(_normalize_line(line, dialect))
            last_number = line.number
        elif has_row_shape(line, dialect):
            reported_lines.setdefault("Skipped as # marks a comment", []).append(line.number)
    with io.TextIOWrapper(open_stream(), "utf-8") as stream:
        numbered_lines = islice(enumerate(stream, 1), dialect.last_header_line, last_number)
        empty_rows = [number for number, text in numbered_lines if is_empty_row(text)]
    reported_lines["Skipped as every value is missing"] = empty_rows
    open_normalized = partial(io.BytesIO, buffer.getvalue())
    head = [
        [cell.decode() for cell in text[:-1].split(_NORMALIZED_SEPARATOR)]
        for text in islice(open_normalized(), MIN_COUNTER_LENGTH)
    ]
    is_numeric = _find_features(names, head, mark)
    try:
        matrix, strings = split_cells(open_normalized, 0, ord(_NORMALIZED_SEPARATOR), is_numeric, mark)
    except IrregularTextError:
        is_numeric[:] = False
        matrix, strings = split_cells(open_normalized, 0, ord(_NORMALIZED_SEPARATOR), is_numeric, mark)
    return Rows(is_numeric, matrix, strings, reported_lines)


def _find_features(names: list[str], head: list[list[str]], mark: str) -> Array:
    if any(len(cells) != len(names) for cells in head):
        raise IrregularTextError
    return np.array([_is_feature(name, cells, mark) for name, *cells in zip(names, *head, strict=True)])


def _is_feature(name: str, cells: list[str], mark: str) -> bool:
    """Return whether a column that starts with `cells` has plain numbers that float64 holds, and no role."""
    numbers = [cell.strip(" ") for cell in cells]
    if not all(map(_NUMBER[mark].fullmatch, numbers)):
        return False
    values = np.array([float(number.replace(",", ".")) for number in numbers])
    if all(map(is_integer, numbers)):
        if max(map(len, numbers)) > _MAX_EXACT_DIGITS:
            return False
        values = values.astype(int)
    return not create_numeric_column(name, values).role


def _find_line_offset(open_stream: StreamOpener, line_number: int) -> int:
    """Return the byte offset of a line's first character, after any byte-order mark."""
    with io.TextIOWrapper(open_stream(), "utf-8", newline="") as stream:
        offset = sum(len(text.encode()) for text in islice(stream, line_number - 1))
        return offset + (len(codecs.BOM_UTF8) if stream.read(1) == "\ufeff" else 0)


def _normalize_line(line: Line, dialect: Dialect) -> bytes:
    """Return `line` with one unquoted cell per column."""
    cells = line.split_cells(dialect.separator)
    if len(cells) < dialect.min_width or len(strip_trailing_empty(cells)) > dialect.width:
        raise InputError(
            f"line {line.number} has {len(cells)} cells, and most rows have {dialect.width}: "
            f"{line.text[:60]!r}. Repair it, or start it with # to skip it."
        )
    cells = cells[: dialect.width] + [""] * (dialect.width - len(cells))
    return "\n".join(cells).encode().replace(b"\n", _NORMALIZED_SEPARATOR) + b"\n"
