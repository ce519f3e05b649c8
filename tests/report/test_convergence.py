"""Convergence rates, and the labels of a report: expressions, display names, filters and `--ours`."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import linregress

from mlbench.cli import main
from mlbench.report.analysis.comparisons import compute_mean_ranks, is_ours
from mlbench.report.analysis.convergence import find_convergence_panels, fit_power_law
from mlbench.report.figures.sweep_plots import find_sweeps
from mlbench.report.tables.overview import build_overview_table

SIZES = np.array([100, 400, 1600, 6400])


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_slope_interval_covers_a_planted_rate_95_percent_of_the_time(correlation):
    rng, covered = np.random.default_rng(0), []
    for _ in range(2000):
        noise = correlation * rng.normal(size=(6, 1)) + np.sqrt(1 - correlation**2) * rng.normal(size=(6, 4))
        scores = 3 * SIZES**-0.5 * np.exp([0.4, 0.3, 0.2, 0.1] * noise - np.square([0.4, 0.3, 0.2, 0.1]) / 2)
        fit = fit_power_law(SIZES, scores)
        covered.append(abs(fit.slope + 0.5) <= fit.half_width)
    assert 0.93 < np.mean(covered) < 0.97
    assert fit[:2] == pytest.approx(linregress(np.log(SIZES), np.log(scores.mean(axis=0)))[:2])


def test_tied_parameter_is_one_method_even_where_it_equals_a_fixed_value(builder):
    expressions = {}
    for n in SIZES.tolist():
        for seed in range(2):
            for k, tied in ((20, {}), (round(n**0.5), {"neighbors.k": "sqrt(n)"})):
                config = {"n": n, "neighbors": "knn", "neighbors.k": k}
                trial = builder.add("isomap", seed, (1 + seed) / k, config=config)
                expressions.setdefault(("paper", trial), []).append(tied)
    builder.store.save_labels(expressions, None)
    study = builder.summarize()
    expected = {"isomap k=20": 0, "isomap k=sqrt(n)": -0.5}
    assert {rank.label for rank in compute_mean_ranks(study)[0]} == expected.keys()
    sweep = next(sweep for sweep in find_sweeps(study) if sweep.key == "n")
    assert {name: len(line) for name, line in sweep.lines.items()} == dict.fromkeys(expected, 4)
    rates = find_convergence_panels(study)[0].rates
    assert {rate.method: rate.fit.slope for rate in rates} == pytest.approx(expected)


def test_every_table_has_display_names_and_the_filter(builder, capsys):
    for n in SIZES.tolist():
        for method in ("mine", "isomap", "pca"):
            trials = builder.add_seeds(method, [len(method) / n, 2 * len(method) / n], config={"n": n})
    names = {"mine": "=NR_LE <b>& 5%", "strip": "Long strip", "geodesic_stress": "Distortion"}
    builder.store.save_labels({("paper", trials[0]): []}, names)
    builder.save()
    options = ["--where=embedding=mine,isomap", f"--results={builder.directory}"]
    assert main(["show", *options]) == 0
    assert main(["report", "--pictured=0", "--ours=mine", *options]) == 0
    report, note = builder.directory / "report", "Filtered: only trials with embedding=mine,isomap."
    output, page = capsys.readouterr().out, (report / "index.html").read_text()
    assert all(text in output for text in (*names.values(), note)) and "pca" not in output
    assert note in page and "=NR_LE &lt;b&gt;&amp; 5%" in page
    for path in report.glob("tables/*.csv"):
        assert set(pd.read_csv(path)["filter"]) == {"embedding=mine,isomap"}
        latex = path.with_suffix(".tex").read_text()
        assert note in latex and r"\& 5\%" in latex and "pca" not in latex
    rates = pd.read_csv(report / "tables/paper-convergence.csv")
    assert list(rates.slope) == pytest.approx([-1] * 4)
    assert set(rates.method) == {"'=NR_LE <b>& 5%", "isomap"} and set(rates.data_set) == {"Long strip"}


def test_wide_overview_stacks_the_stresses_and_labels_every_size(builder):
    for manifold, n in [*(("strip", n) for n in (100, 200, 300, 400)), ("torus", 100)]:
        config = {"manifold": manifold, "n": n}
        builder.add_seeds("ltsa", [0.3, 0.3], scores={"affine_geodesic_stress": 3e-12}, config=config)
    table = build_overview_table(builder.summarize())
    assert [column.title for column in table.columns[-2:]] == ["strip n=400", "torus n=100"]
    assert [[cell.text for cell in row] for row in table.rows] == [
        ["ltsa", "stress", *["0.300"] * 5],
        ["ltsa", "affine", *["0.000"] * 5],
    ]
    assert table.records[0]["affine_geodesic_stress"] == 3e-12


def test_methods_with_one_display_name_stay_separate(builder):
    trials = [builder.add(method, 0, 0.1) for method in ("mine", "isomap")]
    builder.store.save_labels({("paper", trials[0]): []}, {"mine": "isomap"})
    assert builder.summarize().families == ["isomap", "isomap [mine]"]


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ("embedding.power=1", ["mine power=1"]),
        ("embedding=mine power=0,2", ["mine power=0", "mine power=2"]),
        ("mine embedding.power=2.0", ["mine power=2"]),
        ("embedding=isomap,embedding.power=1", []),
    ],
)
def test_ours_takes_conditions(builder, ours, expected):
    builder.add("isomap", 0, 0.1)
    for power in range(3):
        builder.add("mine", 0, 0.2, config={"embedding.power": power})
    (board,) = builder.summarize().boards
    assert sorted(setting.label for setting in board.settings if is_ours(setting, ours)) == expected


def test_run_shows_the_whole_study_with_its_stored_labels(tmp_path, capsys):
    expression = "neighbors.k=\"${eval:'${n} // 5'}\""
    command = ["run", "name=paper", "manifold=strip", "n=50,60", "metrics=[geodesic]", "jobs=1", expression]
    command.append(f"--results={tmp_path}")
    assert main([*command, "seed=0", "display_names={isomap:Geodesic MDS}"]) == 0
    capsys.readouterr()
    assert main([*command, "seed=1"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if "Geodesic MDS" in line and "2/2" in line]
    assert len(rows) == 2 and "k=" not in "".join(rows)
