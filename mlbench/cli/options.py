"""Options that several commands share."""

import argparse
from pathlib import Path


def add_results_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results", type=Path, default=Path("results"), metavar="DIR", help="the results directory (results)"
    )


def add_where_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help='only the matching trials; a comma means "or"; may be repeated',
    )


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        type=Path,
        action="append",
        default=[],
        dest="plugins",
        metavar="FILE",
        help="a Python file of your own plugins; may be repeated",
    )


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `run` and `plan` share."""
    parser.add_argument(
        "words", nargs="*", metavar="OVERRIDE", help="KEY=VALUE in Hydra's grammar, or a .yaml study file"
    )
    add_plugin_option(parser)
    add_results_option(parser)
    parser.add_argument(
        "--config-dir", "-cd", type=Path, metavar="DIR", help="a directory of your own config groups"
    )
    parser.add_argument("--cfg", "-c", choices=["job"], help="print each trial's resolved config and stop")
    parser.add_argument(
        "--multirun", "-m", action="store_true", help="ignored; accepted for Hydra compatibility"
    )
    parser.add_argument("--resolve", action="store_true", help=argparse.SUPPRESS)
