"""`--where`, `delete` and `merge`."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa
from store_samples import (
    assert_mirrors,
    create_mlflow_client,
    list_mirrored_runs,
    make_evaluation,
    make_failure,
    make_result,
    read_file_contents,
    start_python,
)

import mlbench
from mlbench.cli import main
from mlbench.store import schema
from mlbench.store.management.filtering import find_matching_trials
from mlbench.store.management.merging import merge_directory
from mlbench.store.mlflow.sync import sync_mlflow
from mlbench.store.store import Store

FORMAT_1_STORE = Path(__file__).parents[1] / "data" / "store-format-1"


def save_results(directory, results):
    with Store(directory, create=True) as store:
        store.save(results)
        for result in results:
            for key in filter(None, (result.sample, result.embedding)):
                store.get_array_path(key).write_text(key)
    return directory


def read_tables(directory):
    with Store(directory) as store, store.database.transaction() as connection:
        return {
            name: connection.execute(sa.select(table)).all() for name, table in schema.metadata.tables.items()
        }


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["seed=0,2"], [0, 2]),
        (["seed=0,2", "noise=1e-1"], [2]),
        (["seed=1.0"], [1]),
        (["embedding.flag=true"], [1]),
        (["embedding.flag=null"], [0]),
        (["embedding.sizes=[1, 2],[3]"], [1, 2]),
        (["embedding.tag=01"], [1]),
    ],
)
def test_where_compares_by_type(store, where, expected):
    extras = [
        {"noise": 0.0},
        {"noise": 0.1, "embedding.flag": True, "embedding.sizes": [1, 2], "embedding.tag": "01"},
        {"noise": 0.1, "embedding.flag": False, "embedding.sizes": [3], "embedding.tag": "1"},
    ]
    store.save([make_result(seed, config={"seed": seed, **extra}) for seed, extra in enumerate(extras)])
    assert [row["config"]["seed"] for row in find_matching_trials(store, "paper", where)] == expected


@pytest.mark.parametrize("command", ["show", "report", "export", "delete"])
@pytest.mark.parametrize(
    ("condition", "message"),
    [("sed=0", "Did you mean seed?"), ("seed=9", "The values of seed: 0"), ("seed!=0", "not KEY=VALUE")],
)
def test_invalid_filter_exits_2(store, capsys, command, condition, message):
    store.save([make_result()])
    assert main([command, "--study=paper", f"--where={condition}", f"--results={store.directory}"]) == 2
    assert message in capsys.readouterr().err


def test_delete_asks_and_keeps_shared_arrays(tmp_path, monkeypatch, capsys):
    results = [make_result(0), make_result(1), make_result(2), make_result(1, study="other")]
    directory = save_results(tmp_path, [*results, make_result(2, code_version="code2")])
    command = ["delete", "--study=paper", "--where=seed=1,2", f"--results={directory}"]
    before = read_file_contents(directory)
    for answer, status in (("n\n", 1), ("", 2)):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert main(command) == status
        assert "2 of 3 trials" in capsys.readouterr().out
        assert read_file_contents(directory) == before
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert main(command) == 0
    assert [(row.study, row.trial) for row in read_tables(directory)["results"]] == [
        ("paper", "trial0"),
        ("other", "trial1"),
    ]
    assert {path.stem for path in directory.glob("embeddings/*")} == {"sample", "embedding-0", "embedding-1"}
    assert main(["delete", "--study=paper", "--yes", f"--results={directory}"]) == 0
    with Store(directory) as store:
        assert store.list_studies() == ["other"]
        assert store.read_results() == results[3:]


def test_delete_updates_the_mirror_and_never_reuses_an_id(store):
    store.save([make_result(0), make_result(1)])
    sync_mlflow(store)
    assert main(["delete", "--study=paper", "--where=seed=1", "-y", f"--results={store.directory}"]) == 0
    mlflow = create_mlflow_client(store.directory)
    (run,) = list_mirrored_runs(mlflow, "paper")
    assert run.info.run_name == "strip pca seed=0 trial0@code1"
    store.save([make_result(2), make_result(1)])
    sync_mlflow(store)
    assert_mirrors(mlflow, store)
    assert [row.id for row in read_tables(store.directory)["results"]] == [1, 3, 4]


def test_merge_reads_format_1_without_modifying_it(tmp_path):
    source = shutil.copytree(FORMAT_1_STORE, tmp_path / "source")
    target = save_results(tmp_path / "target", [make_result()])
    before = read_file_contents(source)
    assert main(["merge", str(source), f"--results={target}"]) == 0
    assert read_file_contents(source) == before
    expected = mlbench.load(source).sort_values(["name", "trial"], ignore_index=True)
    merged = mlbench.load(target).query("name != 'paper'").sort_values(["name", "trial"], ignore_index=True)
    pd.testing.assert_frame_equal(merged[expected.columns], expected, check_dtype=False)
    for path in source.glob("embeddings/*"):
        assert (target / "embeddings" / path.name).read_bytes() == path.read_bytes()
    once = read_file_contents(target)
    assert main(["merge", str(source), f"--results={target}"]) == 0
    assert read_file_contents(target) == once


def merge_both_ways(tmp_path, earlier, later):
    """Yield the frame after merging each directory into a copy of the other, twice."""
    directories = [save_results(tmp_path / "earlier", earlier), save_results(tmp_path / "later", later)]
    for source, original in (directories, directories[::-1]):
        target = shutil.copytree(original, tmp_path / f"into-{original.name}")
        merge_directory(source, target)
        once = read_tables(target)
        merge_directory(source, target)
        assert read_tables(target) == once
        yield (
            mlbench.load(target, include_superseded=True, include_tuning=True).set_index("trial").sort_index()
        )


def test_merge_supersedes_the_code_that_ran_first(tmp_path):
    old, new = (
        {"code_version": name, "dependencies": {"": {"embedding pca": name}}} for name in ("old", "new")
    )
    earlier, later = (
        [make_result(0, **old), make_result(1, **old)],
        [make_result(1, **new), make_result(2, **new)],
    )
    for frame in merge_both_ways(tmp_path, earlier, later):
        assert list(frame.code_version) == ["old", "new", "new"]
        assert list(frame.superseded) == [True, False, False]


def test_merge_prefers_ok_results_and_combines_metrics(tmp_path):
    other_metric = make_result(1, evaluations=(make_evaluation("embedding-1", "chart", error_rate=0.5),))
    for frame in merge_both_ways(tmp_path, [make_result(0), make_result(1)], [make_failure(0), other_metric]):
        assert list(frame.status) == ["ok", "ok"]
        assert list(frame.loc["trial1", ["stress", "error_rate"]]) == [1 / 7, 0.5]


def test_merge_keeps_tuning_trials_and_one_winner(tmp_path):
    first, second = (make_result(k, search="search", tuning={"winner": {"k": k}}) for k in (0, 1))
    earlier = [first, make_result(2, phase="tuning")]
    for frame in merge_both_ways(tmp_path, earlier, [second, replace(second, trial="trial3")]):
        assert frame.phase.to_dict() == {"trial1": "evaluation", "trial2": "tuning", "trial3": "evaluation"}


# Forks once per SQL statement, commit and file operation, and kills the child just before it.
KILL_SCRIPT = """
    import itertools, shutil, signal, sqlalchemy as sa
    from mlbench.store.management.deletion import delete_trials
    from mlbench.store.management.merging import merge_directory
    root, operation = Path(sys.argv[1]), sys.argv[2]

    def run_operation(target):
        if operation == "merge":
            return merge_directory(root / "source", target)
        with Store(target) as store:
            delete_trials(store, "paper", ["trial0", "trial1"])

    for kill_index in itertools.count():
        target = shutil.copytree(root / "target", root / f"killed-{kill_index:03}")
        if not os.fork():
            indices = itertools.count()
            def kill_at_index(*_):
                if next(indices) == kill_index:
                    os.kill(os.getpid(), signal.SIGKILL)
            sa.event.listen(sa.Engine, "commit", kill_at_index)
            sa.event.listen(sa.Engine, "after_cursor_execute",
                lambda _, __, sql, *rest: sql.startswith(("INSERT", "DELETE", "UPDATE")) and kill_at_index())
            sys.addaudithook(lambda event, _: event in ("os.remove", "os.rename") and kill_at_index())
            run_operation(target)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status != -signal.SIGKILL:
            sys.exit(status)
"""


@pytest.mark.parametrize("operation", ["delete", "merge"])
def test_kill_at_every_write_leaves_the_store_as_before_or_after(tmp_path, operation):
    before = read_tables(save_results(tmp_path / "target", [make_result(index) for index in range(3)]))
    save_results(tmp_path / "source", [make_result(2), make_result(3), make_result(4, study="other")])
    assert start_python(KILL_SCRIPT, tmp_path, operation).wait() == 0
    directories = sorted(tmp_path.glob("killed-*"))
    states = [read_tables(directory) for directory in directories]
    assert len(states) > 8 and states[0] == before != states[-1]
    for directory, state in zip(directories, states, strict=True):
        assert state in (before, states[-1])
        for key in {key for row in state["results"] for key in (row.sample, row.embedding)}:
            assert (directory / "embeddings" / f"{key}.npz").read_text() == key
