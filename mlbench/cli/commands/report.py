"""Write an offline HTML page, each figure as PDF and PNG, each table as LaTeX and CSV, and the manifest.

mlbench report                              every study, into results/report
mlbench report --study paper --ours mine    one study, with your method tested against the rest
mlbench report --reference                  your trials of study=standard among the shipped baselines
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from mlbench.cli.options import add_plugin_option, add_results_option, add_where_option
from mlbench.core.plugins.loader import load_plugin_file
from mlbench.errors import InputError
from mlbench.store.layout import get_database_path
from mlbench.store.management.filtering import apply_filter
from mlbench.store.store import Store
lazy from mlbench.reference.archive import STUDY_NAME, read_reference
lazy from mlbench.reference.pairing import join_reference
lazy from mlbench.report.build import write_report
lazy from mlbench.report.terminal.benchmark import print_benchmark
lazy from mlbench.report.terminal.summary import create_console

DEFAULT_PICTURED_COUNT = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="the output directory (report/ in the results)"
    )
    parser.add_argument(
        "--ours",
        action="append",
        metavar="NAME",
        help="the method, or KEY=VALUE conditions, to test against the rest (the leader)",
    )
    parser.add_argument("--study", metavar="NAME", help="only this study")
    parser.add_argument("--score", metavar="NAME", help="the score to rank by (chosen per data set)")
    parser.add_argument(
        "--pictured",
        type=int,
        default=DEFAULT_PICTURED_COUNT,
        metavar="N",
        help=f"plot up to N data sets and 2N sweeps of each study ({DEFAULT_PICTURED_COUNT})",
    )
    parser.add_argument(
        "--reference", action="store_true", help="add the shipped baseline trials of study=standard"
    )
    add_where_option(parser)
    add_results_option(parser)
    add_plugin_option(parser)


def main(arguments: argparse.Namespace) -> int:
    output = (arguments.output or arguments.results / "report").expanduser()
    if arguments.pictured < 0:
        raise InputError(f"--pictured must be 0 or more, got {arguments.pictured}.")
    if output.is_file():
        raise InputError(f"--output {output} is a file. Specify a directory for the report.")
    for path in arguments.plugins:
        load_plugin_file(path)
    with ExitStack() as stack:
        store, benchmark = stack.enter_context(_open_store(arguments, stack)), None
        if arguments.reference:
            store.require_study(arguments.study)
            arguments.study = arguments.study or STUDY_NAME
        apply_filter(store, arguments.study, arguments.where)
        if arguments.reference:
            benchmark = join_reference(read_reference(), store, arguments.study)
            print_benchmark(benchmark, create_console(), arguments.score)
        options = {name: getattr(arguments, name) for name in ("study", "score", "pictured", "plugins")}
        options["ours"] = " ".join(arguments.ours) if arguments.ours else None
        for message in write_report(store, output, benchmark=benchmark, **options):
            print(f"mlbench: {message}", file=sys.stderr)
    print(f"Wrote {output / 'index.html'}, with figures/, tables/ and manifest.json beside it.")
    return 0


def _open_store(arguments: argparse.Namespace, stack: ExitStack) -> Store:
    """Open the results. The reference alone needs none, and gets an empty store that `stack` removes."""
    if arguments.reference and not get_database_path(arguments.results.expanduser()).exists():
        return Store(stack.enter_context(tempfile.TemporaryDirectory(prefix="mlbench-")), create=True)
    return Store(arguments.results)
