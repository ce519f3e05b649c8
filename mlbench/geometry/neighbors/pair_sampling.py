"""Stratified sampling of point pairs, and statistics of their distances."""

import numpy as np

from mlbench.geometry.neighbors.partition import partition_points
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array, make_read_only_view


def sample_stratified_pairs(points: Array, partner_count: int, rng: np.random.Generator) -> Array:
    """Sample pairs of rows (2 x m) uniformly, or return all pairs if `partner_count` ≥ n.

    The points are partitioned into `partner_count` compact cells, and the points of every two cells are
    matched at random. Each point thus has one partner in every region, so an error concentrated on a few
    points is neither missed nor overrepresented, as it could be with independent pairs.
    """
    n = len(points)
    if partner_count >= n:
        return np.array(np.triu_indices(n, 1), dtype=np.int32)
    bounds = np.arange(partner_count + 1) * n // partner_count
    order = partition_points(points, bounds)
    cell_size = -(-n // partner_count)
    cells = np.full((partner_count, cell_size), -1, dtype=np.int32)
    cells[np.arange(cell_size) < np.diff(bounds)[:, None]] = order
    # Sort first, so that the sample does not depend on the order within a cell.
    cells = rng.permuted(np.sort(cells, axis=1), axis=1)
    first_cells, second_cells = np.triu_indices(partner_count)
    shifts = rng.integers(cell_size, size=len(first_cells))
    first = cells[first_cells]
    second = np.lib.stride_tricks.sliding_window_view(np.tile(cells, 2), cell_size, axis=1)[
        second_cells, shifts
    ]
    is_valid = (first >= 0) & (second >= 0) & ((first_cells != second_cells)[:, None] | (first < second))
    return np.array([first[is_valid], second[is_valid]])


def rank_distances(distances: Array) -> Array:
    """Rank `distances` (m) from 0. Values equal to about seven digits are ties, and get their mean rank."""
    # Non-negative floats sort like their bit patterns, and an integer sort is much faster than argsort.
    keys = (distances / (distances.max() or 1.0)).astype(np.float32).view(np.uint32).astype(np.int64) << 32
    keys |= np.arange(len(keys))
    keys.sort()
    values, sorted_ranks = keys >> 32, np.arange(len(keys), dtype=np.float32)
    ties = np.flatnonzero(values[1:] == values[:-1])
    first, end = (np.searchsorted(values, values[ties], side) for side in ("left", "right"))
    sorted_ranks[ties] = sorted_ranks[ties + 1] = (first + end - 1) / 2
    ranks = np.empty_like(sorted_ranks)
    ranks[keys & 0xFFFFFFFF] = sorted_ranks
    return ranks


def sum_squares_by_point(pairs: Array, values: Array, n: int) -> Array:
    """Return, for each of n points, the sum of the squared `values` (m) of its `pairs` (2 x m)."""
    totals = np.zeros(n)
    _add_squares_to_endpoints(make_read_only_view(np.ascontiguousarray(pairs, np.int32)), values, totals)
    return totals


@compile_kernel
def _add_squares_to_endpoints(pairs: Array, values: Array, totals: Array) -> None:
    for pair in range(len(values)):
        totals[np.uint32(pairs[0, pair])] += values[pair] ** 2
        totals[np.uint32(pairs[1, pair])] += values[pair] ** 2
