"""Replacement of a search's stored outcome by its latest one."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from mlbench.store import schema
from mlbench.store.records import Result
from mlbench.store.sqlite import build_in_clause


def retire_former_winners(
    connection: sa.Connection, study: str, results: Sequence[Result], revision: int
) -> None:
    """Apply the tuning outcomes of `results` to all evaluation trials of their searches.

    A trial of another winner becomes an earlier result: it stays stored, and is neither `newest` nor
    `superseded`. A trial of the same winner, such as one on another seed, gets the latest outcome.
    """
    outcomes = {result.search: result.tuning for result in results if result.search}
    if not outcomes:
        return
    column = schema.results.c
    query = sa.select(column.id, column.search, column.tuning).where(
        column.study == study, build_in_clause(column.search, outcomes), column.newest | column.superseded
    )
    for row in connection.execute(query).all():
        outcome = outcomes[row.search]
        if row.tuning != outcome:
            values = build_outcome_update(row.tuning, outcome)
            connection.execute(
                sa.update(schema.results).where(column.id == row.id).values(**values, revision=revision)
            )


def build_outcome_update(stored: Mapping[str, Any], outcome: Mapping[str, Any]) -> dict[str, Any]:
    """Return the column values for a trial with the outcome `stored`, once its search has `outcome`."""
    is_winner = stored["winner"] == outcome["winner"]
    return {"tuning": outcome} if is_winner else {"newest": False, "superseded": False}
