"""The overlap of two point sets' neighborhoods, at every neighborhood size."""

from collections.abc import Callable
from functools import partial

import numpy as np
lazy from scipy.spatial.distance import cdist

from mlbench.geometry.neighbors.index import NeighborIndex
from mlbench.geometry.neighbors.search import compute_edge_lengths, compute_tie_tolerance
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

_MAX_CDIST_COLUMNS = 16
_TASK_COUNT = 16


def count_shared_neighbors(first: Array | Callable[[Array], Array], second: Array, rows: Array) -> Array:
    """Count the K nearest neighbors common to `first` (n x D) and `second` (n x d), for K = 1 … n - 1.

    `first` may instead be a function from rows (m) to their distances to all points (m x n).
    Returns the mean count over `rows`, of shape (n - 1).
    """
    n = len(second)
    rank_second, column_count = _make_rank_function(NeighborIndex(second)), second.shape[1]
    if callable(first):
        rank_first: Callable[[Array], Array] = partial(_rank_rows, first)
    else:
        rank_first = _make_rank_function(NeighborIndex(first))
        column_count = max(column_count, first.shape[1])
    # The data is read once per batch, so data with many columns gets larger batches.
    batch_size = max(4, min(column_count // 16, 32), 2**17 // n)

    def compute_histogram(start: int, stop: int) -> Array:
        total = np.zeros(n, np.int64)
        for batch in np.split(rows[start:stop], range(batch_size, stop - start, batch_size)):
            total += np.bincount(np.maximum(rank_first(batch), rank_second(batch)).ravel(), minlength=n)
        return total

    totals = np.sum(map_blocks(compute_histogram, len(rows), -(-len(rows) // _TASK_COUNT)), axis=0)
    return np.cumsum(totals[1:]) / len(rows)


def _rank_rows(measure_rows: Callable[[Array], Array], rows: Array) -> Array:
    distances = measure_rows(rows)
    distances[np.arange(len(rows)), rows] = -np.inf
    return _invert_permutations(_sort_rows(distances)[0])


def _sort_rows(distances: Array) -> tuple[Array, Array]:
    """Return the stable argsort (m x n) of each row of `distances`, and the sorted rows."""
    # Distances sort like their bit patterns. An integer sort with the index in the lowest bits is much
    # faster than argsort, and misplaces only values that agree in all other bits.
    n = distances.shape[1]
    index_mask = (1 << n.bit_length()) - 1
    order = (distances + 0.0).view(np.int64)  # a copy, without -0.0
    order &= ~index_mask
    order |= np.arange(n)
    order.sort()
    order &= index_mask
    sorted_distances = np.array([row.take(indices) for row, indices in zip(distances, order, strict=True)])
    for row in np.flatnonzero((sorted_distances[:, 1:] < sorted_distances[:, :-1]).any(axis=1)):
        correction = np.argsort(sorted_distances[row], kind="stable")
        order[row], sorted_distances[row] = order[row, correction], sorted_distances[row, correction]
    return order, sorted_distances


def _invert_permutations(order: Array) -> Array:
    """Return the position (m x n) of each index in its row of `order`."""
    ranks, positions = np.empty(order.shape, np.int32), np.arange(order.shape[1], dtype=np.int32)
    for row, indices in zip(ranks, order, strict=True):
        row[indices] = positions
    return ranks


def _make_rank_function(index: NeighborIndex) -> Callable[[Array], Array]:
    """Return a function from rows (m) to all points' ranks by distance from each (m x n); its own is 0."""
    points, rounding_errors = index.points, index.rounding_errors
    n, column_count = points.shape
    offsets = points - points.mean(axis=0)
    squared_norms = np.einsum("ij,ij->i", offsets, offsets)

    def compute_row_distances(rows: Array) -> Array:
        if column_count <= _MAX_CDIST_COLUMNS:
            return cdist(points[rows], points)
        sums = squared_norms[rows, None] + squared_norms
        squares = sums - 2 * offsets[rows] @ offsets.T
        distances = np.sqrt(np.maximum(squares, 0))
        i, j = np.divmod(np.flatnonzero(squares < 1e-3 * sums), n)  # catastrophic cancellation
        distances[i, j] = compute_edge_lengths(points, rows[i], j)
        return distances

    def compute_row_ranks(rows: Array) -> Array:
        distances = compute_row_distances(rows)
        distances[np.arange(len(rows)), rows] = -np.inf
        order, sorted_distances = _sort_rows(distances)
        is_distinct = np.diff(sorted_distances) > compute_tie_tolerance(
            sorted_distances[:, 1:], rounding_errors[rows, None]
        )
        has_ties = ~is_distinct.all(axis=1)
        order[has_ties, 1:] = np.sort(np.cumsum(is_distinct[has_ties], axis=1) * n + order[has_ties, 1:]) % n
        return _invert_permutations(order)

    return compute_row_ranks
