"""Show the stored results as tables, or the details of one trial.

mlbench show                  the leaderboards of every study, and its issues
mlbench show --study paper    those of one study
mlbench show 3fa9c2           a trial, by a prefix of its id
"""

import argparse

from mlbench.cli.options import add_results_option, add_where_option
from mlbench.report.analysis.trial_lookup import find_trial_results
from mlbench.report.terminal.summary import create_console, print_summary
from mlbench.report.terminal.trial import print_trial
from mlbench.store.management.filtering import apply_filter
from mlbench.store.store import Store
from mlbench.store.summaries import load_study_trials


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trial", nargs="?", metavar="TRIAL", help="a trial's id, or a prefix of it")
    parser.add_argument("--study", metavar="NAME", help="only this study")
    parser.add_argument("--score", metavar="NAME", help="the score to rank by (chosen per data set)")
    parser.add_argument("--all", action="store_true", help="list every setting and issue, without limit")
    add_where_option(parser)
    add_results_option(parser)


def main(arguments: argparse.Namespace) -> int:
    console = create_console()
    with Store(arguments.results, read_only=True) as store:
        include_hidden = bool(arguments.trial)
        apply_filter(store, arguments.study, arguments.where, include_hidden, include_hidden)
        if not arguments.trial:
            print_summary(
                load_study_trials(store, arguments.study),
                console,
                arguments.all,
                arguments.score,
                arguments.results,
            )
            return 0
        results = find_trial_results(store, arguments.trial, arguments.study, include_superseded=True)
        current = store.read_results(arguments.study, results[0].trial, include_tuning=True)
        # Several studies may contain the same trial, each with its own result.
        for result in results:
            print_trial(result, store.read_environments(), console, is_superseded=result not in current)
    return 0
