"""Rerun a manifest with no cache, and compare every score. The results directory is not modified.

It runs the plugin files that the manifest names. Exit status: 0 if all agree, 1 on a mismatch.
"""

import argparse
from pathlib import Path

from mlbench.cli.options import add_plugin_option
from mlbench.core.parameters import NonNegative, Parameter
from mlbench.study.config.run_config import read_options
from mlbench.study.reproduce import reproduce_manifest

DEFAULT_TOLERANCE = 1e-6
_MAX_LINES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("manifest", type=Path, help="from `mlbench export --manifest` or `mlbench report`")
    parser.add_argument(
        "overrides", nargs="*", metavar="OVERRIDE", help="jobs, timeout, engine or engine.address"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=DEFAULT_TOLERANCE,
        help=f"absolute, and relative above 1 ({DEFAULT_TOLERANCE:g})",
    )
    add_plugin_option(parser)
    parser.add_argument("--results", help=argparse.SUPPRESS)  # ignored; other commands accept it


def main(arguments: argparse.Namespace) -> int:
    tolerance = Parameter("tolerance", NonNegative).bind(arguments.tolerance, "--tolerance")
    comparison = reproduce_manifest(
        arguments.manifest, arguments.plugins, read_options(arguments.overrides), tolerance
    )
    _print_section("What differs from the original environment:", sorted(comparison.differences))
    if not comparison.differences:
        print("The environment and the code are the same.")
    if comparison.skipped:
        print(f"Skipped: {comparison.skipped:,} trials that did not finish in the original run.")
    _print_section("Mismatches:", comparison.mismatches)
    compared = f"{comparison.scores:,} scores of {comparison.trials:,} trials"
    if comparison.mismatches:
        mismatch_count = len(comparison.mismatches)
        print(f"Not reproduced: {mismatch_count:,} mismatches in {compared}, at tolerance {tolerance:g}.")
        return 1
    max_difference = comparison.largest_difference
    print(f"Reproduced: {compared} agree within {tolerance:g} (max difference {max_difference:.1g}).")
    return 0


def _print_section(title: str, lines: list[str]) -> None:
    if lines:
        print(title, *lines[:_MAX_LINES], sep="\n  ")
    if len(lines) > _MAX_LINES:
        print(f"  and {len(lines) - _MAX_LINES:,} more")
