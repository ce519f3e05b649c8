"""The selection of neighbors from tiles of inner products.

Most points that are among a query's nearest so far are displaced later. They are therefore buffered with
their estimates, unsorted, and only those that remain at the end get an exact distance.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mlbench.geometry.neighbors.distance_kernels import (
    compile_entry_point,
    compile_inline,
    estimate_from_product,
    estimate_kth_smallest,
    pad_size,
    round_up,
)
from mlbench.geometry.neighbors.kd_tree import VECTOR_WIDTH
from mlbench.geometry.neighbors.search_kernels import TIE_TOLERANCE, NeighborLists, insert_candidates
from mlbench.geometry.neighbors.vector_intrinsics import MASK_WIDTH, mask_within_limits
from mlbench.validation import Array

_EXTRA_CAPACITY = 24


class CandidateBuffer(NamedTuple):
    """The candidates of a tile's queries. Row r has the capacity starts[r + 1] - starts[r]."""

    queries: Array
    errors: Array  # a candidate's d² is at most (its estimate + errors[r]) * error_factor
    error_factor: float
    limits: Array  # the largest estimate that can enter each list, padded by MASK_WIDTH
    starts: Array
    stops: Array
    indices: Array
    estimates: Array


def allocate_buffer(
    lists: NeighborLists, queries: Array, errors: Array, error_factor: float
) -> CandidateBuffer:
    """Allocate an empty buffer for `queries`. A query of -1 accepts no candidate."""
    is_pending = queries >= 0
    list_sizes = lists.indptr[queries + 1] - lists.indptr[queries]
    capacities = -(-(2 * list_sizes + _EXTRA_CAPACITY) // VECTOR_WIDTH) * VECTOR_WIDTH
    starts = np.concatenate([[0], np.cumsum(np.where(is_pending, capacities, 0))])
    limits = np.full(len(queries) + MASK_WIDTH, -np.inf, np.float32)
    limits[: len(queries)][is_pending] = np.inf
    arrays = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    return CandidateBuffer(queries, errors, error_factor, limits, starts, starts[:-1].copy(), *arrays)


@compile_entry_point
def prune_rows(lists: NeighborLists, buffer: CandidateBuffer, first: int, last: int, is_final: bool) -> None:
    """Lower the limits of rows `first` to `last` - 1, and drop the candidates above them.

    The others move to `lists` if `is_final`, or if ties leave too many.
    """
    for row in range(first, last):
        query, start = buffer.queries[row], buffer.starts[row]
        if query < 0:
            continue
        k = lists.indptr[query + 1] - lists.indptr[query]
        indices, estimates = buffer.indices[start:], buffer.estimates[start : buffer.stops[row]]
        low, high = np.float32(np.inf), np.float32(-np.inf)
        for estimate in estimates:
            low, high = min(low, estimate), max(high, estimate)
        padded = buffer.estimates[start : start + pad_size(len(estimates))]
        for i in range(len(estimates), len(padded)):
            padded[i] = np.inf
        square = (estimate_kth_smallest(padded, k, low, high) + buffer.errors[row]) * buffer.error_factor
        radius = np.sqrt(max(square, 0.0)) * (1 + 2 * TIE_TOLERANCE) + 2 * lists.rounding_errors[query]
        limit, size = min(buffer.limits[row], round_up(radius * radius)), np.uint64(0)
        for i in range(len(estimates)):
            estimate = estimates[i]
            indices[size], estimates[size] = indices[i], estimate
            size += np.uint64(not estimate > limit)
        if is_final or np.int64(size) > (3 * k + _EXTRA_CAPACITY) // 2:
            insert_candidates(lists, query, estimates, indices[: np.int64(size)], 0.0)
            size = np.uint64(0)
        buffer.limits[row] = min(limit, round_up(lists.squared_radii[query]))
        buffer.stops[row] = start + np.int64(size)


@compile_inline
def _append_candidate(
    lists: NeighborLists, buffer: CandidateBuffer, row: int, index: int, estimate: float
) -> None:
    stop = np.uint64(buffer.stops[row])
    buffer.indices[stop], buffer.estimates[stop] = index, estimate
    buffer.stops[row] += 1
    if buffer.stops[row] == buffer.starts[row + 1]:
        prune_rows(lists, buffer, row, row + 1, np.bool_(False))


@compile_entry_point
def search_tile(
    lists: NeighborLists,
    products: Array,
    row_buffer: CandidateBuffer,
    row_points: Array,
    row_norms: Array,
    column_buffer: CandidateBuffer,
    column_points: Array,
    column_norms: Array,
    estimates: Array,
) -> None:
    """Offer each of `column_points` to each row's query, and each of `row_points` to each column's.

    The estimates from `products` (at least rows x columns) and the squared norms must be lower bounds on d².
    `estimates` is scratch space for one row, padded by MASK_WIDTH.
    """
    width = len(column_points)
    for row in range(len(row_points)):
        norm, query = row_norms[row], row_buffer.queries[row]
        for i in range(width):
            estimates[i] = estimate_from_product(products[row, i], norm, column_norms[i])
        for start in range(0, width, MASK_WIDTH):
            mask = mask_within_limits(estimates, column_buffer.limits, start, row_buffer.limits[row])
            while mask:
                column = start + np.int64(trailing_zeros(mask))
                mask &= mask - np.uint64(1)
                if column >= width:
                    break
                estimate, point = estimates[column], column_points[column]
                if (
                    not estimate > row_buffer.limits[row]
                    and query >= 0
                    and point != lists.excluded_indices[query]
                ):
                    _append_candidate(lists, row_buffer, row, point, estimate)
                if not estimate > column_buffer.limits[column] and column_buffer.queries[column] >= 0:
                    _append_candidate(lists, column_buffer, column, row_points[row], estimate)
