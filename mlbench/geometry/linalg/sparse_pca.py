"""Principal components of a sparse matrix, which is centered implicitly and never made dense."""

import numpy as np
from scipy import sparse
lazy from scipy.sparse.linalg import LinearOperator, svds

from mlbench.geometry.linalg.pca import compute_signs, fit_pca
from mlbench.runtime.parallel import limit_blas_threads
from mlbench.validation import Array


def fit_sparse_pca(points: sparse.csr_array, dim: int, center_rows: bool = False) -> tuple[Array, Array]:
    """Compute what `fit_pca` does, for sparse `points` (n x D).

    `center_rows` first subtracts each row's mean, as the correlation distance does.
    """
    if min(points.shape) <= 2 * dim + 1:  # the dense matrix is then about as small as the result
        dense = points.toarray()
        return fit_pca(dense - dense.mean(axis=1, keepdims=True) if center_rows else dense, dim)

    def multiply(axes: Array) -> Array:
        product = points @ (axes - axes.mean(axis=0) if center_rows else axes)
        return product - product.mean(axis=0)

    def multiply_transposed(scores: Array) -> Array:
        product = points.T @ (scores - scores.mean(axis=0))
        return product - product.mean(axis=0) if center_rows else product

    operator = LinearOperator(
        points.shape, multiply, multiply_transposed, multiply, float, multiply_transposed
    )
    with limit_blas_threads():
        _, values, axes = svds(operator, dim, rng=np.random.default_rng(0))
    order = np.argsort(-values)
    axes = axes[order].T * (values[order] > 1e-7 * values.max())
    coordinates = multiply(axes)
    signs = compute_signs(coordinates)
    return coordinates * signs, axes * signs
