"""The kernels that count the points that precede a target in a query's neighbor order."""

from typing import NamedTuple

import numpy as np

from mlbench.geometry.neighbors.distance_kernels import (
    CHUNK_SIZE,
    compile_entry_point,
    compile_inline,
    compute_square,
    estimate_from_product,
    estimate_node,
    measure_box,
    round_down,
    round_up,
)
from mlbench.geometry.neighbors.kd_tree import VECTOR_WIDTH, KdTree
from mlbench.geometry.neighbors.vector_intrinsics import TRANSPOSE_WIDTH, count_within_limits, transpose_block
from mlbench.validation import Array

# Targets whose d² is this factor below a node's largest reach few of its points, so it is split further.
_NEAR_SQUARE_RATIO = 16.0
_NEAR_CHUNK_SIZE = 64


class RankCounts(NamedTuple):
    """The number of points that precede each target in its query's neighbor order.

    A point precedes if its d² is below `lower_bounds`, or is at most `upper_bounds` and its index is below
    the target's.
    """

    points: Array
    queries: Array
    indptr: Array
    targets: Array
    target_positions: Array  # each target's position in the tree's order
    lower_bounds: Array
    upper_bounds: Array
    counts: Array


def reorder_targets(counts: RankCounts, query_order: Array) -> tuple[RankCounts, Array]:
    """Return a copy of `counts` whose list i is that of query_order[i], and each entry's original index."""
    sizes = np.diff(counts.indptr)[query_order]
    indptr = np.concatenate([[0], np.cumsum(sizes)])
    entries = np.repeat(counts.indptr[query_order] - indptr[:-1], sizes) + np.arange(indptr[-1])
    entry_arrays = (
        counts.targets,
        counts.target_positions,
        counts.lower_bounds,
        counts.upper_bounds,
        counts.counts,
    )
    return RankCounts(
        counts.points, counts.queries, indptr, *(array[entries] for array in entry_arrays)
    ), entries


def get_squared_radii(counts: RankCounts) -> Array:
    """Return each query's upper bound on the d² of its last, farthest target; 0 if it has none."""
    return np.where(np.diff(counts.indptr) > 0, counts.upper_bounds[counts.indptr[1:] - 1], 0.0)


@compile_inline
def _count_candidates(
    counts: RankCounts,
    query: int,
    entry: int,
    estimates: Array,
    candidates: Array,
    overestimate: float,
    underestimate: float,
    target_position: int,
) -> tuple[int, int]:
    """Count the `candidates` that precede one target.

    Returns the number of exact distances needed, and the number of candidates not certainly farther.
    `estimates` is padded with infinities to a multiple of VECTOR_WIDTH.
    `target_position` is the target's position in `candidates`, and is out of range if absent or unknown.
    """
    lower_bound, upper_bound = counts.lower_bounds[entry], counts.upper_bounds[entry]
    target = counts.targets[entry]
    certain_limit = round_down(lower_bound - underestimate)
    possible_limit = round_up(upper_bound + overestimate)
    certain_count, possible_count = count_within_limits(
        estimates, len(estimates), certain_limit, possible_limit
    )
    counts.counts[entry] += certain_count
    ambiguous_count = possible_count - certain_count - (0 <= target_position < len(candidates))
    for start in range(0, len(candidates) if ambiguous_count else 0, VECTOR_WIDTH):
        below_count, within_count = count_within_limits(
            estimates[start:], VECTOR_WIDTH, certain_limit, possible_limit
        )
        if below_count == within_count:
            continue
        for i in range(start, min(start + VECTOR_WIDTH, len(candidates))):
            if (estimates[i] >= certain_limit) != (estimates[i] > possible_limit):
                index = np.int64(candidates[i])
                square = compute_square(counts.points, index, counts.queries, query)
                counts.counts[entry] += square < lower_bound or (square <= upper_bound and index < target)
    return ambiguous_count, possible_count


