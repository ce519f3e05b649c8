import errno
import math
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa
from store_samples import (
    make_evaluation,
    make_failure,
    make_result,
    make_stage,
    read_file_contents,
    start_python,
)

from mlbench import Embedding, InputError
from mlbench.store import migrations, schema, sqlite
from mlbench.store.arrays import write_value
from mlbench.store.export.frame import build_results_frame
from mlbench.store.mlflow.sync import sync_mlflow
from mlbench.store.records import Environment
from mlbench.store.store import Store


def execute_sql(store, statement):
    with closing(sqlite3.connect(store.database.path)) as connection, connection:
        return connection.execute(statement).fetchall()


def set_pragma_on_connect(store, pragma):
    sa.event.listen(store.database._engine, "checkout", lambda connection, *_: connection.execute(pragma))


def test_records_round_trip(store):
    config = {"radius": math.inf, "note": 'NaN "Infinity"', "sides": [1, 2.5], "hole": True, "é": None}
    full = make_result(1, config=config, warnings=("slow",), plugin_files=("/a.py",), input_files={"k": "/b"})
    environment = Environment("digest", {"libraries": {"numpy": "2"}})
    store.save([full, make_failure(2)])
    store.save_environment(environment)
    store.save_environment(environment)
    assert store.read_results() == [full, make_failure(2)]
    assert store.read_results("paper", "trial2") == [make_failure(2)]
    assert store.read_results(trial_prefix="%") == store.read_results("other") == []
    assert store.get_results_by_identity("paper", [("trial1", "code1"), ("trial2", "other")]) == {
        ("trial1", "code1"): full
    }
    assert store.read_environments() == {"digest": environment}
    assert store.read_stages(["sample", "unknown"]) == {"sample": full.stages[0]}
    assert list(store.read_evaluations(record.key for record in full.evaluations).values()) == list(
        full.evaluations
    )
    assert execute_sql(store, "SELECT min(json_valid(config)) FROM results") == [(1,)]


def test_arrays_are_read_by_key(store):
    with store.get_array_path("key").open("wb") as file:
        write_value(file, Embedding(np.eye(3)))
    assert np.array_equal(store.read_array("key").coordinates, np.eye(3))


def test_non_unicode_error_is_escaped(store):
    store.save([make_failure(error="no file \udcff.csv")])
    assert store.read_results()[0].error == "no file \\udcff.csv"


def test_saving_stored_results_is_a_no_op(store):
    store.save([make_result(0, config={"sides": (1, 2)}), make_failure(1)])
    sync_mlflow(store)
    before = read_file_contents(store.directory)
    store.save([make_result(0, config={"sides": (1, 2)}), make_failure(1)])
    store.save(store.read_results())
    sync_mlflow(store)
    assert read_file_contents(store.directory) == before


def test_reverted_code_becomes_the_newest_again(store):
    for version in ("old", "new", "old"):
        store.save([make_result(code_version=version)])
        assert [record.code_version for record in store.read_results()] == [version]
    assert len(store.get_results_by_identity("paper", [("trial0", "old"), ("trial0", "new")])) == 2


def test_batch_may_contain_a_trial_twice(store):
    store.save([make_failure(), make_result(), make_result(code_version="new")])
    assert execute_sql(store, "SELECT status, newest FROM results") == [("ok", 0), ("ok", 1)]


def test_evaluations_accumulate(store):
    first, added, newer = (
        make_evaluation(),
        make_evaluation(metric="rep", rank=2.0),
        make_evaluation(version="v2", stress=0.5),
    )
    for saved_evaluation, current in [(first, (first,)), (added, (first, added)), (newer, (newer, added))]:
        store.save([make_result(evaluations=(saved_evaluation,))])
        assert store.read_results()[0].evaluations == current
    assert store.read_evaluations([first.key]) == {first.key: first}
    assert len(execute_sql(store, "SELECT * FROM history")) == 3


def test_scores_of_another_embedding_are_not_carried_over(store):
    store.save([make_result(evaluations=(make_evaluation(metric="rep", rank=2.0),))])
    store.save([make_result(embedding="of edited data", evaluations=(make_evaluation("of edited data"),))])
    assert list(build_results_frame(store).scores) == ["stress"]


def test_failure_replaces_ok_result_only_for_another_request(store):
    store.save([make_failure(), make_result(), make_failure()])
    assert store.read_results() == [make_result()]
    store.save([make_failure(request="with another metric", embedding="embedding-0")])
    assert [(record.status, record.evaluations) for record in store.read_results()] == [
        ("failed", make_result().evaluations)
    ]


def test_first_stage_record_is_kept(store):
    store.save([make_result()])
    store.save([make_result(study="other", stages=(make_stage("sample", 99.0), make_stage("embedding-0")))])
    assert list(build_results_frame(store).frame.seconds) == [3.75, 3.75]


def test_studies_are_ordered_by_their_last_run(store):
    for study in "abca":
        store.save([make_result(study=study)])
    assert store.list_studies() == ["b", "c", "a"]


