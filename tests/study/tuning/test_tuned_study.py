"""Tuned studies from their arguments to the store and the report."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import start_cli, wait_until, write_plugins

import mlbench
from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.report.analysis.comparisons import compute_mean_ranks
from mlbench.report.analysis.qualifiers import UNEQUAL_TUNING
from mlbench.report.figures.tuning_plots import plot_expected_best
from mlbench.report.tables.tuning_tables import build_search_space_table, build_tuning_gap_table
from mlbench.store.export.manifest import serialize_manifest
from mlbench.store.store import Store
from mlbench.store.summaries import load_study_trials
from mlbench.study.config.run_config import RunOptions
from mlbench.study.dry_run import summarize_dry_run
from mlbench.study.plugin_scope import isolate_plugins
from mlbench.study.prepare import prepare_study
from mlbench.study.progress import Progress
from mlbench.study.recompute import recompute_study
from mlbench.study.reproduce import reproduce_manifest

# The score is |power - OPTIMUM|, plus at most 0.001 that depends on the sample.
PLANTED = """
@mlbench.embedding(search_space={"embedding.power": "interval(0,2)"})
def mine(points, *, power=0.0):
    note("mine")
    time.sleep(float(os.environ.get("DELAY", 0)))
    return points[:, :2] - points[:, :2].mean(axis=0) + power - OPTIMUM

@mlbench.metric(scores={"offset": mlbench.Score(0, 99, "lower")})
def offset(coordinates):
    return {"offset": abs(coordinates.mean()) + coordinates.std() % 0.001}
