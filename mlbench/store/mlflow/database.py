"""Creation of mlflow.db, and its upgrade, rebuild after corruption and repair after a move."""

import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from mlbench.errors import InputError
from mlbench.store import layout, sqlite
from mlbench.store.mlflow import schema as mlflow_schema
from mlbench.store.mlflow.internals import has_known_schema

_ADD_EXPERIMENT = """
    INSERT INTO experiments
        (experiment_id, name, artifact_location, lifecycle_stage, creation_time, last_update_time)
    VALUES (:number, :name, :location, 'active', :now, :now)
"""


def find_experiment(connection: sa.Connection, name: str) -> int | None:
    return connection.exec_driver_sql(
        "SELECT experiment_id FROM experiments WHERE name = ?", (name,)
    ).scalar()


class MlflowDatabase:
    def __init__(self, directory: Path) -> None:
        self.path = layout.get_mlflow_database_path(directory)
        self.artifacts = layout.get_artifact_root(directory)
        self._marker_path = self.path.with_name(f".{self.path.name}.checked")
        self._is_integrity_checked = False
        self.notices: list[str] = []  # one message for each backup made

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sa.Connection]:
        # Reopened each time, because another process may have replaced the file.
        with closing(sqlite.Database(self.path)) as database, database.transaction(write) as connection:
            yield connection

    def is_current(self) -> bool:
        """Return whether mlbench created the file, and it has the schema of the installed MLflow."""
        return self.path.exists() and self._read_schema_hash() == mlflow_schema.get_installed_schema_hash()

    def prepare(self) -> bool:
        """Create, upgrade or repair the file if necessary. Return whether it changed."""
        with suppress(sqlite.CorruptDatabaseError):
            if self.is_current() and not self._find_previous_artifact_uri():
                return False
        with sqlite.lock_path(self.path):
            try:
                self._repair_database()
            except sqlite.CorruptDatabaseError as error:
                if error.path != self.path:
                    raise
                self.rebuild("was corrupt")
        return True

    def has_known_schema(self) -> bool:
        """Return whether mlbench may use its own SQL on the file's tables."""
        with self.transaction() as connection:
            return has_known_schema(connection)

    def rebuild_if_corrupt(self) -> None:
        """Rebuild the file if it fails SQLite's full check: another process may have rebuilt it already."""
        with sqlite.lock_path(self.path):
            with suppress(sqlite.CorruptDatabaseError), self.transaction() as connection:
                if connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() == "ok":
                    return
            self.rebuild("was corrupt")

    def rebuild(self, reason: str) -> None:
        """Create an empty file, and back up the old one, which may contain notes.

        The caller holds the lock.
        """
        if self.path.exists() and self.path.stat().st_size:
            suffixes = itertools.chain([".old"], (f".old.{index}" for index in itertools.count(2)))
            candidates = (self.path.with_name(self.path.name + suffix) for suffix in suffixes)
            backup_path = next(path for path in candidates if not path.exists(follow_symlinks=False))
            self.path.rename(backup_path)
            for source, target in zip(
                sqlite.list_journal_paths(self.path), sqlite.list_journal_paths(backup_path), strict=True
            ):
                with suppress(FileNotFoundError):
                    source.rename(target)
            self.notices.append(
                f"{self.path} {reason}, so it is rebuilt from mlbench.db. The previous file, with any notes "
                f"and tags that you added in MLflow, is kept as {backup_path.name}."
            )
        sqlite.create_database(self.path, self._initialize_tables)

    def write_integrity_marker(self) -> None:
        """Record that the file is valid, so that the next run skips the integrity check."""
        with suppress(OSError):
            if not self._has_valid_marker():
                self._marker_path.write_bytes(self._get_file_signature())

    def add_experiment(self, connection: sa.Connection, name: str, experiment_id: int | None = None) -> int:
        values = {"number": experiment_id, "name": name, "location": self.artifacts.as_uri()}
        return connection.exec_driver_sql(
            _ADD_EXPERIMENT, values | {"now": int(time.time() * 1000)}
        ).lastrowid

    def _repair_database(self) -> None:
        schema_hash = self._read_schema_hash() if self.path.exists() else 0
        if not schema_hash:
            self._validate_ownership()
            self.rebuild("was not created by mlbench and held no runs")
        elif schema_hash != mlflow_schema.get_installed_schema_hash():
            sqlite.create_database(self.path, self._upgrade_copy)
        if previous_uri := self._find_previous_artifact_uri():
            with self.transaction(write=True) as connection:
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    connection.exec_driver_sql(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column}, :old) = 1",
                        {"old": previous_uri, "new": self.artifacts.as_uri()},
                    )

    def _read_schema_hash(self) -> int:
        """Return the schema hash, or 0 if mlbench did not create the file. Raise if it is corrupt."""
        needs_check = not (self._is_integrity_checked or self._has_valid_marker())
        with self.transaction() as connection:
            if needs_check and connection.exec_driver_sql("PRAGMA quick_check(1)").scalar() != "ok":
                raise sqlite.CorruptDatabaseError(self.path, "it fails SQLite's check")
            self._is_integrity_checked = True
            return connection.exec_driver_sql("PRAGMA user_version").scalar_one()

    def _find_previous_artifact_uri(self) -> str | None:
        with self.transaction() as connection:
            if not has_known_schema(connection):
                return None
            query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
            location = connection.exec_driver_sql(query).scalar()
        return None if location == self.artifacts.as_uri() else location

    def _validate_ownership(self) -> None:
        if self.path.exists():
            with self.transaction() as connection:
                tables = sa.inspect(connection).get_table_names()
                if "runs" in tables and connection.exec_driver_sql("SELECT 1 FROM runs LIMIT 1").first():
                    raise InputError(
                        f"{self.path} is an MLflow store that mlbench did not create. "
                        "Move it away, or choose another results directory."
                    )

    def _initialize_tables(self, temporary_path: Path) -> None:
        mlflow_schema.create_tables(temporary_path)
        with (
            closing(sqlite.Database(temporary_path)) as database,
            database.transaction(write=True) as connection,
        ):
            if has_known_schema(connection):
                self.add_experiment(connection, "Default", 0)  # or MLflow adds one that points at ./mlruns

    def _upgrade_copy(self, temporary_path: Path) -> None:
        shutil.copyfile(self.path, temporary_path)
        mlflow_schema.migrate(temporary_path)

    def _has_valid_marker(self) -> bool:
        return self._marker_path.exists() and self._marker_path.read_bytes() == self._get_file_signature()

    def _get_file_signature(self) -> bytes:
        file_status = self.path.stat()
        return f"{file_status.st_size} {file_status.st_mtime_ns} {file_status.st_ctime_ns}".encode()
