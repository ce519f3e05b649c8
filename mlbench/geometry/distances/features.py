"""Distances between rows of features, dense or sparse."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
lazy from scipy.spatial import KDTree
lazy from scipy.spatial.distance import cdist

from mlbench.geometry.distances.base import Distances
from mlbench.geometry.distances.kernels import add_manhattan_distances, compute_sparse_distances
from mlbench.geometry.neighbors import search
from mlbench.geometry.neighbors.index import NeighborIndex
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array, Matrix, make_read_only_view

# Above this size, scores that need tangent spaces do not make a sparse matrix dense.
_MAX_DENSE_ELEMENTS = 1 << 24
_BLOCK_ELEMENTS = 1 << 20
_MAX_TREE_COLUMNS = 8
_MIN_TREE_POINTS = 50  # per neighbour searched


class EuclideanDistances(Distances):
    """Euclidean distances between dense rows, through a k-d tree or matrix products."""

    def __init__(self, points: Array) -> None:
        super().__init__(points, "euclidean")

    @cached_property
    def index(self) -> NeighborIndex:
        return NeighborIndex(self.matrix)

    @property
    def local_points(self) -> Array:
        return self.matrix

    def measure_rows(self, rows: Array) -> Array:
        return cdist(self.matrix[rows], self.matrix)

    def measure_pairs(self, sources: Array, targets: Array) -> Array:
        # The compiled kernel does not check bounds; NumPy's indexing does.
        indices = np.arange(self.n, dtype=np.int32)
        pairs = np.broadcast_arrays(indices[sources], indices[targets])
        return search.compute_edge_lengths(self.index.points, *pairs) * self.index.unit

    def query_knn(self, k: int, rows: Array | None = None) -> tuple[Array, Array]:
        return search.query_knn(self.index, k, None if rows is None else np.asarray(rows))

    def query_radius(self, radius: float) -> tuple[Array, Array, Array]:
        return search.query_radius(self.index, radius)

    def compute_ranks(self, targets: Array, mask: Array | None = None, rows: Array | None = None) -> Array:
        mask = np.ones(targets.shape, bool) if mask is None else mask
        return search.compute_neighbor_ranks(self.index, targets, mask, rows)


class _DifferenceDistances(Distances):
    """The Manhattan or Euclidean norm of the difference between two rows."""

    def measure_pairs(self, sources: Array, targets: Array) -> Array:
        lengths = np.empty(len(sources))
        step = max(1, _BLOCK_ELEMENTS * self.n // max(self.matrix.size, self.n))
        for start in range(0, len(lengths), step):
            span = slice(start, start + step)
            lengths[span] = self._compute_norms(self.matrix[sources[span]] - self.matrix[targets[span]])
        return lengths

    def _compute_norms(self, differences: Matrix) -> Array:
        return abs(differences).sum(axis=1)


class ManhattanDistances(_DifferenceDistances):
    """Manhattan distances between dense rows, through a k-d tree if there are few columns."""

    def __init__(self, points: Array) -> None:
        super().__init__(points, "manhattan")

    @property
    def local_points(self) -> Array:
        return self.matrix

    @cached_property
    def _columns(self) -> Array:
        return np.array(self.matrix.T, dtype=float, order="C")

    def measure_rows(self, rows: Array) -> Array:
        lengths = np.zeros((len(rows), self.n))
        add_manhattan_distances(np.ascontiguousarray(self.matrix[rows], float), self._columns, lengths)
        return lengths

    def query_knn(self, k: int, rows: Array | None = None) -> tuple[Array, Array]:
        selected = np.arange(self.n)[slice(None) if rows is None else np.asarray(rows, dtype=int)]
        if (
            self.matrix.shape[1] > _MAX_TREE_COLUMNS
            or _MIN_TREE_POINTS * (k + 2) > self.n
            or not len(selected)
        ):
            return super().query_knn(k, rows)
        search.require_edge_memory(len(selected) * k, f"k={k}", "Lower k.")
        tree = KDTree(self.matrix)

        def search_block(start: int, stop: int) -> tuple[Array, Array]:
            lengths, indices = tree.query(self.matrix[selected[start:stop]], k + 2, p=1)
            lengths[indices == selected[start:stop, None]] = -1
            order = np.lexsort((indices, lengths))[:, 1:]
            return np.take_along_axis(indices, order, 1), np.take_along_axis(lengths, order, 1)

        indices, lengths = map(
            np.concatenate, zip(*map_blocks(search_block, len(selected), 2048), strict=True)
        )
        # The tree breaks a tie for the last position arbitrarily.
        tied = np.flatnonzero(lengths[:, k] <= lengths[:, k - 1] * (1 + 1e-12))
        indices, lengths = indices[:, :k].astype(np.int32), lengths[:, :k].copy()
        if len(tied):
            indices[tied], lengths[tied] = super().query_knn(k, selected[tied])
        return indices, lengths


class SparseDistances(_DifferenceDistances):
    """Manhattan or Euclidean distances between sparse rows. `center_rows` first subtracts each row's mean."""

    def __init__(self, points: sparse.csr_array, name: str, center_rows: bool = False) -> None:
        super().__init__(points, name)
        self.center_rows = center_rows

    @cached_property
    def local_points(self) -> Array | None:
        is_small = self.n * self.matrix.shape[1] <= _MAX_DENSE_ELEMENTS
        return to_dense_rows(self.matrix, self.center_rows) if is_small else None

    @cached_property
    def _kernel_inputs(self) -> tuple[Any, ...]:
        """The arguments of `compute_sparse_distances` that are the same for all rows."""
        matrix, is_manhattan = self.matrix, self.name == "manhattan"
        # Unsigned indices skip numba's negative-index check.
        arrays = [
            (csr.indptr.astype(np.uint64), csr.indices.astype(np.uint32), np.array(csr.data, dtype=float))
            for csr in (matrix, matrix.T.tocsr())
        ]
        norms = (abs(matrix) if is_manhattan else matrix * matrix).sum(axis=1)
        offsets = matrix.sum(axis=1) / matrix.shape[1] ** 0.5 if self.center_rows else np.zeros(self.n)
        return *arrays, norms, offsets, is_manhattan

    def measure_rows(self, rows: Array) -> Array:
        rows = np.arange(self.n)[np.asarray(rows)]  # the compiled kernel does not check bounds
        lengths = np.zeros((len(rows), self.n))
        compute_sparse_distances(rows, *self._kernel_inputs, lengths)
        lengths[np.arange(len(rows)), rows] = 0
        i, j = np.divmod(np.flatnonzero(lengths < 0), self.n)
        lengths[i, j] = self.measure_pairs(rows[i], j)
        return lengths

    def _compute_norms(self, differences: Matrix) -> Array:
        if self.name == "manhattan":
            return super()._compute_norms(differences)
        squares = (differences * differences).sum(axis=1)
        if self.center_rows:
            squares -= differences.sum(axis=1) ** 2 / differences.shape[1]
        return np.sqrt(np.maximum(squares, 0))


