"""SQLite files that several processes share: transactions, atomic creation and readable errors."""

import errno
import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
lazy from filelock import FileLock, Timeout

from mlbench.errors import InputError
from mlbench.store.schema import to_json

LOCK_TIMEOUT_SECONDS = 120.0


class CorruptDatabaseError(InputError):
    """A file that SQLite cannot read."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is corrupt, or is not an mlbench database ({cause}). Restore it from a copy, "
            "salvage it with the sqlite3 shell's .recover, or choose another results directory."
        )
        self.path = path


class QueryError(InputError):
    """A statement that failed for a reason other than corruption, such as a missing table."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"A query on {path} failed ({cause}). SQLite reports no corruption, and the file is unchanged. "
            "If another program altered its tables, undo that, restore a copy, or move the file away."
        )


class Database:
    """One existing file, for use from any thread.

    It keeps SQLite's rollback journal: write-ahead logging needs shared memory, which neither a
    cluster's file system nor a read-only directory offers.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._engine = sa.create_engine("sqlite://", creator=self._connect, poolclass=sa.QueuePool)

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(
            uri, timeout=LOCK_TIMEOUT_SECONDS, uri=True, isolation_level=None, check_same_thread=False
        )

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                # A writer takes its lock first: SQLite does not wait for a lock requested mid-transaction.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except sa.exc.IntegrityError:
            raise  # a bug in mlbench, not a problem of the file
        except (sa.exc.DBAPIError, sqlite3.Error, json.JSONDecodeError) as error:
            raise _translate_sqlite_error(self.path, getattr(error, "orig", error)) from error

    def close(self) -> None:
        self._engine.dispose()


def build_in_clause(column: Any, values: Any) -> sa.ColumnElement[bool]:
    """Build `column IN values`, without SQLite's limit on the number of parameters."""
    json_values = sa.func.json_each(to_json(list(values))).table_valued("value")
    return column.in_(sa.select(json_values.c.value))


@contextmanager
def lock_path(path: Path, timeout: float = LOCK_TIMEOUT_SECONDS) -> Iterator[None]:
    """Hold an interprocess lock on `path`. A killed process releases its lock."""
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=timeout)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise _create_lock_error(path) from None
    except OSError as error:
        raise OSError(
            f"{path.parent} cannot be written ({error.strerror}). Check its permissions and free space, "
            "or choose another results directory."
        ) from error
    try:
        yield
    finally:
        lock.release()


def create_database(path: Path, initialize: Callable[[Path], None]) -> None:
    """Call `initialize` on an empty temporary file, and move it to `path`. The caller holds the lock."""
    temporary_path = path.with_name(f".{path.name}.draft")
    try:
        # SQLite would replay a journal that a killed process left into the new file.
        for stale_path in (temporary_path, *list_journal_paths(temporary_path), *list_journal_paths(path)):
            stale_path.unlink(missing_ok=True)
        temporary_path.touch()
        initialize(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def list_journal_paths(path: Path) -> list[Path]:
    return [path.with_name(f"{path.name}-{suffix}") for suffix in ("journal", "wal", "shm")]


def _create_lock_error(path: Path) -> TimeoutError:
    return TimeoutError(
        f"{path} is locked by another program. Close any open transaction on it, "
        "or wait for the other run, and try again."
    )


def _translate_sqlite_error(path: Path, error: BaseException) -> Exception:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or isinstance(error, json.JSONDecodeError):
        return CorruptDatabaseError(path, str(error))
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
        return _create_lock_error(path)
    if code == sqlite3.SQLITE_FULL:
        return OSError(errno.ENOSPC, f"The disk that contains {path} is full. Increase its free space.")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
        return PermissionError(
            f"{path} cannot be opened or written ({error}). Check the permissions of the file and its "
            "directory, or copy the directory to a writable location."
        )
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOLFS, sqlite3.SQLITE_NOMEM):
        return OSError(
            f"{path} cannot be read or written ({error}). Check the free space, "
            "your quota and that the file system supports locks."
        )
    return QueryError(path, str(error))
