"""Neighbor search in few columns, by one radius query for each group of nearby queries.

A group shares its tree traversal, and each query gets its candidates nearly sorted: inserting k neighbors
costs about k moves in that order, and k² in the tree's.
"""

from typing import NamedTuple

import numpy as np

from mlbench.geometry.neighbors.distance_kernels import (
    compile_entry_point,
    compile_inline,
    estimate_kth_smallest,
    estimate_squares,
    pad_size,
    round_up,
)
from mlbench.geometry.neighbors.kd_tree import LEAF_SIZE, VECTOR_WIDTH, KdTree
from mlbench.geometry.neighbors.search_kernels import NeighborLists, insert_candidates
from mlbench.validation import Array

MAX_GROUP_DIM = 3  # with more columns, a group's ball has too many points
_MAX_GROUP_SIZE = 32
_MAX_GROUP_SQUARE = 8.0  # the squared diagonal of a group's box, in squared radii
_MAX_ATTEMPT_COUNT = 8
_RADIUS_MARGIN = 2.4  # the squared radius of k neighbors varies by about 1 / √k
_BOUND_MARGIN = 1.001
_MIN_SQUARE = 1e-30  # within the range of float32
_MAX_SCAN_SIZE = 2 * LEAF_SIZE
_BUCKETS_PER_CANDIDATE = 2


class BallBuffer(NamedTuple):
    """Scratch space for one group of queries."""

    box: Array  # the lower and upper bounds (2 x D) of the group
    nodes: Array
    members: Array  # the points near the box
    columns: Array  # their coordinates, transposed
    estimates: Array  # their d² from one query
    near: Array  # the positions of those within its radius
    starts: Array  # of each bucket of d²
    sorted_members: Array
    sorted_estimates: Array


def allocate_ball_buffer(column_count: int, list_size: int) -> BallBuffer:
    """Allocate a buffer for lists of up to `list_size` points with `column_count` columns."""
    capacity = 16 * list_size + 2048
    return BallBuffer(
        np.empty((2, column_count)),
        np.empty(64, np.int64),
        np.empty(capacity, np.int32),
        np.zeros((column_count, capacity)),
        np.empty(capacity, np.float32),
        np.empty(capacity, np.uint32),
        np.empty(_BUCKETS_PER_CANDIDATE * capacity, np.uint32),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.float32),
    )


@compile_inline
def _form_group(lists: NeighborLists, queries: Array, max_square: float, box: Array) -> int:
    """Return how many of `queries` form a compact group, and write the box of the unfilled ones to `box`."""
    points = lists.queries
    for column in range(box.shape[1]):
        box[0, column] = box[1, column] = points[queries[0], column]
    for i in range(1, min(len(queries), _MAX_GROUP_SIZE)):
        if lists.sizes[queries[i]]:
            continue
        square = 0.0
        for column in range(box.shape[1]):
            value = points[queries[i], column]
            square += (max(box[1, column], value) - min(box[0, column], value)) ** 2
        if square > max_square:
            return i
        for column in range(box.shape[1]):
            value = points[queries[i], column]
            box[0, column], box[1, column] = min(box[0, column], value), max(box[1, column], value)
    return min(len(queries), _MAX_GROUP_SIZE)


@compile_inline
def _gather_members(tree: KdTree, squared_radius: float, buffer: BallBuffer) -> int:
    """Write the points that may lie within `squared_radius` of the box to `buffer`.

    Returns their number, or -1 if the buffer overflows.
    """
    box, nodes, members, columns, squares, positions = buffer[:6]
    nodes[0], stack_size, count, limit = 0, 1, np.uint64(0), round_up(squared_radius)
    while stack_size:
        stack_size -= 1
        node, square = nodes[stack_size], 0.0
        for column in range(len(columns)):
            below = tree.lower_bounds[node, column] - box[1, column]
            square += max(max(below, box[0, column] - tree.upper_bounds[node, column]), 0.0) ** 2
        if square > limit:
            continue
        if tree.stop[node] - tree.start[node] > _MAX_SCAN_SIZE:
            nodes[stack_size], nodes[stack_size + 1] = 2 * node + 2, 2 * node + 1
            stack_size += 2
            continue
        if np.int64(count) + _MAX_SCAN_SIZE + VECTOR_WIDTH > len(members):
            return -1
        leaf_start = tree.start[node]
        padded_size = pad_size(tree.stop[node] - leaf_start)
        for i in range(padded_size):
            squares[i] = 0
        for column in range(len(columns)):
            low, high, values = box[0, column], box[1, column], tree.columns[column][leaf_start:]
            for i in range(padded_size):
                squares[i] += max(max(low - values[i], values[i] - high), 0.0) ** 2
        for i in range(tree.stop[node] - leaf_start):
            positions[count] = leaf_start + i
            count += np.uint64(squares[i] <= limit)
    for i in range(count):
        members[i] = tree.order[positions[i]]
    for column in range(len(columns)):
        for i in range(count):
            columns[column, i] = tree.columns[column, positions[i]]
        for i in range(VECTOR_WIDTH):
            columns[column, np.int64(count) + i] = np.inf
    return int(np.int64(count))


