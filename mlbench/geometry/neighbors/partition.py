"""Partitioning of points into compact cells."""

import numpy as np

from mlbench.validation import Array

_JITTER = 1e-3


def partition_points(points: Array, bounds: Array) -> Array:
    """Return a permutation (n) of `points` (n x D) whose slices bounds[c]:bounds[c + 1] are compact cells.

    Slices are bisected along the column of largest extent, as in a k-d tree, so consecutive cells tend to be
    adjacent.
    """
    order = np.arange(len(points))
    columns = np.array(points.T, order="C")
    columns -= columns[:, :1]
    # A seeded jitter breaks ties, not rounding, so that a grid is partitioned alike in any units.
    scale = np.median(np.abs(columns[:, :: 1 + len(points) // 100]), axis=1).max()
    columns += np.random.default_rng(0).random(columns.shape) * (_JITTER * scale)
    stack = [(0, len(bounds) - 1)]
    while stack:
        first, last = stack.pop()
        if last - first > 1:
            middle = (first + last) // 2
            cell_rows = order[bounds[first] : bounds[last]]
            values = columns.take(cell_rows, axis=1)
            split_values = values[np.argmax(values.max(axis=1) - values.min(axis=1))]
            cell_rows[:] = cell_rows[np.argpartition(split_values, bounds[middle] - bounds[first])]
            stack += [(first, middle), (middle, last)]
    return order
