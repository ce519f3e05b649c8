"""The division of points into tiles for matrix products, and the pairs of tiles that may be skipped."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlbench.geometry.neighbors.kd_tree import KdTree
from mlbench.validation import Array

MAX_TILE_SIZE = 768
_SMALL_TILE_SIZE = 96  # slower per pair of points, but more pairs of tiles are skipped
_MIN_TILE_SIZE = 64
_MAX_SMALL_TILE_COUNT = 512
_MIN_GROUP_COUNT = 16
_TILES_PER_GROUP = 4
_GAP_MARGIN = 1 - 1e-6


class Tiling(NamedTuple):
    """A power of two of tiles. Tile i contains order[bounds[i]:bounds[i + 1]]."""

    order: Array
    bounds: Array
    gaps: Array | None = None  # lower bounds (tiles x tiles) on the d² between two tiles' points

    def reduce_maximum(self, values: Array) -> Array:
        """Return each tile's maximum of the points' `values` (n)."""
        return np.maximum.reduceat(values[self.order], self.bounds[:-1])


def _choose_tile_count(point_count: int, max_size: int) -> int:
    return 1 << (-(-point_count // max_size) - 1).bit_length()


def split_evenly(order: Array, min_count: int = 1) -> Tiling:
    """Split `order` into tiles of equal size: at least `min_count`, unless they would be very small."""
    max_size = min(MAX_TILE_SIZE, max(-(-len(order) // min_count), 2 * _MIN_TILE_SIZE))
    tile_count = _choose_tile_count(len(order), max_size)
    return Tiling(order, np.arange(tile_count + 1) * len(order) // tile_count)


def split_tree(tree: KdTree, overestimate: float, is_small: bool = False) -> Tiling:
    """Return one level of `tree` as tiles. Its d² exceed the true ones by at most `overestimate`."""
    n = len(tree.order)
    tile_count = _choose_tile_count(n, MAX_TILE_SIZE)
    if is_small:
        tile_count = max(tile_count, min(_choose_tile_count(n, _SMALL_TILE_SIZE), _MAX_SMALL_TILE_COUNT))
    nodes, squares = slice(tile_count - 1, 2 * tile_count - 1), np.zeros((tile_count, tile_count))
    for lower, upper in zip(tree.lower_bounds[nodes].T, tree.upper_bounds[nodes].T, strict=True):
        squares += np.maximum(lower[:, None] - upper, 0) ** 2
    return Tiling(
        tree.order, np.append(tree.start[nodes], n), (squares + squares.T) * _GAP_MARGIN - overestimate
    )


def measure_needed_fraction(tiling: Tiling, squared_radii: Array) -> float:
    """Return the fraction of the pairs of tiles within the `squared_radii` (n) of a point of either."""
    is_needed = tiling.gaps <= tiling.reduce_maximum(squared_radii)
    return float(np.mean(is_needed | is_needed.T))


def schedule_symmetric_pairs(tiling: Tiling, limits: Array) -> Iterator[list[list[tuple[int, int]]]]:
    """Yield rounds of tasks, which list the pairs of tiles i ≤ j. No tile is in two tasks of a round.

    A pair is omitted if its gap exceeds both tiles' `limits`, which are read again before each round.
    """
    tile_count = len(tiling.bounds) - 1
    group_size = min(max(1, tile_count // _MIN_GROUP_COUNT), _TILES_PER_GROUP)
    first = np.tile(np.arange(tile_count), group_size)
    # XOR pairs each group of tiles with one other per round, in order of their distance in the tree.
    for step in range(0, tile_count, group_size):
        second = first ^ np.arange(step, step + group_size).repeat(tile_count)
        is_needed = first <= second
        if tiling.gaps is not None:
            is_needed &= tiling.gaps[first, second] <= np.maximum(limits[first], limits[second])
        tasks: dict[int, list[tuple[int, int]]] = {}
        for i, j in zip(first[is_needed].tolist(), second[is_needed].tolist(), strict=True):
            tasks.setdefault(i // group_size, []).append((i, j))
        yield list(tasks.values())