@compile_inline
def _sort_by_bucket(buffer: BallBuffer, member_count: int, limit: float) -> int:
    """Sort the members with an estimate up to `limit` approximately, by counting. Return their number."""
    estimates, near, starts, count = buffer.estimates, buffer.near, buffer.starts, np.uint64(0)
    for i in range(member_count):
        near[count] = i
        count += np.uint64(estimates[i] <= limit)
    bucket_count = _BUCKETS_PER_CANDIDATE * np.int64(count)
    scale, total = np.float32((bucket_count - 1) / limit), np.uint32(0)
    for bucket in range(bucket_count):
        starts[bucket] = 0
    for i in range(count):
        starts[np.uint32(estimates[near[i]] * scale)] += 1
    for bucket in range(bucket_count):
        starts[bucket], total = total, np.uint32(total + starts[bucket])
    for i in range(count):
        estimate = estimates[near[i]]
        key = np.uint32(estimate * scale)
        position = starts[key]
        buffer.sorted_members[position], buffer.sorted_estimates[position] = buffer.members[near[i]], estimate
        starts[key] = position + 1
    return int(np.int64(count))


@compile_inline
def _fill_list(
    lists: NeighborLists, query: int, member_count: int, squared_radius: float, buffer: BallBuffer
) -> bool:
    """Fill the query's list from the members, if it lies within `squared_radius`. Return whether it does."""
    k, initial_square = lists.indptr[query + 1] - lists.indptr[query], lists.squared_radii[query]
    estimates = buffer.estimates[: pad_size(member_count)]
    estimate_squares(buffer.columns, np.int64(0), lists.queries, query, estimates)
    # One more than k may be the query itself.
    bound = estimate_kth_smallest(estimates, k + 1, np.float32(0), np.float32(squared_radius))
    squared_radius = min(squared_radius, bound * _BOUND_MARGIN)
    if bound == np.inf or squared_radius < _MIN_SQUARE:
        return False
    count = _sort_by_bucket(buffer, member_count, round_up(squared_radius))
    if count > 4 * k + 64:  # the tree skips ties by their indices
        return False
    lists.squared_radii[query] = min(squared_radius, initial_square)
    insert_candidates(lists, query, buffer.sorted_estimates, buffer.sorted_members[:count], 0.0)
    if lists.sizes[query] == k and lists.squared_radii[query] < squared_radius:
        return True
    lists.sizes[query], lists.squared_radii[query] = 0, initial_square
    return False


@compile_entry_point
def search_balls(
    lists: NeighborLists, tree: KdTree, typical_square: float, queries: Array, buffer: BallBuffer
) -> None:
    """Fill the lists of `queries` by radius queries; `tree` is over the points' own columns.

    The radius follows the recent lists' squared radii, from `typical_square`. A list is left empty if no
    suitable radius is found, and all the rest once that is frequent.
    """
    first, attempt_count, failure_count = 0, 0, 0
    max_group_square = _MAX_GROUP_SQUARE if len(tree.columns) <= MAX_GROUP_DIM else 0.0
    while first < len(queries) and failure_count <= 8 + first // 8:
        k = lists.indptr[queries[first] + 1] - lists.indptr[queries[first]]
        squared_radius = typical_square * (1 + _RADIUS_MARGIN / np.sqrt(k)) * 1.6**attempt_count
        if not _MIN_SQUARE < squared_radius < 1 / _MIN_SQUARE:
            return
        group_stop = first + _form_group(
            lists, queries[first:], max_group_square * typical_square, buffer.box
        )
        member_count = _gather_members(tree, squared_radius, buffer)
        if member_count < 0:
            typical_square *= 0.3
        for query in queries[first : group_stop if member_count > 0 else first]:
            if not lists.sizes[query] and _fill_list(lists, query, member_count, squared_radius, buffer):
                # An outlier must not widen the radii that follow it.
                typical_square += 0.25 * (
                    min(lists.squared_radii[query], 2 * typical_square) - typical_square
                )
        attempt_count += 1
        if not lists.sizes[queries[first]]:
            if attempt_count < _MAX_ATTEMPT_COUNT:
                continue
            first, failure_count = first + 1, failure_count + 1
        while first < len(queries) and lists.sizes[queries[first]]:
            first += 1
        attempt_count = int(first < group_stop)  # a query of this group has failed once
