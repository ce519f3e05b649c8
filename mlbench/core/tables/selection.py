"""The column rules: which columns of a table are features, true coordinates, the target and labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlbench.core.tables.columns import (
    describe_dominant_columns,
    describe_selection,
    format_column_names,
    format_key,
    select_columns,
    stack_columns,
)
from mlbench.core.tables.numbers import is_missing
from mlbench.core.tables.table import (
    BOOLEAN,
    CLASS_NAME,
    COUNTER,
    EMPTY,
    OTHER_ARRAY,
    ROW_NAMES,
    TEXT,
    Column,
    Table,
    create_numeric_column,
    create_text_column,
    deduplicate_names,
)
from mlbench.errors import InputError
from mlbench.formatting import format_count
from mlbench.validation import Array, validate_matrix

# More classes than this are a regression target or ids, unless each has `_MIN_CLASS_SIZE` rows on average.
_MAX_SMALL_CLASS_COUNT = 10
_MIN_CLASS_SIZE = 5
_CLASS_WORDS = ("none", "missing", "null", "-", "?")  # in a text column, classes and not missing values


@dataclass(frozen=True)
class Selection:
    points: Any  # n x D, dense or sparse
    features: list[Column]
    excluded: list[Column]
    fields: dict[str, Any]  # keywords of `Dataset.of`
    sentences: list[str]  # the description of the selection


def to_selectors(value: Any) -> list[Any]:
    """Return None, one column selector or several as a list."""
    if value is None:
        return []
    return [value] if np.isscalar(value) else list(value)


def apply_column_rules(
    table: Table,
    key_prefix: str,
    *,
    columns: Any = None,
    exclude: Any = None,
    coordinates: Any = None,
    target: Any = None,
    is_precomputed: bool = False,
    is_preprocessed: bool = False,
) -> Selection:
    """Select the features, coordinates, target and labels of `table`.

    The plugin `file` documents the options. `is_precomputed` means that the features are n x n distances,
    and `is_preprocessed` that their variances will change.
    """
    coordinate_columns = select_columns(table, to_selectors(coordinates), "coordinates", key_prefix)
    target_columns = select_columns(table, to_selectors(target), "target", key_prefix)
    removed = {*select_columns(table, to_selectors(exclude), "exclude", key_prefix), *target_columns}
    if columns is None:
        removed |= {*coordinate_columns}
        features = _select_features([c for c in table.columns if c not in removed], table, is_precomputed)
    else:
        named = select_columns(table, to_selectors(columns), "columns", key_prefix)
        features = [column for column in named if column not in removed]
    if not features:
        raise InputError(
            f"no column is left to use among {format_column_names(table.columns, with_roles=True)}. "
            f"Name numeric columns in {format_key(key_prefix, 'columns')}."
        )
    points = stack_columns(table, features, key_prefix)
    used = {*features, *coordinate_columns}
    excluded = [column for column in table.columns if column not in used]
    # Thousands of excluded sparse columns would not fit in memory as dense labels.
    labels = {column.name: table.read_labels(column) for column in excluded if column.sparse_index is None}
    fields: dict[str, Any] = {"labels": labels}
    sentences = describe_selection(
        points, features, excluded, is_explicit=columns is not None or is_precomputed, key_prefix=key_prefix
    )
    if columns is None and not (is_precomputed or is_preprocessed):
        sentences += describe_dominant_columns(points, features, key_prefix)
    if coordinate_columns:
        matrix = stack_columns(table, coordinate_columns, key_prefix)
        fields["coordinates"] = validate_matrix(
            matrix if isinstance(matrix, np.ndarray) else matrix.toarray(),
            format_key(key_prefix, "coordinates"),
        )
        fields["coordinate_names"] = tuple(column.name for column in coordinate_columns)
        sentences.insert(1, f"True coordinates: {format_column_names(coordinate_columns)}.")
    candidates = target_columns or [column for column in excluded if CLASS_NAME.fullmatch(column.name)]
    if candidates:
        key = format_key(key_prefix, "target")
        values, missing_count = _read_classes(table, candidates[0])
        if (problem := _find_target_problem(candidates, values, bool(target_columns))) is None:
            fields["target"] = values
            missing = f", with {format_count(missing_count, 'row')} unlabelled" if missing_count else ""
            sentences.append(f"Target: {candidates[0].name}{missing}.")
        elif target_columns:
            raise InputError(f"{problem}. {key} takes one column of classes.")
        else:
            sentences.append(f"No target: {problem}. To set one, use {key}.")
    return Selection(points, features, excluded, fields, sentences)


def _select_features(columns: list[Column], table: Table, is_precomputed: bool) -> list[Column]:
    features = [column for column in columns if not column.role]
    if is_precomputed:
        # A column of distances may look like a counter, or be named like a class; row names may be numbers.
        numeric = [column for column in columns if column.role not in (TEXT, EMPTY, ROW_NAMES, OTHER_ARRAY)]
        if len(numeric) == table.row_count:
            return numeric
        if len(numeric) == table.row_count + 1 and table.get_values(numeric[1])[0] == 0:
            return numeric[1:]
    return features or [column for column in columns if column.role == BOOLEAN]


def _read_classes(table: Table, column: Column) -> tuple[Array, int]:
    """Return the classes in `column`, with NaN or "" where one is missing, and the number of such rows."""
    values = table.get_values(column) if column.text is None else column.text
    if values.dtype.kind != "U":
        return values, int(np.isnan(values).sum())
    missing_cells = [
        cell
        for cell in np.unique(values)
        if is_missing(cell) and not (column.role == TEXT and cell.lower() in _CLASS_WORDS)
    ]
    is_unlabelled = np.isin(values, missing_cells)
    return np.where(is_unlabelled, "", values), int(is_unlabelled.sum())


def _find_target_problem(columns: list[Column], values: Array, is_named: bool) -> str | None:
    """Return why `columns`, the first of which holds `values`, are not a target, or None if they are."""
    if len(columns) > 1:
        return f"{format_column_names(columns)} are several columns"
    count = len(np.unique(values))
    max_count = max(len(values) // _MIN_CLASS_SIZE, min(_MAX_SMALL_CLASS_COUNT, len(values) - 1))
    if not is_named and not 1 < count <= max_count:
        return f"{columns[0].name} has {format_count(count, 'distinct value')} in {len(values):,} rows"
    return None


def transpose_table(table: Table, key_prefix: str) -> Table:
    """Return a table with one row for each numeric column of `table`, named by its first label column."""
    samples = _select_features(table.columns, table, is_precomputed=False)
    if not samples:
        raise InputError(f"no column is numeric. Omit {key_prefix}.transpose.")
    matrix = stack_columns(table, samples, key_prefix).T
    used = {*samples}
    labels = [column for column in table.columns if column not in used]
    name_column = next((column for column in labels if column.role in (TEXT, ROW_NAMES, COUNTER)), None)
    row_names = range(table.row_count) if name_column is None else table.read_labels(name_column)
    *names, header_name = deduplicate_names([*map(str, row_names), "name"])
    columns = [create_numeric_column(name, values) for name, values in zip(names, matrix.T, strict=True)]
    header = create_text_column(header_name, np.array([column.name for column in samples]), ROW_NAMES)
    notes = [f"Its columns are the points{', except ' if labels else ''}{format_column_names(labels, True)}."]
    return Table([*columns, header], [*notes, *table.notes], matrix)
