"""Interpolation to new points under any distance."""

import numpy as np
from scipy import sparse

from mlbench.errors import InputError
from mlbench.geometry.distances.base import Distances, select_nearest_columns
from mlbench.geometry.distances.dispatch import create_distances, get_euclidean_points
from mlbench.geometry.distances.layout import compute_gram_eigenpairs
from mlbench.geometry.distances.precomputed import GraphDistances
from mlbench.geometry.neighbors.interpolation import (
    choose_interpolation_size,
    compute_interpolation_weights,
    interpolate_values,
)
from mlbench.validation import Array, Matrix

_BLOCK_ELEMENTS = 1 << 20


def interpolate_rows(distances: Distances, values: Array, queries: Matrix) -> Array:
    """Interpolate `values` (n x m) at the points of `distances` to `queries`, as `interpolate_values` does.

    `queries` holds preprocessed features (q x D) or, under `precomputed`, distances to the points (q x n).
    """
    if (points := get_euclidean_points(distances)) is not None:
        return interpolate_values(points, values, queries)
    if isinstance(distances, GraphDistances):
        return _compute_listed_averages(values, queries)
    n, query_count = distances.n, queries.shape[0]
    joint = None
    if distances.name != "precomputed":
        stack = sparse.vstack if sparse.issparse(queries) else np.vstack
        joint = create_distances(stack([distances.matrix, queries]), distances.name).chordal
    k = choose_interpolation_size(n, values.shape[1])
    step = max(1, _BLOCK_ELEMENTS // max(n + query_count, k * k))
    results = []
    for rows in np.split(np.arange(query_count), range(step, query_count, step)):
        if joint is None:
            block = distances.convert_to_chords(queries[rows])
        else:
            block = joint.measure_rows(n + rows)[:, :n]
        indices, lengths = select_nearest_columns(block, k)
        results.append(np.einsum("qk,qkm->qm", _fit_weights(distances, indices, lengths), values[indices]))
    return np.vstack(results)


def _fit_weights(distances: Distances, indices: Array, lengths: Array) -> Array:
    """Return the weights (q x k) of the neighbours `indices`, which lie at `lengths` from their query."""
    query_count, k = indices.shape
    squares = np.zeros((query_count, k + 1, k + 1))
    squares[:, 0, 1:] = squares[:, 1:, 0] = lengths**2
    pair_lengths = distances.chordal.measure_pairs(
        indices.repeat(k, axis=1).ravel(), np.tile(indices, k).ravel()
    )
    squares[:, 1:, 1:] = pair_lengths.reshape(query_count, k, k) ** 2
    variances, vectors = compute_gram_eigenpairs(squares)
    layout = vectors * np.sqrt(variances)[:, None]
    offsets = layout[:, 1:] - layout[:, :1]
    radii = np.linalg.norm(offsets, axis=2).max(axis=1)
    weights = compute_interpolation_weights(offsets / np.where(radii > 0, radii, 1)[:, None, None])
    weights[lengths[:, 0] == 0] = np.arange(k) == 0
    return weights


def _compute_listed_averages(values: Array, queries: sparse.csr_array) -> Array:
    """Average `values` with inverse squared distances: a graph has none between a query's neighbours."""
    sizes = np.diff(queries.indptr)
    if not sizes.all():
        raise InputError(f"Row {sizes.argmin()} of X lists no neighbour. Give every row its neighbours.")
    nearest = np.minimum.reduceat(queries.data, queries.indptr[:-1]).repeat(sizes)
    ratios = np.divide(nearest, queries.data, out=np.ones(len(nearest)), where=queries.data > 0)
    weights = sparse.csr_array((ratios**2, queries.indices, queries.indptr), shape=queries.shape)
    return weights @ values / weights.sum(axis=1)[:, None]
