"""Add the trials of another results directory, with their arrays. That directory is not modified.

mlbench merge cluster/results
mlbench merge cluster/results --results paper
"""

import argparse
import sys
from pathlib import Path

from mlbench.cli.options import add_results_option
from mlbench.formatting import format_count
from mlbench.report.formatting import strip_control_characters
from mlbench.store.management.merging import merge_directory
from mlbench.store.mlflow.sync import refresh_local_mirror
from mlbench.store.store import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="DIR", help="the results directory to read")
    add_results_option(parser)


def main(arguments: argparse.Namespace) -> int:
    summary = merge_directory(arguments.source, arguments.results)
    print(
        f"Added {format_count(summary.added_count, 'trial')} and "
        f"{format_count(summary.file_count, 'array file')}; {summary.updated_count:,} updated, "
        f"{summary.unchanged_count:,} already present."
    )
    with Store(arguments.results) as store:
        for study in store.list_studies():
            if count := len(store.find_superseded(study)):
                print(
                    f"{strip_control_characters(study)} has {format_count(count, 'superseded trial')}, "
                    "from older code. `mlbench recompute` runs them again."
                )
        if problem := refresh_local_mirror(store):
            print(f"mlbench: {problem}", file=sys.stderr)
    return 0
