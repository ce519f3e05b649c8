"""Selection of stored trials by `--where` conditions."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from mlbench.errors import InputError, format_suggestion
from mlbench.formatting import format_list
from mlbench.store import schema
from mlbench.store.conditions import Condition, parse_condition
from mlbench.store.queries import merge_settings
from mlbench.store.sqlite import build_in_clause
from mlbench.store.store import Store, build_newest_conditions

_COLUMNS = ("trial", "status", "phase", "code_version", "control", "superseded")
_MAX_LISTED_VALUES = 12


def apply_filter(
    store: Store,
    study: str | None,
    where: Sequence[str],
    include_superseded: bool = False,
    include_tuning: bool = False,
) -> None:
    """Restrict the reads of `store` to the trials that `find_matching_trials` returns."""
    if where:
        rows = find_matching_trials(store, study, where, include_superseded, include_tuning)
        store.filter_clause = build_in_clause(schema.results.c.id, [row["id"] for row in rows])
        store.filter_text = " and ".join(str(parse_condition(text)) for text in where)


def find_matching_trials(
    store: Store,
    study: str | None,
    where: Sequence[str],
    include_superseded: bool = False,
    include_tuning: bool = False,
) -> list[Mapping[str, Any]]:
    """Return the latest result of each trial that meets all conditions in `where`."""
    store.require_study(study)
    return _read_matches(store, where, build_newest_conditions(study, include_superseded, include_tuning))


def find_deletable_trials(store: Store, study: str, where: Sequence[str]) -> list[Mapping[str, Any]]:
    """Return one result of each matching trial, including those that no table shows."""
    store.require_study(study)
    column, other = schema.results.c, schema.results.alias().c
    has_latest = sa.exists().where(
        other.study == column.study, other.trial == column.trial, other.newest | other.superseded
    )
    # The trials of a search's former winner have no latest result.
    rows = _read_matches(
        store, where, [column.study == study, column.newest | column.superseded | ~has_latest]
    )
    return list({row["trial"]: row for row in rows}.values())


def _read_matches(
    store: Store, where: Sequence[str], clauses: Sequence[sa.ColumnElement[bool]]
) -> list[Mapping[str, Any]]:
    conditions = [parse_condition(text) for text in where]
    names = ("id", "study", "config", "chosen", "scores", *_COLUMNS)
    with store.database.transaction() as connection:
        query = sa.select(*(schema.results.c[name] for name in names)).where(*clauses)
        rows = [dict(row) for row in connection.execute(query).mappings()]
    values = [
        row["scores"]
        | merge_settings(row["config"], row["chosen"])
        | {"name": row["study"], **{name: row[name] for name in _COLUMNS}}
        for row in rows
    ]
    indices: Sequence[int] = range(len(rows))
    for condition in conditions if rows else ():
        _validate_key(condition, values)
        # The config has `auto` where the frame's column has the chosen value. Either matches.
        matches = [index for index in indices if condition.matches(values[index], rows[index]["config"])]
        if not matches:
            present = dict.fromkeys(str(values[index].get(condition.key, "null")) for index in indices)
            scope = " among the trials that meet the earlier conditions" if len(indices) < len(rows) else ""
            raise InputError(
                f"No trial matches --where {condition}. The values of {condition.key}{scope}: "
                f"{format_list(present, _MAX_LISTED_VALUES)}."
            )
        indices = matches
    return [rows[index] for index in indices]


def _validate_key(condition: Condition, values: Sequence[Mapping[str, Any]]) -> None:
    keys = set[str]().union(*values)
    if condition.key not in keys:
        qualified = " or ".join(sorted(key for key in keys if key.partition(".")[2] == condition.key))
        hint = f"Did you mean {qualified}?" if qualified else format_suggestion(condition.key, sorted(keys))
        raise InputError(f"--where {condition}: no trial has the key {condition.key}. {hint}")
