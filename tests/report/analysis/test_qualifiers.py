"""A stale, partial or untested result never appears as an unqualified win, in any output format."""

import html
import io
import pickle
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from mlbench.cli import main
from mlbench.report.analysis.comparisons import compare_methods, compute_mean_ranks
from mlbench.report.figures.summary_plots import plot_quality_against_time
from mlbench.report.tables.methods import build_methods_table
from mlbench.report.tables.overview import build_overview_table
from mlbench.report.terminal.summary import print_summary

SCORE_TABLES = ("winners", "overview", "leaderboard-strip-aspect-1", "comparisons", "ranks")


def add_method(
    builder, method, stress, affine_stress=None, *, seeds=range(6), scores=None, config=None, **fields
):
    """Add trials on two data sets, with a small deterministic variation between seeds."""
    for aspect in (1, 2):
        for seed in seeds:
            offset = 1e-3 * np.sin(seed + 100 * stress)
            affine = {"affine_geodesic_stress": (affine_stress or stress) + offset}
            trial_config = {"manifold.aspect": aspect} | (config or {})
            builder.add(
                method, seed, stress + offset, scores=affine | (scores or {}), config=trial_config, **fields
            )


class Outputs:
    def __init__(self, builder, *arguments):
        console = Console(file=io.StringIO(), width=80)
        print_summary(builder.save(), console)
        self.terminal = console.file.getvalue()
        assert main(["report", "--results", str(builder.directory), "--pictured", "0", *arguments]) == 0
        self.directory = builder.directory / "report"
        self.page = html.unescape((self.directory / "index.html").read_text("utf-8"))

    def read_latex(self, table):
        text = (self.directory / f"tables/paper-{table}.tex").read_text()
        return "\n".join(line for line in text.splitlines() if not line.startswith("%"))

    def read_csv(self, table):
        return pd.read_csv(self.directory / f"tables/paper-{table}.csv")


def get_ranks(builder):
    return {setting.label: setting.rank for setting in builder.summarize().boards[0].settings}


def test_ranking_excludes_setting_with_failed_trial(builder):
    add_method(builder, "mine", 0.01, seeds=range(5), config={"embedding.k": 4})
    for aspect in (1, 2):
        builder.add("mine", 5, config={"manifold.aspect": aspect, "embedding.k": 4}, status="refused")
    add_method(builder, "mine", 0.2, config={"embedding.k": 5})
    add_method(builder, "pca", 0.1)
    assert get_ranks(builder) == {"pca": 1, "mine k=5": 2, "mine k=4": None}
    assert [(result.label, result.rank) for result in compute_mean_ranks(builder.summarize())[0]][-1] == (
        "mine k=4",
        3,
    )
    assert "better" not in {result.verdict for result in compare_methods(builder.summarize(), "mine k=4")}
    outputs = Outputs(builder)
    assert set(outputs.read_csv("overview").method) == {"pca", "mine k=5"}
    (row,) = (line for line in outputs.read_latex(SCORE_TABLES[2]).splitlines() if "k=4" in line)
    assert "bf{" not in row
    assert r"\mathrm{f}" in row


def test_ranking_excludes_setting_with_missing_score(builder):
    builder.add("mine", 0, 0.01)
    builder.add("mine", 1, scores={"trustworthiness": 0.5})
    builder.add_seeds("pca", [0.1, 0.1])
    assert get_ranks(builder) == {"pca": 1, "mine": None}


def test_ranks_use_the_shared_seeds(builder):
    builder.add_seeds("mine", [0.2])
    builder.add_seeds("pca", [0.1, 0.9, 0.9])
    assert get_ranks(builder) == {"pca": 1, "mine": 2}


@pytest.mark.parametrize(
    ("options", "label", "column", "count", "footnote"),
    [
        ({"scores": {"rep_collapsed": None}}, "not tested 6/6", "collapse_not_tested", 6, "Not tested for"),
        ({"chosen": {"neighbors.bridges": 2}}, "bridged 6/6", "bridged", 6, "was disconnected"),
        ({"stage_warnings": ["3 components"]}, "warnings 6", "warning_count", 6, "raised warnings"),
        ({"seeds": range(5)}, "seeds differ", "different_seeds", True, "different seeds"),
        ({"version": "v2"}, "metrics differ", "mixed_metric_versions", True, "other code or parameters"),
    ],
)
def test_qualifier_appears_in_every_format(builder, options, label, column, count, footnote):
    add_method(builder, "mine", 0.01, **options)
    add_method(builder, "pca", 0.1)
    outputs = Outputs(builder)
    assert label in outputs.terminal
    assert label in outputs.page
    for table in SCORE_TABLES:
        assert footnote in outputs.read_latex(table), table
        record = outputs.read_csv(table).iloc[0]
        assert record.method.startswith("mine")
        assert record[column] == count or (table == "ranks" and record[column] == 2 * count), table
        assert label.split()[0] in record.qualifiers


