"""All eigenvalues of a dense symmetric matrix, with only the leading eigenvectors."""

import numpy as np
lazy from scipy.linalg import eigh_tridiagonal, eigvalsh_tridiagonal, lapack

from mlbench.validation import Array

_MIN_ORDER_PER_VECTOR = 5  # below this, the full decomposition is as fast
_LAPACK_BLOCK_SIZE = 64


def compute_partial_eigh(matrix: Array, vector_count: int) -> tuple[Array, Array]:
    """Return the descending eigenvalues (r) of `matrix` (r x r), and up to `vector_count` eigenvectors.

    The eigenvectors are columns, in the same order. Both come from one reduction to tridiagonal form.
    """
    order = len(matrix)
    if order < _MIN_ORDER_PER_VECTOR * vector_count:
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1], vectors[:, ::-1][:, :vector_count]
    scale = np.abs(matrix).max() or 1.0  # bisection squares the entries
    work_size = _LAPACK_BLOCK_SIZE * order
    reflectors, diagonal, off_diagonal, factors, _ = lapack.dsytrd(
        matrix.T / scale, lower=True, lwork=work_size, overwrite_a=True
    )
    vectors = eigh_tridiagonal(
        diagonal, off_diagonal, select="i", select_range=(order - vector_count, order - 1)
    )[1]
    # The reflectors act on all coordinates but the first, like those of a QR factorization.
    vectors[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], factors, vectors[1:], work_size)[0]
    return scale * eigvalsh_tridiagonal(diagonal, off_diagonal, lapack_driver="sterf")[::-1], vectors[:, ::-1]
