"""The ranking of the settings on one data set."""

import math
from statistics import fmean

from mlbench.report.analysis.model import DatasetLeaderboard, Setting, StudySummary
from mlbench.report.analysis.qualifiers import DIFFERENT_SEEDS, MISSING_SCORE, MIXED_VERSIONS, UNEQUAL_TUNING


def rank_settings(study: StudySummary, board: DatasetLeaderboard) -> None:
    """Add the qualifiers that depend on the board, assign the ranks, and sort `board.settings`."""
    score, samples = board.score, study.samples
    by_versions = {tuple(setting.metric_versions.items()): setting for setting in board.methods}
    protocols = {
        (outcome.budget, outcome.seeds, outcome.requested_score) if (outcome := setting.tuning) else None
        for setting in board.methods
    }
    for setting in board.methods:
        if len(protocols) > 1:
            setting.qualifier_counts[UNEQUAL_TUNING] = 1
        if any(map(setting.conflicts_with, by_versions.values())):
            setting.qualifier_counts[MIXED_VERSIONS] = 1
        if score and (missing_count := setting.ok_count - _count_scored(setting, score)):
            setting.qualifier_counts[MISSING_SCORE] = missing_count
    eligible = [setting for setting in board.methods if not setting.is_disqualified]
    sample_sets = {frozenset(samples[row] for row in setting.rows) for setting in eligible}
    shared_samples: frozenset[str] = frozenset()
    if len(sample_sets) > 1:
        # Otherwise a setting could win by having run only on the easier samples.
        shared_samples = frozenset.intersection(*sample_sets)
        for setting in eligible:
            setting.qualifier_counts[DIFFERENT_SEEDS] = 1

    def compute_loss(setting: Setting, name: str | None) -> float:
        if name is None or name not in setting.estimates:
            return math.inf
        if shared_samples and DIFFERENT_SEEDS in setting.qualifier_counts:
            rows = [row for row in setting.rows if samples[row] in shared_samples]
            return float(study.to_loss(name, fmean(study.values[name][rows])))
        return float(study.to_loss(name, setting.estimates[name].mean))

    def compute_ranks(name: str | None) -> dict[Setting, int]:
        # Ranks among only those settings that have the score would overstate their rank.
        if name is None or any(_count_scored(setting, name) < setting.ok_count for setting in eligible):
            return {}
        losses = {setting: compute_loss(setting, name) for setting in eligible}
        ranks, rank, tied_loss = {}, 0, -math.inf
        for position, setting in enumerate(sorted(losses, key=losses.__getitem__), 1):
            if losses[setting] - tied_loss > study.compute_tolerance(name, losses[setting]):
                rank, tied_loss = position, losses[setting]
            ranks[setting] = rank
        return ranks

    ranks, companion_ranks = compute_ranks(score), compute_ranks(board.companion_score)
    for setting in eligible:
        setting.rank, setting.companion_rank = ranks.get(setting), companion_ranks.get(setting)
    board.settings.sort(
        key=lambda setting: (
            setting.control,
            not setting.ok_count,
            setting.is_disqualified,
            setting.collapsed > 0,
            compute_loss(setting, score),
        )
    )


def _count_scored(setting: Setting, score: str) -> int:
    return setting.estimates[score].trials if score in setting.estimates else 0
