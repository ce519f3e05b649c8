"""The methods' own maps for new rows. Each computes nothing until it is called."""

from functools import cached_property

import numpy as np
lazy from scipy import sparse

from mlbench import Affinity, Array, Distances, Graph, Spectrum
from mlbench.core.weights import compute_kth_distances
from mlbench.runtime.parallel import limit_blas_threads, map_blocks
from mlbench.validation import Matrix
from mlbench_plugins.embeddings._centered_points import CenteredPoints
lazy from mlbench.geometry.distances.new_rows import map_query_blocks, measure_new_rows, query_new_rows
lazy from mlbench.geometry.graphs.shortest_paths import ShortestPathGraph

_CANDIDATE_FACTOR = 4  # times k: the nearest points that are tested for an edge to a new row
_MIN_DENOMINATOR = 0.1  # Nyström's formula is singular where the random walk's eigenvalue is 0


class NewRowEdges:
    """The edges that the rule of `graph` gives a new row. The nearest point always has one."""

    def __init__(self, distances: Distances, graph: Graph) -> None:
        self.distances, self.graph = distances, graph

    @cached_property
    def k(self) -> int:
        return max(1, int(np.diff(self.graph.unbridged.indptr).max()))

    @cached_property
    def _list_radii(self) -> Array:
        return compute_kth_distances(self.graph, self.graph.n)

    def find_edges(self, queries: Matrix, include_reverse: bool = False) -> tuple[Array, Array]:
        """Return indices and lengths (q x m), nearest first; the length is infinite if there is no edge.

        `include_reverse` adds the points that would list the new row, as the undirected graph does.
        """
        graph = self.graph
        indices, lengths = query_new_rows(self.distances, queries, _CANDIDATE_FACTOR * self.k)
        is_listed = np.arange(indices.shape[1]) < self.k
        is_reverse = lengths <= self._list_radii[indices]
        if graph.radius is not None:
            is_edge = lengths <= graph.radius
        elif graph.is_mutual.all() and self.k < graph.n - 1:
            is_edge = is_listed & is_reverse
        else:
            is_edge = is_listed | (is_reverse & include_reverse)
        is_edge[:, 0] = True
        return indices, np.where(is_edge, lengths, np.inf)


class ScalingMap:
    """Gower's formula for classical scaling: y = -½ s P + c, for a row's squared distances s."""

    map_name = "landmark formula"

    def __init__(self, distances: Distances, coordinates: Array, projection: Array) -> None:
        self.distances, self.projection = distances, projection
        self.first_coordinates = coordinates[0].copy()

    def __call__(self, queries: Matrix) -> Array:
        # The formula holds for the first training point too, which determines c.
        offset = self.first_coordinates - self._project_lengths(self._measure_first_point())
        row_size = self._get_row_size()
        return offset + map_query_blocks(
            lambda block: self._project_lengths(self._measure_queries(block)), queries, row_size
        )

    def _get_row_size(self) -> int:
        return self.distances.n

    def _project_lengths(self, lengths: Array) -> Array:
        return -0.5 * np.einsum("qn,dn->qd", self._square_lengths(lengths), self.projection.T.copy())

    def _square_lengths(self, lengths: Array) -> Array:
        return lengths**2

    def _measure_first_point(self) -> Array:
        return self.distances.measure_rows(np.array([0]))

    def _measure_queries(self, queries: Matrix) -> Array:
        return measure_new_rows(self.distances, queries)


class KernelScalingMap(ScalingMap):
    """Gower's formula on the distances in the feature space of a Gaussian kernel of `bandwidth`."""

    def __init__(self, distances: Distances, coordinates: Array, projection: Array, bandwidth: float) -> None:
        super().__init__(distances, coordinates, projection)
        self.bandwidth = bandwidth

    @cached_property
    def _centered_points(self) -> CenteredPoints | None:
        return CenteredPoints.from_distances(self.distances)

    def _square_lengths(self, lengths: Array) -> Array:
        return -2 * np.expm1(-((lengths / self.bandwidth) ** 2))

    def _measure_queries(self, queries: Matrix) -> Array:
        if (points := self._centered_points) is None or sparse.issparse(queries):
            return super()._measure_queries(queries)
        with limit_blas_threads():
            return np.sqrt(points.compute_squares(queries - points.center))


class GeodesicScalingMap(ScalingMap):
    """Gower's formula on the shortest paths to `landmarks`, or to all points, through a new row's edges."""

    def __init__(
        self, edges: NewRowEdges, coordinates: Array, projection: Array, landmarks: Array | None = None
    ) -> None:
        super().__init__(edges.distances, coordinates, projection)
        self.edges, self.landmarks = edges, landmarks

    @cached_property
    def _landmark_paths(self) -> Array:
        assert self.landmarks is not None
        return self._search_paths(self.landmarks[:, None], np.zeros((len(self.landmarks), 1))).T.copy()

    def _get_row_size(self) -> int:
        if self.landmarks is None:
            return self.distances.n
        return max(len(self.landmarks), _CANDIDATE_FACTOR * self.edges.k)

    def _measure_first_point(self) -> Array:
        if self.landmarks is None:
            return self._search_paths(np.array([[0]]), np.array([[0.0]]))
        return self._landmark_paths[:1]

    def _measure_queries(self, queries: Matrix) -> Array:
        indices, lengths = self.edges.find_edges(queries)
        if self.landmarks is None:
            return self._search_paths(indices, lengths)
        paths = np.full((len(indices), len(self.landmarks)), np.inf)
        for column in np.flatnonzero(np.isfinite(lengths).any(axis=0)):
            np.minimum(paths, lengths[:, column, None] + self._landmark_paths[indices[:, column]], out=paths)
        return paths

    def _search_paths(self, indices: Array, lengths: Array) -> Array:
        """Return the path lengths (q x n) from sources whose edges to `indices` have `lengths` (q x m)."""
        graph = ShortestPathGraph(self.edges.graph.matrix)
        paths = np.full((len(indices), graph.n), np.inf)
        np.put_along_axis(paths, indices, lengths, axis=1)
        map_blocks(lambda row, _: graph.run_dijkstra(paths[row]).size, len(paths), 1)
        return paths


