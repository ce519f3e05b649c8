"""The Riemannian metric of an embedding, which converts its displacements to true lengths."""

from functools import cached_property
from typing import Any

import numpy as np

from mlbench.core.dataset import Dataset
from mlbench.core.graph import Graph
from mlbench.core.parameters import Count, Parameter
from mlbench.errors import InputError
from mlbench.geometry.distances.dispatch import get_tangent_points
from mlbench.geometry.graphs.shortest_paths import ShortestPathGraph
from mlbench.geometry.linalg.pca import subtract_mean
from mlbench.geometry.local.dimension import estimate_dimension
from mlbench.geometry.neighbors.search import query_knn
from mlbench.geometry.riemannian.dual_metric import (
    DualMetric,
    choose_neighbor_count,
    compute_pseudo_inverse,
    fit_isometry_scale,
)
from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods
from mlbench.pipeline.inputs import to_dataset, validate_coordinates, validate_intrinsic_dim
from mlbench.validation import Array, make_read_only_view


class RiemannianMetric:
    """The metric of an embedding of n points in m dimensions. `riemannian_metric` returns one."""

    def __init__(self, data: Dataset, coordinates: Array, estimator: DualMetric) -> None:
        self._data, self._estimator = data, estimator
        self._coordinates = data.to_distinct(coordinates)
        leading, rest, self._lengths = estimator.measure_embedding(self._coordinates)
        self.intrinsic_dim = estimator.neighborhoods.intrinsic_dim
        #: n x d, descending: the factors by which the embedding stretches each point's principal directions.
        self.stretches = data.to_all_rows(np.sqrt(leading))
        #: 0 for an isometry at any scale, up to 1: the score `metric_distortion`.
        self.distortion = fit_isometry_scale(leading, rest)[1]

    @cached_property
    def dual(self) -> Array:
        """H, n x m x m: the image of a unit tangent ball is the ellipse with this covariance."""
        return make_read_only_view(
            self._data.to_all_rows(self._estimator.compute_matrices(self._coordinates))
        )

    @cached_property
    def metric(self) -> Array:
        """G, n x m x m, the rank-d pseudo-inverse of H: a step v at point i has length √(vᵀ G[i] v)."""
        return make_read_only_view(compute_pseudo_inverse(self.dual, self.intrinsic_dim))

    def path_length(self, rows: Any) -> float:
        """Return the corrected length of the polyline through the row indices `rows`, in short steps."""
        rows = self._to_distinct_indices(rows)
        if rows.ndim != 1:
            raise InputError(f"A path is one list of row indices, not an array of shape {rows.shape}.")
        steps = np.diff(self._coordinates[rows], axis=0)
        metric = self._data.to_distinct(self.metric)[rows]
        squares = [np.einsum("ia,iab,ib->i", steps, end, steps) for end in (metric[:-1], metric[1:])]
        return float(np.sqrt(np.maximum(squares, 0)).sum() / 2)

    def geodesic(self, i: Any, j: Any) -> Array:
        """Return the corrected shortest-path lengths between rows `i` and `j`, broadcast together.

        Each distinct value of `i` costs one search. Points that the graph does not join are infinitely far.
        """
        i, j = np.broadcast_arrays(self._to_distinct_indices(i), self._to_distinct_indices(j))
        return (
            ShortestPathGraph(self._lengths).compute_pair_distances(i.ravel(), j.ravel()).reshape(i.shape)[()]
        )

    def _to_distinct_indices(self, rows: Any) -> Array:
        rows, n = np.asarray(rows), self._data.n
        if rows.size and (rows.dtype.kind not in "iu" or rows.min() < -n or rows.max() >= n):
            raise InputError(f"Rows are given by integers below {n}, or by arrays of them.")
        return self._data.to_all_rows(np.arange(len(self._coordinates)))[rows.astype(np.intp)]

    def __repr__(self) -> str:
        return (
            f"RiemannianMetric({self._data.n} points, intrinsic_dim={self.intrinsic_dim}, "
            f"distortion={self.distortion:.3g})"
        )


def riemannian_metric(
    points: Any, coordinates: Any, intrinsic_dim: int | None = None, *, k: int | None = None
) -> RiemannianMetric:
    """Estimate how an embedding distorts the data at each point (Perrault-Joncas and Meilă 2013).

    Args:
        points: An n x D array or a `Dataset`.
        coordinates: An n x m array or an `Embedding`.
        intrinsic_dim: The manifold's dimension d; by default the known one, or else an estimate.
        k: The number of neighbours per point; by default 20 for d <= 2 and 10 more per further dimension.

    Returns:
        A `RiemannianMetric`, with `metric` and `dual` (n x m x m), `stretches` (n x d), `distortion`,
        and the methods `geodesic` and `path_length`.
    """
    data = to_dataset(points)
    coordinates = validate_coordinates(coordinates, data)
    if (distinct := get_tangent_points(data.distinct.distances)) is None:
        raise InputError(
            f"A Riemannian metric needs Euclidean tangent spaces, which this data does not give under "
            f"distance={data.distance}. Pass dense features under another distance than manhattan."
        )
    if intrinsic_dim is None:
        intrinsic_dim = data.manifold.intrinsic_dim if data.manifold else estimate_dimension(distinct)
    d = Parameter("intrinsic_dim", Count).bind(intrinsic_dim, "intrinsic_dim")
    validate_intrinsic_dim(d, distinct.shape[1])
    k = choose_neighbor_count(d, len(distinct)) if k is None else Parameter("k", Count).bind(k, "k")
    if not d < k < len(distinct):
        raise InputError(
            f"A metric in {d} dimensions needs k above {d} and below the {len(distinct)} distinct points, "
            f"and k is {k}. Change `k`, or use more points."
        )
    neighborhoods = TangentNeighborhoods.from_graph(
        distinct, Graph.from_neighbors(*query_knn(distinct, k)).matrix, d
    )
    return RiemannianMetric(data, subtract_mean(coordinates), DualMetric(neighborhoods))
