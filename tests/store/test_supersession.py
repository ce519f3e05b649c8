"""Trials of outdated code reach no table, and a rerun or `recompute` renews them."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from processes import SPREAD_METRIC_SOURCE, pop_call_log, write_plugins
from store_samples import assert_mirrors, create_mlflow_client, make_evaluation, make_failure, make_result

import mlbench
from mlbench.cli import main
from mlbench.store.export.frame import build_results_frame
from mlbench.store.mlflow.sync import sync_mlflow
from mlbench.study.plugin_scope import isolate_plugins

METHOD = '''
from helper import FACTOR

@mlbench.embedding
def mine(points, *, scale: int = 1):
    """Scale the points.

    Reference: Doe (2020).
    """
    note(f"mine {scale}")
    assert scale * FACTOR != 6
    return points * scale * FACTOR
'''


def build_result(index, version, **changes):
    return make_result(index, code_version=version, dependencies={"": {"embedding mine": version}}, **changes)


def list_trials(store, study="paper"):
    return [result.trial for result in store.read_results(study)]


def run_recompute(*arguments):
    with isolate_plugins():
        return main(["recompute", "--study=paper", "jobs=1", *arguments])


@pytest.mark.parametrize("seed", range(3))
def test_a_trial_is_current_exactly_if_it_ran_its_studys_last_version(store, seed):
    generator, trial_versions, study_versions = random.Random(seed), {}, {}
    for _ in range(20):
        study, index, version = generator.choice("ab"), generator.randrange(4), generator.choice("xyz")
        store.save([build_result(index, version, study=study)])
        trial_versions[study, f"trial{index}"] = study_versions[study] = version
        expected = {key for key, value in trial_versions.items() if value == study_versions[key[0]]}
        assert {(result.study, result.trial) for result in store.read_results()} == expected
    assert sum(build_results_frame(store).superseded_counts.values()) == len(trial_versions) - len(expected)
    assert len(build_results_frame(store, include_superseded=True).frame) == len(trial_versions)


def test_new_code_that_fails_supersedes_old_successes_also_in_the_mirror(store):
    store.save([build_result(0, "old"), build_result(1, "old")])
    sync_mlflow(store)
    store.save([make_failure(0, code_version="new", dependencies={"": {"embedding mine": "new"}})])
    assert list(build_results_frame(store).frame.status) == ["failed"]
    assert sync_mlflow(store) is None
    assert_mirrors(create_mlflow_client(store.directory), store)


def test_scores_of_an_outdated_metric_do_not_survive_a_rerun_without_it(store):
    def save_scores(index, metric, version):
        scores = make_evaluation(f"embedding-{index}", metric, version, **{metric: 1.0})
        store.save([make_result(index, evaluations=[scores], dependencies={metric: {metric: version}})])

    save_scores(0, "edited", "old")
    save_scores(0, "unchanged", "old")
    save_scores(1, "edited", "new")
    assert list_trials(store) == ["trial1"]
    save_scores(0, "added", "old")
    assert list(build_results_frame(store).frame.metrics) == ["added@old unchanged@old", "edited@new"]


def test_an_omitted_ambient_dim_is_not_a_new_parameter(store):
    store.save([build_result(0, "old", config={"n": 9})])
    store.save([build_result(1, "new", config={"n": 9, "ambient_dim": 5})])
    assert build_results_frame(store).superseded_counts == {"paper": 1}


def test_edits_supersede_trials_and_recompute_renews_them(store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points = np.random.default_rng(0).random((30, 2))
    np.save("data.npy", points)
    Path("helper.py").write_text("FACTOR = 2\n")
    plugin_files = [write_plugins("mine.py", METHOD), write_plugins("spread.py", SPREAD_METRIC_SOURCE)]

    def run_study(overrides):
        common = "name=paper manifold=file manifold.path=data.npy metrics=[spread] jobs=1"
        return mlbench.run(common, overrides, plugins=plugin_files)

    frame = run_study("embedding=mine,pca embedding.scale=1,2,3")
    assert list(frame.status) == ["ok", "ok", "failed", "ok"]
    assert {"reference": "Doe (2020).", "departures": []} in [
        result.citations["embedding"] for result in store.read_results()
    ]

    Path("helper.py").write_text("FACTOR = 5\n")
    run_study("embedding=mine embedding.scale=1")
    assert sorted(mlbench.load().embedding) == ["mine", "pca"]
    frame = mlbench.load(include_superseded=True)
    assert sorted(frame["embedding.scale"][frame.superseded]) == [2, 3]
    for trial, is_superseded in zip(frame.trial, frame.superseded, strict=True):
        assert main(["show", trial]) == 0
        assert ("To recompute: mlbench recompute --study paper" in capsys.readouterr().out) == is_superseded
    assert main(["export", "--manifest"]) == 0
    output = capsys.readouterr()
    assert len(json.loads(output.out)["trials"]) == 2
    assert "2 superseded trials" in output.err
    assert main(["export", "--include-superseded", "--format=json"]) == 0
    assert sum(row["superseded"] for row in json.loads(capsys.readouterr().out)) == 2

    Path("mine.py").rename("moved.py")
    assert run_recompute() == 1
    assert "Cannot recompute 2 trials" in capsys.readouterr().err
    pop_call_log()
    assert run_recompute("--plugin=moved.py") == 0
    assert [call for call in pop_call_log() if call != "spread"] == ["mine 2", "mine 3"]

    # The edited data file and metric supersede every trial. `scale` is removed from a renamed plugin file.
    np.save("data.npy", 2 * points)
    write_plugins("spread.py", SPREAD_METRIC_SOURCE.replace("std", "max"))
    plugin_files[0] = write_plugins("second.py", METHOD.replace(", *, scale: int = 1", "") + "scale = 1")
    run_study("embedding=mine")
    assert build_results_frame(store).superseded_counts == {"paper": 1}
    assert run_recompute() == 0
    frame = mlbench.load().set_index("embedding")
    assert sorted(frame.index) == ["mine", "pca"]
    assert frame.spread["mine"] == pytest.approx(10 * points.max())
    assert frame.metrics.nunique() == 1
    assert build_results_frame(store).superseded_counts == {}
