"""Merging of new results into the stored ones."""

import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from mlbench.store import schema
from mlbench.store.queries import RESULT_FIELDS, read_evaluations, read_stages
from mlbench.store.records import Evaluation, Result, StageRecord
from mlbench.store.sqlite import build_in_clause
from mlbench.store.supersession import is_current, update_flags, update_versions
from mlbench.store.tuning import retire_former_winners

Row = dict[str, Any]


def save_results(connection: sa.Connection, results: Sequence[Result]) -> None:
    by_study = defaultdict(list)
    for result in results:
        by_study[result.study].append(result)
    for study, batch in by_study.items():
        _mark_latest_study(connection, study)
        current_versions, has_changed = update_versions(connection, study, batch)
        _save_study(connection, study, batch, current_versions)
        retire_former_winners(connection, study, batch, get_next_revision(connection))
        if has_changed:
            update_flags(connection, study, current_versions, get_next_revision(connection))


def get_next_revision(connection: sa.Connection) -> int:
    return _get_largest_issued(connection, "revision") + 1


def get_last_result_id(connection: sa.Connection) -> int:
    return _get_largest_issued(connection, "id")


def _get_largest_issued(connection: sa.Connection, column: str) -> int:
    """Count deleted results too: the mirrors would confuse a new result with one that had its number."""
    tables = (schema.results, schema.deletions)
    return max(connection.scalar(sa.select(sa.func.max(table.c[column]))) or 0 for table in tables)


def _mark_latest_study(connection: sa.Connection, study: str) -> None:
    last = connection.execute(sa.select(schema.studies).order_by(schema.studies.c.position.desc())).first()
    if last is None or last.name != study:
        insert_rows(
            connection,
            schema.studies,
            [{"name": study, "position": last.position + 1 if last else 1}],
            "REPLACE",
        )


def _save_study(
    connection: sa.Connection, study: str, batch: Sequence[Result], current_versions: Mapping[str, str]
) -> None:
    column = schema.results.c
    trials = build_in_clause(column.trial, {result.trial for result in batch})
    versions: dict[str, dict[str, Row]] = defaultdict(dict)
    for stored in connection.execute(
        sa.select(schema.results).where(column.study == study, trials)
    ).mappings():
        versions[stored["trial"]][stored["code_version"]] = dict(stored)

    last_id = get_last_result_id(connection)
    changed: dict[int, Row] = {}
    accepted: list[tuple[int, Result]] = []
    for result in batch:
        siblings = versions[result.trial]
        stored_row = siblings.get(result.code_version)
        if stored_row is None:
            last_id += 1
        row = _merge_result(stored_row or {"id": last_id}, result, current_versions) | {
            "newest": True,
            "superseded": False,
        }
        if row == stored_row:
            continue
        for sibling in siblings.values():
            if sibling["newest"] or sibling["superseded"]:
                sibling["newest"] = sibling["superseded"] = False
                changed[sibling["id"]] = sibling
        siblings[result.code_version] = changed[row["id"]] = row
        accepted.append((row["id"], result))
    if changed:
        _write_rows(connection, list(changed.values()), accepted)


def _merge_result(stored_row: Row, result: Result, current_versions: Mapping[str, str]) -> Row:
    if _is_redundant_failure(stored_row, result):
        return stored_row | _filter_current_evaluations(
            stored_row, result, stored_row["evaluations"], current_versions
        )
    row = {name: getattr(result, name) for name in RESULT_FIELDS}
    # Scores belong to one embedding of one sample, and an edited data file changes both.
    same_arrays = all(stored_row.get(name) == row[name] for name in ("sample", "embedding"))
    retained = stored_row["evaluations"] if same_arrays else {}
    retained = {metric: key for metric, key in retained.items() if metric not in result.unscored}
    row |= _filter_current_evaluations(stored_row, result, retained, current_versions)
    row["evaluations"] |= {evaluation.metric: evaluation.key for evaluation in result.evaluations}
    row["stages"] = [stage.key for stage in result.stages]
    for name in ("config", "warnings", "plugin_files", "input_files", "citations", "requested_metrics"):
        row[name] = json.loads(schema.to_json(row[name]))  # as it will be read back, to compare
    for name in ("error", "traceback"):  # they may quote a file name that is not Unicode
        row[name] = row[name].encode(errors="backslashreplace").decode()
    return stored_row | row


def _filter_current_evaluations(
    stored_row: Row, result: Result, retained: Mapping[str, str], current_versions: Mapping[str, str]
) -> Row:
    """Return `evaluations` and `dependencies`, without the scores of outdated metric code."""
    dependencies = {
        metric: versions
        for metric, versions in stored_row.get("dependencies", {}).items()
        if metric in retained
    }
    outdated = {
        metric for metric, versions in dependencies.items() if not is_current(versions, current_versions)
    }
    return {
        "evaluations": {metric: key for metric, key in retained.items() if metric not in outdated},
        "dependencies": {
            metric: versions for metric, versions in dependencies.items() if metric not in outdated
        }
        | dict(result.dependencies),
    }


