"""The choice of a data set's ranking score."""

import pytest

from mlbench import Score
from mlbench.core.ranking import select_ranking_score

FILE_SCORES = "geodesic_stress local_stress geodesic_estimated"


@pytest.mark.parametrize(
    ("names", "requested", "expected"),
    [
        ("trustworthiness coordinate_r2 geodesic_stress", None, "geodesic_stress"),
        (f"{FILE_SCORES} trustworthiness coordinate_r2 knn_accuracy", None, "knn_accuracy"),
        (f"{FILE_SCORES} trustworthiness coordinate_r2", None, "coordinate_r2"),
        (f"{FILE_SCORES} rep_rank trustworthiness", None, "trustworthiness"),
        (f"{FILE_SCORES} rnx_auc", None, "rnx_auc"),
        (f"{FILE_SCORES} rep_collapsed", None, None),
        ("rep_rank rep_residual spectrum_error", None, "spectrum_error"),
        ("short_circuits rep_residual rep_rank", None, "rep_rank"),
        (FILE_SCORES, "geodesic_stress", "geodesic_stress"),
        (FILE_SCORES, "knn_accuracy", None),
    ],
)
def test_estimated_geodesics_rank_only_on_request(names, requested, expected):
    assert select_ranking_score(dict.fromkeys(names.split(), Score(0, 1, "lower")), requested) == expected
