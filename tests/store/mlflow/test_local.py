import math
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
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

from mlbench import InputError
from mlbench.store.mlflow import schema as mlflow_schema
from mlbench.store.mlflow import sync as mirror_module
from mlbench.store.mlflow.artifacts import attach_thumbnails
from mlbench.store.mlflow.database import MlflowDatabase
from mlbench.store.mlflow.local import LocalMirror
from mlbench.store.mlflow.sync import Mirror, sync_mlflow
from mlbench.store.store import Store


@pytest.fixture
def synced_store(store):
    config = {"manifold.sides": [1, 2.5], "manifold.hole": True, "kernel.bandwidth": "auto", "noise": 1e-7}
    store.save(
        [make_result(0), make_result(1, config=config), make_failure(2), make_failure(3, status="timeout")]
    )
    store.save([make_result(0, study="<b>50%_a&b'</b>"), make_result(0, study="Default")])
    assert sync_mlflow(store) is None
    return store


def execute_sql(directory, statement):
    with closing(sqlite3.connect(directory / "mlflow.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_mlflow_client_reads_the_frame_values(synced_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = (synced_store.directory / "mlflow.db").read_bytes()
    mlflow = create_mlflow_client(synced_store.directory)
    assert_mirrors(mlflow, synced_store)
    experiment = mlflow.get_experiment_by_name("paper").experiment_id
    (run,) = mlflow.search_runs([experiment], "metrics.stress > 0.1 and params.noise = '1e-07'")
    assert [entity.value for entity in mlflow.get_metric_history(run.info.run_id, "stress")] == [1 / 7]
    assert run.info.end_time - run.info.start_time == 3750
    assert (synced_store.directory / "mlflow.db").read_bytes() == before  # MLflow found nothing to set up
    assert [path.name for path in tmp_path.iterdir()] == ["results"]
    assert execute_sql(synced_store.directory, "PRAGMA foreign_key_check") == []


def test_updated_result_keeps_run_id_and_user_note(synced_store):
    mlflow = create_mlflow_client(synced_store.directory)
    retried = list_mirrored_runs(mlflow, "paper")[2].info.run_id
    mlflow.set_tag(retried, "mlflow.note.content", "mine")
    added = (make_evaluation(version="v2", other=0.5), make_evaluation(metric="rep", rank=2.0))
    synced_store.save(
        [make_result(2), make_result(0, evaluations=added), make_result(1, code_version="code2")]
    )
    assert sync_mlflow(synced_store) is None
    assert_mirrors(mlflow, synced_store)
    assert len(list_mirrored_runs(mlflow, "paper")) == 5
    tags = mlflow.get_run(retried).data.tags
    assert tags["mlflow.note.content"] == "mine" and "mlbench.error" not in tags


def test_names_and_values_are_valid_in_mlflow(store):
    names = ["recall@10", "recall_10", "recall[10", "../up", "a//b", "", "x" * 300, "Δ (a=1)"]
    scores = {name: float(index) for index, name in enumerate(names)} | {"far": math.inf}
    store.save([make_result(study=" ", config={"a=b": "v" * 9000}, evaluations=(make_evaluation(**scores),))])
    assert sync_mlflow(store) is None
    mlflow = create_mlflow_client(store.directory)
    (run,) = mlflow.search_runs(["1"])
    assert sorted(run.data.metrics.values()) == [*range(len(names)), sys.float_info.max]
    assert run.data.metrics["recall_10"] == 1
    copy = mlflow.create_run(mlflow.create_experiment(mlflow.get_experiment("1").name + "2")).info.run_id
    for name, value in run.data.metrics.items():
        mlflow.log_metric(copy, name, value)
    mlflow.log_param(copy, "a_b", run.data.params["a_b"])
    assert mlflow.get_run(copy).data.params == run.data.params


@pytest.mark.parametrize("change", ["delete_run", "delete_experiment", "rename_experiment"])
def test_sync_restores_deleted_runs_and_experiments(synced_store, change):
    mlflow = create_mlflow_client(synced_store.directory)
    info = list_mirrored_runs(mlflow, "paper")[0].info
    arguments = {"delete_run": [info.run_id], "rename_experiment": [info.experiment_id, "other"]}
    getattr(mlflow, change)(*arguments.get(change, [info.experiment_id]))
    assert sync_mlflow(synced_store) is None
    assert_mirrors(mlflow, synced_store)


@pytest.mark.parametrize("damage", ["deleted", "emptied", "cut", "header", "middle"])
def test_corrupt_mirror_is_rebuilt(synced_store, damage):
    path = synced_store.directory / "mlflow.db"
    if damage == "deleted":
        path.unlink()
    elif damage in ("emptied", "cut"):
        os.truncate(path, 0 if damage == "emptied" else 50_000)
    else:
        ((page,),) = execute_sql(
            synced_store.directory, "SELECT rootpage FROM sqlite_master WHERE name = 'params'"
        )
        with path.open("r+b") as file:
            file.seek(0 if damage == "header" else (page - 1) * 4096)
            file.write(b"\xff" * 4096)
    assert sync_mlflow(synced_store) is None
    assert_mirrors(create_mlflow_client(synced_store.directory), synced_store)


@pytest.mark.parametrize("statement", ["DROP TABLE params", "ALTER TABLE tags RENAME COLUMN value TO other"])
def test_an_sql_error_does_not_rebuild_the_mirror(synced_store, statement):
    execute_sql(synced_store.directory, "UPDATE runs SET user_id = 'kept'")
    execute_sql(synced_store.directory, statement)
    synced_store.save([make_result(9)])
    assert "no corruption" in sync_mlflow(synced_store)
    assert execute_sql(synced_store.directory, "SELECT DISTINCT user_id FROM runs") == [("kept",)]
    assert not list(synced_store.directory.glob("*.old*"))


def test_a_failed_migration_does_not_rebuild_the_mirror(synced_store, monkeypatch):
    execute_sql(synced_store.directory, "PRAGMA user_version = 2")
    before = (synced_store.directory / "mlflow.db").read_bytes()
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    assert "could not set up" in sync_mlflow(synced_store)
    assert (synced_store.directory / "mlflow.db").read_bytes() == before


def test_sql_error_in_the_store_is_not_reported_as_corruption(store):
    with pytest.raises(InputError, match="no corruption"), store.database.transaction() as connection:
        connection.exec_driver_sql("SELECT missing FROM results")


def test_rebuild_creates_a_distinct_backup(synced_store, capsys):
    backups = {"mlflow.db.old": b"first" * 100, "mlflow.db.old.2": b"second" * 100}
    for name, content in backups.items():
        (synced_store.directory / "mlflow.db").write_bytes(content)
        assert sync_mlflow(synced_store) is None
        assert f"kept as {name}." in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in synced_store.directory.glob("*.old*")} == backups


def test_an_unknown_schema_revision_is_written_by_the_client(
    synced_store, tmp_path, monkeypatch, in_process_client
):
    from mlbench.store.mlflow import internals as mlflow_internals

    monkeypatch.setattr(mlflow_internals, "KNOWN_SCHEMA_REVISIONS", frozenset())
    monkeypatch.delattr(LocalMirror, "_write_runs")
    monkeypatch.delattr(LocalMirror, "_read_mirrored_states")
    synced_store.save([make_result(2), make_result(7, study="new")])
    assert sync_mlflow(synced_store) is None
    mlflow = create_mlflow_client(synced_store.directory)
    assert_mirrors(mlflow, synced_store)
    assert LocalMirror(synced_store).find_unsynced() == []
    (tmp_path / "picture.png").write_bytes(b"picture")
    assert attach_thumbnails(synced_store, {("new", "trial7", "code1"): tmp_path / "picture.png"}) is None
    (run,) = list_mirrored_runs(mlflow, "new")
    assert [entity.path for entity in mlflow.list_artifacts(run.info.run_id)] == ["embedding.png"]


def test_the_installed_schema_revision_is_known(synced_store):
    assert MlflowDatabase(synced_store.directory).has_known_schema()


def test_method_seconds_is_a_tag(synced_store):
    assert (
        float(
            list_mirrored_runs(create_mlflow_client(synced_store.directory), "paper")[2].data.tags[
                "mlbench.method_seconds"
            ]
        )
        == 2.0
    )


def test_tables_are_created_without_a_writable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(mlflow_schema, "migrate", lambda path: path.write_bytes(b"tables"))
    mlflow_schema.create_tables(tmp_path / "mlflow.db")
    assert (tmp_path / "mlflow.db").read_bytes() == b"tables"


def test_a_mirror_deleted_during_a_run_is_rebuilt(synced_store):
    local = LocalMirror(synced_store)
    assert local.find_unsynced() == []
    (synced_store.directory / "mlflow.db").unlink()
    assert len(local.find_unsynced()) == 6


def test_foreign_mlflow_store_is_not_modified(synced_store):
    execute_sql(synced_store.directory, "PRAGMA user_version = 0")
    before = read_file_contents(synced_store.directory)
    assert "did not create" in sync_mlflow(synced_store)
    assert read_file_contents(synced_store.directory) == before


def test_runs_without_results_are_soft_deleted(synced_store):
    synced_store.close()
    synced_store.database.path.unlink()
    with Store(synced_store.directory, create=True) as fresh:
        fresh.save([make_result(0, config={"n": 5}), make_result(2)])
        assert sync_mlflow(fresh) is None
        assert_mirrors(create_mlflow_client(fresh.directory), fresh)


def test_artifacts_move_with_a_copied_directory(synced_store, tmp_path):
    thumbnail_path = tmp_path / "picture.png"
    thumbnail_path.write_bytes(b"picture")
    thumbnail_paths = {
        ("paper", "trial0", "code1"): thumbnail_path,
        ("paper", "unknown", "code1"): thumbnail_path,
    }
    assert attach_thumbnails(synced_store, thumbnail_paths) is None
    (stored,) = synced_store.directory.rglob("*.png")
    written = stored.stat().st_ino, stored.stat().st_mtime_ns
    attach_thumbnails(synced_store, thumbnail_paths)
    assert (stored.stat().st_ino, stored.stat().st_mtime_ns) == written

    with Store(shutil.copytree(synced_store.directory, tmp_path / "a copy")) as copy:
        shutil.rmtree(synced_store.directory)
        assert sync_mlflow(copy) is None
        mlflow = create_mlflow_client(copy.directory)
        run = list_mirrored_runs(mlflow, "paper")[0].info.run_id
        assert Path(mlflow.download_artifacts(run, "embedding.png", str(tmp_path))).read_bytes() == b"picture"
        assert {entity.artifact_location for entity in mlflow.search_experiments()} == {
            (copy.directory / "artifacts").as_uri()
        }


def test_schema_template_is_created_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    mlflow_schema.create_tables(tmp_path / "mlflow.db")
    assert len(list((tmp_path / "cache" / "mlbench").iterdir())) == 1
    assert execute_sql(tmp_path, "SELECT count(*) FROM runs") == [(0,)]
    monkeypatch.delattr(mlflow_schema, "migrate")
    mlflow_schema.create_tables(tmp_path / "again.db")
    assert (tmp_path / "again.db").read_bytes() == (tmp_path / "mlflow.db").read_bytes()


def test_mlflow_upgrade_preserves_runs(synced_store):
    execute_sql(synced_store.directory, "UPDATE runs SET user_id = 'kept'")
    execute_sql(
        synced_store.directory, "PRAGMA user_version = 2"
    )  # as if another release of MLflow had been installed
    assert sync_mlflow(synced_store) is None
    assert execute_sql(synced_store.directory, "SELECT DISTINCT user_id FROM runs") == [("kept",)]
    assert execute_sql(synced_store.directory, "PRAGMA user_version") == [
        (mlflow_schema.get_installed_schema_hash(),)
    ]


def test_mirror_syncs_in_the_background(store, monkeypatch):
    delivered, deliver = threading.Event(), LocalMirror.sync_results
    monkeypatch.setattr(
        LocalMirror, "sync_results", lambda *arguments: (deliver(*arguments), delivered.set())
    )
    monkeypatch.setattr(mirror_module, "SYNC_INTERVAL_SECONDS", 0)
    with Mirror(store) as mirror:
        for index in range(3):
            delivered.clear()
            store.save([make_result(index)])
            mirror.notify()
            assert delivered.wait(60)
            assert len(execute_sql(store.directory, "SELECT * FROM runs")) == index + 1
    assert (mirror.pending, mirror.problem) == (0, None)


def test_an_interrupt_does_not_wait_for_the_backlog(store, monkeypatch):
    started, release = threading.Event(), threading.Event()
    monkeypatch.setattr(LocalMirror, "batch_size", 1)
    monkeypatch.setattr(LocalMirror, "sync_results", lambda *_: (started.set(), release.wait(60)))
    store.save([make_result(index) for index in range(3)])
    with pytest.raises(KeyboardInterrupt), Mirror(store) as mirror:
        assert started.wait(60)
        raise KeyboardInterrupt
    assert mirror.pending == 3
    release.set()
    mirror._thread.join()
    assert mirror.pending == 2


def test_kill_during_a_batch_leaves_no_partial_run(store):
    store.save([make_result(index) for index in range(5)])
    script = """
        from mlbench.store.mlflow import local
        local.LocalMirror.batch_size, write = 2, local._insert_or_replace

        def write_then_exit(connection, target, rows):
            write(connection, target, rows)
            if target.startswith("params") and rows[0][0].startswith("00000003"):
                os._exit(9)

        local._insert_or_replace = write_then_exit
        sync_mlflow(Store(sys.argv[1]))
    """
    assert start_python(script, store.directory).wait() == 9
    assert execute_sql(store.directory, "SELECT status FROM runs") == [("FINISHED",)] * 2
    assert sync_mlflow(store) is None
    assert_mirrors(create_mlflow_client(store.directory), store)


def test_concurrent_processes_sync_without_importing_mlflow(tmp_path):
    script = """
        environment = dict(os.environ)
        print(flush=True)
        sys.stdin.read()
        with Store("results", create=True) as store, Mirror(store) as mirror:
            for number in range(int(sys.argv[1]), 12):
                store.save([make_result(number)])
                mirror.notify()
        assert mirror.problem is None, mirror.problem
        assert environment == os.environ and not {"mlflow", "alembic", "pandas"} & set(sys.modules)
    """
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    environment = os.environ | {"MLFLOW_TRACKING_URI": "sqlite:///users.db"}
    processes = [start_python(script, first, env=environment, **options) for first in range(4)]
    for process in processes:
        process.stdout.readline()
        process.stdout.close()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 4
    assert [path.name for path in tmp_path.iterdir()] == ["results"]
    with Store(tmp_path / "results") as store:
        assert len(store.read_results()) == 12
        assert_mirrors(create_mlflow_client(store.directory), store)
