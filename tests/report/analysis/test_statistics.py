import numpy as np
import pytest
from scipy import stats

from mlbench.errors import InputError
from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.report.analysis.comparisons import compare_methods, compute_mean_ranks, validate_ours
from mlbench.report.analysis.statistics import adjust_holm, run_paired_test
from mlbench.report.tables.leaderboards import build_leaderboard_tables
from mlbench.report.tables.overview import build_overview_table
from mlbench.report.tables.winners import build_winners_table


def get_verdicts(comparisons):
    return {result.second.label: result.verdict for result in comparisons}


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_intervals_match_scipy(builder, seeds):
    values = np.random.default_rng(seeds).random(seeds)
    builder.add_seeds("a", values.tolist())
    (record,) = build_leaderboard_tables(builder.summarize())[0].records
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert (record["geodesic_stress_low"], record["geodesic_stress_high"]) == pytest.approx(
        expected, rel=1e-10
    )


def test_paired_test_matches_scipy_on_shared_samples(builder):
    rng = np.random.default_rng(0)
    ours = rng.uniform(0.2, 0.6, 9)
    baseline = ours + rng.normal(0.01, 0.005, 9)
    builder.add_seeds("ours", ours[:8].tolist())
    for seed in range(8, 0, -1):
        builder.add("theirs", seed, baseline[seed])
    (comparison,) = compare_methods(builder.summarize(), "ours")
    expected = stats.ttest_rel(ours[1:8], baseline[1:8])
    difference, half_width, p_value, _ = comparison.test
    assert (comparison.pairs, comparison.wins, comparison.verdict) == (
        7,
        (ours < baseline)[1:8].sum(),
        "better",
    )
    assert (p_value, comparison.adjusted_p_value) == pytest.approx((expected.pvalue,) * 2, rel=1e-9)
    assert (difference - half_width, difference + half_width) == pytest.approx(
        expected.confidence_interval(0.95)
    )


def test_adjust_holm_matches_worked_example():
    assert adjust_holm([0.01, 0.04, 0.03, 0.005], 4) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert adjust_holm([0.01, 0.4], 5) == pytest.approx([0.05, 1])


def test_verdict_reports_identical_scores(builder):
    values = np.linspace(0.1, 0.2, 20)
    builder.add_seeds("a", values.tolist())
    builder.add_seeds("b", values.tolist())
    builder.add_seeds("rounded", (values + 1e-14).tolist())
    study = builder.summarize()
    assert set(get_verdicts(compare_methods(study)).values()) == {"identical scores"}
    assert build_winners_table(study, compare_methods(study)).records[0]["lead"] == "ties with b, rounded"


def test_correction_controls_false_positives_of_leader(builder):
    """Without the correction for picking the leader, about a quarter of these studies find a difference."""
    rng = np.random.default_rng(1)
    for study in range(60):
        for method in "abcdef":
            builder.add_seeds(method, rng.normal(0.5, 0.05, 6).tolist(), study=f"s{study}")
    studies = [compare_methods(study) for study in summarize_studies(builder.save())]
    corrected = sum(any(result.verdict == "better" for result in study) for study in studies)
    uncorrected = sum(any(result.test.p_value < 0.05 for result in study) for study in studies)
    assert corrected <= stats.binom.ppf(0.99, 60, 0.05) < uncorrected


def test_too_few_seeds_give_no_verdict(builder):
    builder.add_seeds("a", [0.1, 0.11, 0.12, 0.13])
    builder.add_seeds("b", [0.8, 0.82, 0.81, 0.8])
    assert get_verdicts(compare_methods(builder.summarize())) == {"b": "too few seeds to tell"}


def test_seeds_on_one_file_are_one_sample(builder):
    file = {"config": {"manifold": "file", "manifold.path": "a.csv", "n": None}, "sample": "same"}
    builder.add_seeds("a", np.linspace(0.1, 0.2, 10).tolist(), **file)
    builder.add_seeds("b", np.linspace(0.5, 0.7, 10).tolist(), **file)
    (comparison,) = compare_methods(builder.summarize())
    assert (comparison.pairs, comparison.verdict) == (1, "one sample, so no test")


def test_paired_test_uses_sign_test_for_constant_difference():
    assert run_paired_test(np.full(6, 0.25), 1e-9).p_value == pytest.approx(stats.binomtest(6, 6).pvalue)


def test_verdict_is_qualified_for_collapsed_method(builder):
    noise = np.random.default_rng(0).normal(0, 0.001, (2, 8))
    builder.add_seeds("horseshoe", (0.04 + noise[0]).tolist(), scores={"rep_collapsed": 1})
    builder.add_seeds("intact", (0.39 + noise[1]).tolist(), scores={"rep_collapsed": 0})
    study = builder.summarize()
    assert get_verdicts(compare_methods(study, "horseshoe")) == {"intact": "better score, but collapsed"}
    assert get_verdicts(compare_methods(study)) == {"horseshoe": "worse score, but the other collapsed"}


def test_versions_of_a_metric_are_not_compared(builder):
    builder.add_seeds("a", [0.1] * 6, version="old")
    builder.add_seeds("b", [0.2] * 6, version="new")
    assert list(get_verdicts(compare_methods(builder.summarize())).values()) == [
        "scored by different versions"
    ]


def test_best_of_grid_is_marked_and_corrected(builder):
    noise = np.random.default_rng(0).normal(0, 0.01, (4, 6))
    for k in range(3):
        builder.add_seeds("mine", (0.1 + k / 10 + noise[k]).tolist(), config={"embedding.k": k})
    builder.add_seeds("other", (0.13 + noise[3]).tolist())
    study = builder.summarize()
    (comparison,) = compare_methods(study, "mine")
    assert (comparison.first.label, comparison.candidates) == ("mine k=0", 3)
    assert comparison.adjusted_p_value == pytest.approx(3 * comparison.test.p_value)
    table = build_overview_table(study)
    assert [(row[0].text, row[1].marks) for row in table.rows] == [("mine", "*"), ("other", "")]
    assert "Best of several settings" in table.footnotes["*"]
    with pytest.raises(InputError, match="Did you mean mine"):
        validate_ours([study], "mien")


def test_mean_ranks_match_scipy_with_unranked_last(builder):
    scores = np.array([[0.1, 0.2, 0.2, 0.4], [0.3, 0.1, np.inf, np.inf], [0.5, 0.4, 0.3, 0.2]])
    for aspect, row in enumerate(scores):
        config = {"manifold.aspect": aspect}
        for method, score in zip("abcd", row, strict=True):
            if np.isfinite(score):
                builder.add(method, 0, score, config=config)
        builder.add("true_chart", 0, 0.0, config=config, control=True)
    builder.add("c", 0, 0.0, config={"manifold.aspect": 1}, scores={"rep_collapsed": 1})
    builder.add("d", 0, config={"manifold.aspect": 1}, status="failed")
    builder.add("once", 0, 0.0, config={"manifold.aspect": 1})
    ranks, _, omitted = compute_mean_ranks(builder.summarize())
    expected = dict(zip("abcd", stats.rankdata(scores, axis=1).mean(axis=0), strict=True))
    assert {result.label: result.rank for result in ranks} == pytest.approx(expected)
    assert omitted == ["once"]
