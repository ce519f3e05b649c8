"""The thread that syncs results to MLflow: one experiment per study, one run per result, write-only."""

import sys
import threading
from contextlib import closing
from typing import Self

from mlbench.errors import InputError
from mlbench.store.layout import get_mlflow_database_path
from mlbench.store.mlflow.local import LocalMirror
from mlbench.store.mlflow.server import ServerMirror
from mlbench.store.sqlite import CorruptDatabaseError
from mlbench.store.store import Store

SYNC_INTERVAL_SECONDS = 2.0  # between rounds, so that the results of many saves share one commit
RETRY_INTERVAL_SECONDS = 15.0


class Mirror:
    """A context manager that syncs in a background thread, and waits for pending results on exit.

    `pending` counts the results known to be unsynced. `problem` is the last round's error message, or
    None: errors are not raised, because mlbench.db has the results. `notices` has one message for each
    rebuild of mlflow.db.
    """

    def __init__(self, store: Store, tracking_uri: str | None = None) -> None:
        self.pending = 0
        self.problem: str | None = None
        self._target = LocalMirror(store) if tracking_uri is None else ServerMirror(store, tracking_uri)
        self.notices: list[str] = self._target.notices
        self._results_saved_event = threading.Event()
        self._exit_event = threading.Event()
        self._cancel_event = threading.Event()
        self._thread = threading.Thread(target=self._run_thread, name="mlbench-mirror", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        interrupted = error_type is not None and not issubclass(error_type, Exception)
        if interrupted:
            self._cancel_event.set()
        self.start_last_round()
        try:
            self._thread.join(0.5 if interrupted else None)
        finally:
            self._cancel_event.set()

    def notify(self) -> None:
        """Signal that results were saved."""
        self._results_saved_event.set()

    def start_last_round(self) -> None:
        """Signal that all results are saved, without waiting for their sync."""
        self._exit_event.set()
        self._results_saved_event.set()

    def _run_thread(self) -> None:
        with closing(self._target):
            self._run_rounds()

    def _run_rounds(self) -> None:
        while not self._cancel_event.is_set():
            self._results_saved_event.clear()
            is_last_round = self._exit_event.is_set()
            self._run_round()
            if is_last_round or (self.problem and self._exit_event.is_set()):
                return
            self._exit_event.wait(RETRY_INTERVAL_SECONDS if self.problem else SYNC_INTERVAL_SECONDS)
            if not self.problem and not self._exit_event.is_set():
                self._results_saved_event.wait()

    def _run_round(self) -> None:
        try:
            try:
                self._sync_pending()
            except CorruptDatabaseError:  # the corrupt file was replaced by an empty one
                self._sync_pending()
            self.problem = None
        except Exception as error:
            cause = error if isinstance(error, OSError | InputError) else repr(error)
            self.problem = (
                f"The MLflow mirror is out of date: {cause} "
                "The results are saved, and the next run syncs them."
            )

    def _sync_pending(self) -> None:
        # The second pass finds results that the server lost. A third would only sync other runs' results.
        for _ in range(2):
            result_ids = self._target.find_unsynced()
            self.pending = len(result_ids)
            for start in range(0, len(result_ids), self._target.batch_size):
                if self._cancel_event.is_set():
                    return
                batch = result_ids[start : start + self._target.batch_size]
                self._target.sync_results(batch)
                self.pending -= len(batch)
            if not result_ids:
                return


def sync_mlflow(store: Store, tracking_uri: str | None = None) -> str | None:
    """Sync all pending results. Return an error message, or None."""
    with Mirror(store, tracking_uri) as mirror:
        pass
    for notice in mirror.notices:
        print(f"mlbench: {notice}", file=sys.stderr)
    return mirror.problem


def refresh_local_mirror(store: Store) -> str | None:
    """Sync mlflow.db if the directory has one. Return an error message, or None."""
    return sync_mlflow(store) if get_mlflow_database_path(store.directory).exists() else None
