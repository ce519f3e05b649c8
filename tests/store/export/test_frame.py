import io
import json
import math
import os
from dataclasses import replace

import pandas as pd
import pytest
from store_samples import make_evaluation, make_failure, make_result, make_stage

from mlbench import Score
from mlbench.cli import main
from mlbench.store.export.formats import to_csv
from mlbench.store.export.frame import build_results_frame


@pytest.fixture
def mixed_type_store(store):
    first = {"seed": 0, "neighbors.k": 10, "kernel.bandwidth": "auto", "noise": 0, "manifold": "box"}
    first |= {"manifold.hole": True, "manifold.sides": [1, 2.5], "intrinsic_dim": None}
    second = {"manifold": "strip", "seed": 2**70, "kernel.bandwidth": 0.3, "noise": 0.5, "intrinsic_dim": 2}
    choices = make_stage("kernel", **{"kernel.bandwidth": 0.7, "intrinsic_dim": 3})
    store.save(
        [make_result(1, config=first, stages=(choices,)), make_failure(2, study="=1+1", config=second)]
    )
    return store


def test_columns_are_ordered_and_typed(mixed_type_store):
    results_frame = build_results_frame(mixed_type_store)
    frame = results_frame.frame
    fixed = "trial name phase status error seconds method_seconds code_version control sample embedding_key"
    fixed += " metrics warning_count warnings"
    keys = "manifold manifold.hole manifold.sides noise neighbors.k kernel.bandwidth intrinsic_dim seed"
    assert results_frame.keys == keys.split()
    assert " ".join(frame) == f"{fixed} {keys} chosen.kernel.bandwidth chosen.intrinsic_dim stress"
    assert results_frame.scores == {"stress": Score(0, math.inf, "lower")}
    types = {"neighbors.k": "Int64", "manifold.hole": "boolean", "noise": "float64", "control": "bool"}
    assert {name: str(frame[name].dtype) for name in types} == types
    assert list(frame["kernel.bandwidth"]) == ["auto", 0.3]
    assert list(frame.intrinsic_dim) == [3, 2]
    assert list(frame.seed) == [0, 2**70]
    assert list(frame.metrics) == ["geodesic@v1", ""]
    assert frame["manifold.sides"][0] == "[1,2.5]"
    assert frame.loc[1, ["neighbors.k", "manifold.hole", "manifold.sides", "stress"]].isna().all()


def test_rows_are_selected_by_study_and_trial(mixed_type_store):
    assert list(build_results_frame(mixed_type_store, "=1+1").frame.trial) == ["trial2"]
    assert list(
        build_results_frame(mixed_type_store, trials=["trial2", "unknown", "trial1"]).frame.trial
    ) == [
        "trial2",
        "trial1",
    ]
    empty_frame = build_results_frame(mixed_type_store, trials=[]).frame
    assert empty_frame.empty and "status" in empty_frame


def test_seconds_count_a_shared_stage_once(store):
    store.save(
        [make_result(evaluations=(make_evaluation(), make_evaluation(metric="chart", error_rate=0.1)))]
    )
    assert build_results_frame(store).frame.seconds[0] == 2 + 1 + 0.5 + 2 * 0.25


def test_method_seconds_exclude_sampling_and_scoring(store):
    seconds_by_kind = {"manifold": 64.0, "dimension": 1.0, "shared": 2.0, "neighbors": 4.0, "embedding": 8.0}
    stages = [replace(make_stage(kind, seconds), kind=kind) for kind, seconds in seconds_by_kind.items()]
    store.save([make_result(stages=stages), make_failure(1, stages=stages[:2])])
    frame = build_results_frame(store).frame
    assert (frame.method_seconds[0], frame.seconds[0]) == (15, 79.75)
    assert math.isnan(frame.method_seconds[1])


