"""Estimate intrinsic dimension from the distances of a fixed sample of rows to their neighbours."""

import math

import numpy as np

from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.geometry.neighbors.search import query_knn
from mlbench.validation import Array

QUERY_COUNT = 1000
LIKELIHOOD_NEIGHBORS = 10


def is_undersampled(dimension: float, n: int) -> bool:
    """Return whether neighbour distances among n points underestimate `dimension`.

    Above 2 log₁₀ n, nearly every neighbourhood reaches the boundary of the data.
    """
    return dimension > 2 * math.log10(n)


def estimate_likelihood_dimension(points: Array, k: int = LIKELIHOOD_NEIGHBORS) -> float:
    """Estimate the dimension by maximum likelihood from the distances to k neighbours.

    This is MacKay and Ghahramani's variant of Levina and Bickel's estimator: it averages the inverses of the
    local estimates.
    """
    return compute_likelihood_dimension(compute_neighbor_distances(points, k), get_max_dimension(points))


def estimate_correlation_dimension(points: Array) -> float:
    """Estimate the dimension as the slope of log(pairs within r) in log r (Grassberger and Procaccia).

    r runs from the median distance of the 5th neighbour to that of the 20th.
    """
    distances = compute_neighbor_distances(points, 100)
    outer_rank = min(20, max(2, distances.shape[1] // 4))
    radii = np.median(distances[:, [max(1, outer_rank // 4) - 1, outer_rank - 1]], axis=0)
    pair_counts = [np.sum(distances <= radius * (1 + 1e-9)) for radius in radii]
    return _divide_or_default(
        np.log(pair_counts[1] / pair_counts[0]), np.log(radii[1] / radii[0]), get_max_dimension(points)
    )


def compute_likelihood_dimension(distances: Array, max_dim: int) -> float:
    """Return `estimate_likelihood_dimension` from ascending `distances` (rows x k); `max_dim` if all tie."""
    return _divide_or_default(1, np.log(distances[:, -1:] / distances[:, :-1]).mean(), max_dim)


def compute_neighbor_distances(points: Array, k: int, known_distances: Array | None = None) -> Array:
    """Return the distances (queries x k) from a fixed sample of rows to their neighbours, clipped above 0.

    `known_distances`, those of all n rows to at least `k` neighbours, replaces the search.
    """
    rows, k = make_fixed_permutation(len(points))[:QUERY_COUNT], min(k, len(points) - 1)
    distances = query_knn(points, k, rows)[1] if known_distances is None else known_distances[rows, :k]
    return np.maximum(distances, np.finfo(float).tiny ** 0.5)


def get_max_dimension(points: Array) -> int:
    """Return the largest dimension that `points` (n x D) can span."""
    return min(points.shape[1], len(points) - 1)


def _divide_or_default(numerator: float, denominator: float, max_dim: int) -> float:
    """Return numerator/denominator, or `max_dim` if the denominator vanishes.

    It vanishes for equidistant points, such as the vertices of a simplex, which fill their span.
    """
    return float(numerator / denominator if denominator > 1e-9 else max_dim)


def fills_span(points: Array, span_dim: int, distances: Array | None = None) -> bool:
    """Return whether the likelihood estimate, from any known neighbour `distances`, is near `span_dim`."""
    if len(points) <= 2 * span_dim:
        return False
    if distances is None:
        distances = compute_neighbor_distances(points, LIKELIHOOD_NEIGHBORS)
    # Boundaries bias the likelihood low, by up to a fifth at 10 dimensions.
    return 0.75 < compute_likelihood_dimension(distances, get_max_dimension(points)) / span_dim < 1.25
