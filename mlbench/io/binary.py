"""NumPy, SciPy, MATLAB, Matrix Market and Parquet files."""

import math
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
lazy from pyarrow import compute, parquet, types
lazy from scipy import io, sparse

from mlbench.core.tables.table import (
    OTHER_ARRAY,
    Column,
    Table,
    create_matrix_table,
    create_numeric_column,
    create_text_column,
    deduplicate_names,
)
from mlbench.errors import InputError, format_suggestion
from mlbench.io.compression import read_content
from mlbench.validation import Array


def read_numpy(
    path: Path, key: str | None, extra_array_names: list[Any], transpose: bool, key_prefix: str
) -> Table:
    """Read an .npy or .npz file. The arrays in `extra_array_names` become additional columns."""
    with path.open("rb") as stream:
        signature = stream.read(len(np.lib.format.MAGIC_PREFIX))
        if signature.startswith(b"\x80"):
            raise InputError(PICKLE_ERROR_MESSAGE)
        if signature and not signature.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
            raise InputError("it is not a NumPy file. Give it the file extension of its format.")
        stream.seek(0)
        if signature == np.lib.format.MAGIC_PREFIX and _read_header(stream)[1].hasobject:
            raise InputError(PICKLE_ERROR_MESSAGE)
        stream.seek(0)
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return _convert_array(loaded, transpose, key_prefix)
        if key is None and {"format", "shape", "data"} <= {*loaded.files}:
            return _convert_array(sparse.load_npz(path), transpose, key_prefix)
        shapes, dtypes = _read_archive_headers(loaded)

        def load_array(name: str) -> Array:
            if dtypes[name].hasobject:
                raise InputError(PICKLE_ERROR_MESSAGE)
            return loaded[name]

        return _read_archive(shapes, load_array, key, extra_array_names, transpose, key_prefix)


def read_matlab(
    path: Path, key: str | None, extra_array_names: list[Any], transpose: bool, key_prefix: str
) -> Table:
    def load_array(name: str) -> Array:
        array = io.loadmat(path, variable_names=[name], spmatrix=False)[name]
        if name in extra_array_names and array.dtype.kind == "O" and all(map(_is_string, array.flat)):
            return np.array(["".join(cell) for cell in array.flat])  # a cell array of class names
        if array.dtype.hasobject:
            raise InputError(f"{name} is a struct or a cell array. Save the matrix as a separate variable.")
        return array

    try:
        version = io.matlab.matfile_version(str(path))[0]
    except io.matlab.MatReadError as error:
        raise EOFError(error) from None
    if version == 2:
        raise InputError("it is in MATLAB's HDF5 format. Save it with save(..., '-v7').")
    shapes = {name: shape for name, shape, _ in io.whosmat(path) if not name.startswith("__")}
    return _read_archive(shapes, load_array, key, extra_array_names, transpose, key_prefix)


