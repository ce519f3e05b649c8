"""Count the stages that a study would run, for `mlbench plan`."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from mlbench.errors import MemoryLimitError
from mlbench.pipeline.memory import estimate_stage_memory, validate_stage_memory
from mlbench.runtime.memory import fits_in_memory
from mlbench.store.layout import get_database_path
from mlbench.store.store import Store
from mlbench.study.execution.results import build_result
from mlbench.study.planning.cache import Cache, get_missing_nodes, load_cached_results
from mlbench.study.planning.plan import Node
from mlbench.study.prepare import Identity, StudyPlan
from mlbench.study.tuning.winners import Scores, extract_scores


@dataclass
class StageCount:
    """The stages of one plugin."""

    uses: int = 0
    distinct: set[str] = field(default_factory=set)
    to_run: set[str] = field(default_factory=set)
    memory: int = 0


@dataclass
class DryRunSummary:
    trials: int = 0
    finished: int = 0
    tuning_trials: int = 0  # of `trials`
    undecided_trials: int = 0  # evaluation trials whose parameters are not chosen yet
    stages: dict[tuple[str, str], StageCount] = field(default_factory=lambda: defaultdict(StageCount))
    too_large: set[str] = field(default_factory=set)


def summarize_dry_run(study: StudyPlan, results: Path) -> DryRunSummary:
    """Return the trial and stage counts of `study`, given what the directory `results` contains."""
    summary, cache = DryRunSummary(), Cache(results)

    def mark_to_run(node: Node) -> None:
        summary.stages[_get_plugin_key(node)].to_run.add(node.key)
        for parent in node.parents.values():
            if not cache.is_stored(parent):
                mark_to_run(parent)

    def count_trials(plan: StudyPlan, store: Store | None) -> dict[Identity, Scores]:
        """Add the trials of `plan` to the summary. Return the scores of its finished tuning trials."""
        scores = {}
        for trials in plan.iterate_batches():
            refused_results = load_cached_results(trials, store, cache)
            for trial in trials:
                for node in trial.all_nodes:
                    _count_stage(summary, node)
                missing_nodes = [] if trial in refused_results else get_missing_nodes(trial, cache)
                for node in missing_nodes:
                    mark_to_run(node)
                summary.trials += 1
                is_undecided = bool(trial.search) and trial.tuning is None
                summary.undecided_trials += is_undecided
                summary.finished += not (missing_nodes or is_undecided)
                if not missing_nodes and plan.requests is study.tuning_requests:
                    scores[trial.study, trial.id] = extract_scores(
                        refused_results.get(trial) or build_result(trial, "")
                    )
        return scores

    with Store(results) if get_database_path(results).exists() else contextlib.nullcontext() as store:
        summary.tuning_trials = len(study.tuning_requests)
        count_trials(
            study.apply_tuning(count_trials(study.tuning_plan, store)) if study.searches else study, store
        )
    return summary


def _get_plugin_key(node: Node) -> tuple[str, str]:
    return node.stage.kind, node.stage.bound_plugin.plugin.name if node.stage.bound_plugin else "estimate"


def _count_stage(summary: DryRunSummary, node: Node) -> None:
    count = summary.stages[_get_plugin_key(node)]
    count.uses += 1
    if node.key in count.distinct:
        return
    count.distinct.add(node.key)
    if estimate := estimate_stage_memory(node.stage, node.input_sizes):
        count.memory = max(count.memory, estimate.expected)
        try:
            if not fits_in_memory(estimate.minimum):
                validate_stage_memory(node.stage, node.input_sizes)
        except MemoryLimitError as error:
            summary.too_large.add(str(error))
