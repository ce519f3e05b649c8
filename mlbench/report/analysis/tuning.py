"""What a report derives from tuning outcomes."""

import math
from collections.abc import Iterable

import numpy as np

from mlbench.formatting import format_count
from mlbench.report.analysis.model import DatasetLeaderboard, Setting, StudySummary
from mlbench.report.formatting import format_names
from mlbench.store.records import TuningOutcome, sort_candidates


def list_tuned_settings(
    boards: Iterable[DatasetLeaderboard],
) -> list[tuple[DatasetLeaderboard, Setting, TuningOutcome]]:
    """Return each setting of `boards` that a search chose, with its board and that search's outcome."""
    return [
        (board, setting, setting.tuning) for board in boards for setting in board.methods if setting.tuning
    ]


def compute_expected_best(outcome: TuningOutcome, better: str | None) -> np.ndarray:
    """Return the expected tuning mean of the winner at each budget from 1 to the candidate count.

    A budget of m has the first candidate and a uniformly random subset of m - 1 of the others. Subsets
    in which no candidate has a score are excluded; the result is NaN if all are such.
    """
    order = sort_candidates(outcome.means, outcome.failure_counts, better)
    count, first_rank = len(order), order.index(0)
    means = np.array([outcome.means[index] for index in order[: first_rank + 1]], float)
    is_scored, expected = ~np.isnan(means), np.full(count, math.nan)
    # By rank r: the probability that the subset has none of the r best candidates.
    ranks, survival = np.arange(first_rank + 1), np.ones(first_rank + 1)
    for size in range(count):
        weights = -np.diff(survival, append=0)[is_scored]
        if weights.sum() > 0:
            expected[size] = np.average(means[is_scored], weights=weights)
        remaining_count = count - 1 - size
        survival *= np.maximum(remaining_count - ranks, 0) / max(remaining_count, 1)
    return expected


def describe_tuning(study: StudySummary) -> list[str]:
    """Return a note on how the methods of `study` were tuned, if any were."""
    outcomes = [outcome for _, _, outcome in list_tuned_settings(study.boards)]
    if not outcomes:
        return []
    budgets = format_names(
        f"up to {format_count(outcome.budget, 'candidate')} on {format_count(outcome.seeds, 'tuning seed')}"
        for outcome in outcomes
    )
    scores = format_names(
        study.labeler.format_name(outcome.score or outcome.requested_score or "no score")
        for outcome in outcomes
    )
    return [
        f"Tuned for each data set by {scores}, with {budgets}. The winners are evaluated on held-out samples."
    ]
