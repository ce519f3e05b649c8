"""The names that MLflow does not document, and the schema revisions whose tables mlbench writes directly."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import sqlalchemy as sa

# Add a revision only after tests/store/mlflow passes with it: the SQL is in local.py and database.py.
KNOWN_SCHEMA_REVISIONS = frozenset({"a8f7c2d654e9"})  # MLflow 3.19
ASSISTANT_ROUTE = "/mlflow/assistant/"


def has_known_schema(connection: sa.Connection) -> bool:
    """Return whether the connected MLflow database is at one of `KNOWN_SCHEMA_REVISIONS`."""
    revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return revision in KNOWN_SCHEMA_REVISIONS


def list_migration_names() -> list[str]:
    """Return the sorted file names of the installed MLflow's migrations, without importing it."""
    spec = importlib.util.find_spec("mlflow")
    if spec is None or spec.origin is None:
        raise OSError("MLflow is not installed. Install mlbench again, with its dependencies.")
    return sorted(path.name for path in Path(spec.origin).parent.glob("store/db_migrations/versions/*.py"))


def create_ui_app(database_uri: str, artifact_uri: str) -> Any:
    """Return MLflow's ASGI application for this store. It imports MLflow and sets environment variables."""
    from mlflow.server import constants, handlers

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = database_uri
    os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = database_uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifact_uri
    handlers.initialize_backend_stores(database_uri, database_uri, artifact_uri)

    from mlflow.server.fastapi_app import app

    return app
