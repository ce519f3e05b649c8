"""An empty MLflow store with the tables of the installed MLflow.

MLflow takes seconds to import itself and replay its migrations, so it does that once for an installation.
The empty database is kept in the user's cache directory.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from mlbench.runtime.atomic_write import write_output
from mlbench.store.mlflow.internals import list_migration_names
from mlbench.store.sqlite import Database

OFFLINE_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def build_mlflow_environment() -> dict[str, str]:
    """Return an environment for MLflow without the user's settings, telemetry or downloads."""
    excluded_prefixes = ("MLFLOW_", "_MLFLOW_", "OTEL_")
    return {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    } | OFFLINE_SETTINGS


@cache
def get_installed_schema_hash() -> int:
    """Return a checksum of MLflow's migration names, which mlflow.db stores as `user_version`."""
    return zlib.crc32(" ".join(list_migration_names()).encode()) >> 1 | 1


def create_tables(path: Path) -> None:
    with suppress(OSError):
        shutil.copyfile(_get_template_path(), path)
        return
    # Not at `path`: if this process is killed, MLflow must not keep writing to the next run's file.
    with tempfile.TemporaryDirectory() as directory:
        empty_path = Path(directory, "mlflow.db")
        migrate(empty_path)
        shutil.copyfile(empty_path, path)
    with suppress(OSError):  # without a writable cache, each new results directory runs the migrations
        template_path = _get_template_path()
        template_path.parent.mkdir(parents=True, exist_ok=True)
        write_output(template_path, [path.read_bytes()])


def _get_template_path() -> Path:
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    if not cache_directory.is_absolute():
        raise FileNotFoundError("There is no user cache directory.")
    return cache_directory / "mlbench" / f"mlflow-{get_installed_schema_hash()}.db"


def migrate(path: Path) -> None:
    """Run MLflow's migrations on the empty or outdated database at `path`."""
    # A relative URI, since MLflow cannot parse every path; -P keeps the directory off sys.path.
    command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", f"sqlite:///{path.name}"]
    process = subprocess.run(
        command, cwd=path.parent, env=build_mlflow_environment(), capture_output=True, text=True
    )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2]
        raise ChildProcessError(f"MLflow could not set up its tables in {path.parent}: {cause}")
    with closing(Database(path)) as database, database.transaction(write=True) as connection:
        connection.exec_driver_sql(f"PRAGMA user_version = {get_installed_schema_hash()}")
