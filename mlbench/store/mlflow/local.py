"""The mirror in mlflow.db.

Runs are written directly to MLflow's tables, one batch per transaction. So each run is atomic, the file
records which results it contains, and MLflow is not imported. A file with an unknown schema revision is
written through MLflow's client instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from mlbench.store import schema, sqlite
from mlbench.store.mlflow import runs
from mlbench.store.mlflow.database import MlflowDatabase, find_experiment
from mlbench.store.mlflow.local_client import LocalClient
from mlbench.store.store import Store

_ROWS_PER_STATEMENT = 1000
_RUN_COLUMNS = (
    "run_uuid, name, status, start_time, end_time, artifact_uri, experiment_id, "
    "lifecycle_stage, source_type, source_name, entry_point_name, source_version, user_id"
)
_MIRRORED_STATES_QUERY = f"""
    SELECT run_uuid, tags.value, experiments.name
    FROM tags JOIN runs USING (run_uuid) JOIN experiments USING (experiment_id)
    WHERE tags.key = '{runs.REVISION_TAG}' AND runs.lifecycle_stage = 'active'
"""
_RUN_ID_FILTER = "run_uuid IN (SELECT value FROM json_each(?))"


def format_run_id(result: int, identity: str) -> str:
    """Return an id that increases with `result`, so that inserts append to MLflow's indexes."""
    return f"{result:08x}{identity}"


def get_artifact_directory(file: MlflowDatabase, run: str) -> Path:
    return file.artifacts / run / "artifacts"


def find_run_ids(
    file: MlflowDatabase, results: Mapping[tuple[str, str, str], int]
) -> dict[tuple[str, str, str], str]:
    """Return the run id of each result, given its id in mlbench.db by study, trial and code version."""
    identities = {key: runs.hash_identity(*key) for key in results}
    with suppress(sqlite.CorruptDatabaseError):  # the rebuilt file will use the computed ids
        if file.is_current() and not file.has_known_schema():
            with closing(LocalClient(file)) as client:
                run_ids = {identity: key for key, (identity, _, _) in client.list_runs().items()}
            return {key: run_ids[identity] for key, identity in identities.items() if identity in run_ids}
    return {key: format_run_id(results[key], identity) for key, identity in identities.items()}


def _get_state(row: Any) -> tuple[str, str]:
    return runs.format_revision_stamp(row.revision, row.saved), runs.get_experiment_name(row.study)


