import numpy as np

import mlbench
from mlbench import Array, Auto, Count, Denoised, Positive
from mlbench_plugins.denoisers._departures import WIDE_DATA_DEPARTURE
lazy from mlbench.geometry.local.multiscale import make_fixed_permutation
lazy from mlbench.geometry.local.planes import project_onto_tangents
lazy from mlbench.geometry.local.smoothing import FitterFactory, Smoother
lazy from mlbench.geometry.neighbors.search import query_knn_for_points


@mlbench.denoise(
    search_space={"denoise.bandwidth_factor": "tag(log,interval(0.5,2))"},
    departures=[
        "Each plane comes from one Gaussian-weighted PCA with a fixed bandwidth; the paper's iterated "
        "robust weights and bias correction are omitted.",
        WIDE_DATA_DEPARTURE,
    ],
)
def local_pca(
    points: Array,
    intrinsic_dim: int,
    *,
    bandwidth: Positive | Auto = "auto",
    bandwidth_factor: Positive = 1.0,
    references: Count | None = None,
    tangent_width: Positive = 1.5,
) -> Denoised:
    """Project each point on the plane of a weighted PCA about the nearest reference point.

    The weights are exp(-distance²/h²), with h = `bandwidth` in the data's units; `auto` trades noise against
    curvature. The plane has `intrinsic_dim` dimensions. Every point is a reference, unless `references`
    sets the size of a random subset. On a curved manifold the plane is biased toward the centre of curvature,
    by about curvature x h²/4 for each dimension. Its direction is far less biased, so the returned tangents
    come from a kernel `tangent_width` times as wide.

    `bandwidth_factor` multiplies an automatic bandwidth, so that it can be tuned in any units.

    Cost: O(n log n), with a few hundred neighbours per point at most.
    Reference: closest to the local linear smoothing of Zhang and Zha 2003.
    """
    smoother = Smoother(points, intrinsic_dim)
    if bandwidth == "auto":
        bandwidth = bandwidth_factor * smoother.select_bandwidth()
    mlbench.record(bandwidth=bandwidth)
    if references is None or references >= len(points):
        return _project_all_points(smoother, points, intrinsic_dim, bandwidth, tangent_width * bandwidth)
    planes = smoother.fit_planes(points[np.sort(make_fixed_permutation(len(points))[:references])], bandwidth)
    wide_planes = smoother.fit_planes(planes.projections, tangent_width * bandwidth, projections=False)
    plane_indices = query_knn_for_points(planes.projections, points, 1)[0][:, 0]
    projections = planes.projections[plane_indices]
    projections += project_onto_tangents(planes.tangents[plane_indices], points - projections)
    return Denoised(projections, wide_planes.tangents[plane_indices])


def _project_all_points(
    smoother: Smoother, points: Array, dim: int, bandwidth: float, tangent_bandwidth: float
) -> Denoised:
    """Project each of `points` on its own plane, and fit its tangents around the projection."""
    projections, tangents = np.empty(points.shape), np.empty((*points.shape, dim))

    def project_batch(rows: Array, create_fitter: FitterFactory) -> None:
        fit_planes = create_fitter(points[rows], [bandwidth])
        projections[rows] = centers = fit_planes(bandwidth, tangents=False)[0].projections
        write_tangents = create_fitter(centers, [tangent_bandwidth])(tangent_bandwidth, projections=False)[1]
        write_tangents(tangents, rows)

    smoother.run_in_batches(project_batch, [bandwidth, tangent_bandwidth])
    return Denoised(projections, tangents)
