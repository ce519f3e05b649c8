"""Detection of superseded trials: those with a dependency that their study has since run at another version.

A dependency is a plugin, a source or data file, a library or the framework. Its current version is
the one that the study saved last, so reverting code and rerunning makes earlier trials current again.
The latest result of a trial is either `newest` or `superseded`; its earlier results are neither.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from mlbench.store import schema
from mlbench.store.records import Result
from mlbench.store.sqlite import build_in_clause

# A config omits these keys when they are null, so their absence is a value and not a missing parameter.
_NULLABLE_KEYS = {"ambient_dim", "intrinsic_dim", "lift_scale", "tuning_fraction", "test_fraction"}


def is_current(dependencies: Mapping[str, str], versions: Mapping[str, str]) -> bool:
    """Return whether each of `dependencies` has the version that `versions` gives it."""
    return all(versions.get(name, version) == version for name, version in dependencies.items())


def update_versions(
    connection: sa.Connection, study: str, results: Sequence[Result]
) -> tuple[dict[str, str], bool]:
    """Make the results' dependency versions current. Return the study's versions, and whether any changed."""
    column = schema.versions.c
    query = sa.select(column.dependency, column.version).where(column.study == study)
    stored = {row.dependency: row.version for row in connection.execute(query)}
    versions, has_changed = dict(stored), False
    for result in results:
        for dependencies in result.dependencies.values():
            has_changed = has_changed or not is_current(dependencies, versions)
            versions.update(dependencies)
    if updates := sorted(versions.items() - stored.items()):
        connection.execute(
            sa.insert(schema.versions).prefix_with("OR REPLACE"),
            [{"study": study, "dependency": name, "version": version} for name, version in updates],
        )
    return versions, has_changed


def update_flags(connection: sa.Connection, study: str, versions: Mapping[str, str], revision: int) -> None:
    """Set `newest` and `superseded` from `versions`. A changed row gets `revision`, for the mirror."""
    column = schema.results.c
    json_column = sa.type_coerce(column.dependencies, sa.Text)
    is_latest = sa.and_(column.study == study, column.newest | column.superseded)
    outdated = [
        dependencies_json
        for dependencies_json in connection.scalars(sa.select(json_column).where(is_latest).distinct())
        if not all(
            is_current(dependencies, versions) for dependencies in json.loads(dependencies_json).values()
        )
    ]
    is_outdated = build_in_clause(json_column, outdated)
    connection.execute(
        sa.update(schema.results)
        .where(is_latest, column.superseded != is_outdated)
        .values(superseded=is_outdated, newest=~is_outdated, revision=revision)
    )


def find_pending(connection: sa.Connection, study: str | None) -> dict[str, list[int]]:
    """Return, by study, the result ids of the superseded trials that have not been recomputed.

    A trial's id changes when a plugin gains or loses a parameter. Its recomputation is then a current
    trial that agrees with it on every key that both have. Tuning trials are not listed: they are
    recomputed with the evaluation trials of their search.
    """
    column = schema.results.c
    query = sa.select(column.study, column.id, column.config).where(
        column.superseded, column.phase == "evaluation"
    )
    superseded: dict[str, list[Any]] = defaultdict(list)
    for row in connection.execute(query if study is None else query.where(column.study == study)):
        superseded[row.study].append(row)
    pending = {}
    for name, rows in superseded.items():
        current = connection.scalars(sa.select(column.config).where(column.newest, column.study == name))
        index = _ConfigIndex(current.all())
        if ids := [row.id for row in rows if not index.has_match(row.config)]:
            pending[name] = ids
    return pending


class _ConfigIndex:
    """Configs, hashed by the keys that they share with each queried config."""

    def __init__(self, configs: Sequence[Mapping[str, Any]]) -> None:
        self._groups: dict[frozenset[str], list[Mapping[str, Any]]] = defaultdict(list)
        for config in configs:
            self._groups[frozenset(config)].append(config)
        self._projections: dict[Any, set[tuple[Any, ...]]] = {}

    def has_match(self, config: Mapping[str, Any]) -> bool:
        for keys, group in self._groups.items():
            if keys == config.keys():  # equal values would have given an equal trial id
                continue
            shared = tuple(sorted(keys & config.keys() | _NULLABLE_KEYS))
            if (keys, shared) not in self._projections:
                self._projections[keys, shared] = {_project_config(member, shared) for member in group}
            if _project_config(config, shared) in self._projections[keys, shared]:
                return True
        return False


def _project_config(config: Mapping[str, Any], keys: Sequence[str]) -> tuple[Any, ...]:
    return tuple(repr(value) if isinstance(value, list | dict) else value for value in map(config.get, keys))
