"""Merging of another results directory: its arrays first, and then its rows in one transaction."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from mlbench.errors import InputError
from mlbench.runtime.atomic_write import write_output
from mlbench.store import layout, schema
from mlbench.store.labels import add_expressions, read_expressions
from mlbench.store.management.references import collect_stage_keys, list_array_paths
from mlbench.store.saving import Row, get_last_result_id, get_next_revision, insert_rows, summarize_rows
from mlbench.store.sqlite import list_journal_paths
from mlbench.store.store import Store
from mlbench.store.supersession import is_current
from mlbench.store.tuning import build_outcome_update

# Their rows hold ids or positions of one store, or may conflict. Every other table is merged by its key.
_UNCOPIED_TABLES = ("results", "history", "deliveries", "deletions", "studies", "versions", "expressions")


@dataclass
class MergeSummary:
    added_count: int = 0  # trials
    updated_count: int = 0
    unchanged_count: int = 0
    file_count: int = 0


def merge_directory(source_directory: Path, results_directory: Path) -> MergeSummary:
    """Add the trials of `source_directory`, which is not modified, to `results_directory`."""
    _validate_source(source_directory, results_directory)
    with Store(source_directory, read_only=True) as source, source.database.transaction() as connection:
        tables = {
            name: [dict(row) for row in connection.execute(sa.select(table)).mappings()]
            for name, table in schema.metadata.tables.items()
        }
        expressions = read_expressions(connection)
        paths = list_array_paths(source.directory, collect_stage_keys(connection, sa.true()))
    summary = MergeSummary()
    with Store(results_directory, create=True) as store:
        # Until the transaction commits, no result refers to these files.
        for path in paths:
            if not (target := store.get_array_path(path.stem)).exists():
                write_output(target, [path.read_bytes()])
                summary.file_count += 1
        with store.database.transaction(write=True) as connection:
            for name, table in schema.metadata.tables.items():
                if name not in _UNCOPIED_TABLES:
                    insert_rows(connection, table, tables[name])
            identities = ((row["study"], row["trial"]) for row in tables["results"])
            add_expressions(connection, {key: expressions.get(key, [{}]) for key in identities})
            for study in sorted(tables["studies"], key=lambda row: row["position"]):
                _merge_study(connection, study["name"], tables, summary)
    return summary


def _validate_source(source_directory: Path, results_directory: Path) -> None:
    path = layout.get_database_path(source_directory.expanduser().resolve())
    if not path.is_file():
        raise InputError(f"{source_directory} has no {path.name}. Name the results directory to merge from.")
    if path.parent == results_directory.expanduser().resolve():
        raise InputError(f"{source_directory} is also the destination. Name another one with --results.")
    # SQLite would roll the journal back on the first read, which modifies the source.
    if any(journal.exists() for journal in list_journal_paths(path)):
        raise InputError(
            f"{path} has an unfinished transaction. Wait for the run that writes to it; if that run was "
            f"killed, recover it with `mlbench clean --results {source_directory}`."
        )


def _merge_study(
    connection: sa.Connection, study: str, tables: Mapping[str, Sequence[Row]], summary: MergeSummary
) -> None:
    position = connection.scalar(sa.select(sa.func.max(schema.studies.c.position))) or 0
    insert_rows(connection, schema.studies, [{"name": study, "position": position + 1}])
    query = sa.select(schema.results).where(schema.results.c.study == study)
    stored = [dict(row) for row in connection.execute(query).mappings()]
    incoming = [row for row in tables["results"] if row["study"] == study]
    source_versions = {
        row["dependency"]: row["version"] for row in tables["versions"] if row["study"] == study
    }
    versions = _merge_versions(connection, study, stored, incoming, source_versions)

    outcomes = _select_outcomes([*stored, *incoming], versions)
    stored_by_trial, incoming_by_trial = _group_by_trial(stored), _group_by_trial(incoming)
    last_id, result_ids, changed = get_last_result_id(connection), {}, []
    for trial in stored_by_trial | incoming_by_trial:
        before, source_rows = stored_by_trial.get(trial, {}), incoming_by_trial.get(trial, {})
        after = copy.deepcopy(before)
        for code_version, row in source_rows.items():
            if code_version in after:
                after[code_version] = _merge_row(after[code_version], row, versions)
            else:
                last_id += 1
                after[code_version] = row | {"id": last_id}
            result_ids[row["id"]] = after[code_version]["id"]
        latest = [
            after[key] for rows in (before, source_rows) for key, row in rows.items() if _is_latest(row)
        ]
        _set_flags(list(after.values()), latest, versions)
        for row in filter(_is_latest, after.values()):
            if row["search"] in outcomes:
                row.update(build_outcome_update(row["tuning"], outcomes[row["search"]]))
        changed += [row for key, row in after.items() if row != before.get(key)]
        summary.added_count += not before
        summary.updated_count += bool(before) and after != before
        summary.unchanged_count += bool(source_rows) and after == before
    summarize_rows(connection, changed)
    revision = get_next_revision(connection)
    insert_rows(connection, schema.results, [row | {"revision": revision} for row in changed], "REPLACE")
    links = [
        row | {"result": result_ids[row["result"]]}
        for row in tables["history"]
        if row["result"] in result_ids
    ]
    insert_rows(connection, schema.history, links)


def _merge_versions(
    connection: sa.Connection,
    study: str,
    stored: Sequence[Row],
    incoming: Sequence[Row],
    source_versions: Mapping[str, str],
) -> dict[str, str]:
    """Store and return the current versions. Where the stores differ, the one saved last is current."""
    column = schema.versions.c
    query = sa.select(column.dependency, column.version).where(column.study == study)
    versions = {row.dependency: row.version for row in connection.execute(query)}
    stored_times, source_times = _find_last_uses(stored), _find_last_uses(incoming)
    updates = {
        name: version
        for name, version in source_versions.items()
        if name not in versions
        or (version != versions[name] and source_times[name, version] > stored_times[name, versions[name]])
    }
    rows = [{"study": study, "dependency": name, "version": version} for name, version in updates.items()]
    insert_rows(connection, schema.versions, rows, "REPLACE")
    return versions | updates


def _find_last_uses(rows: Sequence[Row]) -> dict[tuple[str, str], float]:
    """Return the time at which each dependency and version was last saved; 0 if never."""
    times: dict[tuple[str, str], float] = defaultdict(float)
    for row in filter(_is_latest, rows):
        for dependencies in row["dependencies"].values():
            for pair in dependencies.items():
                times[pair] = max(times[pair], row["saved"])
    return times


def _select_outcomes(rows: Sequence[Row], versions: Mapping[str, str]) -> dict[str, Mapping[str, Any]]:
    """Return the last outcome of each search, so that a tuned method keeps a single winner."""
    outcomes: dict[str, Mapping[str, Any]] = {}
    for row in sorted(rows, key=lambda row: (_is_row_current(row, versions), row["saved"]), reverse=True):
        if row["search"] and _is_latest(row):
            outcomes.setdefault(row["search"], row["tuning"])
    return outcomes


def _group_by_trial(rows: Sequence[Row]) -> dict[str, dict[str, Row]]:
    groups: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        groups[row["trial"]][row["code_version"]] = row
    return groups


def _is_latest(row: Mapping[str, Any]) -> bool:
    return bool(row["newest"] or row["superseded"])


def _is_row_current(row: Row, versions: Mapping[str, str]) -> bool:
    return all(is_current(dependencies, versions) for dependencies in row["dependencies"].values())


def _merge_row(stored: Row, incoming: Row, versions: Mapping[str, str]) -> Row:
    """Merge two results of one trial and code version: keep a current, ok one, with the other's metrics."""
    # `max` returns the first of equal rows, so a repeated merge changes nothing.
    base = max(stored, incoming, key=lambda row: (_is_row_current(row, versions), row["status"] == "ok"))
    other = incoming if base is stored else stored
    merged = copy.deepcopy(base) | {"id": stored["id"]}
    if all(base[name] == other[name] for name in ("sample", "embedding")):
        for metric, key in other["evaluations"].items():
            dependencies = other["dependencies"].get(metric, {})
            if metric not in merged["evaluations"] and is_current(dependencies, versions):
                merged["evaluations"][metric], merged["dependencies"][metric] = key, dependencies
    return merged


def _set_flags(rows: Sequence[Row], candidates: Sequence[Row], versions: Mapping[str, str]) -> None:
    """Make one of `candidates`, a current one if possible, the latest among the `rows` of a trial."""
    latest = max(candidates, key=lambda row: _is_row_current(row, versions), default=None)
    for row in rows:
        row["newest"] = row is latest and _is_row_current(row, versions)
        row["superseded"] = row is latest and not row["newest"]
