"""The kernels that fill neighbor lists. Distances equal within rounding error are ordered by index."""

from typing import NamedTuple

import numpy as np

from mlbench.geometry.neighbors.distance_kernels import (
    compile_entry_point,
    compile_inline,
    compute_square,
    estimate_node,
    measure_box,
    round_up,
)
from mlbench.geometry.neighbors.kd_tree import KdTree
from mlbench.validation import Array

TIE_TOLERANCE = 1e-11
_ONE = np.uint64(1)  # unsigned indices need no check for negative values


class NeighborLists(NamedTuple):
    """Neighbor lists in CSR form, filled in place. Query q has the capacity indptr[q + 1] - indptr[q]."""

    points: Array
    queries: Array
    rounding_errors: Array  # of each query's distances, due to its coordinates
    excluded_indices: Array  # the point to omit from each list, or -1
    indptr: Array
    indices: Array
    distances: Array
    sizes: Array
    squared_radii: Array  # the maximum squared distance that can enter each list


@compile_inline
def _insert_sorted(
    indices: Array,
    distances: Array,
    i: np.uint64,
    stride: np.uint64,
    index: int,
    distance: float,
    tolerance: float,
) -> None:
    """Insert an entry at `i` or a multiple of `stride` before it, by distance and then index."""
    while i >= stride:
        previous = distances[i - stride]
        if previous < distance - tolerance or (
            previous <= distance + tolerance and indices[i - stride] < index
        ):
            break
        indices[i], distances[i] = indices[i - stride], previous
        i -= stride
    indices[i], distances[i] = index, distance


@compile_inline
def _sort_list(indices: Array, distances: Array, rounding_error: float) -> None:
    """Sort `indices` and as many of `distances` in place, by distance and then index."""
    stride = len(indices) // 16 + 1
    while True:  # Shellsort, because a radius query can return thousands of points
        for i in range(np.uint64(stride), np.uint64(len(indices))):
            tolerance = rounding_error + TIE_TOLERANCE * distances[i]
            _insert_sorted(
                indices, distances, i, np.uint64(stride), np.int64(indices[i]), distances[i], tolerance
            )
        if stride == 1:
            return
        stride = stride // 3 + 1 if stride > 2 else 1


@compile_entry_point
def sort_lists(indptr: Array, indices: Array, distances: Array, rounding_errors: Array) -> None:
    """Sort each row of the CSR lists in place, by distance and then index."""
    for row in range(len(rounding_errors)):
        _sort_list(indices[indptr[row] : indptr[row + 1]], distances[indptr[row] :], rounding_errors[row])


@compile_entry_point
def merge_tied_distances(indptr: Array, distances: Array, rounding_errors: Array) -> None:
    """Assign tied neighbors the same distance in place, so that each list is non-decreasing."""
    for row in range(len(rounding_errors)):
        for i in range(indptr[row] + 1, indptr[row + 1]):
            if distances[i] <= distances[i - 1] * (1 + TIE_TOLERANCE) + rounding_errors[row]:
                distances[i] = distances[i - 1]


@compile_inline
def insert_candidates(
    lists: NeighborLists, query: int, estimates: Array, candidates: Array, error: float
) -> int:
    """Insert the `candidates` that belong in the query's list. Return the number of exact distances."""
    indices = lists.indices[lists.indptr[query] : lists.indptr[query + 1]]
    distances, capacity = lists.distances[lists.indptr[query] :], np.uint64(len(indices))
    last, excluded_index, rounding_error = (
        capacity - _ONE,
        lists.excluded_indices[query],
        lists.rounding_errors[query],
    )
    size, squared_radius = np.uint64(lists.sizes[query]), lists.squared_radii[query]
    limit, exact_count = round_up(squared_radius + error), 0
    for i in range(len(candidates)):
        if estimates[i] > limit or candidates[i] == excluded_index:
            continue
        index = np.int64(candidates[i])
        square = compute_square(lists.points, index, lists.queries, query)
        exact_count += 1
        if square > squared_radius:
            continue
        distance = np.sqrt(square)
        tolerance = rounding_error + TIE_TOLERANCE * distance
        if size < capacity:
            indices[size], distances[size] = index, distance
            size += _ONE
            if size < capacity:
                continue
            _sort_list(indices, distances, rounding_error)
        elif distance < distances[last] - tolerance or index < indices[last]:
            _insert_sorted(indices, distances, last, _ONE, index, distance, tolerance)
        squared_radius = (distances[last] * (1 + TIE_TOLERANCE) + rounding_error) ** 2
        limit = round_up(squared_radius + error)
    lists.sizes[query], lists.squared_radii[query] = size, squared_radius
    return exact_count


@compile_entry_point
def search_tree(
    lists: NeighborLists,
    tree: KdTree,
    projected: Array,
    overestimate: float,
    underestimate: float,
    query_indices: Array,
    estimates: Array,
    stack: Array,
) -> tuple[int, int]:
    """Fill the lists of `query_indices` by tree search. Return the counts of estimated and exact d²."""
    nodes, box_squares = stack[0], stack[1]
    estimate_count = exact_count = 0
    for query in query_indices:
        last = lists.indptr[query + 1] - 1
        capacity = last + 1 - lists.indptr[query]
        nodes[0], box_squares[0], stack_size = 0, 0.0, min(capacity, 1)
        while stack_size:
            stack_size -= 1
            node, box_square = np.int64(nodes[stack_size]), box_squares[stack_size] - overestimate
            if box_square > lists.squared_radii[query]:
                continue
            if lists.sizes[query] == capacity and tree.min_index[node] > lists.indices[last]:
                entry_distance = lists.distances[last] * (1 - TIE_TOLERANCE) - lists.rounding_errors[query]
                if entry_distance <= 0 or box_square >= entry_distance * entry_distance:
                    continue
            near, far = 2 * node + 1, 2 * node + 2
            if near >= len(tree.start):
                estimate_node(tree, node, projected, query, estimates)
                candidates = tree.order[tree.start[node] : tree.stop[node]]
                exact_count += insert_candidates(lists, query, estimates, candidates, overestimate)
                estimate_count += len(candidates)
                continue
            near_square = measure_box(tree, near, projected, query)[0]
            far_square = measure_box(tree, far, projected, query)[0]
            if far_square < near_square:
                near, far, near_square, far_square = far, near, far_square, near_square
            nodes[stack_size], box_squares[stack_size] = far, far_square
            nodes[stack_size + 1], box_squares[stack_size + 1] = near, near_square
            stack_size += 2
    return estimate_count, exact_count
