import numpy as np
import pytest

from mlbench.errors import InputError
from mlbench.report.analysis.issues import describe_caveats, group_failures
from mlbench.report.formatting import format_score


def get_ranks(board):
    return [(setting.label, setting.rank) for setting in board.settings]


def test_mean_covers_only_ok_trials(builder):
    builder.add_seeds("isomap", [0.1, 0.2, 0.6])
    builder.add("isomap", 3, status="failed", error="boom")
    builder.add("isomap", 4, 0.9, status="timeout", error="a later metric hung")
    (setting,) = builder.summarize().boards[0].settings
    assert (setting.ok_count, setting.trial_count) == (3, 5)
    assert setting.estimates["geodesic_stress"] == pytest.approx((0.3, np.std([0.1, 0.2, 0.6], ddof=1), 3))


def test_equal_scores_have_an_exact_mean_and_one_score_has_no_deviation(builder):
    builder.add_seeds("isomap", [0.1, 0.1, 0.1])
    builder.add_seeds("pca", [0.7])
    equal, single = (
        setting.estimates["geodesic_stress"] for setting in builder.summarize().boards[0].settings
    )
    assert equal == (0.1, 0.0, 3)
    assert single == pytest.approx((0.7, np.nan, 1), nan_ok=True)


def test_settings_are_labeled_by_varying_keys(builder):
    for k in (12, 8):
        builder.add_seeds(
            "isomap", [k / 100] * 2, config={"neighbors": "knn", "neighbors.k": k, "neighbors.x": 1}
        )
    builder.add_seeds("pca", [0.5, 0.5])
    builder.add("pca", 0, 0.4, config={"ambient_dim": 50})
    unlifted, lifted = builder.summarize().boards
    assert get_ranks(unlifted) == [("isomap k=8", 1), ("isomap k=12", 2), ("pca", 3)]
    assert {unlifted.label, lifted.label} == {"strip", "strip ambient_dim=50"}


def test_nearly_equal_values_have_distinct_labels(builder):
    for noise in (0.3, 0.1 + 0.2):
        builder.add("pca", 0, 0.1, config={"noise": noise})
    assert [board.label for board in builder.summarize().boards] == [
        "strip noise=0.3",
        "strip noise=0.30000000000000004",
    ]


def test_equal_int_and_float_and_list_values_are_distinct_settings(builder):
    for index, value in enumerate((1, 1.0, [1, 2], [2, 1])):
        builder.add("mine", 0, index / 10, config={"embedding.features": value})
    assert len({setting.label for setting in builder.summarize().boards[0].settings}) == 4


def test_code_versions_are_never_pooled(builder):
    builder.add("mine", 0, 0.1, code_version="old")
    builder.add("mine", 1, 0.3, code_version="new")
    assert get_ranks(builder.summarize().boards[0]) == [("mine [code old]", 1), ("mine [code new]", 2)]


def test_versions_of_a_metric_are_never_pooled(builder):
    builder.add("mine", 0, 0.1, version="aaaa")
    builder.add("mine", 1, 0.3, version="bbbb")
    builder.add("mine", 2, 0.5, version="bbbb")
    builder.add("mine", 3, status="failed", error="boom")
    study = builder.summarize()
    rows = [(setting.label, setting.ok_count, setting.trial_count) for setting in study.boards[0].settings]
    assert rows == [("mine [made@aaaa]", 1, 1), ("mine [made@bbbb]", 2, 3)]
    assert "never pooled" in describe_caveats(study)[-1]


def test_edited_file_is_separate_data_set(builder):
    file = {"manifold": "file", "manifold.path": "in/a.csv", "n": None}
    builder.add("tsne", 0, 0.1, config=file, sample="before")
    builder.add("tsne", 1, 0.3, config=file, sample="after")
    builder.add("pca", None, 0.2, config=file, sample="after")
    boards = {board.label: get_ranks(board) for board in builder.summarize().boards}
    assert boards == {"a.csv [data before]": [("tsne", 1)], "a.csv [data after]": [("pca", 1), ("tsne", 2)]}


def test_collapses_and_controls_are_never_ranked(builder):
    builder.add("true_chart", 0, 0.0, control=True)
    builder.add("horseshoe", 0, 0.01, scores={"rep_collapsed": 0})
    builder.add("horseshoe", 1, 0.01, scores={"rep_collapsed": 1})
    builder.add("intact", 0, 0.39, scores={"rep_collapsed": 0})
    (board,) = builder.summarize().boards
    assert get_ranks(board) == [("intact", 1), ("horseshoe", None), ("true_chart", None)]
    assert [setting.marks for setting in board.settings] == [[], ["collapsed 1/2"], ["control"]]


def test_caveats_report_untested_collapse(builder):
    builder.add("a", 0, 0.1, config={"manifold": "judged"}, scores={"rep_collapsed": 0})
    builder.add("a", 0, 0.1, config={"manifold": "sparse"}, scores={"rep_collapsed": None})
    (note,) = describe_caveats(builder.summarize())
    assert note.startswith("On sparse collapse was not tested")


def test_estimated_dimension_does_not_split_data_set(builder):
    builder.add("ltsa", 0, 0.1, chosen={"intrinsic_dim": 2})
    builder.add("pca", 0, 0.2)
    assert [get_ranks(board) for board in builder.summarize().boards] == [[("ltsa", 1), ("pca", 2)]]


def test_ranking_ties_scores_within_tolerance(builder):
    for name, stress in {"a": 1e-16, "b": 3e-15, "c": 1e-6}.items():
        builder.add(name, 0, stress)
    assert get_ranks(builder.summarize().boards[0]) == [("a", 1), ("b", 1), ("c", 3)]


def test_ranking_follows_the_direction_of_the_chosen_score(builder):
    builder.add("a", 0, 0.1, scores={"trustworthiness": 0.8, "mine": 1})
    builder.add("b", 0, 0.2, scores={"trustworthiness": 0.9})
    assert get_ranks(builder.summarize("trustworthiness").boards[0]) == [("b", 1), ("a", 2)]
    with pytest.raises(InputError, match="Did you mean trustworthiness"):
        builder.summarize("trustworthy")
    with pytest.raises(InputError, match="no score mine to rank by"):
        builder.summarize("mine")


def test_group_failures_ignores_numbers_in_causes(builder):
    first = builder.add("a", 0, status="refused", error="2 components of 150, 150 points")
    builder.add("b", 0, status="refused", error="3 components of 100, 199, 1 points")
    builder.add("b", 1, status="failed", error="ZeroDivisionError")
    refused_issue, failure = group_failures(builder.summarize())
    assert (refused_issue.kind, refused_issue.trials, refused_issue.location) == (
        "refused",
        2,
        "a, b on strip",
    )
    assert first.startswith(refused_issue.trial)
    assert (failure.kind, failure.trials) == ("failed", 1)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0.000"),
        (0.5, "0.500"),
        (0.00234, "0.0023"),
        (3e-15, "3.0e-15"),
        (-0.25, "-0.250"),
        (1234.5, "1234"),
    ],
)
def test_format_score_keeps_small_values_nonzero(value, text):
    assert format_score(value) == text
