"""Classical multidimensional scaling: coordinates from a dense matrix of squared distances."""

import numpy as np
from scipy import linalg

from mlbench.errors import InputError
from mlbench.geometry.linalg.packed_symmetric import PackedSymmetricMatrix
from mlbench.geometry.linalg.panel_product import multiply_vectors
from mlbench.runtime.parallel import limit_blas_threads
from mlbench.validation import Array

_RESIDUAL_TOLERANCE = 1e-9  # of a residual, relative to its eigenvalue
_ROUNDING_ERROR = 1e-12  # of an eigenvalue, relative to the largest
_MAX_PASSES = 400
_MAX_DENSE_SIZE = 5000


def compute_classical_mds(squared_distances: PackedSymmetricMatrix, dim: int) -> tuple[Array, Array]:
    """Compute coordinates (n x dim) whose Gram matrix best approximates B = -½ J `squared_distances` J.

    J is the centering matrix. Also returns B's largest eigenvalues (dim). Beyond the last positive
    eigenvalue, the eigenvalues and the coordinates are zero.
    """
    rank = max(32, 3 * dim)
    with limit_blas_threads():
        result = (
            _solve_davidson(squared_distances, dim, rank)
            if squared_distances.n > 8 * rank
            else _solve_densely(squared_distances, dim)
        )
        if result is None and squared_distances.n <= _MAX_DENSE_SIZE:
            result = _solve_densely(squared_distances, dim)
    if result is None:
        raise InputError(
            f"The distances do not determine dim={dim} leading eigenvectors: too many eigenvalues are "
            "nearly equal. Lower `dim`."
        )
    values, vectors = result
    values = np.where(values > 10 * _ROUNDING_ERROR * values[0], values, 0.0)
    return vectors.T * np.sqrt(values), values


def _center_rows(rows: Array) -> Array:
    return rows - rows.mean(axis=1, keepdims=True)


def _compute_gram_matrix(squared_distances: Array) -> Array:
    """Convert squared distances (m x m) to the Gram matrix of the centered points."""
    return -0.5 * _center_rows(squared_distances - squared_distances.mean(axis=0))


def _solve_densely(squared_distances: PackedSymmetricMatrix, dim: int) -> tuple[Array, Array]:
    """Compute B's largest eigenvalues (dim) and their eigenvectors (dim x n) with LAPACK."""
    n = squared_distances.n
    values, vectors = linalg.eigh(
        _compute_gram_matrix(squared_distances.take(np.arange(n))), subset_by_index=(n - dim, n - 1)
    )
    return values[::-1], vectors.T[::-1]


def _solve_davidson(
    squared_distances: PackedSymmetricMatrix, dim: int, rank: int
) -> tuple[Array, Array] | None:
    """Compute B's largest eigenpairs by block Davidson iteration, or return None if it does not converge.

    Eigenvectors are rows. Passes over the matrix dominate the cost. A low-rank sketch gives the initial block
    and preconditions each residual, so about five passes suffice, however close the leading eigenvalues are.
    """
    n = squared_distances.n
    sketch_values, sketch_vectors = _compute_nystrom_eigenpairs(squared_distances, rank)
    # The initial block includes near ties, because the sketch cannot order them.
    tie_count = (
        np.count_nonzero(sketch_values >= 0.8 * sketch_values[dim - 1]) if len(sketch_values) >= dim else 0
    )
    # The noise ensures a component along any eigenvector that the sketch misses.
    new_rows = np.random.default_rng(0).standard_normal((min(max(tie_count, dim), dim + 6), n)) * (
        1e-4 / n**0.5
    )
    new_rows[: len(sketch_vectors)] += sketch_vectors[: len(new_rows)]
    basis, images = np.empty((0, n)), np.empty((0, n))
    for _ in range(_MAX_PASSES):
        new_rows = _orthonormalize_rows(new_rows, basis)
        basis = np.vstack([basis, new_rows])
        images = np.vstack([images, -0.5 * _center_rows(multiply_vectors(squared_distances, new_rows))])
        values, coefficients = np.linalg.eigh(basis @ images.T)
        values, coefficients = values[::-1], coefficients.T[::-1].copy()
        vectors = coefficients[:dim] @ basis
        residuals = coefficients[:dim] @ images - values[:dim, None] * vectors
        scale = np.abs(values).max() or 1.0
        is_unconverged = (
            np.linalg.norm(residuals / scale, axis=1)
            > _RESIDUAL_TOLERANCE * np.abs(values[:dim]) / scale + _ROUNDING_ERROR
        )
        if not is_unconverged.any():
            return values[:dim], vectors
        residuals, targets = residuals[is_unconverged], values[:dim][is_unconverged, None]
        # (target - sketch)⁻¹ residual, up to a factor, regularized where the difference is almost singular.
        gaps = targets / sketch_values - 1
        new_rows = residuals + (residuals @ sketch_vectors.T * gaps / (gaps**2 + 0.02**2)) @ sketch_vectors
        if len(basis) > 4 * rank:
            basis, images = coefficients[: 2 * rank] @ basis, coefficients[: 2 * rank] @ images
    return None


def _compute_nystrom_eigenpairs(squared_distances: PackedSymmetricMatrix, rank: int) -> tuple[Array, Array]:
    """Compute the eigenpairs of B's Nyström approximation from evenly spaced rows, in descending order."""
    count = 4 * rank
    row_indices = (2 * np.arange(count) + 1) * squared_distances.n // (2 * count)
    rows = squared_distances.take(row_indices)
    values, vectors = np.linalg.eigh(_compute_gram_matrix(rows[:, row_indices]))
    kept = np.argsort(-np.abs(values))[:rank]
    kept = kept[np.abs(values[kept]) > 1e-9 * np.abs(values).max()]
    factor = _center_rows(_center_rows(vectors[:, kept].T / values[kept, None]) @ rows) / 2
    singular_values, axes = np.linalg.eigh(factor @ factor.T)
    is_significant = singular_values > 1e-12 * singular_values.max(initial=0)
    singular_values, axes = np.sqrt(singular_values[is_significant]), axes[:, is_significant]
    sketch_values, coefficients = np.linalg.eigh(
        (axes * singular_values).T * values[kept] @ (axes * singular_values)
    )
    return sketch_values[::-1], (axes / singular_values @ coefficients[:, ::-1]).T @ factor


def _orthonormalize_rows(rows: Array, basis: Array) -> Array:
    """Orthonormalize `rows` against each other, the rows of `basis` and the constant vector."""
    for _ in range(2):
        rows = np.linalg.qr(_center_rows(rows - rows @ basis.T @ basis).T).Q.T
    return rows
