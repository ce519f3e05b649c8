"""The tables of mlbench.db. A change here needs a script in migrations/ and the next `FORMAT`."""

import json
import re
from typing import Any

import sqlalchemy as sa

FORMAT = 2  # also the name of the newest Alembic revision
APPLICATION_ID = int.from_bytes(b"mlbn")  # in SQLite's header, it identifies mlbench's files

_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|Infinity|NaN')
_CONSTANT_REPLACEMENTS = {"Infinity": "9e999", "NaN": "null"}


def _to_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else dict(value)


_encode = json.JSONEncoder(separators=(",", ":"), default=_to_builtin).encode


def to_json(value: Any) -> str:
    """Return strict JSON, which SQLite's functions accept. Infinity becomes 9e999, and NaN null."""
    text = _encode(value)
    if "Infinity" in text or "NaN" in text:
        return _STRING_OR_CONSTANT.sub(lambda match: _CONSTANT_REPLACEMENTS.get(match[0], match[0]), text)
    return text


class Json(sa.TypeDecorator[Any]):
    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str:
        return to_json(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return json.loads(value)


def _create_columns(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name, column_type in types.items()]


metadata = sa.MetaData()

studies = sa.Table(
    "studies",
    metadata,
    *_create_columns(name=sa.Text, position=sa.Integer),
    sa.PrimaryKeyConstraint("name"),
)

environments = sa.Table(
    "environments",
    metadata,
    *_create_columns(digest=sa.Text, facts=Json),
    sa.PrimaryKeyConstraint("digest"),
)

stages = sa.Table(
    "stages",
    metadata,
    *_create_columns(key=sa.Text, kind=sa.Text, plugin=sa.Text, code=sa.Text, seconds=sa.Float),
    *_create_columns(peak_memory=sa.Integer, chosen=Json, warnings=Json, environment=sa.Text),
    sa.PrimaryKeyConstraint("key"),
)

metrics = sa.Table(
    "metrics",
    metadata,
    *_create_columns(metric=sa.Text, version=sa.Text, parameters=Json, declared=Json),
    sa.PrimaryKeyConstraint("metric", "version"),
)

evaluations = sa.Table(
    "evaluations",
    metadata,
    *_create_columns(key=sa.Text, metric=sa.Text, version=sa.Text, scores=Json, stages=Json),
    sa.PrimaryKeyConstraint("key"),
)

results = sa.Table(
    "results",
    metadata,
    *_create_columns(id=sa.Integer, study=sa.Text, trial=sa.Text, code_version=sa.Text, newest=sa.Boolean),
    # `revision` increases with every change in the table, so that the mirror can query new rows.
    *_create_columns(revision=sa.Integer, saved=sa.Float),
    *_create_columns(config=Json, status=sa.Text, error=sa.Text, control=sa.Boolean),
    # These four summarize the stages and current evaluations, so that a frame needs no other table.
    *_create_columns(seconds=sa.Float, chosen=Json, scores=Json, metrics=Json),
    *_create_columns(
        sample=sa.Text, embedding=sa.Text, request=sa.Text, settled=sa.Text, environment=sa.Text
    ),
    *_create_columns(stages=Json, evaluations=Json, plugin_files=Json, input_files=Json),
    *_create_columns(warnings=Json, traceback=sa.Text),
    sa.Column("superseded", sa.Boolean, nullable=False, server_default="0"),
    sa.Column("method_seconds", sa.Float, nullable=False, server_default="0"),
    sa.Column("all_warnings", Json, nullable=False, server_default="[]"),
    sa.Column("citations", Json, nullable=False, server_default="{}"),
    sa.Column("requested_metrics", Json, nullable=False, server_default="{}"),
    sa.Column("dependencies", Json, nullable=False, server_default="{}"),
    sa.Column("phase", sa.Text, nullable=False, server_default="evaluation"),
    sa.Column("search", sa.Text, nullable=False, server_default=""),
    sa.Column("tuning", Json, nullable=False, server_default="{}"),
    sa.PrimaryKeyConstraint("id"),
    sa.Index("results_by_identity", "study", "trial", "code_version", unique=True),
    sa.Index("results_by_revision", "revision", "saved"),
)

# The version of each dependency that each study ran last.
versions = sa.Table(
    "versions",
    metadata,
    *_create_columns(study=sa.Text, dependency=sa.Text, version=sa.Text),
    sa.PrimaryKeyConstraint("study", "dependency"),
    sqlite_with_rowid=False,
)

# Every evaluation that a result has held, also those of older versions of a metric.
history = sa.Table(
    "history",
    metadata,
    *_create_columns(result=sa.Integer, evaluation=sa.Text),
    sa.PrimaryKeyConstraint("result", "evaluation"),
    sqlite_with_rowid=False,
)

# The revision of each result that each tracking server has been sent.
deliveries = sa.Table(
    "deliveries",
    metadata,
    *_create_columns(server=sa.Text, result=sa.Integer, revision=sa.Integer),
    sa.PrimaryKeyConstraint("server", "result"),
    sqlite_with_rowid=False,
)

# Deleted results. Their ids and revisions are never reused, and a server is told of them on its next sync.
deletions = sa.Table(
    "deletions",
    metadata,
    *_create_columns(id=sa.Integer, study=sa.Text, trial=sa.Text, code_version=sa.Text, revision=sa.Integer),
    sa.PrimaryKeyConstraint("id"),
)

display_names = sa.Table(
    "display_names",
    metadata,
    *_create_columns(study=sa.Text, name=sa.Text, display_name=sa.Text),
    sa.PrimaryKeyConstraint("study", "name"),
)

# By config key, the expressions in n that gave a trial its values. One row per distinct request.
expressions = sa.Table(
    "expressions",
    metadata,
    *_create_columns(study=sa.Text, trial=sa.Text, expressions=Json),
    sa.PrimaryKeyConstraint("study", "trial", "expressions"),
)
