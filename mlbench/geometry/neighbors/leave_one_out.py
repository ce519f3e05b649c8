"""Leave-one-out k-NN averages in which tied neighbors share their weight, so that row order has no effect."""

import numpy as np
from scipy import sparse

from mlbench.geometry.neighbors.index import NeighborIndex
from mlbench.geometry.neighbors.search import query_knn, query_knn_for_points
from mlbench.validation import Array, find_distinct_rows

# Bounds the cost where almost all distances are equal, as between one-hot vectors.
_MAX_TIED_LOCATIONS = 256


def average_neighbor_values[Values: (Array, sparse.csr_array)](
    points: Array, values: Values, rows: Array, neighbor_counts: Array
) -> Values:
    """Return the mean of `values` (n x m) over the nearest other `points` (n x D) of each of `rows`.

    `neighbor_counts` is the k of each of `rows`, below n. The points that tie for the k-th distance share the
    remaining weight equally, which is the expected mean under a random tie-break.
    """
    n = len(points)
    # Coincident points are searched as one location, because a collapsed embedding may have thousands.
    first, locations = find_distinct_rows(np.ascontiguousarray(points)) or (np.arange(n), np.arange(n))
    sizes = np.bincount(locations)
    index = NeighborIndex(points[first])
    pending, search_count = np.arange(len(rows)), int(neighbor_counts.max()) + 1
    self_weights = np.empty(len(rows))
    entries: list[tuple[Array, Array, Array]] = []
    while len(pending):
        search_count = min(search_count, len(first) - 1)
        queries, k = locations[rows[pending]], neighbor_counts[pending, None]
        neighbors, distances = queries[:, None], np.zeros((len(queries), 1))
        if search_count:
            indices, lengths = query_knn(index, search_count, queries)
            neighbors, distances = np.hstack([neighbors, indices]), np.hstack([distances, lengths])
        if len(first) == n and not entries and _are_untied(distances, k):
            return _average_untied(values, neighbors[:, 1:], k)
        counts = sizes[neighbors]
        counts[:, 0] -= 1
        weights, is_tied = _share_weights(distances, counts, k)
        is_last_search = search_count == len(first) - 1 or search_count >= _MAX_TIED_LOCATIONS
        is_complete = ~is_tied[:, -1] | is_last_search
        completed = pending[is_complete]
        self_weights[completed] = weights[is_complete, 0]
        entries.append(
            (
                weights[is_complete].ravel(),
                np.repeat(completed, weights.shape[1]),
                neighbors[is_complete].ravel(),
            )
        )
        pending, search_count = pending[~is_complete], 2 * search_count
    entry_weights, *positions = map(np.concatenate, zip(*entries, strict=True))
    location_weights = sparse.coo_array((entry_weights, tuple(positions)), shape=(len(rows), len(first)))
    membership = sparse.csc_array((np.ones(n), locations, np.arange(n + 1)), shape=(len(first), n))
    return location_weights @ (membership @ values) - sparse.diags_array(self_weights) @ values[rows]


def average_values_at[Values: (Array, sparse.csr_array)](
    points: Array, values: Values, queries: Array, neighbor_counts: Array
) -> Values:
    """Return the mean of `values` over the nearest `points` to each of `queries`, with ties as above."""
    n, k = len(points), neighbor_counts[:, None]
    first, locations = find_distinct_rows(np.ascontiguousarray(points)) or (np.arange(n), np.arange(n))
    search_count = min(len(first), int(k.max()) + _MAX_TIED_LOCATIONS)
    neighbors, distances = query_knn_for_points(points[first], queries, search_count)
    weights = _share_weights(distances, np.bincount(locations)[neighbors], k)[0]
    indptr = np.arange(len(queries) + 1) * search_count
    matrix = sparse.csr_array((weights.ravel(), neighbors.ravel(), indptr), shape=(len(queries), len(first)))
    membership = sparse.csc_array((np.ones(n), locations, np.arange(n + 1)), shape=(len(first), n))
    return matrix @ (membership @ values)


def _share_weights(distances: Array, counts: Array, k: Array) -> tuple[Array, Array]:
    """Return the weight of each of the `counts` points at a location, and whether it ties for the k-th."""
    cutoffs = np.take_along_axis(distances, (counts.cumsum(axis=1) >= k).argmax(axis=1)[:, None], axis=1)
    is_nearer, is_tied = distances < cutoffs, distances == cutoffs
    shares = (k - np.vecdot(counts, is_nearer)[:, None]) / np.vecdot(counts, is_tied)[:, None]
    return (is_nearer + is_tied * shares) / k, is_tied


def _are_untied(distances: Array, k: Array) -> bool:
    """Return whether column `k` of each row of `distances` is followed by a larger distance."""
    if k.max() + 1 >= distances.shape[1]:
        return False
    return bool((np.take_along_axis(distances, k, 1) < np.take_along_axis(distances, k + 1, 1)).all())


def _average_untied[Values: (Array, sparse.csr_array)](values: Values, neighbors: Array, k: Array) -> Values:
    """Average `values` over the first `k` of each row of `neighbors`: the usual case, at half the cost."""
    indices, indptr = neighbors[np.arange(neighbors.shape[1]) < k], np.concatenate([[0], k.cumsum()])
    weights = np.repeat(1 / k.ravel(), k.ravel())
    return sparse.csr_array((weights, indices, indptr), shape=(len(k), values.shape[0])) @ values
