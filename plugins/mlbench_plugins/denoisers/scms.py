import numpy as np

import mlbench
from mlbench import Array, Auto, Count, Denoised, Positive
from mlbench_plugins.denoisers._departures import WIDE_DATA_DEPARTURE
lazy from mlbench.geometry.local.smoothing import FitterFactory, Smoother


@mlbench.denoise(
    search_space={"denoise.bandwidth_factor": "tag(log,interval(0.5,2))"},
    departures=[
        "The density is summed over a few hundred neighbours of each point at most, not over all points.",
        WIDE_DATA_DEPARTURE,
    ],
)
def scms(
    points: Array,
    intrinsic_dim: int,
    *,
    bandwidth: Positive | Auto = "auto",
    bandwidth_factor: Positive = 1.0,
    iterations: Count = 50,
) -> Denoised:
    """Move each point to the ridge of the data's density by subspace-constrained mean shift.

    The density is Σ exp(-|x - xᵢ|²/h²), with h = `bandwidth` in the data's units; `auto` trades noise against
    curvature. Its logarithm's Hessian has the eigenvectors of the weighted covariance about x. A step moves x
    to the weighted mean, but only across the leading `intrinsic_dim` of them. A point stops once it moves
    less than h/1000, or after `iterations` steps. The ridge is biased toward the centre of curvature, by
    about curvature x (h²/4 + noise²/2) for each dimension.

    `bandwidth_factor` multiplies an automatic bandwidth, so that it can be tuned in any units.

    Cost: O(n log n + n iterations), with a few hundred neighbours per point at most.
    Reference: Ozertem and Erdogmus 2011.
    """
    smoother = Smoother(points, intrinsic_dim)
    if bandwidth == "auto":
        bandwidth = bandwidth_factor * smoother.select_bandwidth()
    mlbench.record(bandwidth=bandwidth)
    projections, tangents = np.empty(points.shape), np.empty((*points.shape, intrinsic_dim))

    def shift_batch(rows: Array, create_fitter: FitterFactory) -> None:
        fit_planes = create_fitter(points[rows], [bandwidth])
        ridge, write_tangents = fit_planes(bandwidth, steps=min(iterations, 2), tangents=iterations <= 2)
        if iterations > 2:  # the first steps are the longest, so the neighbours are selected again after them
            fit_planes = create_fitter(ridge.projections, [bandwidth])
            ridge, write_tangents = fit_planes(bandwidth, steps=iterations - 2)
        projections[rows] = ridge.projections
        write_tangents(tangents, rows)

    smoother.run_in_batches(shift_batch, [bandwidth])
    return Denoised(projections, tangents)
