"""`neighbors.k=auto`, from neighbour lists and their distances alone."""

import math
from collections.abc import Callable

import numpy as np

import mlbench
from mlbench import Array, Graph
from mlbench.core.neighbor_requirements import CURVE_K, DEFAULT_K, NeighborRequirements
lazy from mlbench.geometry.graphs.short_circuits import label_knn_components, limit_k_to_short_circuit

_MIN_POINTS_PER_CURVE_NEIGHBOR = 10
_MAX_CURVE_DIMENSION = 1.5
# Noise raises a curve's dimension among `DEFAULT_K` neighbours, and much less among `CURVE_K`.
_MAX_NOISY_CURVE_DIMENSION = 1.85
_MAX_WIDE_CURVE_DIMENSION = 1.3
_SAMPLE_SIZE = 2000
_MAX_GAP_RADII = 4.0  # a longer edge, in neighbourhood radii, joins two clusters

Search = Callable[[int], tuple[Array, Array]]


def build_knn_graph(
    search: Search, point_count: int, k: int | str, requirements: NeighborRequirements
) -> Graph:
    """Return the graph of `search(k)`, which gives indices and distances (n x k). Record an automatic k."""
    if isinstance(k, int):
        return Graph.from_neighbors(*search(k))
    if requirements.default_k is not None:
        # umap-learn needs one point outside each neighbourhood.
        indices, distances = search(max(1, min(requirements.default_k, point_count - 2)))
    else:
        indices, distances = _select_neighbors(search, point_count, requirements.min_k)
    mlbench.record(k=indices.shape[1])
    return Graph.from_neighbors(indices, distances)


def _select_neighbors(search: Search, point_count: int, min_k: int) -> tuple[Array, Array]:
    """Return the longest lists without a short circuit, up to `DEFAULT_K`, or `CURVE_K` on a curve."""
    indices, distances = search(max(1, min(max(DEFAULT_K, min_k), point_count - 1)))
    k = indices.shape[1]
    curve_k = min(CURVE_K, point_count // _MIN_POINTS_PER_CURVE_NEIGHBOR)
    dimension = _estimate_dimension(distances)
    is_curve = dimension < _MAX_CURVE_DIMENSION
    if curve_k > k and dimension < _MAX_NOISY_CURVE_DIMENSION:
        wide_indices, wide_distances = search(curve_k)
        if is_curve or _estimate_dimension(wide_distances) < _MAX_WIDE_CURVE_DIMENSION:
            indices, distances = wide_indices, wide_distances
            k = _limit_k_to_clusters(indices, distances, k)
    if k > min_k:
        k = max(min_k, limit_k_to_short_circuit(indices[:, :k], distances[:, :k], is_curve))
    return indices[:, :k], distances[:, :k]


def _estimate_dimension(distances: Array) -> float:
    """Return the d for which doubling a neighbour's rank multiplies its distance by 2^(1/d) in the median."""
    sample = distances[:: 1 + len(distances) // _SAMPLE_SIZE]
    half = sample.shape[1] // 2
    inner, outer = sample[:, half - 1], sample[:, 2 * half - 1]
    growth = np.median(np.divide(outer, inner, out=np.ones(len(sample)), where=inner > 0))
    return 1 / math.log2(growth) if growth > 1 else math.inf


def _limit_k_to_clusters(indices: Array, distances: Array, initial_k: int) -> int:
    """Return the largest k that joins components of the `initial_k` graph only across sampling gaps."""
    labels = label_knn_components(indices, initial_k)
    if labels.any():
        rows, columns = np.nonzero(labels[indices] != labels[:, None])
        is_far = distances[rows, columns] > _MAX_GAP_RADII * distances[indices[rows, columns], -1]
        if is_far.any():
            return int(columns[is_far].min())
    return indices.shape[1]