def test_warnings_cover_the_method_the_metrics_and_a_failed_stage(store):
    scored = make_evaluation()
    scored = replace(
        scored, stages=[replace(scored.stages[-1], kind="metric", plugin="m", warnings=["ties"])]
    )
    warned = make_result(
        stages=[replace(make_stage("solve"), warnings=["3 components"])], evaluations=[scored]
    )
    store.save([warned, make_failure(1, warnings=["overflow"]), make_result(2)])
    frame = build_results_frame(store).frame
    assert list(frame.warning_count) == [2, 1, 0]
    assert list(frame.warnings) == ["embedding pca: 3 components\nmetric m: ties", "overflow", ""]


def test_an_integer_and_an_equal_float_stay_distinct(store):
    store.save([make_result(index, config={"embedding.size": size}) for index, size in enumerate([1, 1.0])])
    assert list(build_results_frame(store).frame["embedding.size"]) == ["1", "1.0"]


def test_score_name_collisions_are_prefixed(store):
    custom_evaluation = make_evaluation(metric="mine", stress=0.75, seed=0.5, seconds=9.0)
    store.save([make_result(evaluations=(make_evaluation(), custom_evaluation))])
    results_frame = build_results_frame(store)
    scores = {"geodesic.stress": 0.25, "mine.stress": 0.75, "score.seconds": 9.0, "score.seed": 0.5}
    assert results_frame.frame.loc[0, list(results_frame.scores)].to_dict() == scores
    assert results_frame.frame.seed[0] == 0
    assert results_frame.scores["score.seed"] is None


def run_export(store, *arguments):
    return main(["export", "--results", str(store.directory), *map(str, arguments)])


def test_csv_keeps_precision_and_escapes_formulas(mixed_type_store, capsys):
    assert run_export(mixed_type_store) == 0
    exported = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str)
    assert list(exported.name) == ["paper", "'=1+1"]
    assert float(exported.stress[0]) == 1 / 7
    frame = pd.DataFrame({"@a": [-1, "-x", " =1", "a\r=1"], "b": [-1.5, 0, 1, 2]})
    assert to_csv(frame) == "'@a,b\n-1,-1.5\n'-x,0.0\n' =1,1.0\n\"a\n=1\",2.0\n"


def test_json_keeps_types(mixed_type_store, tmp_path):
    assert run_export(mixed_type_store, "--output", tmp_path / "new" / "out.JSON") == 0
    first, second = json.loads((tmp_path / "new" / "out.JSON").read_text(), parse_constant=pytest.fail)
    assert (first["stress"], first["neighbors.k"], first["manifold.hole"]) == (1 / 7, 10, True)
    assert (second["stress"], second["neighbors.k"], second["name"]) == (None, None, "=1+1")


def test_parquet_converts_only_mixed_columns_to_strings(mixed_type_store, tmp_path):
    assert run_export(mixed_type_store, "--output", tmp_path / "out.parquet") == 0
    exported, mixed = pd.read_parquet(tmp_path / "out.parquet"), ["kernel.bandwidth", "seed"]
    assert list(exported["kernel.bandwidth"]) == ["auto", "0.3"]
    pd.testing.assert_frame_equal(
        exported.drop(columns=mixed), build_results_frame(mixed_type_store).frame.drop(columns=mixed)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--study papr", "Did you mean paper?"),
        ("--output out.xlsx", "Unknown format xlsx"),
        ("--manifest --format csv", "manifest is JSON"),
        ("--format csv --output results/mlbench.db", "part of the store"),
        ("--output results", "Is a directory"),
    ],
)
def test_invalid_export_exits_2(mixed_type_store, capsys, monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert run_export(mixed_type_store, *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


def test_export_writes_to_a_pipe_in_place(mixed_type_store, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert run_export(mixed_type_store, "--study", "paper", "--output", tmp_path / "pipe") == 0
        assert len(reader.read().splitlines()) == 2
    assert (tmp_path / "pipe").is_fifo()
