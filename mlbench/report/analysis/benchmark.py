"""The trials of a report that includes shipped baselines, and their mean ranks under several scores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.report.analysis.comparisons import Comparison, MeanRank, compare_methods, compute_mean_ranks
from mlbench.report.analysis.model import STRESSES, StudySummary
from mlbench.store.summaries import TrialSet

# Global distances, then neighbourhoods in the data and on the manifold.
BENCHMARK_SCORES = (*reversed(STRESSES), "trustworthiness", "coordinate_r2")
MAX_PLOTTABLE_DIM = 3


@dataclass(frozen=True)
class BenchmarkTrials:
    combined: TrialSet  # shipped and local trials, in one study
    local: TrialSet  # the local ones as stored, which have embeddings and times
    new_trial_ids: Collection[str]  # the local trials of methods that are not baselines
    citations: Mapping[str, Mapping[str, Any]]  # of the shipped trials, by trial id
    suite_version: int
    notes: Sequence[str]

    def list_new_labels(self, study: StudySummary) -> list[str]:
        """Return the labels of the methods in `study`, a summary of `combined`, that are not baselines."""
        return list(
            dict.fromkeys(
                setting.label
                for board in study.boards
                for setting in board.methods
                if study.trials[setting.rows[0]].trial in self.new_trial_ids
            )
        )

    def compare_new_methods(self, study: StudySummary) -> list[Comparison]:
        """Test each new method against all other methods. Each has its own multiplicity correction."""
        labels = self.list_new_labels(study)
        return [comparison for label in labels for comparison in compare_methods(study, {label})]


def compute_ranks_by_score(trial_set: TrialSet) -> dict[str, list[MeanRank]]:
    """Return the mean ranks of the one study in `trial_set` under each of its `BENCHMARK_SCORES`."""
    return {
        score: compute_mean_ranks(summarize_studies(trial_set, score)[0])[0]
        for score in BENCHMARK_SCORES
        if score in trial_set.scores
    }


def compute_plottable_ranks(study: StudySummary) -> list[MeanRank]:
    """Return the mean ranks on the data sets with `dim` up to 3, which is the limit of t-SNE."""
    boards = [board for board in study.boards if board.config["dim"] <= MAX_PLOTTABLE_DIM]
    return compute_mean_ranks(replace(study, boards=boards))[0]
