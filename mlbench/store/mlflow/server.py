"""The mirror on a tracking server, through MLflow's client."""

import hashlib
import os
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa

from mlbench.errors import InputError
from mlbench.runtime.atomic_write import write_output
from mlbench.store import schema, sqlite
from mlbench.store.mlflow import runs
from mlbench.store.mlflow.client import ClientProcess
from mlbench.store.mlflow.run_writer import (
    StoredRun,
    create_experiment,
    find_runs,
    open_experiment,
    write_run,
)
from mlbench.store.mlflow.schema import OFFLINE_SETTINGS
from mlbench.store.store import Store

CALL_TIMEOUT_SECONDS = 30.0  # for one call with its retries, unless the user sets one of `_RETRY_DEFAULTS`
# MLflow's own defaults would wait 4 minutes for a server that is down, and 20 for one that hangs.
_RETRY_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


def parse_server_address(uri: str) -> str:
    """Return `uri` without a password or trailing slash. Raise `InputError` unless it is HTTP(S)."""
    try:
        parts = urlsplit(uri)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise InputError(
        "tracking_uri must be the address of an MLflow server, such as http://127.0.0.1:5000. "
        "Omit it to mirror to mlflow.db in the results directory."
    )


def create_client(uri: str) -> ClientProcess:
    """Return a client with the user's MLflow settings. A password in `uri` stays out of its messages."""
    address, parts = parse_server_address(uri), urlsplit(uri)
    environment = _RETRY_DEFAULTS | dict(os.environ) | OFFLINE_SETTINGS
    if parts.username:
        environment["MLFLOW_TRACKING_USERNAME"] = unquote(parts.username)
        environment["MLFLOW_TRACKING_PASSWORD"] = unquote(parts.password or "")
    has_retry_settings = any(name in os.environ for name in _RETRY_DEFAULTS)
    return ClientProcess(address, environment, None if has_retry_settings else CALL_TIMEOUT_SECONDS)


def get_owner_id(directory: Path) -> str:
    """Return the id that marks this directory's runs on a server. Hold the tracking lock.

    It includes the directory's inode number, which a rename keeps and a copy does not.
    """
    path = directory / ".tracking-id"
    if not path.exists():
        write_output(path, [uuid.uuid4().hex.encode()])
    return hashlib.sha256(path.read_bytes() + b":%d" % directory.stat().st_ino).hexdigest()[:24]


