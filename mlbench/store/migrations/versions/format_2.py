"""Format 2: method times, warnings, citations, tuning, and the dependency versions that supersede trials."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_PLUGIN_KINDS = ("manifold", "denoise", "neighbors", "kernel", "embedding", "selection", "refinement")
_VERSION_DIGITS = 12


def upgrade() -> None:
    for name, column_type, default in (
        ("superseded", sa.Boolean, "0"),
        ("method_seconds", sa.Float, "0"),
        ("all_warnings", sa.Text, "[]"),
        ("citations", sa.Text, "{}"),
        ("requested_metrics", sa.Text, "{}"),
        ("dependencies", sa.Text, "{}"),
        ("phase", sa.Text, "evaluation"),
        ("search", sa.Text, ""),
        ("tuning", sa.Text, "{}"),
    ):
        op.add_column("results", sa.Column(name, column_type, nullable=False, server_default=default))
    op.create_table(
        "versions",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("study", "dependency", "version")),
        sa.PrimaryKeyConstraint("study", "dependency"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "deletions",
        sa.Column("id", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("study", "trial", "code_version")),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    for table, names, key_length in (
        ("display_names", ("study", "name", "display_name"), 2),
        ("expressions", ("study", "trial", "expressions"), 3),
    ):
        op.create_table(
            table,
            *(sa.Column(name, sa.Text, nullable=False) for name in names),
            sa.PrimaryKeyConstraint(*names[:key_length]),
        )
    _fill_columns(op.get_bind())


def _fill_columns(connection: sa.Connection) -> None:
    execute = connection.exec_driver_sql
    stages = {row.key: row for row in execute("SELECT * FROM stages")}
    evaluations = {row.key: row for row in execute("SELECT rowid AS position, * FROM evaluations")}
    rows = execute("SELECT * FROM results ORDER BY revision, id").all()
    # By study and dependency: the position in time of its last use, and its version then.
    latest: dict[tuple[str, str], tuple[int, str]] = {}
    dependencies: dict[int, dict[str, dict[str, str]]] = {}
    for position, row in enumerate(rows):
        method_stages = [stages[key] for key in json.loads(row.stages)]
        row_evaluations = {metric: evaluations[key] for metric, key in json.loads(row.evaluations).items()}
        dependencies[row.id] = {"": _infer_dependencies(row, method_stages)} | {
            metric: {f"metric {metric}": stages[evaluation.key].code[:_VERSION_DIGITS]}
            for metric, evaluation in row_evaluations.items()
        }
        for metric, versions in dependencies[row.id].items():
            if not row.newest:
                break
            # Scores accumulate, so a row may be more recent than the evaluations that it holds.
            used_at = row_evaluations[metric].position if metric else position
            for name, version in versions.items():
                latest[row.study, name] = max(latest.get((row.study, name), (-1, "")), (used_at, version))
        metric_stages = [
            stages[key] for evaluation in row_evaluations.values() for key in json.loads(evaluation.stages)
        ]
        warnings = [
            f"{stage.kind} {stage.plugin}".strip() + f": {message}"
            for stage in dict.fromkeys([*method_stages, *metric_stages])
            for message in json.loads(stage.warnings)
        ]
        execute(
            "UPDATE results SET method_seconds = ?, all_warnings = ?, dependencies = ? WHERE id = ?",
            (
                math.fsum(stage.seconds for stage in method_stages if stage.kind != "manifold"),
                json.dumps(warnings + json.loads(row.warnings)),
                json.dumps(dependencies[row.id]),
                row.id,
            ),
        )
    for (study, name), (_, version) in latest.items():
        execute("INSERT INTO versions VALUES (?, ?, ?)", (study, name, version))
    for row in rows:
        used_versions = (pair for versions in dependencies[row.id].values() for pair in versions.items())
        if row.newest and any(latest[row.study, name][1] != version for name, version in used_versions):
            execute(
                "UPDATE results SET newest = 0, superseded = 1, revision = ? WHERE id = ?",
                (rows[-1].revision + 1, row.id),
            )


def _infer_dependencies(row: Any, stages: Sequence[Any]) -> dict[str, str]:
    """Infer dependency versions.

    Format 1 has no hash of the framework, a data file or a failed stage. `code_version` covers all
    three, and is comparable between trials with the same plugins and files.
    """
    config: Mapping[str, Any] = json.loads(row.config)
    pipeline = [str(config[kind]) for kind in _PLUGIN_KINDS if kind in config]
    pipeline += sorted(json.loads(row.input_files).values())
    if "intrinsic_dim" not in config:
        pipeline.append("dimension")
    plugins = {
        f"{stage.kind} {stage.plugin}": stage.code[:_VERSION_DIGITS]
        for stage in stages
        if stage.kind in _PLUGIN_KINDS
    }
    return {"framework": "format 1", f"pipeline {' '.join(pipeline)}": row.code_version, **plugins}
