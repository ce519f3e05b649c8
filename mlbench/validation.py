"""The array type, and validation of input arrays."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from mlbench.errors import InputError

Array = NDArray[Any]
Matrix = Any  # an `Array` or a `scipy.sparse.csr_array`
type SparseMatrix = sparse.csr_array  # for a dataclass field, whose annotation would import SciPy

_HASHED_BAND_WIDTH = 64  # columns


def make_read_only_view(array: Array) -> Array:
    """Return a read-only view of `array`, which itself stays writable."""
    view = array.view()
    view.flags.writeable = False
    return view


def validate_matrix(
    values: Any, name: str, row_count: int | None = None, error_type: type[InputError] = InputError
) -> Array:
    """Validate `values` and return them as a read-only, C-ordered, finite float64 matrix.

    `name` identifies the input in the `error_type` raised. `row_count` is the required number of rows.
    """
    if hasattr(values, "toarray"):
        raise error_type(f"{name} is a sparse matrix. Pass a dense array: call .toarray() on it.")
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        raw = np.asarray(values)
        if np.iscomplexobj(raw):
            raise error_type(
                f"{name} contains complex numbers. Pass the real and imaginary parts as columns."
            )
        matrix = np.asarray(raw, dtype=np.float64, order="C")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise error_type(f"{name} must be a numeric array with one row per point ({error}).") from None
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise error_type(
            f"{name} must have one row per point and at least one column, got shape {raw.shape}."
        )
    if row_count is not None and len(matrix) != row_count:
        raise error_type(f"{name} has {len(matrix)} rows for {row_count} points. Pass one row per point.")
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        value = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        raise error_type(
            f"{name} contains {value}, first in row {row}, column {column} (counting from 0). "
            "Every value must be finite: remove or repair such rows."
        )
    return make_read_only_view(matrix)


def validate_sparse_matrix(values: Any, name: str, keep_zeros: bool = False) -> sparse.csr_array:
    """Validate sparse `values` and return a finite float64 CSR copy, with sorted and distinct indices."""
    if values.ndim != 2 or 0 in values.shape or np.iscomplexobj(values):
        raise InputError(
            f"{name} must be real, with one row per point, got {values.dtype} of shape {values.shape}."
        )
    matrix = sparse.csr_array(values, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    if not keep_zeros:
        matrix.eliminate_zeros()
    if len(invalid := np.flatnonzero(~np.isfinite(matrix.data))):
        raise InputError(
            f"{name} contains {matrix.data[invalid[0]]}, first in row "
            f"{np.searchsorted(matrix.indptr, invalid[0], 'right') - 1}, column {matrix.indices[invalid[0]]} "
            "(counting from 0). Every value must be finite: remove or repair such rows."
        )
    return matrix


def hash_rows(points: Array) -> Array:
    """Return a 64-bit hash of each row, which is faster to sort than the rows are."""
    weights = np.random.default_rng(0).integers(2**63, size=points.shape[1], dtype=np.uint64) * 2 + 1
    hashes = []
    for block in np.array_split(points, 1 + points.size // 2**15):  # blocks that fit in the cache
        bits = np.add(block, 0.0, dtype=np.float64, order="C").view(np.uint64)
        bits ^= bits >> 32  # a small integer has only high bits, which the product would overflow
        hashes.append(np.einsum("ij,j->i", bits, weights))
    return np.concatenate(hashes)


def _find_repeated_hashes(points: Array) -> Array:
    """Return the indices of the rows whose hash another row has too."""
    _, groups, group_sizes = np.unique(hash_rows(points), return_inverse=True, return_counts=True)
    return np.flatnonzero(group_sizes[groups] > 1)


def find_distinct_rows(points: Matrix) -> tuple[Array, Array] | None:
    """Find the distinct rows of `points` (n x D), in order of first occurrence.

    Returns the index of each one's first occurrence (m) and each row's index among them (n), or None if there
    are no duplicates.
    """
    if sparse.issparse(points):
        first_by_row: dict[bytes, int] = {}
        keys = (
            points.indices[a:b].tobytes() + points.data[a:b].tobytes() for a, b in pairwise(points.indptr)
        )
        points = np.array([[first_by_row.setdefault(key, row)] for row, key in enumerate(keys)], float)
    if len(np.unique(points[:, 0])) == len(points):
        return None
    # A band of columns distinguishes most rows. It is the middle one, since the borders of images are blank.
    band_start = max(0, (points.shape[1] - _HASHED_BAND_WIDTH) // 2)
    candidates = _find_repeated_hashes(points[:, band_start : band_start + _HASHED_BAND_WIDTH])
    if points.shape[1] > _HASHED_BAND_WIDTH:
        candidates = candidates[_find_repeated_hashes(points[candidates])]
    # Adding zero turns -0.0 into 0.0, so that equal rows have equal bytes.
    rows = np.add(points[candidates], 0.0, order="C")
    row_bytes = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    _, first_indices, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    if len(first_indices) == len(candidates):
        return None
    first_occurrences = np.arange(len(points))
    first_occurrences[candidates] = candidates[first_indices][inverse]
    return np.unique(first_occurrences, return_inverse=True)
