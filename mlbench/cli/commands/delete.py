"""Delete trials of a study, with the arrays that no other trial uses. It lists them and asks first.

  mlbench delete --study paper
  mlbench delete --study paper --where embedding=mine --where neighbors.k=5,8 --yes

Exit status: 0 if the trials are deleted, 1 if you decline, 2 for a usage error.
"""

import argparse
import sys
from collections import Counter

from mlbench.cli.options import add_results_option, add_where_option
from mlbench.errors import InputError
from mlbench.formatting import format_count
from mlbench.report.formatting import format_family, format_names, strip_control_characters
from mlbench.store.management.deletion import delete_trials
from mlbench.store.management.filtering import find_deletable_trials
from mlbench.store.mlflow.sync import refresh_local_mirror
from mlbench.store.store import Store

_MAX_LISTED_NAMES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--study", required=True, metavar="NAME", help="the study to delete from")
    add_where_option(parser)
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask")
    add_results_option(parser)


def main(arguments: argparse.Namespace) -> int:
    # Read-only, so that declining leaves an older store unchanged.
    with Store(arguments.results, read_only=True) as store:
        rows = find_deletable_trials(store, arguments.study, arguments.where)
        total = len(find_deletable_trials(store, arguments.study, []))
    study = strip_control_characters(arguments.study)
    print(f"To delete from {study}: {len(rows):,} of {format_count(total, 'trial')}, in every code version.")
    for title, names in (
        ("methods", [format_family(row["config"]) for row in rows]),
        ("data sets", [strip_control_characters(row["config"].get("manifold")) for row in rows]),
        ("phase", [row["phase"] for row in rows]),
        ("status", ["superseded" if row["superseded"] else row["status"] for row in rows]),
    ):
        counts = (f"{name} ({count:,})" for name, count in Counter(names).items())
        print(f"  {title}: {format_names(counts, _MAX_LISTED_NAMES)}")
    if not arguments.yes and not _ask_confirmation():
        print("Nothing was deleted.")
        return 1
    with Store(arguments.results) as store:
        summary = delete_trials(store, arguments.study, {row["trial"] for row in rows})
        if problem := refresh_local_mirror(store):
            print(f"mlbench: {problem}", file=sys.stderr)
    print(
        f"Deleted {format_count(len(rows), 'trial')} and {format_count(summary.file_count, 'array file')} "
        f"({summary.freed_bytes / 1e6:,.1f} MB)."
    )
    return 0


def _ask_confirmation() -> bool:
    try:
        return input("Delete them? This cannot be undone. [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        raise InputError(
            "Nothing was deleted: standard input gave no answer. Pass --yes to confirm."
        ) from None
