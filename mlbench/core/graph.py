"""The neighbourhood graph, and a kernel's weights on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import sparse

from mlbench.validation import Array, SparseMatrix, make_read_only_view
lazy from mlbench.geometry.graphs.adjacency import build_reverse_matrix, build_undirected_matrix


@dataclass(frozen=True, eq=False)
class Graph:
    """Directed neighbour lists in CSR layout, nearest first and without self-loops.

    The edges of point i are `indptr[i]:indptr[i + 1]`. Lists may differ in length.

    Attributes:
        indptr: The offset of each list, n + 1.
        indices: The neighbour's index, per edge.
        distances: The length, per edge.
        radius: The radius of a radius graph, otherwise None.
        components: The number of connected components before bridges were added.
        bridges: The indices of the edges that were added to connect the graph, or None.
    """

    indptr: Array
    indices: Array
    distances: Array
    radius: float | None = None
    components: int = 1
    bridges: Array | None = None

    @classmethod
    def from_neighbors(cls, indices: Array, distances: Array) -> Graph:
        """Build a graph from the n x k arrays `indices` and `distances`."""
        n, k = indices.shape
        return cls(np.arange(n + 1) * k, indices.ravel(), distances.ravel())

    @property
    def n(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def sources(self) -> Array:
        """The index of the source point, per edge."""
        return make_read_only_view(np.repeat(np.arange(self.n, dtype=np.int32), np.diff(self.indptr)))

    @cached_property
    def unbridged(self) -> Graph:
        """The graph without its bridges. Only here may a list be empty."""
        if self.bridges is None:
            return self
        return self.filter_edges(np.isin(np.arange(len(self.indices)), self.bridges, invert=True))

    def filter_edges(self, edge_mask: Array) -> Graph:
        """Return the graph with only the edges where `edge_mask` is true."""
        indptr = np.concatenate([[0], np.cumsum(edge_mask)])[self.indptr]
        return Graph(indptr, self.indices[edge_mask], self.distances[edge_mask], self.radius)

    def convert_lengths(self, function: Callable[[Any], Any]) -> Graph:
        """Return the graph with the increasing `function` applied to its lengths and its radius."""
        if (distances := function(self.distances)) is self.distances:
            return self
        radius = None if self.radius is None else float(function(self.radius))
        return replace(self, distances=distances, radius=radius)

    def padded(self) -> tuple[Array, Array]:
        """Return (indices, distances), each n x k. Short lists are padded with -1 and infinity."""
        sizes = np.diff(self.indptr)
        edge_mask = np.arange(sizes.max()) < sizes[:, None]
        indices, distances = np.full(edge_mask.shape, -1, np.int32), np.full(edge_mask.shape, np.inf)
        indices[edge_mask], distances[edge_mask] = self.indices, self.distances
        return indices, distances

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The undirected union as symmetric n x n distances. A stored zero is an edge."""
        matrix = self.undirected(self.distances)
        matrix.data, matrix.indices, matrix.indptr = map(
            make_read_only_view, (matrix.data, matrix.indices, matrix.indptr)
        )
        return matrix

    def undirected(self, values: Array) -> sparse.csr_array:
        """Return a symmetric n x n matrix of `values` (one per edge), with the maximum of both directions."""
        return build_undirected_matrix(self.indptr, self.indices, np.asarray(values, np.float64))

    @cached_property
    def is_mutual(self) -> Array:
        """For each edge, whether its reverse is listed too."""
        is_listed = np.ones(len(self.indices), bool)
        if len(is_listed):  # SciPy returns a sparse array for empty indices
            is_listed = build_reverse_matrix(self.indptr, self.indices, is_listed)[self.sources, self.indices]
        return make_read_only_view(is_listed)


@dataclass(frozen=True, eq=False)
class Affinity:
    """A kernel's weights on the neighbour graph.

    Attributes:
        matrix: Symmetric sparse n x n weights, with the graph's sparsity pattern and an empty diagonal.
        widths: Each point's s (n) if the weights are max(exp(-d²/(sᵢsⱼ)), `floor`), otherwise None.
        floor: The minimum weight in that formula.
    """

    matrix: SparseMatrix
    widths: Array | None = None
    floor: float = 0.0
