"""Queries that read records from mlbench.db."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from mlbench.store import schema
from mlbench.store.records import Evaluation, Result, StageRecord
from mlbench.store.sqlite import build_in_clause

RESULT_FIELDS = [field.name for field in fields(Result) if field.name != "unscored"]


def read_stages(connection: sa.Connection, keys: Iterable[str]) -> dict[str, StageRecord]:
    query = sa.select(schema.stages).where(build_in_clause(schema.stages.c.key, keys))
    rows: Sequence[Any] = connection.execute(query).mappings().all()
    return {row["key"]: StageRecord(**{**row, "warnings": tuple(row["warnings"])}) for row in rows}


def read_metrics(connection: sa.Connection) -> dict[tuple[str, str], tuple[Any, Mapping[str, Any]]]:
    """Return the parameters and declared scores of each metric and version."""
    return {
        (metric, version): (parameters, {name: tuple(score) for name, score in declared.items()})
        for metric, version, parameters, declared in connection.execute(sa.select(schema.metrics))
    }


def read_evaluations(connection: sa.Connection, keys: Iterable[str]) -> dict[str, Evaluation]:
    rows = connection.execute(
        sa.select(schema.evaluations).where(build_in_clause(schema.evaluations.c.key, keys))
    ).all()
    stages = read_stages(connection, {key for row in rows for key in row.stages})
    metrics = read_metrics(connection) if rows else {}
    evaluations = {}
    for key, metric, version, scores, stage_keys in rows:
        parameters, declared = metrics[metric, version]
        evaluations[key] = Evaluation(
            metric, version, parameters, scores, declared, tuple(map(stages.__getitem__, stage_keys))
        )
    return evaluations


def read_results(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Sequence[Result]:
    query = sa.select(*(schema.results.c[name] for name in RESULT_FIELDS)).where(*conditions)
    rows = connection.execute(query.order_by(schema.results.c.id)).mappings().all()
    stages = read_stages(connection, {key for row in rows for key in row["stages"]})
    evaluations = read_evaluations(connection, {key for row in rows for key in row["evaluations"].values()})

    def build_result(row: Any) -> Result:
        parts = {
            "stages": tuple(stages[key] for key in row["stages"]),
            "evaluations": tuple(evaluations[key] for key in row["evaluations"].values()),
            "warnings": tuple(row["warnings"]),
            "plugin_files": tuple(row["plugin_files"]),
        }
        return Result(**{**row, **parts})

    return [build_result(row) for row in rows]


def merge_settings(config: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Merge a trial's config and automatic choices, under the frame's column names."""
    merged = {**config, **{f"chosen.{key}": value for key, value in chosen.items()}}
    for key in ("intrinsic_dim", "neighbors.k"):
        if key in chosen and config.get(key) in (None, "auto"):
            merged[key] = chosen[key]
    return merged


def format_metric_versions(versions: Mapping[str, str]) -> str:
    return " ".join(f"{metric}@{version}" for metric, version in sorted(versions.items()))
