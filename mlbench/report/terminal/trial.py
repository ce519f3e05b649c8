"""The details of one trial, for `mlbench show TRIAL`."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from mlbench.report.formatting import format_duration, format_value, strip_control_characters
from mlbench.store.records import Environment, Result, StageRecord

_HASH_LENGTH = 12


def print_trial(
    result: Result, environments: Mapping[str, Environment], console: Console, is_superseded: bool = False
) -> None:
    scoring = [stage for evaluation in result.evaluations for stage in evaluation.stages]
    stages = list({stage.key: stage for stage in (*result.stages, *scoring)}.values())
    status = (result.status, "green" if result.status == "ok" else "bold red")
    console.print(
        Text.assemble(
            (f"trial {result.trial}", "bold"), "  ", status, ("  control" if result.control else "")
        )
    )
    study_name = strip_control_characters(result.study)
    console.print(Text(f"study {study_name}, code version {result.code_version[:_HASH_LENGTH]}"))
    if is_superseded:
        command = strip_control_characters(shlex.join(["mlbench", "recompute", "--study", result.study]))
        note = f"This trial is superseded: it ran older code, and no table has it. To recompute: {command}"
        console.print(Text(note, style="yellow"), soft_wrap=True)

    _print_paragraphs(console, "Cause", [result.error] if result.error else [])
    _print_section(console, "Config", list(result.config.items()))
    _print_section(console, "Automatic choices", [pair for stage in stages for pair in stage.chosen.items()])
    sources = [
        (kind, text)
        for kind, citation in result.citations.items()
        for text in (
            citation["reference"],
            *(f"Departure: {departure}" for departure in citation["departures"]),
        )
        if text
    ]
    _print_section(console, "References", sources)
    _print_section(console, "Scores", list(_iterate_score_rows(result)))
    _print_section(
        console,
        "Stages",
        [_format_stage_row(stage) for stage in stages],
        ("stage", "time", "peak memory", "code"),
    )
    _print_section(
        console, "Files", [*result.input_files.items(), *(("plugin", path) for path in result.plugin_files)]
    )
    warnings = [*(warning for stage in stages for warning in stage.warnings), *result.warnings]
    _print_paragraphs(console, "Warnings", list(dict.fromkeys(warnings)))

    # A cached stage may have been computed by an earlier run, on another machine.
    digests = dict.fromkeys([result.environment, *(stage.environment for stage in stages)])
    for index, digest in enumerate(key for key in digests if key in environments):
        stage_names = ", ".join(stage.plugin or stage.kind for stage in stages if stage.environment == digest)
        title = f"Environment of {strip_control_characters(stage_names)}" if index else "Environment"
        _print_section(console, title, list(environments[digest].facts.items()))
    _print_paragraphs(console, "Traceback", [result.traceback] if result.traceback else [])


def _iterate_score_rows(result: Result) -> Iterator[tuple[str, ...]]:
    for evaluation in result.evaluations:
        parameters = [f"{key}={format_value(value)}" for key, value in evaluation.parameters.items()]
        source = " ".join([evaluation.metric, *parameters])
        for name, value in evaluation.scores.items():
            better = evaluation.declared[name][2] if name in evaluation.declared else None
            yield name, f"{value:.6g}", f"{better} is better" if better else "", source


def _format_stage_row(stage: StageRecord) -> tuple[str, ...]:
    memory = f"{stage.peak_memory / 1e6:,.0f} MB"
    return f"{stage.kind} {stage.plugin}", format_duration(stage.seconds), memory, stage.code[:_HASH_LENGTH]


def _print_section(
    console: Console, title: str, rows: Sequence[Sequence[Any]], header: Sequence[str] = ()
) -> None:
    if not rows:
        return
    grid = RichTable(box=None, pad_edge=False, show_header=bool(header), header_style="underline")
    for name in header or [""] * len(rows[0]):
        grid.add_column(
            Text(name), overflow="fold", justify="right" if name in ("time", "peak memory") else "left"
        )
    for row in rows:
        grid.add_row(*(Text(_format_nested(value)) for value in row))
    console.print(Text(f"\n{title}", style="bold"))
    console.print(Padding.indent(grid, 2))


def _print_paragraphs(console: Console, title: str, texts: Sequence[str]) -> None:
    """Print `texts` unwrapped, so that paths and tracebacks can be copied."""
    if texts:
        console.print(Text(f"\n{title}", style="bold"))
    for line in (line for text in texts for line in text.splitlines()):
        console.print(Text(f"  {strip_control_characters(line)}"), soft_wrap=True)


def _format_nested(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(
            f"{strip_control_characters(key)} {_format_nested(item)}" for key, item in value.items()
        )
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_nested, value))
    return "none" if value is None else format_value(value)
