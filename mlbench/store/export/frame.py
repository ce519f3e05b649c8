"""The newest results as a frame: one row per trial, one typed column per key and per score."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import sqlalchemy as sa

from mlbench.core.plugins.contract import Score
from mlbench.store import schema
from mlbench.store.columns import read_score_declarations, sort_config_keys, to_hashable_column
from mlbench.store.queries import format_metric_versions, merge_settings
from mlbench.store.sqlite import build_in_clause
from mlbench.store.store import Store, build_newest_conditions
from mlbench.store.supersession import find_pending

# The fixed columns, and the columns of `results` that fill them.
_FIXED_COLUMNS = {
    "trial": "trial",
    "name": "study",
    "phase": "phase",
    "status": "status",
    "error": "error",
    "seconds": "seconds",
    "method_seconds": "method_seconds",
    "code_version": "code_version",
    "control": "control",
    "sample": "sample",
    "embedding_key": "embedding",
}


@dataclass(frozen=True)
class ResultsFrame:
    frame: pd.DataFrame
    keys: list[str]  # the config columns, in the order of the pipeline
    scores: dict[str, Score | None]  # the score columns; None for a score that its metric did not declare
    # By study, the superseded trials that `mlbench recompute` would run. A study with none has no entry.
    superseded_counts: dict[str, int] = field(default_factory=dict)


def build_results_frame(
    store: Store,
    study: str | None = None,
    trials: Iterable[str] | None = None,
    include_superseded: bool = False,
    include_tuning: bool = False,
) -> ResultsFrame:
    """Build a frame with the newest result of each trial, of `study` or of all studies.

    `trials` selects and orders the rows. `include_superseded` adds the superseded trials, and the
    column `superseded`. `include_tuning` adds the trials whose `phase` is `tuning`.
    """
    with store.database.transaction() as connection:
        conditions = build_newest_conditions(study, include_superseded, include_tuning)
        stored = _read_columns(connection, [*conditions, store.filter_clause], trials)
        superseded_counts = {name: len(ids) for name, ids in find_pending(connection, study).items()}
        versions = {text: json.loads(text) for text in dict.fromkeys(stored["metrics"])}
        score_rows = _parse_json_column(stored["scores"])
        declarations = read_score_declarations(connection, versions.values(), score_rows)
    types = {"seconds": float, "method_seconds": float, "control": bool}
    columns = {
        name: pd.Series(stored[source], dtype=types.get(name, str)) for name, source in _FIXED_COLUMNS.items()
    }
    # The time of a method that did not finish would make it look fast.
    columns["method_seconds"] = columns["method_seconds"].where(columns["embedding_key"] != "")

    labels = {text: format_metric_versions(by_metric) for text, by_metric in versions.items()}
    columns["metrics"] = pd.Series([labels[text] for text in stored["metrics"]], dtype=str)
    warnings = _parse_json_column(stored["all_warnings"])
    columns["warning_count"] = pd.Series(list(map(len, warnings)), dtype=int)
    columns["warnings"] = pd.Series(list(map("\n".join, warnings)), dtype=str)
    if include_superseded:
        columns["superseded"] = pd.Series(stored["superseded"], dtype=bool)

    row_settings = list(
        map(
            merge_settings,
            _parse_json_column(stored["config"]),
            _parse_json_column(stored["chosen"]),
            strict=True,
        )
    )
    ordered_keys = [key for key in sort_config_keys(row_settings) if key not in columns]
    for key in ordered_keys:
        columns[key] = _build_typed_series([row.get(key) for row in row_settings])

    scores = {}
    for name, declaration in declarations.items():
        column_name = f"score.{name}" if name in columns else name
        columns[column_name] = pd.Series([row.get(name) for row in score_rows], dtype=float)
        scores[column_name] = declaration
    keys = [key for key in ordered_keys if not key.startswith("chosen.")]
    return ResultsFrame(pd.DataFrame(columns), keys, scores, superseded_counts)


def _read_columns(
    connection: sa.Connection, conditions: Sequence[sa.ColumnElement[bool]], trials: Iterable[str] | None
) -> dict[str, list[Any]]:
    column = schema.results.c
    json_columns = [
        sa.type_coerce(column[name], sa.Text).label(name)
        for name in ("metrics", "config", "chosen", "scores", "all_warnings")
    ]
    query = (
        sa.select(*(column[name] for name in _FIXED_COLUMNS.values()), column.superseded, *json_columns)
        .where(*conditions)
        .order_by(column.id)
    )
    if trials is None:
        rows = connection.execute(query).all()
    else:
        trial_indices = {trial: index for index, trial in enumerate(trials)}
        matches = connection.execute(query.where(build_in_clause(column.trial, trial_indices)))
        rows = sorted(matches, key=lambda row: trial_indices[row.trial])
    return {
        selected.name: [row[index] for row in rows] for index, selected in enumerate(query.selected_columns)
    }


def _parse_json_column(texts: Sequence[str]) -> list[dict[str, Any]]:
    """Parse all cells in one call, which is twice as fast as one call per cell."""
    return json.loads(f"[{','.join(texts)}]")


def _build_typed_series(values: list[Any]) -> pd.Series:
    values = to_hashable_column(values)
    value_types = set(map(type, values)) - {type(None)}
    if value_types == {bool}:
        return pd.Series(values, dtype="boolean")
    if value_types == {int} and all(abs(value) < 2**63 for value in values if value):
        return pd.Series(values, dtype="Int64")
    if value_types in ({float}, {int, float}, set()):
        return pd.Series(values, dtype=float)
    return pd.Series(values, dtype=None if value_types == {str} else object)
