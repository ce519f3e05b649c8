"""Write the results, one row per trial, as CSV, JSON or Parquet; or write a study's manifest.

mlbench export > results.csv
mlbench export --study paper --output paper.parquet
mlbench export --study paper --manifest --output manifest.json
"""

import argparse
import shlex
import sys
from pathlib import Path

from mlbench.cli.options import add_results_option, add_where_option
from mlbench.errors import InputError
from mlbench.formatting import format_count
from mlbench.runtime.atomic_write import write_output
lazy from mlbench.store.export import formats as export
lazy from mlbench.store.export.frame import build_results_frame
lazy from mlbench.store.export.manifest import serialize_manifest
lazy from mlbench.store.management.filtering import apply_filter
lazy from mlbench.store.store import Store

FORMATS = ("csv", "json", "parquet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, help="by default the output's suffix, or csv")
    parser.add_argument("--output", type=Path, metavar="FILE", help="by default standard output")
    parser.add_argument("--study", metavar="NAME", help="only this study")
    parser.add_argument("--manifest", action="store_true", help="write what `mlbench reproduce` reads")
    parser.add_argument(
        "--include-superseded",
        action="store_true",
        help="add the trials whose code has a newer version, and the column `superseded`",
    )
    parser.add_argument(
        "--include-tuning", action="store_true", help="add the trials whose `phase` is tuning"
    )
    add_where_option(parser)
    add_results_option(parser)


def main(arguments: argparse.Namespace) -> int:
    output = None if arguments.output == Path("-") else arguments.output
    file_format = _resolve_format(arguments, output)
    with Store(arguments.results, read_only=True) as store:
        if output and output.resolve() in (store.directory / "mlbench.db", store.directory / "mlflow.db"):
            raise InputError(f"{output} is part of the store. Choose another --output.")
        store.require_study(arguments.study)
        include_tuning = arguments.include_tuning or arguments.manifest
        apply_filter(store, arguments.study, arguments.where, arguments.include_superseded, include_tuning)
        if store.filter_text:
            print(f"Filtered: only trials with {store.filter_text}.", file=sys.stderr)
        content: str | bytes
        if arguments.manifest:
            content = serialize_manifest(store, arguments.study)
        else:
            frame = build_results_frame(
                store,
                arguments.study,
                include_superseded=arguments.include_superseded,
                include_tuning=arguments.include_tuning,
            ).frame
            content = getattr(export, f"to_{file_format}")(frame)
        if not arguments.include_superseded:
            _print_superseded_counts(store, arguments)
    _write_content(
        content if isinstance(content, bytes) else content.encode(errors="backslashreplace"), output
    )
    return 0


def _print_superseded_counts(store: Store, arguments: argparse.Namespace) -> None:
    for study, count in build_results_frame(store, arguments.study, trials=[]).superseded_counts.items():
        command = shlex.join(["mlbench", "recompute", f"--study={study}", f"--results={arguments.results}"])
        print(
            f"Omitted {format_count(count, 'superseded trial')}. To recompute: {command}",
            file=sys.stderr,
        )


def _resolve_format(arguments: argparse.Namespace, output: Path | None) -> str:
    if arguments.manifest:
        if arguments.format not in (None, "json"):
            raise InputError("A manifest is JSON. Omit --format.")
        if arguments.include_superseded:
            raise InputError("A manifest lists only current trials. Omit --include-superseded.")
        return "json"
    file_format = arguments.format or (output and output.suffix[1:].lower()) or "csv"
    if file_format not in FORMATS:
        raise InputError(f"Unknown format {file_format}. Set --format to one of: {', '.join(FORMATS)}.")
    if file_format == "parquet" and output is None and sys.stdout.isatty():
        raise InputError("Parquet is a binary format. Specify a file with --output.")
    return file_format


def _write_content(content: bytes, output: Path | None) -> None:
    if output is None:
        sys.stdout.buffer.write(content)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    write_output(output, [content])
