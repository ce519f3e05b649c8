from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, Auto, Denoised, Positive, Range
from mlbench_plugins.denoisers._departures import WIDE_DATA_DEPARTURE
lazy from mlbench.geometry.local.smoothing import FitterFactory, PlaneFitter, Smoother


@mlbench.denoise(
    search_space={
        "denoise.bandwidth_factor": "tag(log,interval(0.5,2))",
        "denoise.tolerance": "tag(log,interval(0.5,4))",
    },
    departures=[
        "Planes are fitted with Gaussian weights about each point, not on a tree of cells; combining "
        "them with Lepski's rule is mlbench's own.",
        WIDE_DATA_DEPARTURE,
    ],
)
def multiscale_pca(
    points: Array,
    intrinsic_dim: int,
    *,
    bandwidth: Positive | Auto = "auto",
    bandwidth_factor: Positive = 1.0,
    scales: Annotated[int, Range(at_least=1, at_most=32)] = 5,
    tolerance: Positive = 1.0,
) -> Denoised:
    """Project each point on a local PCA plane, at the widest of several scales that fits it.

    The kernel starts at `bandwidth` and widens by √2, for `scales` scales. A point uses a wider plane if its
    projection on that plane agrees with all its finer projections, each within `tolerance` standard errors
    (Lepski's rule). So flat regions are averaged widely, and regions of high curvature are preserved. `auto`
    starts one scale below the bandwidth of `local_pca`.

    `bandwidth_factor` multiplies an automatic bandwidth, so that it can be tuned in any units.

    Cost: O(scales n log n), with a few hundred neighbours per point at most.
    Reference: Chen, Little and Maggioni 2013, for multiscale planes; Lepski 1991, for the choice of scale.
    """
    smoother = Smoother(points, intrinsic_dim)
    if bandwidth == "auto":
        bandwidth = bandwidth_factor * smoother.select_bandwidth() / 2**0.5
    bandwidths = [bandwidth * 2 ** (level / 2) for level in range(scales)]
    projections, tangents = np.empty(points.shape), np.empty((*points.shape, intrinsic_dim))
    levels = np.zeros(len(points))
    # With cells, each batch is too small to estimate the noise.
    sampled_variance = (
        _estimate_residual_variance(smoother, points, bandwidth) if smoother.uses_cells else None
    )

    def widen_batch(rows: Array, create_fitter: FitterFactory) -> None:
        fit_planes = _create_centered_fitter(create_fitter, points[rows], bandwidths)
        planes, write_tangents = fit_planes(bandwidth, residuals=sampled_variance is None)
        variance = np.median(planes.residual_variances) if sampled_variance is None else sampled_variance
        max_variance = tolerance**2 * variance
        # The queries at `indices` accepted every level so far; `write_tangents` covers `fitted_rows`.
        indices, fitted_rows, levels[rows] = np.arange(len(rows)), rows, 0
        finer_fits = [(planes.projections, max_variance / planes.effective_sizes)]
        for level in range(1, scales + 1):
            is_consistent, write_finer_tangents = np.full(len(indices), level < scales), write_tangents
            if level < scales:
                planes, write_tangents = fit_planes(bandwidths[level], indices)
                for finer_projections, squared_tolerances in finer_fits:
                    differences = planes.projections - finer_projections
                    is_consistent &= np.vecdot(differences, differences) < squared_tolerances
            levels[rows[indices[is_consistent]]] = level
            projections[rows[indices[~is_consistent]]] = finer_fits[-1][0][~is_consistent]
            write_finer_tangents(tangents, np.where(levels[fitted_rows] == level - 1, fitted_rows, -1))
            if not is_consistent.any():
                break
            finer_fits.append((planes.projections, max_variance / planes.effective_sizes))
            fitted_rows, indices = rows[indices], indices[is_consistent]
            if not is_consistent.all():
                finer_fits = [(fit[is_consistent], limits[is_consistent]) for fit, limits in finer_fits]

    smoother.run_in_batches(widen_batch, bandwidths)
    mlbench.record(bandwidth=bandwidth, median_bandwidth=bandwidth * 2 ** (np.median(levels) / 2))
    return Denoised(projections, tangents)


def _create_centered_fitter(
    create_fitter: FitterFactory, queries: Array, bandwidths: list[float]
) -> PlaneFitter:
    """Return the fitter around the projections of `queries` at the first of `bandwidths`."""
    # A kernel centred on a noisy point is biased toward it, more at fine scales than at coarse ones.
    centers = create_fitter(queries, bandwidths[:1])(bandwidths[0], tangents=False)[0].projections
    return create_fitter(centers, bandwidths)


def _estimate_residual_variance(smoother: Smoother, points: Array, bandwidth: float) -> float:
    """Estimate the median residual variance of the planes at `bandwidth`, from a sample of the cells."""
    variances = np.full(len(points), np.nan)

    def measure_batch(rows: Array, create_fitter: FitterFactory) -> None:
        fit_planes = _create_centered_fitter(create_fitter, points[rows], [bandwidth])
        variances[rows] = fit_planes(bandwidth, projections=False, residuals=True)[0].residual_variances

    smoother.run_in_batches(measure_batch, [bandwidth], sample=True)
    return float(np.nanmedian(variances))