def test_lookup_cost_is_independent_of_store_size(store):
    steps = []
    sa.event.listen(
        store.database._engine,
        "checkout",
        lambda connection, *_: connection.set_progress_handler(lambda: steps.append(1), 10),
    )

    def count_query_steps(index):
        steps.clear()
        store.save([make_result(index)])
        store.get_results_by_identity("paper", [(f"trial{index}", "code1")])
        return len(steps)

    store.save([make_result(0)])
    small = count_query_steps(1)
    store.save([make_result(index) for index in range(2, 500)])
    assert count_query_steps(500) < 1.2 * small


def test_threads_share_a_store(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: store.save([make_result(index)]), range(12)))
    assert len(store.read_results()) == 12


@pytest.mark.parametrize("name", ["a b", "50%25", "why?mode=ro", "#1", "é"])
def test_store_opens_and_moves_with_special_characters_in_its_path(tmp_path, name):
    with Store(tmp_path / name, create=True) as store:
        store.save([make_result()])
        assert sync_mlflow(store) is None
    assert os.listdir(tmp_path) == [name]  # noqa: PTH208
    with Store((tmp_path / name).rename(tmp_path / f"{name} moved")) as moved:
        assert moved.read_results() == [make_result()]


def test_opening_a_missing_store_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="no results in"):
        Store(tmp_path / "absent")
    assert not list(tmp_path.iterdir())


def test_uncreatable_directory_error_names_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        Store(tmp_path / "file", create=True)
    with pytest.raises(OSError, match="another results directory"):
        Store(tmp_path / "file" / "results", create=True)


@pytest.mark.parametrize("version", [str(schema.FORMAT + 1), "a1b2"])
def test_newer_format_is_rejected_unmodified(store, version):
    execute_sql(store, f"UPDATE alembic_version SET version_num = '{version}'")
    before = read_file_contents(store.directory)
    with pytest.raises(InputError, match="newer release"):
        Store(store.directory, create=True)
    assert read_file_contents(store.directory) == before


@pytest.mark.parametrize("kind", ["empty", "text", "database"])
def test_foreign_file_is_rejected_unmodified(tmp_path, kind):
    (tmp_path / "mlbench.db").write_text("notes" * 100 if kind == "text" else "")
    if kind == "database":
        with closing(sqlite3.connect(tmp_path / "mlbench.db")) as connection:
            connection.execute("CREATE TABLE results (x)")
    before = read_file_contents(tmp_path)
    with pytest.raises(InputError, match="another results directory"):
        Store(tmp_path, create=True)
    assert read_file_contents(tmp_path) == before


def test_corruption_error_names_the_remedy(store):
    store.save([make_result(index) for index in range(50)])
    store.close()
    os.truncate(store.database.path, store.database.path.stat().st_size // 2)
    with pytest.raises(InputError, match=r"corrupt.*Restore"):
        Store(store.directory).read_results()


def test_a_full_disk_loses_nothing_committed(store):
    store.save([make_result()])
    set_pragma_on_connect(store, "PRAGMA max_page_count = 1")
    with pytest.raises(OSError, match="free space") as raised:
        store.save([make_result(1), replace(make_result(2), traceback="x" * 100_000)])
    assert raised.value.errno == errno.ENOSPC
    assert store.read_results() == [make_result()]


def test_read_only_store_reads_and_rejects_writes(store):
    store.save([make_result()])
    set_pragma_on_connect(store, "PRAGMA query_only = 1")
    assert store.read_results() == [make_result()]
    with pytest.raises(PermissionError, match="copy the directory"):
        store.save([make_result(1)])


def test_lock_timeout_raises(store, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_SECONDS", 0.05)
    with Store(store.directory) as blocked_store, store.database.transaction(write=True):  # noqa: SIM117
        with pytest.raises(OSError, match="locked by another program"):
            blocked_store.save([make_result()])


def test_migrations_match_the_schema(store, tmp_path):
    def read_definitions(connection):
        marker = connection.exec_driver_sql("PRAGMA application_id").all()
        version = connection.exec_driver_sql("SELECT * FROM alembic_version").all()
        # ALTER TABLE lays out the statement's text differently from CREATE TABLE.
        statements = connection.exec_driver_sql("SELECT name, coalesce(sql, '') FROM sqlite_master")
        return marker, version, {name: text.split() for name, text in statements}

    (tmp_path / "migrated.db").touch()
    with closing(sqlite.Database(tmp_path / "migrated.db")) as migrated:
        with migrated.transaction(write=True) as connection:
            migrations.upgrade(connection)
        with migrated.transaction() as old, store.database.transaction() as new:
            assert read_definitions(old) == read_definitions(new)


def test_a_kill_during_creation_leaves_no_store(tmp_path):
    script = """
        from mlbench.store import migrations
        create = migrations.create_tables
        migrations.create_tables = lambda connection: (create(connection), os._exit(9))
        Store(sys.argv[1], create=True)
    """
    assert start_python(script, tmp_path).wait() == 9
    assert not (tmp_path / "mlbench.db").exists()
    with Store(tmp_path, create=True) as store:
        store.save([make_result()])
        assert store.read_results() == [make_result()]
    assert not list(tmp_path.glob("*draft*"))