def _is_string(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U"


def read_matrix_market(path: Path, transpose: bool, key_prefix: str) -> Table:
    return _convert_array(io.mmread(BytesIO(read_content(path)), spmatrix=False), transpose, key_prefix)


def read_parquet(path: Path, key_prefix: str) -> Table:
    with parquet.ParquetFile(path) as file:
        table = file.read()
    if not table.num_rows:
        raise InputError("it has no rows. Give one row of numbers per point.")
    index_names = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return Table(
        [
            column
            for name, cells in zip(deduplicate_names(table.column_names), table.columns, strict=True)
            for column in _convert_arrow_column(name, cells, name in index_names, key_prefix)
        ]
    )


def count_numpy_values(path: Path) -> int:
    """Count the values in an .npy or .npz file from its headers."""
    with path.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            stream.seek(0)
            return math.prod(_read_header(stream)[0])
        return sum(map(math.prod, _read_archive_headers(np.lib.npyio.NpzFile(stream))[0].values()))


def count_matlab_values(path: Path) -> int:
    """Count the values in the dense arrays of a .mat file. A sparse array's header has only its shape."""
    try:
        return sum(math.prod(shape) for _, shape, kind in io.whosmat(path) if kind != "sparse")
    except (io.matlab.MatReadError, NotImplementedError) as error:  # the latter for the HDF5 format
        raise EOFError(error) from None


def count_parquet_values(path: Path) -> int:
    """Count the values in a Parquet file from its metadata, with the items of list columns."""
    metadata = parquet.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(group.column(index).num_values for group in groups for index in range(group.num_columns))


PICKLE_ERROR_MESSAGE = (
    "it contains pickled Python objects, which could run any code and are never loaded. "
    "Save the numbers alone, as with numpy.save(path, numpy.asarray(points, dtype=float))."
)


def _read_header(stream: BinaryIO) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and dtype of the .npy data at the start of `stream`."""
    formats = np.lib.format
    is_version_1 = formats.read_magic(stream) == (1, 0)
    shape, _, dtype = (formats.read_array_header_1_0 if is_version_1 else formats.read_array_header_2_0)(
        stream
    )
    return shape, dtype


def _read_archive_headers(archive: Any) -> tuple[dict[str, tuple[int, ...]], dict[str, np.dtype[Any]]]:
    """Return the shapes and the dtypes of the arrays in an open .npz file, by name."""
    shapes, dtypes = {}, {}
    for name in archive.files:
        with archive.zip.open(f"{name}.npy") as member:
            shapes[name], dtypes[name] = _read_header(member)
    return shapes, dtypes


def _read_archive(
    shapes: Mapping[str, tuple[int, ...]],
    load_array: Callable[[str], Array],
    key: str | None,
    extra_array_names: list[Any],
    transpose: bool,
    key_prefix: str,
) -> Table:
    if not shapes:
        raise InputError("it contains no array. Save the points in it, one row each.")
    candidates = [name for name in shapes if name not in extra_array_names] or list(shapes)
    if key is None and len(candidates) > 1:
        array_list = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        largest = max(candidates, key=lambda name: np.prod(shapes[name]))
        raise InputError(
            f"it contains several arrays: {array_list}. Choose one, as in {key_prefix}.key={largest}."
        )
    key = candidates[0] if key is None else key
    if key not in shapes:
        raise InputError(f"it contains no array {key}. {format_suggestion(key, shapes)}")
    table = _convert_array(load_array(key), transpose, key_prefix)
    columns, row_count = list(table.columns), table.row_count
    for name in dict.fromkeys(name for name in extra_array_names if name in shapes and name != key):
        array = load_array(name)
        array = array.toarray() if sparse.issparse(array) else array  # type: ignore[attr-defined]
        if array.dtype.kind in "US" and array.size:
            extra_columns = [create_text_column(name, np.strings.strip(array.astype(str).ravel()))]
        else:
            # MATLAB saves a vector as one row or one column, whichever way the points are stored.
            is_transposed = array.shape == (1, row_count) or (transpose and array.shape != (row_count, 1))
            extra_columns = _convert_array(array, is_transposed, key_prefix).columns
        if len(extra_columns[0].values) != row_count:
            raise InputError(
                f"{name} has {len(extra_columns[0].values)} rows and {key} has {row_count}. "
                "The row counts must be equal."
            )
        columns += _prefix_names(name, [replace(column, role=OTHER_ARRAY) for column in extra_columns])
    return replace(table, columns=columns, notes=[f"The array is {key}.", *table.notes])


def _convert_array(array: Any, transpose: bool, key_prefix: str) -> Table:
    if array.ndim == 0 or 0 in array.shape:
        raise InputError(f"its array has shape {array.shape}. Give one row of numbers per point.")
    if array.dtype.names:
        return Table(
            [column for name in array.dtype.names for column in _convert_field(name, array[name], key_prefix)]
        )
    if array.dtype.kind not in "biuf":
        description = "complex numbers" if array.dtype.kind == "c" else f"values of type {array.dtype}"
        raise InputError(f"its array contains {description}. Save real numbers, one row per point.")
    if sparse.issparse(array):
        matrix = sparse.csr_array(array.T if transpose else array)
        matrix.check_format()  # compiled code trusts the indices
    else:
        array = np.moveaxis(array, -1, 0) if transpose else array
        matrix = array.reshape(len(array), -1)
    notes = [f"Each point's {array.shape[1:]} block is flattened."] if array.ndim > 2 else []
    if matrix.shape[1] > 10 * matrix.shape[0] and not transpose:
        notes.append(f"If its columns are the points, give {key_prefix}.transpose=true.")
    return create_matrix_table(matrix, notes)


def _convert_field(name: str, values: Array, key_prefix: str) -> list[Column]:
    if values.dtype.kind == "c" or values.ndim > 1:
        return _prefix_names(name, _convert_array(values, transpose=False, key_prefix=key_prefix).columns)
    return [
        create_numeric_column(name, values)
        if values.dtype.kind in "biuf"
        else create_text_column(name, values)
    ]


def _convert_arrow_column(name: str, cells: Any, is_index: bool, key_prefix: str) -> list[Column]:
    arrow_type = cells.type
    if types.is_decimal(arrow_type):
        cells = cells.cast("double")
    elif types.is_list(arrow_type) or types.is_large_list(arrow_type) or types.is_fixed_size_list(arrow_type):
        lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
        if (lengths != lengths[0]).any():
            row = int(np.argmax(lengths != lengths[0]))
            return [
                replace(
                    create_text_column(name, lengths),
                    role="",
                    invalid_cell=(row, f"a list of length {lengths[row]}"),
                )
            ]
        if types.is_integer(arrow_type.value_type) or types.is_floating(arrow_type.value_type):
            return _convert_field(
                name, compute.list_flatten(cells).to_numpy().reshape(len(cells), -1), key_prefix
            )
    is_boolean = types.is_boolean(cells.type) and not cells.null_count
    if is_boolean or types.is_integer(cells.type) or types.is_floating(cells.type):
        return [create_numeric_column(name, cells.to_numpy(), is_index=is_index)]
    return [
        create_text_column(name, np.array(["" if cell is None else str(cell) for cell in cells.to_pylist()]))
    ]


def _prefix_names(name: str, columns: list[Column]) -> list[Column]:
    """Name the columns of one array: `name` for a single column, else `name.0`, `name.1`, ..."""
    if len(columns) == 1:
        return [replace(columns[0], name=name)]
    return [replace(column, name=f"{name}.{column.name}") for column in columns]
