"""A result as an MLflow run."""

import hashlib
import posixpath
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa

from mlbench.store import schema
from mlbench.store.columns import to_hashable_cell
from mlbench.store.queries import format_metric_versions, merge_settings
from mlbench.store.sqlite import build_in_clause
from mlbench.store.store import Store

IDENTITY_TAG = "mlbench.identity"
REVISION_TAG = "mlbench.revision"
OWNER_TAG = "mlbench.owner"  # on a server: the results directory that wrote the run
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # not a language-model application

_STATUS = {"ok": "FINISHED", "refused": "FAILED", "failed": "FAILED", "timeout": "KILLED"}
_MAX_NAME_LENGTH = 250
_MAX_VALUE_LENGTH = 6000
_NAMING_GROUPS = ("manifold", "denoise", "embedding", "selection", "refinement")
_LEADING_KEYS = ("seed", "n", "neighbors.k", "noise")


@dataclass(frozen=True)
class Run:
    result: int  # its id in mlbench.db
    revision: int
    experiment: str
    name: str
    status: str
    start: int  # milliseconds since 1970
    end: int
    parameters: Mapping[str, str]
    metrics: Mapping[str, float]
    tags: Mapping[str, str]


def read_runs(store: Store, results: Iterable[int]) -> list[Run]:
    with store.database.transaction() as connection:
        rows = connection.execute(
            sa.select(schema.results).where(build_in_clause(schema.results.c.id, results))
        ).all()
    return [_build_run(row) for row in rows]


def hash_identity(study: str, trial: str, code_version: str) -> str:
    return hashlib.sha256(repr((study, trial, code_version)).encode()).hexdigest()[:24]


def format_revision_stamp(revision: int, saved: float) -> str:
    """Return a string that identifies a result's state, also between diverged copies of a directory."""
    return f"{revision}@{saved:.6f}"


def get_experiment_name(study: str) -> str:
    if study.strip() and len(study) <= _MAX_NAME_LENGTH:
        return study
    return f"{study[:200]}#{hash_identity(study, '', '')}".strip()


def _build_run(row: Any) -> Run:
    parameters = {
        key: _format_value(value)
        for key, value in merge_settings(row.config, row.chosen).items()
        if value is not None
    }
    chosen = {key: parameters.pop(key) for key in list(parameters) if key.startswith("chosen.")}
    name = _format_run_name(row)
    metadata = {
        "trial": row.trial,
        "code_version": row.code_version,
        "phase": row.phase,
        "status": row.status,
        "error": row.error,
        "newest": str(row.newest).lower(),
        "superseded": str(row.superseded).lower(),
        "seconds": row.seconds,
        "method_seconds": row.method_seconds,
        "metrics": format_metric_versions(row.metrics),
        **chosen,
    }
    tags = {f"mlbench.{key}": _format_value(value) for key, value in metadata.items() if value != ""}
    tags[IDENTITY_TAG] = hash_identity(row.study, row.trial, row.code_version)
    tags[REVISION_TAG] = format_revision_stamp(row.revision, row.saved)
    tags["mlflow.runName"] = name
    max_float = sys.float_info.max  # how MLflow writes infinity
    scores = {
        key: max(-max_float, min(float(value), max_float))
        for key, value in row.scores.items()
        if value is not None
    }
    end = round(row.saved * 1000)
    return Run(
        result=row.id,
        revision=row.revision,
        experiment=get_experiment_name(row.study),
        name=name,
        status=_STATUS[row.status],
        start=end - round(row.seconds * 1000),
        end=end,
        parameters=_sanitize_keys(parameters),
        metrics=_sanitize_keys(scores),
        tags=_sanitize_keys(tags),
    )


def _format_run_name(row: Any) -> str:
    """Return the plugins, the keys most often swept, the other parameters as space allows, and the ids."""
    config = {key: value for key, value in row.config.items() if value not in (None, "auto", "none")}
    words = [config.pop(key) for key in _NAMING_GROUPS if key in config]
    for key in dict.fromkeys([*_LEADING_KEYS, *config]):
        if key in config and (key in _LEADING_KEYS or "." in key):
            words.append(f"{key.rpartition('.')[2]}={_format_value(config[key])}")
    suffix = f" {'tuning ' if row.phase == 'tuning' else ''}{row.trial}@{row.code_version[:6]}"
    return (_format_value(" ".join(map(str, words)))[: _MAX_NAME_LENGTH - len(suffix)] + suffix).strip()


def _format_value(value: Any) -> str:
    return str(to_hashable_cell(value)).encode(errors="backslashreplace").decode()[:_MAX_VALUE_LENGTH]


def _sanitize_keys[Value](values: Mapping[str, Value]) -> dict[str, Value]:
    renamed: dict[str, Value] = {}
    for name, value in values.items():
        valid_name = _sanitize_name(name)
        if valid_name != name and (valid_name in values or valid_name in renamed):
            valid_name = f"{valid_name[:200]}_{hash_identity(name, '', '')[:8]}"
        renamed[valid_name] = value
    return renamed


@cache
def _sanitize_name(name: str) -> str:
    """Return a name that MLflow accepts: it allows few characters, and treats a name as a path."""
    name = re.sub(r"[^\w./ -]", "_", name[:_MAX_NAME_LENGTH]) or "_"
    if name != posixpath.normpath(name) or name.startswith((".", "/")):
        return re.sub(r"[./]", "_", name)
    return name
