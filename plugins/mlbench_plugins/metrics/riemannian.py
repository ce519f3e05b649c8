import numpy as np

import mlbench
from mlbench import Array, Dataset, Graph, Score
from mlbench_plugins.metrics._memory import estimate_riemannian_memory
lazy from mlbench.geometry.distances.dispatch import get_tangent_points
lazy from mlbench.geometry.graphs.shortest_paths import ShortestPathGraph
lazy from mlbench.geometry.neighbors.search import query_knn
lazy from mlbench.geometry.riemannian.dual_metric import DualMetric, choose_neighbor_count, fit_isometry_scale
lazy from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods

_SOURCE_COUNT = 64
_TARGETS_PER_SOURCE = 256


@mlbench.metric(
    scores={"metric_distortion": Score(0, 1, "lower"), "corrected_geodesic_error": Score(0, np.inf, "lower")},
    departures=[
        "The dual metric is corrected for the anisotropy of each sampled neighbourhood, so that it is "
        "exact for a linear map.",
        "The two scores that summarise the dual metric are mlbench's own.",
    ],
    memory=estimate_riemannian_memory,
)
def riemannian(data: Dataset, coordinates: Array, intrinsic_dim: int) -> dict[str, float]:
    """Measure the embedding's deviation from a local isometry, and how much its Riemannian metric corrects.

    H is the dual metric at each point, from its nearest neighbours on the clean manifold where that is
    known. `metric_distortion` is min over c of √(mean ‖cH - I‖² / d), with Frobenius' norm and I of rank
    d: 0 for an isometry at any scale, and about 0.7 both for a surface that has lost one direction and
    for random coordinates. It is local, so a rolled-up sheet is as good as a flat one.

    `corrected_geodesic_error` is √(Σ(l - g)² / Σg²), with l the shortest path through those neighbours as
    measured by H's pseudo-inverse, and g the true geodesic; no scale is fitted. Paths zigzag, so even the
    true chart has about 0.01. It is small for any smooth embedding of full rank, however stretched, and can
    be under 0.1 for a collapsed one. It is absent without a known manifold, and if those neighbours
    leave a pair without a path. Both are absent without Euclidean tangent spaces, as under `manhattan`.

    Cost: O(n k dim²), and 64 path searches.
    Reference: Perrault-Joncas and Meilă, 2013.
    """
    points = data.clean if data.chart is None else data.chart
    if points is None and (points := get_tangent_points(data.distances)) is None:
        return {}
    n, d = len(points), intrinsic_dim
    if (k := choose_neighbor_count(d, n)) <= d or d > points.shape[1]:
        return {}
    neighborhoods = TangentNeighborhoods.from_graph(
        points, Graph.from_neighbors(*query_knn(points, k)).matrix, d
    )
    leading, trailing, lengths = DualMetric(neighborhoods).measure_embedding(coordinates)
    scores = {"metric_distortion": fit_isometry_scale(leading, trailing)[1]}
    if data.manifold is not None:
        rng = np.random.default_rng(0)
        sources = np.repeat(rng.permutation(n)[:_SOURCE_COUNT], _TARGETS_PER_SOURCE)
        targets = (sources + rng.integers(1, n, len(sources))) % n
        paths = ShortestPathGraph(lengths).compute_pair_distances(sources, targets)
        if np.isfinite(paths).all():
            true = data.geodesic(sources, targets)
            scores["corrected_geodesic_error"] = np.sqrt(np.sum((paths - true) ** 2) / np.sum(true**2))
    return scores
