"""Sparse matrices of directed neighbour lists, given in CSR layout with a value per edge."""

import numpy as np
from scipy import sparse

from mlbench.validation import Array


def build_reverse_matrix(indptr: Array, indices: Array, values: Array) -> sparse.csr_array:
    """Return the n x n matrix, with sorted indices, whose entry (j, i) is the value of edge (i, j)."""
    n, index_type = len(indptr) - 1, np.int32 if 2 * len(indices) < 2**31 else np.int64
    arrays = values, indices.astype(index_type, copy=False), indptr.astype(index_type, copy=False)
    return sparse.csc_array(arrays, shape=(n, n)).tocsr()


def build_undirected_matrix(indptr: Array, indices: Array, values: Array) -> sparse.csr_array:
    """Return the symmetric n x n matrix with the maximum of both directions' `values`. Zeros are stored."""
    if not values.min(initial=1) > 0:
        # SciPy takes an absent edge for a zero and drops zeros, so it is given the values' ranks.
        levels, ranks = np.unique(values, return_inverse=True)
        matrix = build_undirected_matrix(indptr, indices, ranks + 1.0)
        matrix.data = levels[matrix.data.astype(np.int64) - 1]
        return matrix
    reverse = build_reverse_matrix(indptr, indices, values)
    matrix = reverse.maximum(reverse.T.tocsr())  # a second transpose is the fastest way to sort the lists
    matrix.has_canonical_format = True
    return matrix
