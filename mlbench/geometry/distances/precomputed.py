"""Distances that are given: between all pairs, or along the edges of a neighbour graph."""

from functools import cached_property

import numpy as np
from scipy import sparse

from mlbench.geometry.distances.base import Distances
from mlbench.geometry.distances.layout import compute_landmark_layout
from mlbench.geometry.graphs.shortest_paths import SearchStop, ShortestPathGraph
from mlbench.geometry.neighbors.search import compute_edge_lengths
from mlbench.validation import Array, Matrix

_MAX_LOCAL_COLUMNS = 128
_MAX_LOCAL_ERROR = 0.05  # root mean square, relative to the distances between neighbours
_CHECKED_NEIGHBOR_COUNT = 12
_MIN_TRIANGLE_RATIO = 1.25  # of one side to the sum of the others: above rounding, and below a square's 2
_MIN_VIOLATION_FRACTION = 0.05


class MatrixDistances(Distances):
    """A dense, symmetric n x n matrix of distances."""

    def __init__(self, matrix: Array) -> None:
        super().__init__(matrix, "precomputed")

    def measure_rows(self, rows: Array) -> Array:
        return self.matrix[np.asarray(rows)]

    def measure_pairs(self, sources: Array, targets: Array) -> Array:
        return self.matrix[sources, targets]

    @cached_property
    def is_squared(self) -> bool:
        """Whether the entries are squares of a metric, as 1 - cos is, by triangles of neighbours."""
        if self.n < 3:
            return False
        rows = np.arange(0, self.n, 1 + self.n // 500)
        indices, lengths = self.query_knn(min(_CHECKED_NEIGHBOR_COUNT, self.n - 1), rows)
        first, second = np.triu_indices(indices.shape[1], 1)
        opposite = self.matrix[indices[:, first], indices[:, second]]

        def compute_violation_fraction(power: float) -> float:
            bounds = lengths[:, first] ** power + lengths[:, second] ** power
            return float(np.mean(opposite**power > _MIN_TRIANGLE_RATIO * bounds))

        return compute_violation_fraction(1) > _MIN_VIOLATION_FRACTION and not compute_violation_fraction(0.5)

    @property
    def chordal(self) -> Distances:
        return _RootDistances(self.matrix, self.name) if self.is_squared else self

    def convert_chords(self, lengths: Array) -> Array:
        return lengths**2 if self.is_squared else lengths

    def convert_to_chords(self, lengths: Array) -> Array:
        return np.sqrt(lengths) if self.is_squared else lengths

    @cached_property
    def local_points(self) -> Array | None:
        """Classical scaling of `chordal`, if it reproduces the distances between neighbours."""
        if self.n < 2:
            return None
        points = compute_landmark_layout(self.chordal, _MAX_LOCAL_COLUMNS)
        points = np.ascontiguousarray(points[:, : max(1, points.any(axis=0).sum())])
        rows = np.arange(0, self.n, 1 + self.n // 500)
        indices, expected = self.chordal.query_knn(min(_CHECKED_NEIGHBOR_COUNT, self.n - 1), rows)
        actual = compute_edge_lengths(points, np.repeat(rows, indices.shape[1]), indices.ravel())
        error = np.linalg.norm(actual - expected.ravel())
        return points if error <= _MAX_LOCAL_ERROR * np.linalg.norm(expected) else None


class _RootDistances(Distances):
    """The square roots of the entries of a dense n x n matrix, computed without a copy of it."""

    def measure_rows(self, rows: Array) -> Array:
        return np.sqrt(self.matrix[np.asarray(rows)])

    def measure_pairs(self, sources: Array, targets: Array) -> Array:
        return np.sqrt(self.matrix[sources, targets])

    @property
    def local_points(self) -> None:
        return None


class GraphDistances(Distances):
    """A sparse matrix whose row i holds the distances from point i to its nearest neighbours.

    The distance to any other point is the shortest path, but never below that to a listed neighbour. It is
    infinite between components.

    Attributes:
        lists: The neighbour lists as (indptr, indices, distances), nearest first.
    """

    def __init__(self, matrix: Matrix) -> None:
        super().__init__(sparse.csr_array(matrix, copy=True), "precomputed")
        sources = np.repeat(np.arange(self.n), np.diff(matrix.indptr))
        order = np.lexsort((matrix.indices, matrix.data, sources))
        self.lists = matrix.indptr, matrix.indices[order].astype(np.int32), matrix.data[order]

    @property
    def local_points(self) -> None:
        return None

    @cached_property
    def _path_graph(self) -> ShortestPathGraph:
        # Both directions of each edge stay separate entries: a sum would add them, and drop zeros.
        edges = sparse.hstack([self.matrix, self.matrix.T.tocsr()], format="csr")
        return ShortestPathGraph(
            sparse.csr_array((edges.data, edges.indices % self.n, edges.indptr), self.matrix.shape)
        )

    def measure_row(self, row: int, targets: Array | None = None, target_count: int = 0) -> Array:
        """Return the distances (n) from `row`, exact up to the nearest `target_count` of `targets`."""
        indptr, indices, lengths = self.lists
        edges = slice(indptr[row], indptr[row + 1])
        min_unlisted = np.nextafter(lengths[edges].max(initial=0.0), np.inf)
        stop = None if targets is None else SearchStop(targets, target_count, min_unlisted)
        distances = self._path_graph.compute_distances_from(row, stop)
        np.maximum(distances, min_unlisted, out=distances)
        distances[indices[edges]] = lengths[edges]
        distances[row] = 0
        return distances

    def measure_rows(self, rows: Array) -> Array:
        return np.array([self.measure_row(row) for row in np.arange(self.n)[rows]]).reshape(-1, self.n)

    def _measure_nearest(self, rows: Array, k: int) -> Array:
        indices = np.arange(self.n)
        return np.array([self.measure_row(row, indices, k + 1) for row in indices[rows]])

    def _measure_to_targets(self, rows: Array, targets: Array) -> Array:
        rows, unique_targets = np.arange(self.n)[rows], map(np.unique, targets)
        return np.array(
            [self.measure_row(row, ends, len(ends)) for row, ends in zip(rows, unique_targets, strict=True)]
        )

    def measure_pairs(self, sources: Array, targets: Array) -> Array:
        order = np.argsort(sources, kind="stable")
        rows, starts, positions = np.unique(
            np.asarray(sources)[order], return_index=True, return_inverse=True
        )
        bounds, lengths = np.append(starts, len(order)), np.empty(len(order))

        def select_entries(block: Array, span: slice) -> tuple[Array]:
            pairs = slice(bounds[span.start], bounds[span.stop])
            return (block[positions[pairs] - span.start, np.asarray(targets)[order[pairs]]],)

        if len(order):
            lengths[order] = np.maximum(self.map_row_blocks(select_entries, rows)[0], 0)
        return lengths

    def query_knn(self, k: int, rows: Array | None = None) -> tuple[Array, Array]:
        indptr, indices, lengths = self.lists
        selected = np.arange(self.n) if rows is None else np.asarray(rows)
        if np.diff(indptr)[selected].min() < k:
            return super().query_knn(k, rows)
        positions = indptr[selected, None] + np.arange(k)
        return indices[positions], lengths[positions]


class GraphSubsetDistances(Distances):
    """The distances among `rows` of a graph, whose paths may pass through any of its points."""

    def __init__(self, graph: GraphDistances, rows: Array) -> None:
        super().__init__(graph.matrix[rows], "precomputed")
        self._graph, self._rows = graph, rows
        # The total length of the edges bounds every path, and keeps distances between components finite.
        self._max_length = 2 * graph.matrix.data.sum()

    @property
    def local_points(self) -> None:
        return None

    def measure_rows(self, rows: Array) -> Array:
        return self._measure_nearest(rows, self.n - 1)

    def _measure_nearest(self, rows: Array, k: int) -> Array:
        lengths = [self._graph.measure_row(row, self._rows, k + 1)[self._rows] for row in self._rows[rows]]
        return np.minimum(lengths, self._max_length)

    def measure_pairs(self, sources: Array, targets: Array) -> Array:
        return self._graph.measure_pairs(self._rows[sources], self._rows[targets])
