"""The choice of the score that ranks the methods on one data set, in reports and in tuning."""

from collections.abc import Mapping

from mlbench.core.plugins.contract import Score
from mlbench.core.plugins.kinds import TEST_PREFIX

COLLAPSED = "rep_collapsed"
ESTIMATED = "geodesic_estimated"
FLAGS = (COLLAPSED, ESTIMATED)
# In order of preference for ranking.
HEADLINE_SCORES = ("geodesic_stress", "knn_accuracy", "coordinate_r2", "trustworthiness", "rep_rank")
# These detect defects of a graph or an embedding, so they rank only where no other score can.
_DIAGNOSTIC_SCORES = (
    "rep_rank",
    "rep_residual",
    "overlap_fraction",
    "tear_fraction",
    "short_circuits",
    "geodesic_error",
    "neighbor_recall",
    "components",
)
# Shown side by side: the first depends on a method's convention for scaling its axes, the second does not.
STRESSES = ("geodesic_stress", "affine_geodesic_stress")
GEODESIC_SCORES = tuple(
    prefix + name
    for prefix in ("", TEST_PREFIX)
    for name in (*STRESSES, "local_stress", "geodesic_correlation", "residual_variance")
)


def select_ranking_score(scores: Mapping[str, Score | None], requested: str | None = None) -> str | None:
    """Return the name of the score that ranks a data set, or None if no score can.

    `scores` maps each score that the data set's trials have to its declaration (None if undeclared).
    The result is `requested`, if given and rankable. Otherwise it is the first of `HEADLINE_SCORES`, or
    else any score with a direction; diagnostics such as `rep_rank` come last. Estimated geodesics rank only
    on request: they are shortest paths in a neighbour graph, which Isomap preserves by construction.
    """
    rankable = [
        name
        for name in dict.fromkeys((*HEADLINE_SCORES, *scores))
        if (declaration := scores.get(name)) and declaration.better and name not in FLAGS
    ]
    if requested is not None:
        return requested if requested in rankable else None
    rankable.sort(key=lambda name: name in _DIAGNOSTIC_SCORES)
    excluded = GEODESIC_SCORES if ESTIMATED in scores else ()
    return next((name for name in rankable if name not in excluded), None)
