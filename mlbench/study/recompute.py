"""Rerun a study's superseded trials with the current code."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import GROUPS, NONE
from mlbench.errors import InputError
from mlbench.store.records import Result, TuningOutcome
from mlbench.store.store import Store
from mlbench.study.config.run_config import RunOptions, TuningOptions, load_plugin_files
from mlbench.study.config.search_space import parse_interval
from mlbench.study.config.sweep import RequestBinder
from mlbench.study.planning.plan import Planner
from mlbench.study.prepare import StudyPlan, build_tuned_plan
from mlbench.study.progress import Progress
from mlbench.study.reproduce import build_flat_config
from mlbench.study.runner import run_study
from mlbench.study.tuning.search import SearchBuilder, is_method_parameter


@dataclass
class Recomputation:
    statuses: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)  # trial counts, by why they cannot be planned
    removed_parameters: set[str] = field(default_factory=set)


def recompute_study(
    study: str, results: Path, plugin_files: Sequence[Path], options: RunOptions, progress: Progress
) -> Recomputation:
    """Run the superseded trials of `study` in the directory `results`, with their configs and metrics."""
    summary = Recomputation()
    attempted: set[str] = set()
    # Code edited since the last run supersedes further trials once it runs, so one pass may not suffice.
    while True:
        with Store(results, read_only=True) as store:
            store.require_study(study)
            superseded = [result for result in store.find_superseded(study) if result.trial not in attempted]
            if not superseded:
                return summary
            stored = [*superseded, *store.read_results(study)]
        if not attempted:
            _load_plugins(stored, plugin_files)
        attempted.update(result.trial for result in superseded)
        # Format 1 did not record which metrics a trial without scores asked for.
        study_metrics = {
            evaluation.metric: evaluation.parameters for result in stored for evaluation in result.evaluations
        }
        binder, planner, requests = RequestBinder(), Planner(), []
        builder = SearchBuilder()
        for result in superseded:
            try:
                flat = _build_config(result, study_metrics, summary)
                if result.tuning:
                    builder.add_config(*_restore_search(flat, TuningOutcome(**result.tuning)))
                    continue
                request = binder.bind_request(flat)
                planner.merge_requests([request])
                requests.append(request)
            except InputError as error:
                summary.errors[str(error)] += 1
        if requests:
            run_summary = run_study(
                StudyPlan(planner.merge_requests(requests), options, planner), results, progress
            )
            summary.statuses.update(run_summary.statuses)
        if builder.searches:
            summary.statuses.update(
                run_study(build_tuned_plan(builder, options, planner), results, progress).statuses
            )


def _restore_search(flat: Mapping[str, Any], outcome: TuningOutcome) -> tuple[dict[str, Any], TuningOptions]:
    """Return the config and options that the study gave the search, so that it chooses its winner again."""
    config = {
        key: parse_interval(key, outcome.space[key]) if key in outcome.space else value
        for key, value in flat.items()
        if key in outcome.overridden_keys or not is_method_parameter(key)
    }
    return config, TuningOptions(outcome.budget, outcome.seeds, outcome.requested_score)


def _load_plugins(stored: Sequence[Result], plugin_files: Sequence[Path]) -> None:
    """Load the files in order, so that the most recent definition of a plugin replaces the others."""
    overridden = {path.name for path in plugin_files}
    paths = dict.fromkeys(Path(file) for result in reversed(stored) for file in result.plugin_files)
    for path in reversed(paths):
        if path.name not in overridden and path.is_file():
            load_plugin_files([path])
    load_plugin_files([path.expanduser().resolve() for path in plugin_files])


def _build_config(result: Result, study_metrics: Mapping[str, Any], summary: Recomputation) -> dict[str, Any]:
    def select_declared(kind: str, name: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
        declared = registry.find_plugin(kind, name).parameters
        summary.removed_parameters.update(
            f"{key} of {kind} {name}" for key in parameters if key not in declared
        )
        return {key: value for key, value in parameters.items() if key in declared}

    config = {key: value for key, value in result.config.items() if "." not in key}
    for group in GROUPS:
        if config.get(group, NONE) != NONE:
            prefix = f"{group}."
            parameters = {
                key.removeprefix(prefix): value
                for key, value in result.config.items()
                if key.startswith(prefix)
            }
            config |= {
                prefix + key: value
                for key, value in select_declared(group, config[group], parameters).items()
            }
    metrics = {evaluation.metric: evaluation.parameters for evaluation in result.evaluations} | dict(
        result.requested_metrics
    )
    if not result.citations and result.status != "ok":
        metrics = {**study_metrics, **metrics}
    specs = [{"name": name, **select_declared("metric", name, values)} for name, values in metrics.items()]
    return build_flat_config(result.study, config, specs)