@pytest.mark.parametrize(
    ("chosen", "column", "count", "note"),
    [
        ({"manifold.duplicates": 149}, "merged_duplicates", 149, "On strip (duplicates 149): duplicate"),
        ({"intrinsic_dim_status": "lower bound"}, "dimension_underestimated", 2, "On strip: the estimated"),
    ],
)
def test_data_set_qualifier_is_stated_once(builder, chosen, column, count, note):
    for method in ("mine", "pca"):
        builder.add_seeds(method, [0.1, 0.2], chosen=chosen)
        builder.add_seeds(method, [0.1, 0.2], config={"manifold": "torus"})
    outputs = Outputs(builder, "--pictured", "1")
    assert not any(setting.marks for board in builder.summarize().boards for setting in board.settings)
    assert outputs.terminal.count(note) == 1
    assert note in outputs.page
    assert (outputs.directory / "figures/paper-time.tex").read_text().count(note) == 1
    for table in ("winners", "overview", "leaderboard-strip", "comparisons", "ranks"):
        assert outputs.read_latex(table).count(note) == 1, table
        assert outputs.read_csv(table)[column][0] == count, table
    assert note not in outputs.read_latex("leaderboard-torus")


def test_verdict_is_qualified_if_collapse_is_untested(builder):
    add_method(builder, "mine", 0.01, scores={"rep_collapsed": None})
    add_method(builder, "pca", 0.1, scores={"rep_collapsed": None})
    outputs = Outputs(builder)
    assert "clearly ahead" not in outputs.page + outputs.read_latex("winners")
    assert set(outputs.read_csv("comparisons").verdict) == {"ahead, but not tested for collapse"}
    assert outputs.read_csv("ranks").collapsed_on.isna().all()
    assert outputs.read_csv("winners").collapsed.isna().all()
    assert "& not tested &" in outputs.read_latex("ranks")


@pytest.mark.parametrize(
    ("baseline_affine_stress", "verdict"),
    [(0.3, "better"), (0.005, "the two stresses disagree"), (0.01, "ahead in stress, unclear in affine")],
)
def test_verdict_requires_both_stresses(builder, baseline_affine_stress, verdict):
    add_method(builder, "isomap", 0.01)
    add_method(builder, "ltsa", 0.34, baseline_affine_stress)
    outputs = Outputs(builder)
    assert set(outputs.read_csv("comparisons").verdict) == {verdict}
    assert ("clearly ahead" in outputs.read_latex("winners")) == (verdict == "better")
    assert re.search(r"method +ok +stress +affine", outputs.terminal)
    for table in SCORE_TABLES:
        assert "affine" in outputs.read_latex(table)
    overview = outputs.read_csv("overview").set_index("method")
    assert overview.affine_geodesic_stress["ltsa"].tolist() == pytest.approx(
        [baseline_affine_stress] * 2, abs=1e-3
    )


def test_verdict_reports_missing_affine_stress(builder):
    add_method(builder, "isomap", 0.01, scores={"affine_geodesic_stress": None})
    add_method(builder, "ltsa", 0.34)
    study = builder.summarize()
    assert {result.verdict for result in compare_methods(study)} == {"ahead in stress, affine is missing"}
    assert not any(setting.companion_rank for setting in study.boards[0].settings)


def test_overview_does_not_bold_setting_without_baseline(builder):
    builder.add("mine", 0, 0.01, config={"manifold": "torus", "dim": 3})
    builder.add("pca", 0, 0.1)
    table = build_overview_table(builder.summarize())
    assert not any(cell.style == "best" for row in table.rows for cell in row)
    assert "dim=2 on strip; dim=3 on torus." in table.notes


def test_methods_table_merges_rows_across_manifolds(builder):
    for manifold in ("strip", "torus"):
        citations = {
            kind: {"reference": name, "departures": []}
            for kind, name in (("manifold", manifold), ("embedding", "Pearson"))
        }
        builder.add("pca", 0, 0.1, config={"manifold": manifold}, citations=citations)
    table = build_methods_table(builder.summarize(), builder.store.read_results("paper"))
    assert [[cell.text for cell in row] for row in table.rows] == [
        ["pca", "embedding=pca; dim=2", "", "Pearson"]
    ]


