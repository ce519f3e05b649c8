"""PNG thumbnails attached to the runs of the local mirror."""

from collections.abc import Mapping
from pathlib import Path

import sqlalchemy as sa

from mlbench.errors import InputError
from mlbench.runtime.atomic_write import write_output
from mlbench.store import schema
from mlbench.store.mlflow.database import MlflowDatabase
from mlbench.store.mlflow.local import find_run_ids, get_artifact_directory
from mlbench.store.sqlite import build_in_clause
from mlbench.store.store import Store


def attach_thumbnails(store: Store, thumbnail_paths: Mapping[tuple[str, str, str], Path]) -> str | None:
    """Attach PNG files, keyed by study, trial and code version. Return an error message, or None.

    An artifact is only a file in the run's directory, so it survives a rebuild of mlflow.db.
    """
    column, file = schema.results.c, MlflowDatabase(store.directory)
    query = sa.select(column.id, column.study, column.trial, column.code_version).where(
        build_in_clause(column.study, {study for study, _, _ in thumbnail_paths}),
        build_in_clause(column.trial, {trial for _, trial, _ in thumbnail_paths}),
    )
    with store.database.transaction() as connection:
        stored_ids = {tuple(identity): result_id for result_id, *identity in connection.execute(query)}
    result_ids = {identity: stored_ids[identity] for identity in thumbnail_paths.keys() & stored_ids.keys()}
    try:
        for identity, run_id in find_run_ids(file, result_ids).items():
            target = get_artifact_directory(file, run_id) / "embedding.png"
            content = Path(thumbnail_paths[identity]).read_bytes()
            if not target.exists() or target.read_bytes() != content:
                target.parent.mkdir(parents=True, exist_ok=True)
                write_output(target, [content])
    except (OSError, InputError) as error:
        return f"The thumbnails were not added to the MLflow mirror: {error}"
    return None
