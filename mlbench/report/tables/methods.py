"""The methods table: resolved parameters, automatic choices, references and departures from them."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from mlbench.report.analysis.configs import to_columns
from mlbench.report.analysis.model import StudySummary
from mlbench.report.formatting import format_names, format_value, is_data_key
from mlbench.report.tables.model import Cell, Column, ReportTable
from mlbench.store.records import Result

NOT_RECORDED = "not recorded"
_STAGE_KINDS = ("denoise", "neighbors", "kernel", "embedding", "selection", "refinement")
_DIMENSION_KEYS = ("dim", "intrinsic_dim", "intrinsic_dim_status")
_MAX_LISTED_VALUES = 8
_COLUMNS = (
    Column("Method", "prose", width=0.18),
    Column("Stage and parameters", "prose", width=0.24),
    Column("Automatic choices", "prose", width=0.22),
    Column("Reference and departures", "prose", width=0.36),
)

Citations = Mapping[str, Mapping[str, Any]]  # by stage kind


def build_methods_table(
    study: StudySummary, results: Sequence[Result], shipped_citations: Mapping[str, Citations] | None = None
) -> ReportTable:
    """Return a row per stage of each method, and a CSV record per setting and data set.

    Settings of one method share their rows unless their plugins or departures differ.
    """
    caption = "Each method as it ran: its parameters with their defaults, and its departures from its source."
    table = ReportTable("methods", "Methods", caption, _COLUMNS)
    table.notes.append("Lists and ranges span settings, data sets and seeds; the CSV has each setting.")
    citations_by_trial = {result.trial: result.citations for result in results} | {
        **(shipped_citations or {})
    }
    choices = to_columns([trial.chosen for trial in study.trials])
    columns = {**study.config_columns, **{f"chosen.{key}": column for key, column in choices.items()}}
    columns = {name: column for name, column in columns.items() if _get_stage_kind(name) in _STAGE_KINDS}
    rows_by_variant: dict[tuple[int, tuple[Any, ...], str], list[int]] = defaultdict(list)
    for board in study.boards:
        for setting in board.settings:
            recorded = (citations_by_trial.get(study.trials[row].trial, {}) for row in setting.rows)
            citations = {
                kind: citation for kind, citation in max(recorded, key=len).items() if kind in _STAGE_KINDS
            }
            plugins = tuple(map(setting.config.get, _STAGE_KINDS))
            variant = study.families.index(setting.family), plugins, json.dumps(citations, sort_keys=True)
            rows_by_variant[variant] += setting.rows
            table.records.append(
                {"data_set": board.label, "method": setting.label}
                | _build_citation_record(_get_used_stages(plugins), citations)
                | _summarize_columns(columns, setting.rows, significant_digits=17)
            )
    for variant in sorted(rows_by_variant, key=lambda variant: variant[0]):
        family_index, plugins, citations_json = variant
        table.breaks.add(len(table.rows))
        values = _summarize_columns(columns, rows_by_variant[variant], significant_digits=3)
        for index, (kind, plugin) in enumerate(_get_used_stages(plugins).items()):
            method_name = study.families[family_index] if index == 0 else ""
            stage_cells = _build_stage_cells(kind, plugin, values, json.loads(citations_json))
            table.rows.append([Cell(method_name), *stage_cells])
    table.breaks.discard(0)
    return table


def _get_stage_kind(column: str) -> str:
    key = column.removeprefix("chosen.")
    return "embedding" if key in _DIMENSION_KEYS else "" if is_data_key(key) else key.partition(".")[0]


def _get_used_stages(plugins: Sequence[Any]) -> dict[str, str]:
    stages = zip(_STAGE_KINDS, plugins, strict=True)
    return {kind: plugin for kind, plugin in stages if plugin not in (None, "none")}


def _summarize_columns(
    columns: Mapping[str, list[Any]], rows: list[int], significant_digits: int
) -> dict[str, str]:
    """Return each column's distinct values over `rows`; numeric automatic choices become a range."""
    summaries = {}
    for name, column in columns.items():
        values = list(dict.fromkeys(column[row] for row in rows if column[row] is not None))
        if not values:
            continue
        is_numeric = all(type(value) in (int, float) for value in values)
        if is_numeric and name.startswith("chosen."):
            bounds = [
                value if isinstance(value, int) else float(f"{value:.{significant_digits}g}")
                for value in (min(values), max(values))
            ]
            summaries[name] = " to ".join(dict.fromkeys(map(format_value, bounds)))
        elif is_numeric and len(values) > _MAX_LISTED_VALUES:
            summaries[name] = f"{format_value(min(values))} to {format_value(max(values))}"
        else:
            summaries[name] = format_names(
                map(format_value, sorted(values) if is_numeric else values), _MAX_LISTED_VALUES
            )
    return summaries


def _build_stage_cells(kind: str, plugin: str, values: Mapping[str, str], citations: Citations) -> list[Cell]:
    parameters: list[str] = []
    choices: list[str] = []
    for name, text in values.items():
        if name != kind and _get_stage_kind(name) == kind:
            key = name.removeprefix("chosen.").removeprefix(f"{kind}.")
            (choices if name.startswith("chosen.") else parameters).append(f"{key}={text}")
    source = NOT_RECORDED
    if kind in citations:
        departures = [f"Departure: {text.rstrip('.')}." for text in citations[kind]["departures"]]
        source = " ".join([citations[kind]["reference"] or "No reference given.", *departures])
    return [Cell("; ".join([f"{kind}={plugin}", *parameters])), Cell("; ".join(choices)), Cell(source)]


def _build_citation_record(stages: Mapping[str, str], citations: Citations) -> dict[str, str]:
    references, departures = [], []
    for kind, plugin in stages.items():
        citation = citations.get(kind, {"reference": NOT_RECORDED, "departures": [NOT_RECORDED]})
        if citation["reference"]:
            references.append(f"{plugin}: {citation['reference']}")
        departures += [f"{plugin}: {text}" for text in citation["departures"]]
    return {"reference": " | ".join(references), "departures": " | ".join(departures)}
