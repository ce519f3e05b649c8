"""Rerun a study's superseded trials with the current code, keeping their configs and metrics.

  mlbench recompute --study paper
  mlbench recompute --study paper --plugin moved/mine.py jobs=4

It runs the plugin files that the study ran. Relative data paths are read from the working directory.
Exit status: 0 if every recomputed trial is ok, 1 if some are not or stay superseded, 2 for a usage error.
"""

import argparse
import sys

from mlbench.cli.options import add_plugin_option, add_results_option
from mlbench.formatting import format_count
from mlbench.study.config.run_config import read_options
from mlbench.study.progress import Progress, format_status_counts
from mlbench.study.recompute import recompute_study
from mlbench.study.runner import RunAbortedError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--study", required=True, metavar="NAME", help="the study to recompute")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="OVERRIDE",
        help="jobs, timeout, engine, engine.address or tracking_uri",
    )
    add_plugin_option(parser)
    add_results_option(parser)


def main(arguments: argparse.Namespace) -> int:
    options = read_options(arguments.overrides)
    try:
        summary = recompute_study(arguments.study, arguments.results, arguments.plugins, options, Progress())
    except RunAbortedError as error:
        print(f"mlbench: {error}", file=sys.stderr)
        return 1
    trial_count = summary.statuses.total()
    if summary.removed_parameters:
        print(f"Dropped parameters that the code lacks: {', '.join(sorted(summary.removed_parameters))}.")
    if trial_count:
        print(f"Recomputed {format_count(trial_count, 'trial')} ({format_status_counts(summary.statuses)}).")
    elif not summary.errors:
        print(f"The study {arguments.study} has no superseded trials.")
    for cause, count in summary.errors.items():
        print(f"mlbench: Cannot recompute {format_count(count, 'trial')}: {cause}", file=sys.stderr)
    if summary.errors:
        print("If a plugin file has moved, pass it with --plugin.", file=sys.stderr)
    return 0 if summary.statuses["ok"] == trial_count and not summary.errors else 1
