"""Detection of a text file's separator, header and first data row from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from mlbench.core.tables.numbers import (
    is_boolean_cell,
    is_integer,
    is_missing,
    is_number,
    is_number_like,
    parse_with_any_mark,
)
from mlbench.errors import InputError
from mlbench.io.csv.lines import SPACES, Line

_SEPARATORS = ("\t", ";", "|", ",")
_SAMPLE_LINE_COUNT = 25
_PLAIN_NUMBERS = re.compile(r"(?:-?\d++(?:\.\d++)?+(?:\n|$))++", re.ASCII)


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int
    min_width: int  # a shorter row lacks a cell, so its values may be in the wrong columns
    numeric_indices: list[int]
    names: list[str] | None  # one for each column; empty where the header gives none
    first_data_line: int  # the number of the first line of data
    skipped_lines: list[int]  # the lines above it that are neither header nor comment
    last_header_line: int  # the number of the line before the data rows, empty ones included


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number or a boolean."""
    return is_number_like(cell) or is_boolean_cell(cell)


def detect_dialect(head: list[Line], header: bool | None, key_prefix: str, separator: str | None) -> Dialect:
    """Detect the dialect of `head`. `header` and `separator` are detected if they are None."""
    lines = [line for line in head if not line.is_comment]
    if not lines:
        raise InputError("it contains no data. Give a file with one row of numbers per point.")
    separator = separator or _detect_separator(lines)
    shape = _SampleShape([line.split_cells(separator) for line in lines])
    if not shape.numeric_indices:
        raise InputError(
            f"no column is numeric: line {lines[-1].number} is {lines[-1].text[:60]!r}. Give one row of "
            "numbers per point, separated by commas, semicolons, tabs or spaces."
        )
    header_index, start = _locate_header_and_data(shape, lines, header, key_prefix)
    names = None if header_index is None else shape.parse_header(shape.rows[header_index])
    if names is None and header is not False and start < len(lines):
        names = _parse_commented_header(head, lines[start], separator, shape)
    if start == len(lines):
        raise InputError("it has a header and no data. Give one row of numbers per point below it.")
    skipped = [line.number for index, line in enumerate(lines[:start]) if index != header_index]
    min_width = shape.width if separator == SPACES else shape.numeric_indices[-1] + 1
    return Dialect(
        separator,
        shape.width,
        min_width,
        shape.numeric_indices,
        names,
        lines[start].number,
        skipped,
        lines[start - 1].number if start else lines[start].number - 1,
    )


def strip_trailing_empty(cells: list[str]) -> list[str]:
    """Return `cells` without the empty cells that trailing separators produce."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def _detect_separator(lines: list[Line]) -> str:
    sample = lines[-_SAMPLE_LINE_COUNT:]

    def count_cell_types(separator: str) -> tuple[int, int]:
        cells = [cell for line in sample for cell in line.split_cells(separator)[:50] if cell]
        number_count = sum(map(is_value, cells))
        return number_count, len(cells) - number_count

    for separator in _SEPARATORS:
        if 2 * sum(separator in line.text for line in sample) <= len(sample):
            continue
        rows = [line.split_cells(separator) for line in sample]
        number_count, text_count = count_cell_types(separator)
        if not number_count or max(map(len, rows)) == 1:
            continue  # it occurs only inside text cells
        # Spaces between decimal commas, or mixed with tabs, leave several numbers in one cell.
        spaced_number_count, spaced_text_count = count_cell_types(SPACES)
        first_cells = lines[0].split_cells(separator)
        is_header = len(first_cells) == len(rows[-1]) and not any(
            map(is_number, " ".join(first_cells).split())
        )
        return (
            SPACES
            if spaced_number_count >= number_count and spaced_text_count < text_count and not is_header
            else separator
        )
    return SPACES


def _is_numeric_column(cells: tuple[str, ...]) -> bool:
    # One match for the usual column, as a wide table has thousands.
    return bool(_PLAIN_NUMBERS.fullmatch("\n".join(cells))) or (
        2 * sum(map(is_value, cells)) >= max(1, sum(not is_missing(cell) for cell in cells))
    )


class _SampleShape:
    """The table's width and numeric columns, by majority of the last of `rows`."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        sample = [row for row in rows[-_SAMPLE_LINE_COUNT:] if any(map(is_value, row))]
        widths = Counter(len(row) for row in reversed(sample))
        width = widths.most_common(1)[0][0] if widths else 0
        self.sample_rows = [row for row in sample if len(row) == width]
        # A last column of remarks may be missing from most rows, and the header still names it.
        header_widths = {len(row) for row in rows if not any(map(is_value, row))}
        self.width = max({width} | (header_widths & {len(row) for row in rows if is_value(row[0])}))
        self.filled_width = max((len(strip_trailing_empty(row)) for row in self.sample_rows), default=0)
        self.numeric_indices = [
            index
            for index, cells in enumerate(zip(*self.sample_rows, strict=True))
            if _is_numeric_column(cells)
        ]

    def has_valid_width(self, row: list[str]) -> bool:
        return len(row) >= self.filled_width and len(strip_trailing_empty(row)) <= self.width

    def get_numeric_cells(self, row: list[str]) -> list[str]:
        return [row[index] for index in self.numeric_indices if index < len(row) and is_value(row[index])]

    def count_text_cells(self, row: list[str]) -> int:
        """Count the cells of `row` that contain text in a numeric column."""
        cells = [row[index] for index in self.numeric_indices if index < len(row)]
        return sum(not (is_value(cell) or is_missing(cell)) for cell in cells)

    def is_data_row(self, row: list[str]) -> bool:
        return self.has_valid_width(row) and len(self.get_numeric_cells(row)) == len(self.numeric_indices)

    def parse_header(self, row: list[str]) -> list[str] | None:
        """Return one name per column, or None if `row` has the wrong length for a header."""
        name_count = len(strip_trailing_empty(row))
        if name_count == self.filled_width - 1 and len(row) < self.width and self._has_row_names():
            row = ["", *row]  # R gives its row names no heading
        elif len(row) < self.filled_width or (name_count < self.filled_width and name_count < 2):
            return None
        return (
            [*row, *[""] * self.width][: self.width] if len(strip_trailing_empty(row)) <= self.width else None
        )

    def _has_row_names(self) -> bool:
        cells = [row[0] for row in self.sample_rows if not self.count_text_cells(row)]
        return len(set(cells)) == len(cells) and (
            0 not in self.numeric_indices or all(map(is_integer, cells))
        )


