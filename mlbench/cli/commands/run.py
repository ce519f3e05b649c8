"""Run a sweep or a study, score it and store it. Only what is missing is computed.

  mlbench run
  mlbench run manifold=swiss_roll embedding=isomap,ltsa neighbors.k=8,12 'seed=range(5)'
  mlbench run study=rep_onset
  mlbench run paper.yaml --plugin mine.py

Exit status: 0 if every trial is ok, 1 if some are not, 2 for invalid arguments.
"""

import argparse
import os
import shlex
import sys
import time
from collections.abc import Collection
from contextlib import closing
lazy from dataclasses import replace

from mlbench.cli.options import add_study_arguments
from mlbench.formatting import format_count
from mlbench.study.execution.fork_server import ForkServer
lazy from mlbench.pipeline.settings import load_defaults
lazy from mlbench.report.formatting import is_data_key
lazy from mlbench.report.terminal.summary import create_console, print_summary
lazy from mlbench.store.store import Store
lazy from mlbench.store.summaries import TrialSet, load_trials_of_studies
lazy from mlbench.study.prepare import prepare_study
lazy from mlbench.study.progress import Progress, format_status_counts
lazy from mlbench.study.resolved_config import format_resolved_configs
lazy from mlbench.study.runner import RunAbortedError, run_study

add_arguments = add_study_arguments


def main(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    if arguments.cfg:
        study = prepare_study(arguments.words, arguments.plugins, arguments.config_dir)
        print(format_resolved_configs(study), end="")
        return 0
    with closing(ForkServer()) as server:
        # It imports the numerical libraries while this process plans. On one core, a stored run would wait.
        if (os.process_cpu_count() or 1) > 1:
            server.start()
        study = prepare_study(arguments.words, arguments.plugins, arguments.config_dir)
        try:
            summary = run_study(study, arguments.results, Progress(), server=server)
        except RunAbortedError as error:
            print(f"mlbench: {error}", file=sys.stderr)
            return 1

    with Store(arguments.results) as store:
        trial_set = _load_displayed_trials(store, summary.study.requests)
    readings = (trial.chosen.get("manifold.reading") for trial in trial_set.trials)
    for reading in dict.fromkeys(filter(None, readings)):
        print(reading)
    print_summary(trial_set, create_console(), results_directory=arguments.results)
    trials, computed = summary.statuses.total(), summary.computed.total()
    work = f"{format_count(computed, 'stage')} computed" if computed else "all stored, nothing computed"
    seconds = time.monotonic() - started
    tuning = f" after {format_count(len(study.tuning_requests), 'tuning trial')}" if study.searches else ""
    print(
        f"\n{format_count(trials, 'trial')} ({format_status_counts(summary.statuses)}){tuning}; "
        f"{work}, {seconds:.1f} s."
    )
    results_option = (
        "" if str(arguments.results) == "results" else f" --results {shlex.quote(str(arguments.results))}"
    )
    print(f"For figures and tables: mlbench report{results_option}")
    return 0 if summary.statuses["ok"] == trials else 1


def _load_displayed_trials(store: Store, requests: Collection[tuple[str, str]]) -> TrialSet:
    """Load the run's whole studies. Unrelated runs share the default name, so limit it to the data sets."""
    trial_set = load_trials_of_studies(store, list(dict.fromkeys(study for study, _ in requests)))
    trials, default_name = trial_set.trials, load_defaults()["name"]
    data_sets = [
        str(sorted(item for item in trial.config.items() if is_data_key(item[0]))) for trial in trials
    ]
    pairs = list(zip(trials, data_sets, strict=True))
    requested = {data_set for trial, data_set in pairs if (trial.study, trial.trial) in requests}
    return replace(
        trial_set,
        trials=[trial for trial, data_set in pairs if trial.study != default_name or data_set in requested],
    )
