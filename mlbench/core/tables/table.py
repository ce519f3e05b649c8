"""The result of every reader: named columns, with the role of each column that is not a feature."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlbench.core.tables.numbers import is_boolean_cell, is_integer, is_missing, is_number_like, parse_number
from mlbench.validation import Array

TEXT, EMPTY, ROW_NAMES, COUNTER = "text", "empty", "row names", "row counter"
CLASSES, BOOLEAN, OTHER_ARRAY = "classes", "boolean", "another array"

CLASS_NAME = re.compile(r"\s*(label|target|class|cluster)\s*", re.IGNORECASE)
PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")
IDENTIFIER = re.compile(r"#|(.*[\W_])?(id|idx|index)|row(names?)?|frame", re.IGNORECASE)
ID_HEADER = re.compile(rf"{IDENTIFIER.pattern}|sample|name|no\.?|number", re.IGNORECASE)
NUMBER_SIGN_ID = re.compile(r"# ?\d+")
MIN_COUNTER_LENGTH = 10  # a shorter column may increase in equal steps by chance


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: Array  # numbers, or strings if `invalid_cell` is set
    role: str = ""  # why it is not a feature by default
    invalid_cell: tuple[int, str] | None = None  # the row and content of the first non-numeric cell
    sparse_index: int | None = None  # its index in a sparse `Table.matrix`; `values` is then empty
    text: Array | None = None  # the cells as written, if `values` were parsed from text in memory


def _get_labels(column: Column) -> Array:
    return column.values if column.text is None else column.text


def _format_array_row(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass(frozen=True, eq=False)
class Table:
    columns: list[Column]
    notes: list[str] = field(default_factory=list)  # the reader's decisions, as sentences
    matrix: Any = None  # some columns as one dense array, or the sparse columns as a CSR array
    matrix_columns: list[Column] | None = None  # those of a dense `matrix`; None for the leading ones
    format_row: Callable[[int], str] = _format_array_row  # a row's location, for error messages
    first_row_hint: str = ""  # appended to an error in the first row
    # A column's cells as they were written: the id 007, and not the number 7.
    read_labels: Callable[[Column], Array] = _get_labels

    @property
    def row_count(self) -> int:
        return len(self.columns[0].values) if self.matrix is None else self.matrix.shape[0]

    def get_values(self, column: Column) -> Array:
        """Return the cells of `column` as a dense array."""
        if column.sparse_index is None:
            return column.values
        return self.matrix[:, [column.sparse_index]].toarray().ravel()


def create_matrix_table(matrix: Any, notes: list[str] | None = None) -> Table:
    """Create a table whose columns are numbered from 0, from a dense array or a CSR array."""
    if isinstance(matrix, np.ndarray):
        columns = [Column(str(index), values) for index, values in enumerate(matrix.T)]
    else:
        columns = [create_sparse_column(str(index), index) for index in range(matrix.shape[1])]
    return Table(columns, notes or [], matrix)


def create_sparse_column(name: str, sparse_index: int) -> Column:
    return Column(name, np.empty(0), sparse_index=sparse_index)


def create_numeric_column(name: str, values: Array, *, is_index: bool = False) -> Column:
    """Create a column, with a role if it contains row numbers, classes or booleans."""
    if is_index or PANDAS_INDEX.fullmatch(name):
        return Column(name, values, ROW_NAMES)
    if CLASS_NAME.fullmatch(name) and _is_integral(values[values == values]):
        return Column(name, values, CLASSES)
    if values.dtype.kind == "b":
        return Column(name, values, BOOLEAN)
    return Column(name, values, COUNTER if _is_row_counter(name, values) else "")


def create_text_column(name: str, values: Array, role: str = TEXT) -> Column:
    text = values.astype(str)
    return Column(name, text, role, (0, str(text[0])))


def parse_column(
    name: str, strings: list[str], codes: Array, mark: str = ".", allow_thousands: bool = False
) -> Column:
    """Create a column whose cell i is the text `strings[codes[i]]`, as numbers if every cell is one."""
    values = np.array([parse_number(cell, mark, allow_thousands=allow_thousands) for cell in strings], float)
    if not np.isnan(values).any():
        is_integral = all(map(is_integer, strings)) and np.abs(values).max() < 2**53
        return create_numeric_column(name, values.astype(int if is_integral else float)[codes])
    is_present = np.array([not is_missing(cell) for cell in strings])
    is_boolean = np.array([is_boolean_cell(cell) for cell in strings])
    if is_boolean.all():
        return create_numeric_column(name, np.array([cell.lower() == "true" for cell in strings])[codes])
    counts = np.bincount(codes, minlength=len(strings))
    is_invalid = np.isnan(values)
    if strings == [""]:
        role = EMPTY
    elif PANDAS_INDEX.fullmatch(name) or (
        ID_HEADER.fullmatch(name) and any(map(NUMBER_SIGN_ID.fullmatch, strings))
    ):
        role = ROW_NAMES
    elif 2 * counts[is_boolean].sum() > counts[is_present].sum():
        role, is_invalid = BOOLEAN, ~is_boolean
    elif 2 * counts[[is_number_like(cell) for cell in strings]].sum() < counts[is_present].sum():
        role = TEXT
    else:
        role = CLASSES if CLASS_NAME.fullmatch(name) and _is_integral(values[~is_invalid]) else ""
    invalid_row = int(np.argmax(is_invalid[codes]))
    return Column(name, np.array(strings)[codes], role, (invalid_row, strings[codes[invalid_row]]))


def _is_integral(values: Array) -> bool:
    return values.dtype.kind != "f" or bool((np.round(values) == values).all())


def _is_row_counter(name: str, values: Array) -> bool:
    if IDENTIFIER.fullmatch(name):
        return _is_integral(values) and len(np.unique(values)) == len(values)
    if values.dtype.kind not in "iu" or len(values) < MIN_COUNTER_LENGTH or values[1] <= values[0]:
        return False
    # Differences in a NumPy integer type wrap around, so they are compared only between increasing values.
    if int(values[2]) - int(values[1]) != int(values[1]) - int(values[0]):
        return False
    steps = np.diff(values)
    return bool((values[1:] > values[:-1]).all() and (steps == steps[0]).all())


def deduplicate_names(names: list[str]) -> list[str]:
    """Replace each empty name by its index, and append the index to each repeated name."""
    unique: dict[str, None] = {}
    for index, name in enumerate(names):
        name = name or ("Unnamed: 0" if index == 0 and any(names) else str(index))
        while name in unique:
            name = f"{name}.{index}"
        unique[name] = None
    return list(unique)
