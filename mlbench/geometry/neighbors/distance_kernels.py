"""Exact and estimated squared distances, which the kernels of search and rank counting inline.

Candidates come from a tree's leaves or from a tile of inner products, with a float32 estimate of their
squared distance. If the estimate's error could change the result, the distance is computed exactly, so both
methods agree.
"""

from typing import Any

import numpy as np

from mlbench.geometry.neighbors.kd_tree import VECTOR_WIDTH, KdTree
from mlbench.geometry.neighbors.vector_intrinsics import count_within_limits
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

_FLOAT32_ERROR = 2e-6  # bounds the relative error of a sum of 16 rounded squares
_MAX_BISECTION_COUNT = 12
CHUNK_SIZE = 256  # estimates per scan. Counting scans nodes up to this size: branching costs more.

# `_nrt=False` is a private numba option that disables its runtime, and so the slow atomic reference counting
# of arrays. The kernels therefore cannot allocate: callers pass every buffer. Removing it costs only speed.
_OPTIONS = {"_nrt": False, "fastmath": {"reassoc", "contract"}, "no_cfunc_wrapper": True}
compile_entry_point: Any = compile_kernel(**_OPTIONS)
# For functions that only kernels call. They have no Python wrapper, which takes time to compile.
compile_inline: Any = compile_kernel(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)


@compile_inline
def compute_square(points: Array, point: int, queries: Array, query: int) -> float:
    total = 0.0
    for column in range(points.shape[1]):
        total += (points[np.uint64(point), column] - queries[np.uint64(query), column]) ** 2
    return total


@compile_entry_point
def compute_squared_lengths(points: Array, sources: Array, targets: Array, out: Array) -> None:
    """Write the squared distance from each of `sources` to its target into `out`."""
    for edge in range(len(out)):
        out[edge] = compute_square(points, np.int64(targets[edge]), points, np.int64(sources[edge]))


@compile_inline
def round_down(square: float) -> np.float32:
    """Return a lower bound on the float32 estimate of the squared distance `square`."""
    return np.float32(square * (1 - _FLOAT32_ERROR) - 1e-36)


@compile_inline
def round_up(square: float) -> np.float32:
    """Return an upper bound on the float32 estimate of the squared distance `square`."""
    return np.float32(square * (1 + _FLOAT32_ERROR) + 1e-36)


@compile_inline
def measure_box(tree: KdTree, node: int, projected: Array, query: int) -> tuple[float, float]:
    """Return the minimum and maximum squared distance from the query to the node's bounding box."""
    min_square = max_square = 0.0
    for column in range(projected.shape[1]):
        below = tree.lower_bounds[node, column] - projected[query, column]
        above = projected[query, column] - tree.upper_bounds[node, column]
        min_square += max(max(below, above), 0.0) ** 2
        max_square += min(below, above) ** 2
    return min_square, max_square


@compile_inline
def pad_size(size: int) -> int:
    """Round `size` up to a multiple of VECTOR_WIDTH."""
    return (size + VECTOR_WIDTH - 1) & -VECTOR_WIDTH


@compile_inline
def estimate_squares(columns: Array, start: int, queries: Array, query: int, estimates: Array) -> None:
    """Fill `estimates` with the d² from the query to the points of `columns` (D x n) from `start` on."""
    query_value, values = queries[query, 0], columns[0][start:]
    for i in range(len(estimates)):
        estimates[i] = np.float32(values[i] - query_value) ** 2
    for column in range(1, queries.shape[1]):
        query_value, values = queries[query, column], columns[column][start:]
        for i in range(len(estimates)):
            estimates[i] += np.float32(values[i] - query_value) ** 2


@compile_inline
def estimate_node(tree: KdTree, node: int, projected: Array, query: int, estimates: Array) -> int:
    """Write the estimated d² from the query to the node's points into `estimates`.

    Returns their number, padded with infinities to a multiple of VECTOR_WIDTH.
    """
    start, size = np.int64(tree.start[node]), tree.stop[node] - tree.start[node]
    estimate_squares(tree.columns, start, projected, query, estimates[: pad_size(size)])
    for i in range(size, pad_size(size)):
        estimates[i] = np.inf
    return pad_size(size)


@compile_inline
def estimate_from_product(product: np.float32, first_norm: np.float32, second_norm: np.float32) -> np.float32:
    """Return the d² of two points from their inner product and squared norms."""
    return first_norm + second_norm - np.float32(2) * product


@compile_inline
def estimate_kth_smallest(values: Array, k: int, low: np.float32, high: np.float32) -> float:
    """Return a close upper bound on the `k`th smallest of `values`, or infinity if it exceeds `high`.

    `values` is padded with infinities to a multiple of VECTOR_WIDTH. `low` is at most its minimum.
    """
    for _ in range(_MAX_BISECTION_COUNT):
        middle = np.float32(0.5) * (low + high)
        middle_count, high_count = count_within_limits(values, len(values), middle, high)
        if high_count < k:
            return np.inf
        if high_count <= k + k // 8 + 2:
            break
        low, high = (middle, high) if middle_count < k else (low, middle)
    return float(high)