"""
ARGUMENTS = "manifold=strip embedding=mine n=20 seed=0,1 metrics=[offset] tune.seeds=2"


def write_planted(optimum=1.3):
    return write_plugins("planted.py", PLANTED.replace("OPTIMUM", str(optimum)))


def run_planted(*arguments, **options):
    return mlbench.run(ARGUMENTS, *arguments, plugins=write_planted(), **options)


def summarize_store():
    with Store("results") as store:
        return summarize_studies(load_study_trials(store, None))[0]


def count_stages(executor, kind):
    count = sum(stage.kind == kind for stage in executor.stages)
    executor.stages.clear()
    return count


def test_larger_budget_computes_only_new_candidates_and_replaces_the_winner(executor):
    first = run_planted("tune.budget=2", "seed=0,1,2")
    assert count_stages(executor, "embedding") == 2 * 2 + 3
    with isolate_plugins():
        plan = summarize_dry_run(
            prepare_study([ARGUMENTS, "tune.budget=16"], [Path("planted.py")]), Path("results")
        )
    assert (plan.trials, plan.finished, plan.tuning_trials) == (34, 4, 32)
    second = run_planted("tune.budget=16")
    assert count_stages(executor, "embedding") == 14 * 2 + 2
    (power,) = set(second["embedding.power"])
    assert power != first["embedding.power"][0]
    assert power == pytest.approx(1.3, abs=2 / 16)
    assert list(mlbench.load()["trial"]) == list(second["trial"])
    frame = mlbench.load(include_tuning=True)
    assert frame["phase"].value_counts().to_dict() == {"tuning": 32, "evaluation": 2}
    tuning_powers = frame.loc[frame["phase"] == "tuning", "embedding.power"]
    assert abs(tuning_powers - 1.3).min() == abs(power - 1.3)

    run_planted("tune.budget=2")
    assert count_stages(executor, "embedding") == 0
    assert list(mlbench.load()["trial"]) == list(first["trial"][:2])


def test_recompute_tunes_edited_code_again_and_the_manifest_reproduces(executor):
    run_planted("tune.budget=8", "manifold=strip,swiss_roll")
    mlbench.run(ARGUMENTS, "tune.budget=8", plugins=write_planted(0.4))
    assert summarize_store().superseded_count == 2
    with isolate_plugins():
        assert recompute_study("adhoc", Path("results"), [], RunOptions(), Progress()).statuses == {"ok": 2}
    assert summarize_store().superseded_count == 0
    assert list(mlbench.load()["embedding.power"]) == pytest.approx([0.4] * 4, abs=2 / 8)
    with Store("results") as store:
        Path("manifest.json").write_text(serialize_manifest(store))
    with isolate_plugins():
        comparison = reproduce_manifest(Path("manifest.json"), [], RunOptions(), 0)
    assert (comparison.scores, comparison.mismatches) == (2 * (8 * 2 + 2), [])


@pytest.mark.parametrize("data", ["", "manifold=file", "manifold=file manifold.sample_size=10"])
def test_no_tuning_point_is_an_evaluation_point(executor, data):
    np.save("data.npy", np.random.default_rng(0).random((40, 3)).repeat(2, axis=0))
    run_planted("tune.budget=2 embedding=mine,identity seed=0,1,2", data and f"{data} manifold.path=data.npy")
    frame, points = mlbench.load(include_tuning=True), {"tuning": set(), "evaluation": set()}
    with Store("results") as store:
        for phase, sample in zip(frame["phase"], frame["sample"], strict=True):
            points[phase].update(map(tuple, store.read_array(sample).points))
    assert points["tuning"] and not points["tuning"] & points["evaluation"]
    assert set(frame.loc[frame["control"], "phase"]) == {"evaluation"}
    assert len(summarize_store().boards) == 1
    if data == "manifold=file":
        assert len(points["tuning"]) == len(points["evaluation"]) == 20


def test_report_ranks_methods_although_their_winners_differ_by_data_set(executor):
    arguments = "manifold=strip,helix embedding=isomap,pca n=80 seed=0,1 metrics=[geodesic] tune.seeds=1"
    frame = mlbench.run(arguments, "tune.budget=4")
    assert frame.loc[frame["embedding"] == "isomap", "neighbors.k"].nunique() > 1
    study = summarize_store()
    assert sorted(rank.label for rank in compute_mean_ranks(study)[0]) == ["isomap", "pca"]
    assert [row[2].text for row in build_search_space_table(study).rows if row[0].text] == [
        "5 to 50, integer, log",
        "nothing to tune",
    ]
    means = mlbench.load(include_tuning=True).fillna({"neighbors.k": 0})
    for record in build_tuning_gap_table(study).records:
        rows = means[(means["manifold"] == record["data_set"]) & (means["embedding"] == record["method"])]
        tuning, held_out = (
            rows.loc[rows["phase"] == phase, "geodesic_stress"] for phase in ("tuning", "evaluation")
        )
        assert record["gap"] == pytest.approx(held_out.mean() - tuning.min())
    assert [len(axes.lines) for axes in plot_expected_best(study, study.boards).figure.axes] == [2, 2]
    assert UNEQUAL_TUNING not in study.boards[0].methods[0].qualifier_counts

    mlbench.run(arguments, "tune.budget=5 embedding=isomap")
    assert UNEQUAL_TUNING in summarize_store().boards[0].methods[0].qualifier_counts


def test_killed_study_resumes_to_the_same_choices_and_scores(executor, monkeypatch):
    expected = run_planted("tune.budget=8", results="undisturbed")
    rng, log = random.Random(0), Path("calls.txt")
    monkeypatch.setenv("DELAY", "0.05")
    for _ in range(2):
        log.write_text("")
        call_count = rng.randint(5, 8)
        with start_cli(
            "run", *ARGUMENTS.split(), "tune.budget=8", "jobs=1", "--plugin", "planted.py"
        ) as process:
            wait_until(
                lambda count=call_count: len(log.read_text().split()) >= count or process.poll() is not None
            )
            process.kill()
        assert process.returncode == -9
    monkeypatch.delenv("DELAY")
    columns = ["trial", "embedding.power", "offset"]
    pd.testing.assert_frame_equal(run_planted("tune.budget=8")[columns], expected[columns], check_exact=True)
