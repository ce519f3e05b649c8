"""The size of a data file's content, estimated without reading all of it."""

import contextlib
import re
from pathlib import Path

from mlbench.errors import InputError
from mlbench.io.compression import count_zip_bytes, sample_content
from mlbench.io.formats import CORRUPTION_ERRORS, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
lazy from mlbench.io.binary import count_matlab_values, count_numpy_values, count_parquet_values

_BYTES_PER_VALUE = 8
_SEPARATOR = re.compile(rb"[,;\s]+")


def estimate_content_bytes(path: Path) -> int:
    """Estimate the bytes of the values in `path` as float64, or of its decompressed text if that is more."""
    byte_count = path.stat().st_size
    with contextlib.suppress(InputError, *CORRUPTION_ERRORS):  # the reader reports these, with a remedy
        byte_count = max(byte_count, _estimate_decoded_bytes(path, path.suffix.lower()))
    return byte_count


def _estimate_decoded_bytes(path: Path, suffix: str) -> int:
    if not path.is_file():  # a pipe can be read only once
        return 0
    if suffix in WORKBOOK_SUFFIXES:
        return count_zip_bytes(path)
    if suffix in (".npy", ".npz"):
        return _BYTES_PER_VALUE * count_numpy_values(path)
    if suffix == ".mat":
        return _BYTES_PER_VALUE * count_matlab_values(path)
    if suffix in PARQUET_SUFFIXES:
        return _BYTES_PER_VALUE * count_parquet_values(path)
    sample, byte_count = sample_content(path)
    value_bytes = _BYTES_PER_VALUE * len(_SEPARATOR.findall(sample))
    return byte_count * max(value_bytes, len(sample)) // max(len(sample), 1)