def compute_projection(coordinates: Array, eigenvalues: Array, multiplicities: Array | None = None) -> Array:
    """Return P (n x dim) of Gower's formula. A coordinate without a positive eigenvalue stays zero."""
    projection = coordinates / np.where(eigenvalues > 0, eigenvalues, np.inf)
    return projection if multiplicities is None else projection * multiplicities[:, None]


class NystromMap:
    """A new row's equation in (D - W) v = λ M v, solved for its value: v = Σ pⱼ vⱼ / (1 - λ m/d).

    p is the row of W = a K a, divided by its sum d. `factors` is a, and `mass_ratios` is m/d at the training
    points, or None if m = 1. With `mean_degree`, the result is multiplied by √(d / `mean_degree`).
    """

    map_name = "Nyström"

    def __init__(
        self,
        spectrum: Spectrum,
        edges: NewRowEdges,
        affinity: Affinity,
        factors: Array,
        mass_ratios: Array | None,
        mean_degree: float | None = None,
    ) -> None:
        self.values, self.vectors, self.edges = spectrum.values, spectrum.vectors, edges
        self.widths, self.floor = affinity.widths, affinity.floor
        self.factors, self.mass_ratios, self.mean_degree = factors, mass_ratios, mean_degree

    def __call__(self, queries: Matrix) -> Array:
        return map_query_blocks(self._map_block, queries, _CANDIDATE_FACTOR * self.edges.k * len(self.values))

    def _map_block(self, queries: Matrix) -> Array:
        indices, lengths = self.edges.find_edges(queries, include_reverse=True)
        log_weights = self._compute_log_kernel(indices, lengths)
        # Relative to the largest, so that the weights of a distant row do not all underflow.
        log_maxima = log_weights.max(axis=1, keepdims=True)
        weights = np.exp(log_weights - log_maxima) * self.factors[indices]
        sums = weights.sum(axis=1, keepdims=True)
        probabilities, degrees = weights / sums, sums * np.exp(np.maximum(log_maxima, -200))
        if self.mass_ratios is None:
            ratios = 1 / degrees
        else:
            ratios = np.vecdot(probabilities, self.mass_ratios[indices])[:, None]
        denominators = 1 - self.values * ratios
        denominators = np.copysign(np.maximum(abs(denominators), _MIN_DENOMINATOR), denominators)
        vectors = np.einsum("qk,qkm->qm", probabilities, self.vectors[indices]) / denominators
        return vectors if self.mean_degree is None else vectors * np.sqrt(degrees / self.mean_degree)

    def _compute_log_kernel(self, indices: Array, lengths: Array) -> Array:
        assert self.widths is not None
        is_edge, widths = np.isfinite(lengths), self.widths[indices]
        # A new row's own width is the mean of its neighbours', weighted by inverse squared distance.
        proximities = np.divide(lengths[:, :1], lengths, out=np.ones(lengths.shape), where=lengths > 0) ** 2
        own_widths = np.vecdot(proximities, widths) / proximities.sum(axis=1)
        log_weights = -(np.where(is_edge, lengths, 0) ** 2) / (own_widths[:, None] * widths)
        if self.floor:
            log_weights = np.maximum(log_weights, np.log(self.floor))
        return np.where(is_edge, log_weights, -np.inf)


class ReconstructionMap:
    """LLE's map: the weights that reconstruct a new row from its neighbours, applied to the eigenvectors."""

    map_name = "reconstruction weights"

    def __init__(self, spectrum: Spectrum, edges: NewRowEdges, reg: float) -> None:
        self.vectors, self.edges, self.reg = spectrum.vectors, edges, reg

    def __call__(self, queries: Matrix) -> Array:
        return map_query_blocks(self._map_block, queries, _CANDIDATE_FACTOR * self.edges.k**2)

    def _map_block(self, queries: Matrix) -> Array:
        distances = self.edges.distances
        indices, lengths = self.edges.find_edges(queries)
        is_edge = np.isfinite(lengths)
        k = np.flatnonzero(is_edge.any(axis=0))[-1] + 1
        indices, is_edge = indices[:, :k], is_edge[:, :k]
        squares = distances.convert_to_chords(np.where(is_edge, lengths[:, :k], 0)) ** 2
        pair_lengths = distances.chordal.measure_pairs(
            indices.repeat(k, 1).ravel(), np.tile(indices, k).ravel()
        )
        gram = (squares[:, :, None] + squares[:, None] - pair_lengths.reshape(-1, k, k) ** 2) / 2
        values, axes = np.linalg.eigh(gram * (is_edge[:, :, None] & is_edge[:, None]))
        values = np.maximum(values, 0)  # a distance that is not Euclidean gives negative ones
        traces = values.sum(axis=1, keepdims=True)
        components = np.einsum("qkj,qk->qj", axes, is_edge) / (
            values + self.reg * np.where(traces > 0, traces, 1)
        )
        weights = np.einsum("qkj,qj->qk", axes, components) * is_edge
        return np.einsum("qk,qkm->qm", weights / weights.sum(axis=1, keepdims=True), self.vectors[indices])