class ServerMirror:
    batch_size = 5

    def __init__(self, store: Store, uri: str) -> None:
        self._store = store
        self._client = create_client(uri)
        self._experiments: dict[str, str] = {}
        self.notices: list[str] = []
        address, workspace = (
            parse_server_address(uri),
            os.environ.get("MLFLOW_WORKSPACE", "").strip() or "default",
        )
        # Values of `deliveries.server`. The bare address stands for runs with no owner tag (mlbench 0.1).
        self._destination = f"{address} {workspace}"
        self._unowned_destinations = [address] if workspace == "default" else []
        self._destinations = [self._destination, *self._unowned_destinations]

    def close(self) -> None:
        self._client.close()

    def find_unsynced(self) -> list[int]:
        """Return the ids of the results whose current revision was not sent to the server."""
        self._experiments.clear()  # they may have been deleted meanwhile
        self._send_deletions()
        return self._query_undelivered()

    def sync_results(self, results: Sequence[int]) -> None:
        with sqlite.lock_path(self._store.directory / "tracking"):
            owner_id = get_owner_id(self._store.directory)
            # Another run in this directory may have sent some during the wait for the lock.
            batch = runs.read_runs(
                self._store, self._query_undelivered(sqlite.build_in_clause(schema.results.c.id, results))
            )
            for run in batch:
                self._send_run(run, owner_id)
            deliveries = [
                {"server": self._destination, "result": run.result, "revision": run.revision} for run in batch
            ]
            if deliveries:
                with self._store.database.transaction(write=True) as connection:
                    connection.execute(self._build_delivery_deletion([run.result for run in batch]))
                    connection.execute(sa.insert(schema.deliveries), deliveries)

    def _send_deletions(self) -> None:
        """Delete this directory's runs of deleted results. A delivery is kept until its run is deleted."""
        deletion, delivery, result = schema.deletions.c, schema.deliveries.c, schema.results.c
        is_saved_again = sa.exists().where(
            *(result[name] == deletion[name] for name in ("study", "trial", "code_version"))
        )
        query = sa.select(deletion.id, deletion.study, deletion.trial, deletion.code_version).where(
            delivery.result == deletion.id, delivery.server.in_(self._destinations), ~is_saved_again
        )
        with sqlite.lock_path(self._store.directory / "tracking"):
            with self._store.database.transaction() as connection:
                rows = connection.execute(query).all()
            for result_id, study, trial, code_version in rows:
                identity = runs.hash_identity(study, trial, code_version)
                owner_id = get_owner_id(self._store.directory)
                experiment = self._client.call("get_experiment_by_name", name=runs.get_experiment_name(study))
                if experiment is not None and experiment["lifecycle_stage"] == "active":
                    for stored in find_runs(self._client, experiment["experiment_id"], identity):
                        if self._is_owned(stored, owner_id, result_id):
                            self._client.call("delete_run", run_id=stored["run_id"])
                with self._store.database.transaction(write=True) as connection:
                    connection.execute(self._build_delivery_deletion([result_id]))

    def _is_owned(self, stored: StoredRun, owner_id: str, result_id: int, current_stamp: str = "") -> bool:
        if runs.OWNER_TAG in stored["tags"]:
            return bool(stored["tags"][runs.OWNER_TAG] == owner_id)
        # A run with no owner is adopted if it is empty, or holds a state that this directory sent.
        stamp = stored["tags"].get(runs.REVISION_TAG)
        if stamp is None or stamp == current_stamp:
            return True
        delivery = schema.deliveries.c
        query = sa.select(delivery.revision).where(
            delivery.server.in_(self._unowned_destinations), delivery.result == result_id
        )
        with self._store.database.transaction() as connection:
            delivered_revision = connection.scalar(query)
        return delivered_revision is not None and stamp.startswith(f"{delivered_revision}@")

    def _query_undelivered(self, *conditions: sa.ColumnElement[bool]) -> list[int]:
        result, delivery = schema.results.c, schema.deliveries.c
        delivered = sa.exists().where(
            delivery.server.in_(self._destinations),
            delivery.result == result.id,
            delivery.revision == result.revision,
        )
        with self._store.database.transaction() as connection:
            return sorted(connection.scalars(sa.select(result.id).where(~delivered, *conditions)))

    def _build_delivery_deletion(self, results: Sequence[int] | sa.Select[int]) -> sa.Delete:
        delivery = schema.deliveries.c
        return sa.delete(schema.deliveries).where(
            delivery.server.in_(self._destinations), delivery.result.in_(results)
        )

    def _send_run(self, run: runs.Run, owner_id: str) -> None:
        if run.experiment not in self._experiments:
            self._experiments[run.experiment] = open_experiment(
                self._client, run.experiment, self._create_experiment
            )

        def is_owned(stored: StoredRun) -> bool:
            return self._is_owned(stored, owner_id, run.result, run.tags[runs.REVISION_TAG])

        owned_run = replace(run, tags={**run.tags, runs.OWNER_TAG: owner_id})
        write_run(self._client, self._experiments[run.experiment], owned_run, is_owned)

    def _create_experiment(self, name: str) -> None:
        # If the server once had this study, it has lost it, and all of it must be sent again.
        studies = [study for study in self._store.list_studies() if runs.get_experiment_name(study) == name]
        lost_result_ids = sa.select(schema.results.c.id).where(schema.results.c.study.in_(studies))
        with self._store.database.transaction(write=True) as connection:
            connection.execute(self._build_delivery_deletion(lost_result_ids))
        create_experiment(self._client, name)
