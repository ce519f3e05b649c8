"""Lookup, stacking and description of a table's columns."""

import re
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
lazy from scipy import sparse

from mlbench.core.tables.numbers import is_number
from mlbench.core.tables.table import BOOLEAN, CLASSES, COUNTER, TEXT, Column, Table
from mlbench.errors import InputError, find_closest_match
from mlbench.formatting import format_count
from mlbench.validation import Array

_MAX_LISTED_NAMES = 8
_BLOCK_CELLS = 1 << 17
_MIN_STD_RATIO = 3  # of a dominant column to each remaining column


def format_key(key_prefix: str, option: str) -> str:
    """Return the name of `option`: a config key, or a keyword of `Dataset.of` if `key_prefix` is empty."""
    return f"{key_prefix}.{option}" if key_prefix else f"Dataset.of(..., {option}=...)"


def select_columns(table: Table, selectors: list[Any], option: str, key_prefix: str) -> list[Column]:
    """Select columns by name, index, slice such as 2:5, or glob pattern such as d*."""
    by_name = {column.name: column for column in table.columns}
    selected: list[Column] = []
    for item in selectors:
        selector = str(item)
        if selector in by_name:
            matches = [by_name[selector]]
        elif re.fullmatch(r"-?\d+", selector):
            matches = table.columns[int(selector) :][:1] if int(selector) >= -len(table.columns) else []
        elif re.fullmatch(r"(-?\d+)?:(-?\d+)?", selector):
            matches = table.columns[slice(*(int(end) if end else None for end in selector.split(":")))]
        else:
            patterns = (selector, f"{selector}.[0-9]*")
            matches = [
                column
                for column in table.columns
                if any(fnmatchcase(column.name, pattern) for pattern in patterns)
            ]
        if not matches:
            match = find_closest_match(selector, by_name)
            hint = (
                f"Did you mean {match}?"
                if match
                else f"Its columns are {format_column_names(table.columns)}."
            )
            raise InputError(
                f"it has no column {selector}, which {format_key(key_prefix, option)} names. {hint}"
            )
        selected += matches
    return list(dict.fromkeys(selected))


def stack_columns(table: Table, columns: list[Column], key_prefix: str) -> Any:
    """Return `columns` as one matrix, sparse if all are. Raise `InputError` at a non-finite cell."""
    invalid_cells = [(*column.invalid_cell, column) for column in columns if column.invalid_cell]
    if invalid_cells:
        raise create_cell_error(table, *min(invalid_cells, key=lambda cell: cell[0]), key_prefix)
    sparse_indices = [column.sparse_index for column in columns]
    if None not in sparse_indices:
        is_complete = sparse_indices == list(range(table.matrix.shape[1]))
        return table.matrix if is_complete else table.matrix[:, sparse_indices]  # `Dataset.of` validates it
    dense_width = table.matrix.shape[1] if isinstance(table.matrix, np.ndarray) else 0
    matrix_columns = table.matrix_columns or table.columns[:dense_width]
    indices = {column: index for index, column in enumerate(matrix_columns)}
    if columns == matrix_columns:
        matrix = table.matrix
    elif all(column in indices for column in columns):
        matrix = table.matrix.take([indices[column] for column in columns], axis=1)
    else:
        values = [table.get_values(column) for column in columns]
        matrix = np.empty((table.row_count, len(columns)))
        step = max(_BLOCK_CELLS // len(columns), 512)  # so that the transposing stays in the cache
        for start in range(0, len(matrix), step):
            matrix[start : start + step] = np.array([cells[start : start + step] for cells in values]).T
    finite = np.isfinite(matrix)
    if not finite.all():
        row, index = np.argwhere(~finite)[0]
        value = matrix[row, index]
        raise create_cell_error(
            table, int(row), "NaN" if np.isnan(value) else "infinity", columns[index], key_prefix
        )
    return matrix


def create_cell_error(table: Table, row: int, cell: str, column: Column, key_prefix: str) -> InputError:
    problem = f"contains {cell[:40]!r}, not a finite number" if cell else "is empty"
    remedy = (
        f"Repair or remove that row, or exclude the column with "
        f"{_format_exclude_option([column], key_prefix)}."
    )
    if is_number(cell) and column.invalid_cell and column.role != TEXT and key_prefix:
        remedy = (
            "Its decimal mark differs from the other cells'. Correct it, or if it separates thousands, "
            f"set {key_prefix}.decimal=point or {key_prefix}.decimal=comma."
        )
    hint = f" {table.first_row_hint}" if row == 0 and table.first_row_hint else ""
    return InputError(f"{table.format_row(row)}, column {column.name}, {problem}. {remedy}{hint}")


def describe_selection(
    points: Array, features: list[Column], excluded: list[Column], is_explicit: bool, key_prefix: str
) -> list[str]:
    """Return sentences on the columns used. `is_explicit` means the user named the features."""
    row_count, width = points.shape
    sentences = [
        f"{row_count:,} rows, {format_count(width, 'column')} used: {format_column_names(features)}."
    ]
    if excluded:
        sentences.append(f"Left out: {format_column_names(excluded, with_roles=True)}.")
    if not is_explicit:
        nouns = {COUNTER: "a counter", CLASSES: "classes", BOOLEAN: "booleans"}
        if used := [noun for role, noun in nouns.items() if any(column.role == role for column in excluded)]:
            sentences.append(
                f"To use {' or '.join(used)}, name the features in {format_key(key_prefix, 'columns')}."
            )
    return sentences


def describe_dominant_columns(points: Array, features: list[Column], key_prefix: str) -> list[str]:
    """Report columns with dominant variance, which suggests that they are numeric labels."""
    if sparse.issparse(points):
        return []
    sample = np.asarray(points[:: max(1, len(points) // 1000)], dtype=float)
    variances = (sample / (np.abs(sample).max() or 1)).var(axis=0)
    order = np.argsort(-variances, kind="stable")
    for count in range(min(3, len(features) // 4), 0, -1):
        dominant, remaining = variances[order[:count]], variances[order[count:]]
        if dominant.sum() > remaining.sum() > 0 and dominant.min() > _MIN_STD_RATIO**2 * remaining.max():
            columns = [features[index] for index in sorted(order[:count])]
            return [
                f"{dominant.sum() / variances.sum():.0%} of the variance lies in "
                f"{format_column_names(columns)}, which will dominate the result. To exclude labels, set "
                f"{_format_exclude_option(columns, key_prefix)}. If the units differ, set "
                f"{format_key(key_prefix, 'preprocess')} to standardize."
            ]
    return []


def _format_exclude_option(columns: list[Column], key_prefix: str) -> str:
    if not key_prefix:
        return f"Dataset.of(..., exclude={[column.name for column in columns]})"
    names = [
        column.name if re.fullmatch(r"[\w.]+", column.name, re.ASCII) else f'"{column.name}"'
        for column in columns
    ]
    return f"'{key_prefix}.exclude=[{','.join(names)}]'"


def format_column_names(columns: list[Column], with_roles: bool = False) -> str:
    names = [
        f"{column.name} ({column.role})" if with_roles and column.role else column.name for column in columns
    ]
    return ", ".join(names if len(names) <= _MAX_LISTED_NAMES else [*names[:3], "...", *names[-3:]])
