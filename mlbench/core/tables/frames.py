"""The column rules for data in memory: DataFrames, and arrays whose columns an option names."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas
lazy from scipy import sparse

from mlbench.core.tables.columns import describe_dominant_columns
from mlbench.core.tables.selection import Selection, apply_column_rules, to_selectors
from mlbench.core.tables.table import (
    CLASS_NAME,
    EMPTY,
    TEXT,
    Column,
    Table,
    create_matrix_table,
    create_numeric_column,
    create_sparse_column,
    create_text_column,
    deduplicate_names,
    parse_column,
)
from mlbench.errors import InputError
from mlbench.validation import validate_matrix

_PACKAGE_DIRECTORY = str(Path(__file__).parents[2])


def is_data_frame(value: Any) -> bool:
    """Return whether `value` is a pandas DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, pandas.DataFrame)


def resolve_columns(
    points: Any, fields: dict[str, Any], is_precomputed: bool, is_preprocessed: bool
) -> tuple[Any, dict[str, Any]]:
    """Apply the column rules to the arguments of `Dataset.of`, and return them with values for names.

    An array is returned unchanged unless one of `fields` selects its columns.
    """
    fields = dict(fields)
    selectors = {key: value for key in ("columns", "exclude") if (value := fields.pop(key, None)) is not None}
    for key in ("coordinates", "target"):
        if _is_selector(fields.get(key), points, key):
            selectors[key], fields[key] = fields[key], None
    if not selectors and not is_data_frame(points):
        return points, fields
    selection = select_features(
        points, is_precomputed=is_precomputed, is_preprocessed=is_preprocessed, **selectors
    )
    given = {key: value for key, value in fields.items() if value is not None}
    labels = {**selection.fields["labels"], **given.get("labels", {})}
    return selection.points, fields | selection.fields | given | {"labels": labels}


def select_features(points: Any, **options: Any) -> Selection:
    """Apply the column rules to `points`, and warn of what they exclude that `options` do not name."""
    if is_data_frame(points):
        table = convert_frame(points)
    else:
        is_sparse = sparse.issparse(points)
        table = create_matrix_table(
            sparse.csr_array(points) if is_sparse else validate_matrix(points, "The data")
        )
    try:
        selection = apply_column_rules(table, "", **options)
    except InputError as error:
        raise InputError(f"The data: {error}") from None
    if "columns" not in options and is_data_frame(points):
        named = {*map(str, to_selectors(options.get("exclude")) + to_selectors(options.get("target")))}
        if any(column.role and column.name not in named for column in selection.excluded) or (
            not options.get("is_preprocessed")
            and describe_dominant_columns(selection.points, selection.features, "")
        ):
            message = " ".join(["The DataFrame:", *selection.sentences])
            warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)
    if is_data_frame(points) and not points.index.equals(pandas.RangeIndex(len(points))):
        index_labels = {
            "index" if name is None else str(name): np.asarray(points.index.get_level_values(level), str)
            for level, name in enumerate(points.index.names)
        }
        selection.fields["labels"] = index_labels | selection.fields["labels"]
    return selection


def select_feature_indices(points: Any, is_precomputed: bool = False) -> list[int] | None:
    """Return the indices of a DataFrame's features, or None for an array or if all its columns are."""
    if not is_data_frame(points):
        return None
    features = {column.name for column in select_features(points, is_precomputed=is_precomputed).features}
    names = deduplicate_names([str(name) for name in points.columns])
    indices = [index for index, name in enumerate(names) if name in features]
    return None if len(indices) == len(names) else indices


def take_columns(points: Any, indices: list[int]) -> Any:
    """Return the columns `indices` of a DataFrame or an array."""
    return points.iloc[:, indices] if is_data_frame(points) else np.asarray(points)[:, indices]


def _is_selector(value: Any, points: Any, key: str) -> bool:
    """Return whether `value` names columns of `points`, as opposed to holding one value per row."""
    if isinstance(value, str | int):
        return True
    if key == "target" or not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(item, str) for item in value) or (
        all(isinstance(item, int) for item in value) and len(value) != np.shape(points)[0]
    )


def convert_frame(frame: Any) -> Table:
    """Convert a DataFrame to a table. Its sparse columns stay sparse."""
    if 0 in frame.shape:
        raise InputError(f"The data must have one row per point and at least one column, got {frame.shape}.")
    columns: list[Column] = []
    sparse_positions: list[int] = []
    names = deduplicate_names([str(name) for name in frame.columns])
    for position, (name, (_, series)) in enumerate(zip(names, frame.items(), strict=True)):
        dtype = series.dtype
        if isinstance(dtype, pandas.SparseDtype) and dtype.fill_value == 0 and not CLASS_NAME.fullmatch(name):
            columns.append(create_sparse_column(name, len(sparse_positions)))
            sparse_positions.append(position)
        else:
            columns.append(_convert_series(name, series))
    if not sparse_positions:
        return Table(columns)
    return Table(columns, matrix=sparse.csr_array(frame.iloc[:, sparse_positions].sparse.to_coo()))


def _convert_series(name: str, series: Any) -> Column:
    kind = series.dtype.kind
    if kind == "c":
        raise InputError(
            f"The data contains complex numbers in column {name}. Pass real and imaginary parts as columns."
        )
    is_categorical = isinstance(series.dtype, pandas.CategoricalDtype)
    if kind in "biuf" and not is_categorical and not series.hasnans:
        return create_numeric_column(name, series.to_numpy())
    if series.isna().all():
        return create_text_column(name, np.full(len(series), ""), EMPTY)
    if kind in "iuf" and not is_categorical:
        return create_numeric_column(name, series.to_numpy(float, na_value=np.nan))
    cells = np.array(["" if is_na else str(cell) for cell, is_na in zip(series, series.isna(), strict=True)])
    if is_categorical or kind in "mM":
        return create_text_column(name, cells, TEXT)
    strings, codes = np.unique(cells, return_inverse=True)
    column = parse_column(name, [str(cell).strip() for cell in strings], codes)
    return replace(column, text=cells)
