"""The interface to a dataset's distance, with brute-force queries on blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from mlbench.errors import InputError
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array, Matrix
lazy from mlbench.geometry.distances.kernels import count_ranks
lazy from mlbench.geometry.neighbors.search import require_edge_memory, validate_neighbor_count

_BLOCK_ELEMENTS = 1 << 20
_MIN_GROUP_COUNT = 509  # a prime, so that a grid's neighbours fall into different groups


class Distances(ABC):
    """The distances between the n distinct points of a dataset. Ties go to the lower index.

    Attributes:
        name: "euclidean", "cosine", "correlation", "manhattan" or "precomputed".
        n: The number of points.
    """

    def __init__(self, matrix: Matrix, name: str) -> None:
        self.matrix, self.name, self.n = matrix, name, int(matrix.shape[0])
        self._neighbor_cache: dict[str, Any] = {}  # see `neighbor_cache.py`

    @abstractmethod
    def measure_rows(self, rows: Array) -> Array:
        """Return the distances (m x n) from each of the row indices `rows` (m) to every point."""

    @abstractmethod
    def measure_pairs(self, sources: Array, targets: Array) -> Array:
        """Return the distance (m) from each of the row indices `sources` (m) to its entry of `targets`."""

    @property
    @abstractmethod
    def local_points(self) -> Array | None:
        """Dense coordinates (n x D) with the data's tangent spaces, or None if there are none."""

    @property
    def chordal(self) -> Distances:
        """Distances in the same order that grow linearly along a path, which 1 - cos does not."""
        return self

    def convert_chords(self, lengths: Array) -> Array:
        """Convert `lengths` of `chordal` to this distance."""
        return lengths

    def convert_to_chords(self, lengths: Array) -> Array:
        """Convert `lengths` in this distance to those of `chordal`."""
        return lengths

    def query_knn(self, k: int, rows: Array | None = None) -> tuple[Array, Array]:
        """Return the indices and distances (m x k) of the nearest other points of `rows` (default: all)."""
        validate_neighbor_count(k, self.n)
        require_edge_memory((self.n if rows is None else len(rows)) * k, f"k={k}", "Lower k.")
        indices, lengths = self.map_row_blocks(
            lambda block, _: select_nearest_columns(block, k),
            rows,
            lambda block_rows, _: self._measure_nearest(block_rows, k),
        )
        return indices, lengths

    def query_radius(self, radius: float) -> tuple[Array, Array, Array]:
        """Return each point's other points within `radius`, nearest first: (indptr, indices, distances)."""
        sample = np.linspace(0, self.n - 1, min(self.n, 64)).astype(int)
        counts = self.map_row_blocks(lambda block, _: ((block <= radius).sum(axis=1),), sample)[0]
        remedy = "Lower the radius, or use neighbors=knn."
        require_edge_memory(counts.mean() * self.n, f"radius={radius:.3g}", remedy)
        sizes, indices, lengths = self.map_row_blocks(
            lambda block, _: _sort_entries(block, block <= radius), None
        )
        return np.concatenate([[0], np.cumsum(sizes)]), indices, lengths

    def compute_ranks(self, targets: Array, mask: Array | None = None, rows: Array | None = None) -> Array:
        """Return the rank of each of `targets[mask]` among the neighbours of its row; the nearest has 1.

        `targets` and `mask` are m x k, with one row for each of `rows` (default: all). The result is flat.
        """
        is_selected = np.ones(targets.shape, bool) if mask is None else np.array(mask, order="C")
        # The compiled kernel does not check bounds; NumPy's indexing does.
        targets = np.ascontiguousarray(np.arange(self.n)[np.where(is_selected, targets, 0)])

        def measure_block(block_rows: Array, span: slice) -> Array:
            return self._measure_to_targets(
                block_rows, np.where(is_selected[span], targets[span], block_rows[:, None])
            )

        def rank_block(block: Array, span: slice) -> tuple[Array]:
            ranks = np.zeros(targets[span].shape, np.int64)
            count_ranks(np.ascontiguousarray(block), targets[span], is_selected[span], ranks)
            return (ranks[is_selected[span]],)

        return self.map_row_blocks(rank_block, rows, measure_block)[0]

    def _measure_nearest(self, rows: Array, k: int) -> Array:
        """Return `measure_rows(rows)`, or overestimates for the points beyond each row's `k` nearest."""
        return self.measure_rows(rows)

    def _measure_to_targets(self, rows: Array, targets: Array) -> Array:
        """Return `measure_rows(rows)`, or overestimates for points beyond each row's `targets` (m x k)."""
        return self.measure_rows(rows)

    def map_row_blocks(
        self,
        function: Callable[[Array, slice], tuple[Any, ...]],
        rows: Array | None,
        measure: Callable[[Array, slice], Array] | None = None,
    ) -> list[Array]:
        """Concatenate the results of `function` on blocks of distances, in which a row's own is -1.

        `measure` replaces `measure_rows`. It and `function` also receive the block's slice of `rows`.
        """
        indices = np.arange(self.n) if rows is None else np.asarray(rows)
        if len(indices) == 0:
            raise InputError("rows is empty. Pass at least one row index.")

        def process_block(start: int, stop: int) -> tuple[Any, ...]:
            span = slice(start, stop)
            block = self.measure_rows(indices[span]) if measure is None else measure(indices[span], span)
            block[np.arange(len(block)), indices[span]] = -1
            return function(block, span)

        blocks = map_blocks(process_block, len(indices), max(1, _BLOCK_ELEMENTS // self.n))
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


def select_nearest_columns(block: Array, k: int) -> tuple[Array, Array]:
    """Return the indices and values (m x k) of each row's smallest distances, in order, ignoring a -1."""
    rank = min(k, block.shape[1] - 1)
    sizes, indices, lengths = _sort_entries(block, block <= _compute_entry_bound(block, rank))
    positions = (np.cumsum(sizes) - sizes)[:, None] + np.arange(k)
    return indices[positions], lengths[positions]


def _compute_entry_bound(block: Array, k: int) -> Array:
    """Return a close upper bound (m x 1) on entry `k` of each sorted row of `block` (m x n)."""
    # Among many more than k groups, most of the k + 1 smallest entries are the minima of their groups.
    group_count = max(_MIN_GROUP_COUNT, 8 * (k + 1))
    if (group_size := block.shape[1] // group_count) > 1:
        block = block[:, : group_size * group_count].reshape(-1, group_size, group_count).min(axis=1)
    return np.partition(block, k, axis=1)[:, k, None]


def _sort_entries(block: Array, mask: Array) -> tuple[Array, Array, Array]:
    """Return each row's count of other points in `mask`, and their flat indices and distances, sorted."""
    rows, columns = np.divmod(np.flatnonzero(mask), block.shape[1])
    is_other = block[rows, columns] >= 0
    rows, columns = rows[is_other], columns[is_other]
    lengths = block[rows, columns]
    order = np.lexsort((lengths, rows))
    return np.bincount(rows, minlength=len(block)), columns[order].astype(np.int32), lengths[order]
