import math

import mlbench
from mlbench import Distances, Score
lazy from mlbench.geometry.local.dimension import MIN_POINTS, estimate_gap_dimension
lazy from mlbench.geometry.local.neighbor_dimension import (
    estimate_correlation_dimension,
    estimate_likelihood_dimension,
    is_undersampled,
)

_SCORES = ("dimension_local_pca", "dimension_likelihood", "dimension_correlation")


@mlbench.metric(
    scores=dict.fromkeys(_SCORES, Score(0, math.inf, None)) | {"dimension_lower_bound": Score(0, 1, None)},
    departures=[
        "Each estimate uses at most 1,000 sampled rows.",
        "dimension_local_pca looks for a gap in the variances over several scales, less curvature and "
        "noise, not for a fixed fraction of the largest.",
    ],
)
def dimension(distances: Distances) -> dict[str, float]:
    """Estimate the intrinsic dimension of the observed points in three ways, independently of the method.

    `dimension_local_pca` counts the local principal components before a fivefold drop in variance, at the
    finest scale that has one. It is robust to noise, and is absent if no scale shows a gap.
    `dimension_likelihood` is 1/mean log(r₁₀/rⱼ) over each point's nine nearest distances rⱼ: MacKay and
    Ghahramani's variant of Levina and Bickel's estimate, which averages the inverses.
    `dimension_correlation` is the slope of log(pairs within r) against log r, from 5 neighbours to 20.
    Those two count noise as dimensions, and boundaries bias them low: by a tenth in a solid cube.
    `dimension_lower_bound` is 1, and otherwise absent, if either exceeds 2 log₁₀ n: both are then only lower
    bounds.

    Cost: neighbour searches for 1,000 sampled rows, once per sample.
    Reference: Fukunaga and Olsen 1971; MacKay and Ghahramani 2005, after Levina and Bickel 2004;
    Grassberger and Procaccia 1983.
    """
    if distances.n < MIN_POINTS or (points := distances.local_points) is None:
        return {}
    estimates = (
        estimate_gap_dimension(points),
        estimate_likelihood_dimension(points),
        estimate_correlation_dimension(points),
    )
    scores = {name: value for name, value in zip(_SCORES, estimates, strict=True) if value is not None}
    if is_undersampled(max(estimates[1:]), len(points)):
        scores["dimension_lower_bound"] = 1.0
    return scores
