from typing import Any

import mlbench
from mlbench import Array, Score
from mlbench_plugins.metrics._neighborhoods import data_neighborhoods as data_neighborhoods
lazy from mlbench.geometry.rep.collapse import compute_local_ranks
lazy from mlbench.geometry.rep.neighborhoods import Neighborhoods
lazy from mlbench.geometry.rep.residuals import compute_dsilva_residuals
lazy from mlbench.geometry.rep.whitening import MAX_COORDINATES


@mlbench.metric(
    scores={
        "rep_rank": Score(0, 1, "higher"),
        "rep_collapsed": Score(0, 1, "lower"),
        "rep_residual": Score(0, 1, "higher"),
    },
    departures=[
        "rep_rank and rep_collapsed are mlbench's own, and come from neither paper.",
        "rep_residual regresses on nearest neighbours of sampled rows, not with a Gaussian kernel on "
        "all rows.",
    ],
)
def rep(
    coordinates: Array, intrinsic_dim: int, data_neighborhoods: dict[str, Any] | None
) -> dict[str, float]:
    """Measure whether the embedding preserves every direction of the manifold, or repeats one instead.

    With r = min(`dim`, intrinsic dimension), `rep_rank` is the larger of two medians over neighbourhoods:
    their thickness σ_r/σ₁ in the whitened embedding, and a measure of how well the embedding separates
    points that the data separates. No invertible linear map changes it. It is 0 for a repeated, constant or
    random coordinate and about 0.75 for a perfect embedding. `rep_collapsed` is 1 where it is below 0.2, or
    0.4/r for r above 2. A folded embedding is not collapsed: `injectivity` measures that.

    `rep_residual` is the smallest fraction of a coordinate that those before it cannot predict: near 0 if one
    is a function of the others. That is harmless when there are more coordinates than dimensions.

    A synthetic manifold is evaluated on its clean geometry. The scores are absent below 32 distinct points.

    Cost: a neighbour graph of 4,096 to 20,000 rows, once per sample; then a search of 512 rows.
    Reference: `rep_rank` is mlbench's own. Goldberg, Zakai, Kushnir and Ritov 2008, for the problem;
    Dsilva, Talmon, Coifman and Kevrekidis 2018, for `rep_residual`.
    """
    if data_neighborhoods is None:
        return {}
    ranks = compute_local_ranks(Neighborhoods(**data_neighborhoods), coordinates, intrinsic_dim)
    scores = {"rep_rank": ranks.median, "rep_collapsed": float(ranks.collapsed)}
    if coordinates.shape[1] > 1:
        scores["rep_residual"] = compute_dsilva_residuals(coordinates[:, :MAX_COORDINATES])[1:].min()
    return scores
