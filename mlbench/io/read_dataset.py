"""Conversion of a data file to a `Dataset`."""

from pathlib import Path
from typing import Any

from mlbench.core.dataset import Dataset
from mlbench.core.recording import record
from mlbench.core.tables.columns import format_column_names
from mlbench.core.tables.selection import apply_column_rules, to_selectors, transpose_table
from mlbench.core.tables.table import Table
from mlbench.errors import InputError
from mlbench.io.binary import PICKLE_ERROR_MESSAGE, read_matlab, read_matrix_market, read_numpy, read_parquet
from mlbench.io.compression import create_stream_opener, get_format_suffix
from mlbench.io.csv.reader import read_csv
from mlbench.io.formats import CORRUPTION_ERRORS, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from mlbench.io.spreadsheet import read_workbook

_ARRAY_READERS = {".npy": read_numpy, ".npz": read_numpy, ".mat": read_matlab}
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_HDF5_REMEDY = "Convert it with h5py: numpy.save('data.npy', h5py.File(path)['NAME'][:])."
_CONVERSION_REMEDIES = {
    ".h5ad": (
        "Convert it with anndata: scipy.sparse.save_npz('data.npz', "
        "scipy.sparse.csr_array(anndata.read_h5ad(path).X))."
    ),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".loom"), _HDF5_REMEDY),
    **dict.fromkeys((".xls", ".ods"), "Save it as CSV or .xlsx."),
    **dict.fromkeys((".json", ".rds", ".rdata"), "Save it as CSV, .npy, .npz, .mat, .mtx or Parquet."),
    **dict.fromkeys((".tar", ".tgz"), "Extract the data file, and name that."),
}


def read_dataset(
    path: Path,
    *,
    columns: Any = None,
    exclude: Any = None,
    coordinates: Any = None,
    target: Any = None,
    key: str | None = None,
    transpose: bool = False,
    header: bool | None = None,
    mark: str | None = None,
    encoding: str = "utf-8",
    key_prefix: str = "manifold",
    **fields: Any,
) -> Dataset:
    """Read the points in `path`, and record which columns were used.

    The plugin `file` documents the options. `fields` are passed to `Dataset.of`. Error messages name an
    option as `key_prefix`.OPTION.
    """
    array_names = [*to_selectors(coordinates), *to_selectors(target)]
    try:
        table = _read_table(path, array_names, key_prefix, key, transpose, header, mark, encoding)
        selection = apply_column_rules(
            table,
            key_prefix,
            columns=columns,
            exclude=exclude,
            coordinates=coordinates,
            target=target,
            is_precomputed=fields.get("distance") == "precomputed",
            is_preprocessed=bool(fields.get("preprocess")),
        )
        record(
            columns=format_column_names(selection.features),
            reading=" ".join([*selection.sentences, *table.notes]),
        )
        return Dataset.of(selection.points, **selection.fields, **fields)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def _read_table(
    path: Path,
    extra_array_names: list[Any],
    key_prefix: str,
    key: str | None,
    transpose: bool,
    header: bool | None,
    mark: str | None,
    encoding: str,
) -> Table:
    suffix = get_format_suffix(path)
    if not path.exists() or path.is_dir():
        raise InputError(
            "it is a directory. Name a file in it." if path.is_dir() else "there is no such file."
        )
    if suffix in _PICKLE_SUFFIXES:
        raise InputError(PICKLE_ERROR_MESSAGE)
    if suffix in _CONVERSION_REMEDIES:
        raise InputError(f"{suffix} files are not supported. {_CONVERSION_REMEDIES[suffix]}")
    if suffix != path.suffix.lower() and suffix in (*_ARRAY_READERS, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES):
        raise InputError(f"only text and .mtx files are read under {path.suffix}. Decompress it.")
    if key is not None and suffix not in (".npz", ".mat", *WORKBOOK_SUFFIXES):
        raise InputError(f"{key_prefix}.key selects an array of an .npz or .mat file, or a sheet. Omit it.")
    try:
        if suffix in _ARRAY_READERS:
            return _ARRAY_READERS[suffix](path, key, extra_array_names, transpose, key_prefix)
        if suffix == ".mtx":
            return read_matrix_market(path, transpose, key_prefix)
        if suffix in PARQUET_SUFFIXES:
            table = read_parquet(path, key_prefix)
        elif suffix in WORKBOOK_SUFFIXES:
            table = read_workbook(path, key, header, mark, key_prefix)
        else:
            open_stream = create_stream_opener(path)
            with open_stream() as stream:
                if stream.read(14) == b"%%MatrixMarket":  # as text, each entry would be a point
                    raise InputError("it is a Matrix Market file. Give it the file extension .mtx.")
            table = read_csv(open_stream, header, mark, encoding, key_prefix)
        return transpose_table(table, key_prefix) if transpose else table
    except InputError:
        raise
    except PermissionError:
        raise InputError("you have no permission to read it.") from None
    except CORRUPTION_ERRORS as error:
        raise InputError(
            f"it is corrupt, or its format does not match its file extension ({error}). Write it again."
        ) from None
