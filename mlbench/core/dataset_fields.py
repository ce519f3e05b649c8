"""Validation of the arguments of `Dataset.of`."""

import numbers
from typing import Any, Literal, get_args

import numpy as np
lazy from scipy import sparse

from mlbench.errors import InputError, format_suggestion
from mlbench.validation import Array, Matrix, make_read_only_view, validate_matrix, validate_sparse_matrix

DistanceName = Literal["euclidean", "cosine", "correlation", "manhattan", "precomputed"]

# Relative to the largest distance. It admits matrices that were computed in float32.
_SYMMETRY_TOLERANCE = 1e-6


def validate_points(points: Any, distance: str | None) -> tuple[Matrix, DistanceName]:
    """Return `points` as a dense or CSR float64 matrix, and its distance. None means Euclidean features."""
    if distance not in (None, "auto", *get_args(DistanceName)):
        raise InputError(
            f"There is no distance={distance!r}. {format_suggestion(str(distance), get_args(DistanceName))}"
        )
    if sparse.issparse(points):
        matrix = validate_sparse_matrix(points, "The data", keep_zeros=distance == "precomputed")
    else:
        matrix = validate_matrix(points, "The data")
    if distance == "precomputed":
        return _validate_precomputed(matrix), "precomputed"
    if distance not in (None, "auto"):
        return matrix, distance  # type: ignore[return-value]
    n = matrix.shape[0]
    if matrix.shape == (n, n) and n > 2 and _has_zero_diagonal(matrix) and matrix.max() > 0:
        is_sparse_graph = sparse.issparse(matrix) and matrix.min() >= 0
        if is_sparse_graph or _is_symmetric(matrix):
            raise InputError(
                f"The data is a {n} x {n} {'sparse' if is_sparse_graph else 'symmetric'} matrix with a zero "
                "diagonal, so it probably holds distances. Set distance=precomputed if it does, or "
                "distance=euclidean if its columns are features (on the command line, manifold.distance)."
            )
    return matrix, "euclidean"


def _has_zero_diagonal(matrix: Matrix) -> bool:
    return bool(np.abs(matrix.diagonal()).max() <= _SYMMETRY_TOLERANCE * matrix.max())


def _is_symmetric(matrix: Matrix) -> bool:
    return bool((matrix - matrix.T).max() <= _SYMMETRY_TOLERANCE * matrix.max())


def _validate_precomputed(matrix: Matrix) -> Matrix:
    n, column_count = matrix.shape
    if n != column_count:
        raise InputError(
            f"distance=precomputed needs a square matrix, and this one is {n} x {column_count}. "
            "Pass the distances between all rows, or choose another distance."
        )
    if matrix.min() < -_SYMMETRY_TOLERANCE * matrix.max() or not _has_zero_diagonal(matrix):
        raise InputError(
            "distance=precomputed needs non-negative distances with a zero diagonal. "
            "Convert similarities to distances first."
        )
    if sparse.issparse(matrix):
        edges = matrix.tocoo()
        mask = edges.row != edges.col
        values = np.maximum(edges.data[mask], 0)
        return sparse.csr_array((values, (edges.row[mask], edges.col[mask])), shape=matrix.shape)
    if not _is_symmetric(matrix):
        row, column = np.unravel_index(np.argmax(matrix - matrix.T), matrix.shape)
        raise InputError(
            f"distance=precomputed needs a symmetric matrix, but entry ({row}, {column}) is "
            f"{matrix[row, column]:g} and its transpose is {matrix[column, row]:g}. Symmetrize it, or pass "
            "a neighbour graph as a sparse matrix."
        )
    symmetric = np.maximum(matrix, matrix.T)
    np.maximum(symmetric, 0, out=symmetric)
    np.fill_diagonal(symmetric, 0)
    return make_read_only_view(symmetric)


def validate_target(target: Any, n: int) -> Array | None:
    """Return `target` as n numbers or strings. Among strings, a missing value is the empty string."""
    if target is None:
        return None
    values = np.asarray(target)
    if values.shape not in ((n,), (n, 1)):
        raise InputError(f"target has shape {values.shape} for {n} points. Pass one class per point.")
    if values.dtype == object:
        import pandas

        values = np.where(pandas.isna(values), "", values).astype(str)
    return make_read_only_view(values.reshape(n))


def validate_true_coordinates(coordinates: Any, n: int) -> Array | None:
    """Return `coordinates` (n, or n x d) as an n x d matrix."""
    if coordinates is None:
        return None
    is_vector = getattr(coordinates, "ndim", None) == 1 or (
        isinstance(coordinates, list | tuple) and all(map(np.isscalar, coordinates))
    )
    return validate_matrix(np.asarray(coordinates)[:, None] if is_vector else coordinates, "coordinates", n)


def validate_periods(periods: Any, coordinates: Array | None) -> tuple[float | None, ...]:
    """Return one period or None per column of `coordinates`, or () if `periods` is None or empty."""
    values = [] if periods is None else list(periods) if np.ndim(periods) else [periods]
    if not values:
        return ()
    count = 0 if coordinates is None else coordinates.shape[1]
    if len(values) != count:
        raise InputError(
            f"periods has {len(values)} entries for {count} true coordinates. Give one period for each "
            "column of coordinates, and null (None in Python) for a column that is not periodic."
        )
    for period in values:
        if period is not None and not (isinstance(period, numbers.Real) and 0 < float(period) < np.inf):
            raise InputError(f"periods contains {period!r}. A period is a positive number, or null.")
    return tuple(None if period is None else float(period) for period in values)