def test_time_excludes_scoring(builder):
    add_method(builder, "pca", 0.1, scoring_seconds=7.0)
    outputs = Outputs(builder)
    assert "250 ms" in outputs.terminal
    assert "250 ms" in outputs.read_latex(SCORE_TABLES[2])
    assert outputs.read_csv(SCORE_TABLES[2]).method_seconds.tolist() == [0.25]


def test_time_frontier_excludes_incomplete_settings(builder):
    builder.add("flaky", 0, 0.01)
    builder.add("flaky", 1, status="failed")
    builder.add_seeds("pca", [0.5, 0.5])
    study = pickle.loads(pickle.dumps(builder.summarize()))  # as a figure process receives it
    (axes,) = plot_quality_against_time(study, study.boards).figure.axes
    assert set(axes.lines[-1].get_ydata()) == {0.5}
    assert [text.get_text() for text in axes.texts] == ["1/2,f"]


def test_superseded_trials_are_counted_with_the_command(builder, monkeypatch, capsys):
    for k in (4, 5):
        add_method(builder, "mine", k / 100, config={"embedding.k": k}, chosen={"neighbors.bridges": 1})
    monkeypatch.setattr("mlbench.store.summaries.find_pending", lambda *_: {"paper": [1, 2, 3]})
    outputs = Outputs(builder, "--pictured", "1")
    assert main(["show", "--results", str(builder.directory)]) == 0
    for text in (capsys.readouterr().out, outputs.page):
        assert "3 superseded trials" in text
        assert f"mlbench recompute --study paper --results {builder.directory}" in text
    for name in (*SCORE_TABLES, "methods"):
        assert "3 superseded trials" in outputs.read_latex(name)
        assert set(outputs.read_csv(name).superseded_trials) == {3}
    caption = (outputs.directory / "figures/paper-time.tex").read_text()
    assert "3 superseded trials" in caption
    assert "was disconnected" in caption


def test_methods_table_lists_parameters_choices_and_departures(builder):
    citation = {"reference": "Coifman & Lafon, 2006.", "departures": ["Scaled by λ^-½, 100% of the time."]}
    config = {"embedding.alpha": 1.0, "embedding.a_long_parameter_name": "x_" * 40}
    for seed, bandwidth in enumerate((0.25, 0.5)):
        chosen = {"embedding.bandwidth": bandwidth}
        builder.add(
            "diffusion_maps", seed, 0.1, config=config, chosen=chosen, citations={"embedding": citation}
        )
    builder.add("pca", 0, 0.1)
    outputs = Outputs(builder)
    records = outputs.read_csv("methods").set_index("method")
    assert records.loc["diffusion_maps", "embedding.alpha"] == 1
    assert records.loc["diffusion_maps", "chosen.embedding.bandwidth"] == "0.25 to 0.5"
    assert records.departures.to_dict() == {
        "diffusion_maps": "diffusion_maps: Scaled by λ^-½, 100% of the time.",
        "pca": "pca: not recorded",
    }
    assert "Coifman & Lafon, 2006. Departure: Scaled by" in outputs.page
    assert "Overfull" not in compile_latex(outputs.directory, ["methods"])


def compile_latex(directory, tables):
    """Input `tables` in a default portrait article, and return the output of pdflatex."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")
    inputs = "\n\n".join(rf"\input{{tables/paper-{table}}}" for table in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}"
    (directory / "paper.tex").write_text(preamble + inputs + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("setting_count", [2, 45])
def test_latex_tables_fit_text_width(builder, setting_count):
    for k in range(setting_count):
        config, scores = {"embedding.k": k}, {"trustworthiness": 0.9, "rep_rank": 0.8}
        add_method(
            builder, "laplacian_eigenmaps", 0.1 + k / 100, seeds=range(2), config=config, scores=scores
        )
    builder.add("pca", 0, status="failed", error="ValueError: " + "long message " * 20)
    outputs = Outputs(builder)
    tables = [path.stem.removeprefix("paper-") for path in outputs.directory.glob("tables/paper-*.tex")]
    assert "Overfull" not in compile_latex(outputs.directory, tables)
    assert outputs.read_latex(SCORE_TABLES[2]).count("laplacian") == setting_count