@compile_entry_point
def count_tree(
    counts: RankCounts,
    tree: KdTree,
    projected: Array,
    overestimate: float,
    underestimate: float,
    query_indices: Array,
    estimates: Array,
    stack: Array,
) -> tuple[int, int]:
    """Count the ranks of `query_indices` by tree search. Return the numbers of estimated and exact distances.

    Each query's targets are sorted by distance, so those that a node's box cannot decide form one range.
    """
    nodes, begins, ends = stack[0], stack[1], stack[2]
    estimate_count = exact_count = 0
    for query in query_indices:
        nodes[0], begins[0], ends[0], stack_size = 0, counts.indptr[query], counts.indptr[query + 1], 1
        while stack_size:
            stack_size -= 1
            node, begin = np.int64(nodes[stack_size]), np.int64(begins[stack_size])
            end = np.int64(ends[stack_size])
            min_square, max_square = measure_box(tree, node, projected, query)
            min_square, max_square = max(min_square - overestimate, 0.0), max_square + underestimate
            while begin < end and (
                min_square > counts.upper_bounds[begin]
                or (
                    min_square >= counts.lower_bounds[begin] and tree.min_index[node] >= counts.targets[begin]
                )
            ):
                begin += 1
            while begin < end and (
                max_square < counts.lower_bounds[end - 1]
                or (
                    max_square <= counts.upper_bounds[end - 1]
                    and tree.max_index[node] < counts.targets[end - 1]
                )
            ):
                end -= 1
                counts.counts[end] += tree.stop[node] - tree.start[node]
            if begin == end:
                continue
            is_near = _NEAR_SQUARE_RATIO * counts.upper_bounds[end - 1] < max_square
            if tree.stop[node] - tree.start[node] > (_NEAR_CHUNK_SIZE if is_near else CHUNK_SIZE):
                for child in range(2 * node + 1, 2 * node + 3):
                    nodes[stack_size], begins[stack_size], ends[stack_size] = child, begin, end
                    stack_size += 1
                continue
            node_estimates = estimates[: estimate_node(tree, node, projected, query, estimates)]
            candidates = tree.order[tree.start[node] : tree.stop[node]]
            for entry in range(begin, end):
                exact_count += _count_candidates(
                    counts,
                    query,
                    entry,
                    node_estimates,
                    candidates,
                    overestimate,
                    underestimate,
                    counts.target_positions[entry] - np.int64(tree.start[node]),
                )[0]
            estimate_count += len(candidates)
    return estimate_count, exact_count


@compile_inline
def _transpose_columns(source: Array, first_column: int, target: Array) -> None:
    """Copy up to TRANSPOSE_WIDTH columns of `source`, from `first_column`, to the first rows of `target`."""
    column_count = min(TRANSPOSE_WIDTH, source.shape[1] - first_column)
    block_stop = len(source) & -TRANSPOSE_WIDTH if column_count == TRANSPOSE_WIDTH else 0
    for row in range(0, block_stop, TRANSPOSE_WIDTH):
        transpose_block(source, row, first_column, target)
    for row in range(block_stop, len(source)):
        for j in range(column_count):
            target[j, row] = source[row, first_column + j]


@compile_entry_point
def count_tile(
    counts: RankCounts,
    products: Array,
    is_transposed: bool,
    queries: Array,
    query_norms: Array,
    first_list: int,
    candidates: Array,
    candidate_norms: Array,
    first_position: int,
    errors: Array,
    scratch: Array,
) -> None:
    """Add `candidates`, which start at `first_position` in the tree's order, to the counts of `queries`.

    `counts` comes from `reorder_targets`, and the lists of `queries` are consecutive from `first_list`.
    `products` has a row for each query, or a column if `is_transposed`; a query of -1 is skipped. A query's
    estimates are lower bounds on d², by at most its entry of `errors`. `scratch` has TRANSPOSE_WIDTH + 1
    rows of infinities, as long as `candidates` padded to a multiple of VECTOR_WIDTH.
    """
    estimates = scratch[TRANSPOSE_WIDTH]
    for row in range(len(queries)):
        if is_transposed and row % TRANSPOSE_WIDTH == 0:
            _transpose_columns(products, row, scratch)
        query, norm = queries[row], query_norms[row]
        if query < 0:
            continue
        row_products = scratch[row % TRANSPOSE_WIDTH] if is_transposed else products[row]
        for i in range(len(candidates)):
            estimates[i] = estimate_from_product(row_products[i], norm, candidate_norms[i])
        for entry in range(counts.indptr[first_list + row + 1] - 1, counts.indptr[first_list + row] - 1, -1):
            position = counts.target_positions[entry] - first_position
            _, possible_count = _count_candidates(
                counts, query, entry, estimates, candidates, 0.0, errors[row], position
            )
            if not possible_count:
                break  # the remaining targets are nearer still