class AngularDistances(Distances):
    """The cosine or correlation distance, 1 - cos, which is half the squared chord between unit rows."""

    def __init__(self, chords: Distances, name: str) -> None:
        super().__init__(chords.matrix, name)
        self._chords = chords

    @property
    def chordal(self) -> Distances:
        return self._chords

    @property
    def local_points(self) -> Array | None:
        return self._chords.local_points

    def convert_chords(self, lengths: Array) -> Array:
        return lengths**2 / 2

    def convert_to_chords(self, lengths: Array) -> Array:
        return np.sqrt(2 * lengths)

    def measure_rows(self, rows: Array) -> Array:
        return self.convert_chords(self._chords.measure_rows(rows))

    def measure_pairs(self, sources: Array, targets: Array) -> Array:
        return self.convert_chords(self._chords.measure_pairs(sources, targets))

    def query_knn(self, k: int, rows: Array | None = None) -> tuple[Array, Array]:
        indices, lengths = self._chords.query_knn(k, rows)
        return indices, self.convert_chords(lengths)

    def query_radius(self, radius: float) -> tuple[Array, Array, Array]:
        indptr, indices, lengths = self._chords.query_radius((2 * radius) ** 0.5)
        return indptr, indices, self.convert_chords(lengths)

    def compute_ranks(self, targets: Array, mask: Array | None = None, rows: Array | None = None) -> Array:
        return self._chords.compute_ranks(targets, mask, rows)


def to_dense_rows(points: sparse.csr_array, center_rows: bool) -> Array:
    """Return `points` as a read-only dense array, less each row's mean if `center_rows`."""
    dense = points.toarray()
    if center_rows:
        dense -= dense.mean(axis=1, keepdims=True)
    return make_read_only_view(dense)