class LocalMirror:
    batch_size = 500

    def __init__(self, store: Store) -> None:
        self._store = store
        self._file = MlflowDatabase(store.directory)
        self._synced_revision = 0  # results up to this revision are known to be mirrored
        self._client = LocalClient(self._file)
        self.notices = self._file.notices

    def close(self) -> None:
        self._client.close()

    def find_unsynced(self) -> list[int]:
        """Return the ids of the results that are missing or outdated in the mirror."""
        if self._file.prepare():
            self._synced_revision = 0
            self._client.close()  # it may have the replaced file open
        with self._rebuild_on_corruption():
            if not self._file.has_known_schema():
                return self._find_outstanding_with_client()
            # The mirror is read first: a run whose result is then not in mlbench.db was deleted from it.
            mirrored_states = {} if self._synced_revision else self._read_mirrored_states()
            rows = self._read_results(self._synced_revision)
            results = {format_run_id(row.id, runs.hash_identity(*row[1:4])): row for row in rows}
            if self._synced_revision:
                mirrored_states = self._read_mirrored_states(list(results))
            elif orphan_ids := mirrored_states.keys() - results.keys():
                self._soft_delete_runs(list(orphan_ids))
        stale = [row for run, row in results.items() if mirrored_states.get(run) != _get_state(row)]
        if stale:
            self._synced_revision = min(row.revision for row in stale) - 1
        else:
            self._synced_revision = max((row.revision for row in rows), default=self._synced_revision)
            self._file.write_integrity_marker()
        return sorted(row.id for row in stale)

    def sync_results(self, results: Sequence[int]) -> None:
        with self._rebuild_on_corruption(), sqlite.lock_path(self._file.path):
            # Read under the lock, or an older state could overwrite what another process has just written.
            batch = runs.read_runs(self._store, results)
            if not self._file.has_known_schema():
                self._client.write_runs(batch)
                return
            with self._file.transaction(write=True) as connection:
                self._write_runs(connection, batch)

    def _find_outstanding_with_client(self) -> list[int]:
        """Match runs to results by their identity tag, since the client chooses the run ids."""
        mirrored_runs = self._client.list_runs()
        rows = {runs.hash_identity(*row[1:4]): row for row in self._read_results(0)}
        for key, (identity, _, _) in mirrored_runs.items():
            if identity not in rows:
                self._client.delete_run(key)
        states = set(mirrored_runs.values())
        return sorted(row.id for identity, row in rows.items() if (identity, *_get_state(row)) not in states)

    def _read_results(self, after_revision: int) -> Sequence[Any]:
        column = schema.results.c
        selected = column.id, column.study, column.trial, column.code_version, column.revision, column.saved
        with self._store.database.transaction() as connection:
            return connection.execute(sa.select(*selected).where(column.revision > after_revision)).all()

    @contextmanager
    def _rebuild_on_corruption(self) -> Iterator[None]:
        """Rebuild a corrupt mlflow.db and re-raise, so that the next attempt finds an empty mirror."""
        try:
            yield
        except sqlite.CorruptDatabaseError as error:
            if error.path == self._file.path:
                self._synced_revision = 0
                self._client.close()
                self._file.rebuild_if_corrupt()
            raise

    def _read_mirrored_states(self, run_ids: list[str] | None = None) -> dict[str, tuple[str, str]]:
        query = (
            (_MIRRORED_STATES_QUERY, ())
            if run_ids is None
            else (f"{_MIRRORED_STATES_QUERY} AND {_RUN_ID_FILTER}", (schema.to_json(run_ids),))
        )
        with self._file.transaction() as connection:
            return {run: (stamp, name) for run, stamp, name in connection.exec_driver_sql(*query).all()}

    def _soft_delete_runs(self, orphan_ids: list[str]) -> None:
        """Mark as deleted, as MLflow's UI does, the runs whose results are not in mlbench.db."""
        with self._file.transaction(write=True) as connection:
            connection.exec_driver_sql(
                "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = 1000 * strftime('%s') "
                f"WHERE {_RUN_ID_FILTER}",
                (schema.to_json(orphan_ids),),
            )

    def _write_runs(self, connection: sa.Connection, batch: Sequence[runs.Run]) -> None:
        experiments = {
            name: self._ensure_experiment(connection, name)
            for name in dict.fromkeys(run.experiment for run in batch)
        }
        by_id = {format_run_id(run.result, run.tags[runs.IDENTITY_TAG]): run for run in batch}
        run_ids_json = (schema.to_json(list(by_id)),)
        for table in ("params", "metrics", "latest_metrics"):
            connection.exec_driver_sql(f"DELETE FROM {table} WHERE {_RUN_ID_FILTER}", run_ids_json)
        connection.exec_driver_sql(
            f"DELETE FROM tags WHERE {_RUN_ID_FILTER} AND instr(key, 'mlbench.') = 1", run_ids_json
        )

        run_rows, parameters, metrics, tags = [], [], [], []
        for key, run in by_id.items():
            artifact_uri = get_artifact_directory(self._file, key).as_uri()
            values = key, run.name, run.status, run.start, run.end, artifact_uri, experiments[run.experiment]
            run_rows.append((*values, "active", "LOCAL", "", "", "", "mlbench"))
            parameters += [(key, *item) for item in run.parameters.items()]
            metrics += [(key, *item, run.end, 0, 0) for item in run.metrics.items()]
            tags += [(key, *item) for item in run.tags.items()]
        _insert_or_replace(connection, f"runs ({_RUN_COLUMNS})", run_rows)
        _insert_or_replace(connection, "params (run_uuid, key, value)", parameters)
        _insert_or_replace(connection, "tags (run_uuid, key, value)", tags)
        for table in ("metrics", "latest_metrics"):
            _insert_or_replace(
                connection, f"{table} (run_uuid, key, value, timestamp, step, is_nan)", metrics
            )

    def _ensure_experiment(self, connection: sa.Connection, name: str) -> int:
        restore_statement = "UPDATE experiments SET lifecycle_stage = 'active' WHERE name = ?"
        connection.exec_driver_sql(restore_statement, (name,))
        experiment_id = find_experiment(connection, name)
        if experiment_id is None:
            experiment_id = self._file.add_experiment(connection, name)
            tags = [(experiment_id, *item) for item in runs.EXPERIMENT_TAGS.items()]
            _insert_or_replace(connection, "experiment_tags (experiment_id, key, value)", tags)
        return experiment_id


def _insert_or_replace(connection: sa.Connection, target: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert many rows per statement, so that this thread does not wait for the GIL after each row."""
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        chunk = rows[start : start + _ROWS_PER_STATEMENT]
        placeholders = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
        values = tuple(value for row in chunk for value in row)
        connection.exec_driver_sql(f"INSERT OR REPLACE INTO {target} VALUES {placeholders}", values)
