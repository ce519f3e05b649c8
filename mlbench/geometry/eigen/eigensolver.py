"""The smallest eigenpairs of a sparse operator that maps the constant vector to zero."""

import numpy as np
from scipy import sparse
lazy from scipy.sparse.linalg import splu

from mlbench.geometry.eigen.eigenproblem import (
    NEGATIVITY_TOLERANCE,
    TIE_TOLERANCE,
    Eigenproblem,
    group_equal_values,
    make_indefinite_error,
)
from mlbench.geometry.eigen.routing import solve_eigenproblem
from mlbench.geometry.linalg.pca import compute_signs, select_pivot_row
from mlbench.runtime.parallel import limit_blas_threads
from mlbench.validation import Array


def compute_smallest_eigenpairs(
    matrix: sparse.csr_array,
    mass: Array | None,
    count: int,
    nullity: int | None = None,
    guide: Array | None = None,
    root: sparse.csr_array | None = None,
) -> tuple[Array, Array]:
    """Compute the `count` smallest eigenpairs of matrix v = λ diag(mass) v, excluding the constant vector.

    `matrix` (n x n) is symmetric CSR. Returns the eigenvalues (count) and the eigenvectors (n x count), which
    have mean 0 and variance 1, weighted by `mass` (n). Raises `UndeterminedEigenvectorsError` if more than
    `nullity` eigenvalues (default: `count`) are zero. Eigenvectors of a repeated eigenvalue are rotated
    toward the principal axes of `guide` (n x D) or, if those are ambiguous, toward pivot rows. `root` is a
    square R with `matrix` = RᵀR, which allows a cheaper solver on a graph of high dimension.
    """
    n = matrix.shape[0]
    mass = np.ones(n) if mass is None else mass
    diagonal = matrix.diagonal() / mass
    if diagonal.min() < -NEGATIVITY_TOLERANCE * abs(diagonal).max():
        raise make_indefinite_error()
    scale = diagonal.mean() or 1.0
    factors = 1 / np.sqrt(mass * scale)
    if mass.min() == mass.max():
        data = matrix.data * factors[0] ** 2
        scaled_root = None if root is None else root * factors[0]
    else:
        data, scaled_root = np.repeat(factors, np.diff(matrix.indptr)), None
        data *= factors.take(matrix.indices)
        data *= matrix.data
    scaled = sparse.csr_array((data, matrix.indices, matrix.indptr), shape=(n, n))
    constant = np.sqrt(mass / mass.sum())
    problem = Eigenproblem(
        scaled,
        diagonal / scale,
        constant,
        count,
        count if nullity is None else nullity,
        guide if nullity else None,
        scaled_root,
    )
    with limit_blas_threads():
        values, rows = solve_eigenproblem(problem)
        vectors = _refine_low_mass_entries(scaled, constant, values, rows.T / constant[:, None])
        for group in problem.find_ties(values, rows):
            vectors[:, group] = _align_eigenvectors(vectors[:, group], mass, guide)
    return values[:count] * scale, np.ascontiguousarray(vectors[:, :count])


def _refine_low_mass_entries(
    matrix: sparse.csr_array, constant: Array, values: Array, vectors: Array
) -> Array:
    """Recompute in place the entries of `vectors` (n x m) at points of very low mass, from their neighbors.

    An outlier's low mass amplifies the error of its entry.
    """
    low_mass = np.flatnonzero(constant < 1e-2 * np.median(constant))
    if not len(low_mass):
        return vectors
    equations = sparse.diags_array(1 / constant[low_mass]) @ matrix[low_mass] @ sparse.diags_array(constant)
    submatrix, identity = equations[:, low_mass], sparse.eye_array(len(low_mass))
    for value, vector in zip(values, vectors.T, strict=True):
        if np.linalg.norm(vector[low_mass] * constant[low_mass]) < 1e-3:  # else localized there, and accurate
            try:
                factor = splu((submatrix - value * identity).tocsc())
            except RuntimeError:  # singular: the equations do not determine the entries
                continue
            vector[low_mass] = 0
            vector[low_mass] = factor.solve(-(equations @ vector))
    return vectors


def _align_eigenvectors(tied: Array, mass: Array, guide: Array | None) -> Array:
    """Rotate the columns of `tied` (n x m) to a basis that depends only on their span.

    For one column, this fixes the sign.
    """
    multiplicity = tied.shape[1]
    if multiplicity == 1:
        return tied * compute_signs(tied, guide)
    if guide is not None:
        rotation, singular_values, _ = np.linalg.svd(
            (tied.T * mass) @ (guide - guide[0]), full_matrices=False
        )
        if (
            len(singular_values) == multiplicity
            and len(group_equal_values(-singular_values, TIE_TOLERANCE * singular_values[0])) == multiplicity
        ):
            rotated = tied @ rotation
            return rotated * compute_signs(rotated, guide)
    remainder, aligned = tied.copy(), np.empty_like(tied)
    for column in range(multiplicity):
        squared_norms = np.einsum("ij,ij->i", remainder, remainder)
        row = select_pivot_row(np.sqrt(squared_norms), guide)
        direction = remainder[row] / np.sqrt(squared_norms[row])
        aligned[:, column] = remainder @ direction
        remainder -= np.outer(aligned[:, column], direction)
    return aligned
