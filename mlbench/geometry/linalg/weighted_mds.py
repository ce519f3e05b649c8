"""Principal components and classical scaling of distinct points that each stand for several rows."""

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from mlbench.geometry.linalg.classical_mds import compute_classical_mds
from mlbench.geometry.linalg.packed_symmetric import PackedSymmetricMatrix
from mlbench.geometry.linalg.panel_product import multiply_vectors
from mlbench.geometry.linalg.pca import fit_pca
from mlbench.runtime.parallel import limit_blas_threads
from mlbench.validation import Array

_ZERO_EIGENVALUE = 1e-11  # relative to the largest


def compute_weighted_principal_axes(points: Array, multiplicities: Array, dim: int) -> tuple[Array, Array]:
    """Return `fit_pca` of the data with each point repeated, with one row per distinct point."""
    if multiplicities.max() == 1:
        return fit_pca(points, dim)
    coordinates, axes = fit_pca(np.repeat(points, multiplicities, axis=0), dim)
    return coordinates[np.cumsum(multiplicities) - 1], axes


def compute_weighted_scaling(
    squares: PackedSymmetricMatrix, multiplicities: Array, dim: int
) -> tuple[Array, Array]:
    """Return `compute_classical_mds` of the data with each point repeated, without repeating `squares`.

    With W the multiplicities and Q the projection orthogonal to W^½ 1, the eigenvalues are those of
    -½ Q W^½ `squares` W^½ Q, and an eigenpair (λ, v) gives the coordinate √λ W^-½ v.
    """
    if multiplicities.max() == 1:
        return compute_classical_mds(squares, dim)
    root_weights = np.sqrt(multiplicities)

    def center_vector(vector: Array) -> Array:
        return vector - root_weights * (root_weights @ vector / multiplicities.sum())

    def multiply_vector(vector: Array) -> Array:
        weighted = root_weights * center_vector(vector.ravel())
        return -0.5 * center_vector(root_weights * multiply_vectors(squares, weighted[None])[0])

    operator = LinearOperator((squares.n, squares.n), multiply_vector, dtype=np.float64)
    with limit_blas_threads():
        values, vectors = eigsh(operator, dim, which="LA", rng=np.random.default_rng(0))
    order = np.argsort(-values)
    values = np.where(values > _ZERO_EIGENVALUE * values.max(), values, 0.0)[order]
    return vectors[:, order] * np.sqrt(values) / root_weights[:, None], values
