"""The stages and array files that stored results refer to."""

from collections.abc import Collection
from pathlib import Path

import sqlalchemy as sa

from mlbench.store import layout, schema
from mlbench.store.sqlite import build_in_clause


def collect_stage_keys(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> set[str]:
    """Return the keys of all stages and evaluations, past ones too, of the results that meet `condition`."""
    column, history = schema.results.c, schema.history.c
    keys: set[str] = set()
    evaluation_keys = set(
        connection.scalars(
            sa.select(history.evaluation).where(history.result.in_(sa.select(column.id).where(condition)))
        )
    )
    query = sa.select(column.sample, column.embedding, column.stages, column.evaluations).where(condition)
    for row in connection.execute(query):
        keys.update((row.sample, row.embedding, *row.stages))
        evaluation_keys.update(row.evaluations.values())
    is_used = build_in_clause(schema.evaluations.c.key, evaluation_keys)
    return keys.union(*connection.scalars(sa.select(schema.evaluations.c.stages).where(is_used)))


def list_array_paths(results_directory: Path, keys: Collection[str]) -> list[Path]:
    """Return the existing array files of `keys`. A key from a database is never used as a path."""
    paths = layout.get_array_directory(results_directory).glob("*.npz")
    return sorted(path for path in paths if path.stem in keys)
