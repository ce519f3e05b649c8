"""The reader for CSV, TSV and plain text: detect the dialect, parse the rows and create the columns."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import compress, islice

import numpy as np

from mlbench.core.tables.numbers import detect_decimal_mark, has_thousands_separator, is_integer
from mlbench.core.tables.table import (
    EMPTY,
    ROW_NAMES,
    TEXT,
    Column,
    Table,
    create_numeric_column,
    deduplicate_names,
    parse_column,
)
from mlbench.errors import InputError
from mlbench.io.compression import StreamOpener
from mlbench.io.csv.cells import IrregularTextError, Strings, parse_plain_numbers
from mlbench.io.csv.ids import detect_dialect_and_ids
from mlbench.io.csv.lines import Line, read_logical_line
from mlbench.io.csv.rows import parse_irregular_rows, parse_regular_rows
from mlbench.validation import Array

_HEAD_LINE_COUNT = 200
_HEAD_CELL_COUNT = 2000
_MIN_HEAD_LINE_COUNT = 60  # of a wide table, which has enough cells in fewer lines
_HEAD_CHARACTER_COUNT = 100_000
_MAX_LISTED_LINES = 20
_NON_CANONICAL_INTEGER = re.compile(r"0\d+|\+\d+|\d{19,}")  # an id that parsing would change
_SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "mean", "average"}


def read_csv(
    open_stream: StreamOpener,
    header: bool | None,
    mark: str | None,
    encoding: str,
    key_prefix: str,
    separator: str | None = None,
) -> Table:
    """Parse delimited text. `header`, the decimal `mark` and `separator` are detected if they are None."""
    try:
        if codecs.lookup(encoding).name != "utf-8":
            with io.TextIOWrapper(open_stream(), encoding) as stream:
                open_stream = partial(io.BytesIO, stream.read().encode())
        return _parse_table(open_stream, header, mark, key_prefix, separator)
    except UnicodeError:
        raise InputError(
            f"it is not valid {encoding}. Save it as UTF-8, or set {key_prefix}.encoding=cp1252 "
            f"for a CSV file from Windows, or {key_prefix}.encoding=utf-16 for Excel's Unicode text."
        ) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"there is no encoding {encoding}. Give one such as utf-8 or cp1252.") from None


def _parse_table(
    open_stream: StreamOpener,
    header: bool | None,
    user_mark: str | None,
    key_prefix: str,
    separator: str | None,
) -> Table:
    head = _read_head(_iterate_lines(open_stream), key_prefix)
    dialect, mark_id = detect_dialect_and_ids(head, header, key_prefix, separator)

    def iterate_body() -> Iterator[Line]:
        lines = _iterate_lines(open_stream)
        return (mark_id(line) for line in lines if line.number >= dialect.first_data_line)

    def iterate_rows() -> Iterator[Line]:
        return (line for line in iterate_body() if not line.is_comment)

    def find_line_number(row: int) -> int:
        return next(islice(iterate_rows(), row, None)).number

    sample = _sample_cells(islice(iterate_rows(), _HEAD_LINE_COUNT), dialect.separator)
    mark = user_mark or detect_decimal_mark(sample, dialect.separator, key_prefix)
    allow_thousands = user_mark is not None or has_thousands_separator(sample, mark)
    written_names = dialect.names or [""] * dialect.width
    names = deduplicate_names(written_names)
    try:
        rows = parse_regular_rows(open_stream, iterate_rows(), names, dialect, mark)
    except IrregularTextError:
        rows = parse_irregular_rows(open_stream, iterate_body(), names, dialect, mark)
    numbers, strings = iter(rows.matrix.T), iter(rows.strings)
    columns = [
        Column(name, next(numbers))
        if is_numeric
        else _convert_column(name, next(strings), mark, allow_thousands)
        for name, is_numeric in zip(names, rows.is_numeric, strict=True)
    ]
    indices = {column: index for index, column in enumerate(columns)}
    matrix_columns = list(compress(columns, rows.is_numeric))
    columns = [column for column in columns if written_names[indices[column]] or column.role != EMPTY]

    @cache
    def split_head_rows() -> list[list[str]]:
        return [line.split_cells(dialect.separator) for line in islice(iterate_rows(), _HEAD_LINE_COUNT)]

    def read_labels(column: Column) -> Array:
        if column.invalid_cell:
            return column.values
        index = indices[column]
        cells = [row[index] for row in split_head_rows()]
        values = _restore_integers(column.values, cells) if rows.is_numeric[index] else column.values
        if values is None or _has_reformatted_numbers(column, cells):
            return np.array([line.split_cells(dialect.separator)[index] for line in iterate_rows()])
        return values

    _reject_summary_row(columns, find_line_number)
    notes = [] if dialect.names else ["It has no header, so its columns are numbered from 0."]
    reported_lines = {"Skipped above the data": dialect.skipped_lines} | rows.reported_lines
    notes += [f"{reason}: {_format_lines(lines)}." for reason, lines in reported_lines.items() if lines]
    return Table(
        columns,
        notes,
        matrix=rows.matrix,
        matrix_columns=matrix_columns,
        format_row=lambda row: f"line {find_line_number(row)} (data row {row + 1})",
        first_row_hint="" if dialect.names else f"If that line is a header, set {key_prefix}.header=true.",
        read_labels=read_labels,
    )


def _format_lines(numbers: list[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MAX_LISTED_LINES]))
    remaining = f" and {len(numbers) - _MAX_LISTED_LINES:,} more" if len(numbers) > _MAX_LISTED_LINES else ""
    return f"{'line' if len(numbers) == 1 else 'lines'} {listed}{remaining}"


def _iterate_lines(open_stream: StreamOpener) -> Iterator[Line]:
    with io.TextIOWrapper(open_stream(), "utf-8") as stream:
        numbered_lines = enumerate(stream, start=1)
        for number, text in numbered_lines:
            if line := read_logical_line(number, text, numbered_lines):
                yield line


def _read_head(lines: Iterable[Line], key_prefix: str) -> list[Line]:
    head, row_count, character_count = [], 0, 0
    for line in lines:
        if 8 * line.text.count("\0") > len(line.text):
            raise InputError(
                f"line {line.number} is not text. Give CSV, TSV, text, .npy, .npz, .mat or Parquet, "
                f"or set the encoding, as in {key_prefix}.encoding=utf-16-le."
            )
        head.append(line)
        row_count += not line.is_comment
        character_count += len(line.text)
        if row_count >= (
            _HEAD_LINE_COUNT if character_count < _HEAD_CHARACTER_COUNT else _MIN_HEAD_LINE_COUNT
        ):
            break
    return head


def _sample_cells(rows: Iterable[Line], separator: str) -> list[tuple[int, str]]:
    """Return the line numbers and contents of enough non-integer cells to detect the decimal mark."""
    cells: list[tuple[int, str]] = []
    for line in rows:
        if "." not in line.text and ("," not in line.text or (separator == "," and '"' not in line.text)):
            continue
        cells += [(line.number, cell) for cell in line.split_cells(separator) if not is_integer(cell)]
        if len(cells) >= _HEAD_CELL_COUNT:
            break
    return cells


def _convert_column(name: str, cells: Strings, mark: str, allow_thousands: bool) -> Column:
    if (values := parse_plain_numbers(cells, mark)) is not None:
        return create_numeric_column(name, values)
    encoded = cells.dictionary_encode()
    strings = [cell.strip() for cell in encoded.dictionary.to_pylist()]
    return parse_column(name, strings, np.from_dlpack(encoded.indices).astype(np.intp), mark, allow_thousands)


def _restore_integers(values: Array, head_cells: list[str]) -> Array | None:
    """Return a copy of the float64 `values`, as integers if written so, or None if those may be rounded."""
    values = values.copy()
    if not (all(map(is_integer, head_cells)) and np.isfinite(values).all() and (values % 1 == 0).all()):
        return values
    return values.astype(int) if np.abs(values).max() < 2**53 else None


def _has_reformatted_numbers(column: Column, head_cells: list[str]) -> bool:
    if column.role == ROW_NAMES:
        return head_cells != [str(value) for value in column.values[: len(head_cells)]]
    return any(map(_NON_CANONICAL_INTEGER.fullmatch, head_cells))


def _reject_summary_row(columns: list[Column], find_line_number: Callable[[int], int]) -> None:
    label_columns = [column.values for column in columns if column.role in (TEXT, ROW_NAMES)]
    for labels in label_columns:
        label = str(labels[-1])
        if label.lower().rstrip(":") in _SUMMARY_LABELS and label not in labels[:-1]:
            raise InputError(
                f"line {find_line_number(len(labels) - 1)} is marked {label!r}, so it is a summary and not "
                "a point. Remove it, or rename it."
            )
