"""A k-d tree over a projection of the points: their columns, or their leading principal components."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlbench.runtime.parallel import compile_kernel, limit_blas_threads, map_blocks
from mlbench.validation import Array

LEAF_SIZE = 16
VECTOR_WIDTH = 16  # a loop over a multiple of this count is fully vectorized
MAX_PROJECTED_DIM = 16
EPSILON = float(np.finfo(float).eps)


class KdTree(NamedTuple):
    """A complete binary tree. Node i has the children 2i + 1 and 2i + 2, and contains order[start:stop]."""

    order: Array
    columns: Array  # the projection, transposed, in that order, padded by VECTOR_WIDTH
    lower_bounds: Array  # each node's bounding box
    upper_bounds: Array
    start: Array
    stop: Array
    min_index: Array  # each node's range of point indices, to break ties without a visit
    max_index: Array


class Projection(NamedTuple):
    """Projected coordinates (n x p), with bounds on the error of their squared distances.

    For any two points, true d² - projected d² is in [-`overestimate`, `underestimate`].
    """

    coordinates: Array
    overestimate: float
    underestimate: float

    def merge_bounds(self, other: Projection) -> Projection:
        """Return this projection with error bounds that also hold for pairs with a point of `other`."""
        return Projection(
            self.coordinates,
            max(self.overestimate, other.overestimate),
            max(self.underestimate, other.underestimate),
        )


@dataclass(frozen=True, eq=False)
class PcaProjector:
    """A projection onto at most MAX_PROJECTED_DIM approximate principal axes."""

    center: Array
    basis: Array | None  # orthonormal columns; None if the points have few enough columns already

    @classmethod
    def fit(cls, points: Array) -> PcaProjector:
        """Estimate the principal axes of `points` (n x D) by a randomized SVD of a sample."""
        rng = np.random.default_rng(0)
        if points.shape[1] <= MAX_PROJECTED_DIM:
            return cls(points[0], None)
        sample = points[rng.integers(len(points), size=256)]
        center = sample.mean(axis=0)
        sample = sample - center
        with limit_blas_threads():
            range_basis = np.linalg.qr(
                sample @ (sample.T @ rng.standard_normal((256, MAX_PROJECTED_DIM + 4)))
            )[0]
            basis, singular_values, _ = np.linalg.svd(sample.T @ range_basis, full_matrices=False)
        # Axes with about the smallest variance are noise, and would prune nothing.
        rank = np.count_nonzero(singular_values > max(1.5 * singular_values[-1], 1e-7 * singular_values[0]))
        return cls(center, np.ascontiguousarray(basis[:, : np.clip(rank, 1, MAX_PROJECTED_DIM)]))

    def __call__(self, points: Array) -> Projection:
        """Project `points` (n x D), and bound the resulting error of their squared distances."""
        if self.basis is None:
            return Projection(points, 0.0, 0.0)

        def project(start: int, stop: int) -> tuple[Array, Array]:
            centered_points = points[start:stop] - self.center
            return centered_points @ self.basis, np.einsum("ij,ij->i", centered_points, centered_points)

        blocks = map_blocks(project, len(points), max(64, 2**17 // points.shape[1]))
        coordinates, squares = map(np.concatenate, zip(*blocks, strict=True))
        overestimate = 16 * EPSILON * points.shape[1] * float(squares.max())
        max_residual = float((squares - np.einsum("ij,ij->i", coordinates, coordinates)).max())
        return Projection(coordinates, overestimate, 4 * max(max_residual, 0.0) + 2 * overestimate)


def build_tree(coordinates: Array) -> KdTree:
    """Build the tree over `coordinates` (n x p) by median splits along the column of largest extent."""
    n, column_count = coordinates.shape
    node_count = 2 ** (((n - 1) // LEAF_SIZE).bit_length() + 1) - 1
    boxes, ranges = np.empty((2, node_count, column_count)), np.empty((4, node_count), np.int32)
    columns = np.zeros((column_count, n + VECTOR_WIDTH))
    columns[:, :n] = coordinates.T
    tree = KdTree(np.arange(n, dtype=np.int32), columns, *boxes, *ranges)
    tree.start[0], tree.stop[0], keys = 0, n, np.empty(n)
    serial_levels = 0 if n < 20_000 else 2  # the subtrees below these levels are built in parallel
    _split_nodes(tree, keys, np.arange(2**serial_levels - 1))
    subtrees = [
        _list_subtree_nodes(2**serial_levels - 1 + i, node_count.bit_length() - serial_levels)
        for i in range(2**serial_levels)
    ]
    map_blocks(lambda i, _: _split_nodes(tree, keys, subtrees[i]), len(subtrees), 1)
    return tree


def _list_subtree_nodes(root: int, level_count: int) -> Array:
    """List the nodes in the first `level_count` levels of the subtree at `root`, parents first."""
    return np.concatenate([np.arange(2**level) + (root + 1) * 2**level - 1 for level in range(level_count)])


@compile_kernel
def _split_nodes(tree: KdTree, keys: Array, nodes: Array) -> None:
    """Compute the bounds of `nodes` and split them, parents first. Disjoint subtrees may run in parallel."""
    order, columns, lower_bounds, upper_bounds, starts, stops, min_indices, max_indices = tree
    for node in nodes:
        start, stop = np.int64(starts[node]), np.int64(stops[node])
        split_column, extent, magnitude = 0, -1.0, 0.0
        for column in range(len(columns)):
            minimum, maximum = np.inf, -np.inf
            for position in range(start, stop):
                minimum = min(minimum, columns[column, position])
                maximum = max(maximum, columns[column, position])
            lower_bounds[node, column], upper_bounds[node, column] = minimum, maximum
            if maximum - minimum > extent:
                split_column, extent, magnitude = column, maximum - minimum, abs(maximum)
        min_index, max_index = order[start], order[start]
        for position in range(start, stop):
            min_index, max_index = min(min_index, order[position]), max(max_index, order[position])
        min_indices[node], max_indices[node] = min_index, max_index
        child = 2 * node + 1
        if child >= len(starts):
            continue
        # Coincident points are split by index, which is their tie-break order.
        for position in range(start, stop):
            keys[position] = (
                columns[split_column, position] if extent > 2 * EPSILON * magnitude else order[position]
            )
        middle = (start + stop) // 2
        starts[child], stops[child], starts[child + 1], stops[child + 1] = start, middle, middle, stop
        left, right, rng_state = start, stop - 1, node
        while left < right:  # Hoare's quickselect of the median, with pseudorandom pivots
            rng_state = (rng_state * 1103515245 + 12345) % 2147483648
            pivot, i, j = keys[left + rng_state % (right - left + 1)], left, right
            while i <= j:
                while keys[i] < pivot:
                    i += 1
                while keys[j] > pivot:
                    j -= 1
                if i <= j:
                    keys[i], keys[j] = keys[j], keys[i]
                    order[i], order[j] = order[j], order[i]
                    for column in range(len(columns)):
                        columns[column, i], columns[column, j] = columns[column, j], columns[column, i]
                    i, j = i + 1, j - 1
            if j < middle:
                left = i
            if middle < i:
                right = j