def _locate_header_and_data(
    shape: _SampleShape, lines: list[Line], header: bool | None, key_prefix: str
) -> tuple[int | None, int]:
    rows = shape.rows
    first_data_index = next((index for index, row in enumerate(rows) if shape.is_data_row(row)), len(rows))
    text_indices = [
        index
        for index in range(first_data_index)
        if shape.count_text_cells(rows[index]) > len(shape.get_numeric_cells(rows[index]))
    ]
    header_indices = [index for index in text_indices if shape.parse_header(rows[index])]
    if header_indices and header is not False:
        # A title padded with separators, or a line of units, names fewer columns than the header does.
        header_index = max(reversed(header_indices), key=lambda index: len(set(rows[index]) - {""}))
        return header_index, header_indices[-1] + 1

    def is_title(row: list[str]) -> bool:
        has_text = any(not (is_value(cell) or is_missing(cell)) for cell in row)
        return has_text and not (shape.has_valid_width(row) and shape.get_numeric_cells(row))

    start = next((index for index in range(first_data_index) if not is_title(rows[index])), first_data_index)
    if start < len(rows) and header is None:
        header = _is_numeric_header(shape, start, lines[start], key_prefix)
    if not header or start == len(rows):
        return None, start
    if shape.parse_header(rows[start]) is None:
        raise InputError(
            f"line {lines[start].number} has {len(rows[start])} names for {shape.width} columns. "
            "Name each column, or start the line with # to skip it."
        )
    return start, start + 1


def _is_numeric_header(shape: _SampleShape, start: int, line: Line, key_prefix: str) -> bool:
    """Return whether row `start` is a header of numbers, such as pandas' 0, 1, 2 or wavelengths."""
    row, below = shape.rows[start], shape.rows[start + 1 :]
    names = [other[0] for other in below]
    if 2 < len(names) < len(row) and row[1 : len(names) + 1] == names and not is_value(row[0]):
        return True  # a square matrix whose rows and columns have the same numbers as names
    cells = shape.get_numeric_cells(row)
    is_integral = all(map(is_integer, cells))

    def is_header_like(other: list[str]) -> bool:
        other = shape.get_numeric_cells(other)[-len(cells) :]
        values = (parse_with_any_mark(cell) or 0.0 for cell in other)
        return (not is_integral or all(map(is_integer, other))) and all(a < b for a, b in pairwise(values))

    if not cells or not shape.parse_header(row) or not is_header_like(row):
        return False
    is_index_sequence = cells == [str(index) for index in range(len(cells))]
    if is_index_sequence and not row[0]:
        return True  # the empty cell is the header of pandas' index
    if len(cells) < 2 or not below or any(map(is_header_like, below)):
        return False
    if (is_index_sequence and len(cells) > 2) or (
        is_integral and not shape.is_data_row(row) and (is_index_sequence or len(cells) > 3)
    ):
        return True
    if is_index_sequence or len(cells) >= (4 if is_integral else 8):
        raise InputError(
            f"line {line.number} ({line.text[:40]}) may be a data row or a header. "
            f"Set {key_prefix}.header=false for data, or {key_prefix}.header=true for a header."
        )
    return False


def _parse_commented_header(
    head: list[Line], first: Line, separator: str, shape: _SampleShape
) -> list[str] | None:
    """Return the names in a comment directly above the data, as numpy.savetxt writes them."""
    index = head.index(first)
    if index == 0 or not (comment := head[index - 1]).is_comment:
        return None
    for text in (comment.text.lstrip("# "), comment.text):
        names = Line(comment.number, text).split_cells(separator)
        if len(set(names)) == len(names) == shape.width and not shape.get_numeric_cells(names):
            return names
    return None
