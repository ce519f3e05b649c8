"""Distances from new rows to the points of a `Distances`.

New rows are preprocessed features (q x D) or, under `precomputed`, distances to the points (q x n).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
lazy from scipy.spatial.distance import cdist

from mlbench.errors import InputError
from mlbench.geometry.distances.base import Distances, select_nearest_columns
from mlbench.geometry.distances.dispatch import create_distances
from mlbench.geometry.distances.features import EuclideanDistances
from mlbench.geometry.neighbors.search import query_knn_for_points
from mlbench.validation import Array, Matrix

_BLOCK_ELEMENTS = 1 << 21


def map_query_blocks(function: Callable[[Matrix], Array], queries: Matrix, row_size: int) -> Array:
    """Stack the results of `function` on blocks of `queries`, each of which needs `row_size` elements."""
    step = max(1, _BLOCK_ELEMENTS // row_size)
    return np.vstack([function(queries[start : start + step]) for start in range(0, queries.shape[0], step)])


def measure_new_rows(distances: Distances, queries: Matrix) -> Array:
    """Return the distances (q x n) from `queries` to every point; infinity for those that a graph omits."""
    if distances.name == "precomputed" and sparse.issparse(queries):
        if not (sizes := np.diff(queries.indptr)).all():
            raise InputError("A row of X lists no neighbour. Give every row its neighbours.")
        lengths = np.full(queries.shape, np.inf)
        lengths[np.repeat(np.arange(len(sizes)), sizes), queries.indices] = queries.data
        return lengths
    if distances.name == "precomputed":
        return queries
    if not sparse.issparse(queries):
        metric = "cityblock" if distances.name == "manhattan" else "euclidean"
        return distances.convert_chords(cdist(queries, distances.matrix, metric))
    joint = create_distances(sparse.vstack([distances.matrix, queries], format="csr"), distances.name)
    return joint.measure_rows(np.arange(distances.n, joint.n))[:, : distances.n]


def query_new_rows(distances: Distances, queries: Matrix, k: int) -> tuple[Array, Array]:
    """Return the indices and distances (q x min(`k`, n)) of the nearest points to `queries`, in order."""
    k = min(k, distances.n)
    if isinstance(chordal := distances.chordal, EuclideanDistances):
        indices, chords = query_knn_for_points(chordal.index, queries, k)
        return indices, distances.convert_chords(chords)
    results = map_query_blocks(
        lambda block: np.hstack(select_nearest_columns(measure_new_rows(distances, block), k)),
        queries,
        distances.n,
    )
    return results[:, :k].astype(np.int32), results[:, k:]