def _is_redundant_failure(stored_row: Row, result: Result) -> bool:
    """Return whether `result` failed at a request that another run has completed."""
    same_request = stored_row.get("request") == result.request and result.settled in (
        "",
        stored_row["settled"],
    )
    return same_request and stored_row["status"] == "ok" and result.status != "ok"


def _write_rows(
    connection: sa.Connection, rows: Sequence[Row], accepted: Sequence[tuple[int, Result]]
) -> None:
    batch_evaluations = {
        evaluation.key: evaluation for _, result in accepted for evaluation in result.evaluations
    }
    owners: list[Result | Evaluation] = [*(result for _, result in accepted), *batch_evaluations.values()]
    batch_stages = {stage.key: stage for owner in owners for stage in owner.stages}

    # The first record of a key is kept, so that all the trials that share it agree.
    stored_evaluations = read_evaluations(
        connection, {key for row in rows for key in row["evaluations"].values()}
    )
    stored_stages = read_stages(connection, {*batch_stages, *(key for row in rows for key in row["stages"])})
    stored_stages |= {
        stage.key: stage for evaluation in stored_evaluations.values() for stage in evaluation.stages
    }
    insert_rows(
        connection,
        schema.stages,
        [vars(stage) for key, stage in batch_stages.items() if key not in stored_stages],
    )
    new_evaluations = [
        evaluation for key, evaluation in batch_evaluations.items() if key not in stored_evaluations
    ]
    insert_rows(
        connection,
        schema.metrics,
        list(
            {
                (evaluation.metric, evaluation.version): vars(evaluation) for evaluation in new_evaluations
            }.values()
        ),
    )
    insert_rows(
        connection,
        schema.evaluations,
        [
            vars(evaluation) | {"key": evaluation.key, "stages": [stage.key for stage in evaluation.stages]}
            for evaluation in new_evaluations
        ],
    )
    links = [
        {"result": result_id, "evaluation": evaluation.key}
        for result_id, result in accepted
        for evaluation in result.evaluations
    ]
    insert_rows(connection, schema.history, links)

    _fill_summaries(rows, batch_evaluations | stored_evaluations, batch_stages | stored_stages)
    state = {"revision": get_next_revision(connection), "saved": time.time()}
    insert_rows(connection, schema.results, [row | state for row in rows], "REPLACE")


def summarize_rows(connection: sa.Connection, rows: Sequence[Row]) -> None:
    """Fill the summary columns of `rows` from the stored stages and evaluations."""
    evaluations = read_evaluations(connection, {key for row in rows for key in row["evaluations"].values()})
    stages = read_stages(connection, {key for row in rows for key in row["stages"]})
    stages |= {stage.key: stage for evaluation in evaluations.values() for stage in evaluation.stages}
    _fill_summaries(rows, evaluations, stages)


def _fill_summaries(
    rows: Sequence[Row], evaluations: Mapping[str, Evaluation], stages: Mapping[str, StageRecord]
) -> None:
    for row in rows:
        current = [evaluations[key] for key in row["evaluations"].values()]
        keys = dict.fromkeys(
            [*row["stages"], *(stage.key for evaluation in current for stage in evaluation.stages)]
        )
        row.update(_summarize_records([stages[key] for key in keys], current))
        method_stages = (stages[key] for key in row["stages"] if stages[key].kind != "manifold")
        row["method_seconds"] = math.fsum(stage.seconds for stage in method_stages)
        row["all_warnings"] = [*_label_warnings(stages[key] for key in keys), *row["warnings"]]


def _label_warnings(stages: Iterable[StageRecord]) -> list[str]:
    return [
        f"{stage.kind} {stage.plugin}".strip() + f": {message}"
        for stage in stages
        for message in stage.warnings
    ]


def _summarize_records(stages: Iterable[StageRecord], evaluations: Sequence[Evaluation]) -> Row:
    stages = list(stages)
    name_counts = Counter(name for evaluation in evaluations for name in evaluation.scores)
    return {
        "seconds": math.fsum(stage.seconds for stage in stages),
        "chosen": {key: value for stage in stages for key, value in stage.chosen.items()},
        # A score name that two metrics share is prefixed with the metric.
        "scores": {
            name if name_counts[name] == 1 else f"{evaluation.metric}.{name}": value
            for evaluation in evaluations
            for name, value in evaluation.scores.items()
        },
        "metrics": {evaluation.metric: evaluation.version for evaluation in evaluations},
    }


def insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Row], conflict: str = "IGNORE"
) -> None:
    if rows:
        connection.execute(sa.insert(table).prefix_with(f"OR {conflict}"), rows)
