"""Deletion of trials: one transaction in mlbench.db, and then the files that nothing refers to."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from mlbench.store import layout, schema
from mlbench.store.management.references import collect_stage_keys, list_array_paths
from mlbench.store.mlflow.local import format_run_id
from mlbench.store.mlflow.runs import hash_identity
from mlbench.store.saving import get_next_revision
from mlbench.store.sqlite import build_in_clause
from mlbench.store.store import Store


@dataclass(frozen=True)
class DeletionSummary:
    file_count: int
    freed_bytes: int


def delete_trials(store: Store, study: str, trials: Collection[str]) -> DeletionSummary:
    """Delete every result of `trials` in `study`, with the records and arrays that no other result uses."""
    column = schema.results.c
    is_selected = sa.and_(column.study == study, build_in_clause(column.trial, trials))
    with store.database.transaction(write=True) as connection:
        rows = connection.execute(
            sa.select(column.id, column.study, column.trial, column.code_version).where(is_selected)
        ).all()
        if not rows:
            return DeletionSummary(0, 0)
        unused_keys = collect_stage_keys(connection, is_selected) - collect_stage_keys(
            connection, ~is_selected
        )
        revision = get_next_revision(connection)
        connection.execute(
            sa.insert(schema.deletions), [row._asdict() | {"revision": revision} for row in rows]
        )
        result_ids = [row.id for row in rows]
        connection.execute(
            sa.delete(schema.history).where(build_in_clause(schema.history.c.result, result_ids))
        )
        connection.execute(sa.delete(schema.results).where(is_selected))
        for table in (schema.evaluations, schema.stages):
            connection.execute(sa.delete(table).where(build_in_clause(table.c.key, unused_keys)))
        _delete_study_rows(connection, study, trials)

    # A kill from here on leaves only files that no result refers to.
    paths = list_array_paths(store.directory, unused_keys)
    freed_bytes = sum(path.stat().st_size for path in paths)
    for path in paths:
        path.unlink(missing_ok=True)
    for result_id, *identity in rows:
        run_id = format_run_id(result_id, hash_identity(*identity))
        shutil.rmtree(layout.get_artifact_root(store.directory) / run_id, ignore_errors=True)
    return DeletionSummary(len(paths), freed_bytes)


def _delete_study_rows(connection: sa.Connection, study: str, trials: Collection[str]) -> None:
    """Delete the other tables' rows about `trials`, and all those about `study` if it has no result left."""
    is_empty = not connection.scalar(sa.select(sa.exists().where(schema.results.c.study == study)))
    for table in schema.metadata.tables.values():
        if table is schema.deletions or "study" not in table.c:
            continue
        statement = sa.delete(table).where(table.c.study == study)
        if is_empty:
            connection.execute(statement)
        elif "trial" in table.c:
            connection.execute(statement.where(build_in_clause(table.c.trial, trials)))
    if is_empty:
        connection.execute(sa.delete(schema.studies).where(schema.studies.c.name == study))
