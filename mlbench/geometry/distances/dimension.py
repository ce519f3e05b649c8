"""The intrinsic dimension under any distance."""

import numpy as np

from mlbench.geometry.distances.base import Distances
from mlbench.geometry.distances.features import EuclideanDistances
from mlbench.geometry.distances.neighbor_cache import get_cached_knn
from mlbench.geometry.distances.precomputed import GraphDistances
from mlbench.geometry.local.dimension import (
    DimensionEstimate,
    compute_dimension_estimate,
    estimate_dimension_from_distances,
)
from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.validation import Array

_QUERY_COUNT = 1000
_NEIGHBOR_COUNT = 10


def estimate_data_dimension(distances: Distances) -> DimensionEstimate:
    """Estimate the dimension from `distances.local_points`, or else from the distances to neighbours."""

    def get_known_distances() -> Array | None:
        lists = get_cached_knn(distances) if isinstance(distances.chordal, EuclideanDistances) else None
        return None if lists is None else lists[1]

    if distances.local_points is not None:
        return compute_dimension_estimate(distances.local_points, get_known_distances)
    k, rows = min(_NEIGHBOR_COUNT, distances.n - 1), make_fixed_permutation(distances.n)
    if isinstance(distances, GraphDistances):
        sizes = np.diff(distances.lists[0])  # a shortest path would overestimate a distance
        k = min(k, int(np.median(sizes)))
        rows = rows[sizes[rows] >= k]
    if k < 2:
        return DimensionEstimate(1, "lower bound")
    lengths = np.maximum(distances.chordal.query_knn(k, rows[:_QUERY_COUNT])[1], np.finfo(float).tiny ** 0.5)
    return estimate_dimension_from_distances(
        lengths, distances.n, min(distances.matrix.shape[1], distances.n - 1)
    )
