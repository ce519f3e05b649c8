"""Paired comparisons on identical samples, and mean ranks across data sets."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from statistics import fmean

import numpy as np
lazy from scipy.stats import rankdata

from mlbench.errors import InputError, format_suggestion
from mlbench.report.analysis.model import DatasetLeaderboard, Setting, StudySummary, format_short_title
from mlbench.report.analysis.qualifiers import ESTIMATE, NOT_TESTED, QUALIFIERS, QualifierCounts, merge_counts
from mlbench.report.analysis.statistics import (
    MIN_PAIRS,
    SIGNIFICANCE_LEVEL,
    PairedTest,
    adjust_holm,
    run_paired_test,
)
from mlbench.report.formatting import format_family, format_names
from mlbench.store.conditions import parse_condition

TOO_FEW = "too few seeds to tell"
ONE_SAMPLE = "one sample, so no test"
UNCLEAR = "no clear difference"
_STAGES = ("denoise", "embedding", "selection", "refinement", "neighbors", "kernel")


@dataclass
class Comparison:
    board: DatasetLeaderboard
    first: Setting
    second: Setting
    candidates: int  # `first` is the best of this many settings
    pairs: int
    wins: int  # pairs in which `first` is better
    test: PairedTest | None  # of first minus second; None without pairs
    leads: bool  # whether `first` is better on average
    adjusted_p_value: float = math.nan
    companion: Comparison | None = None  # by `board.companion_score`, if every pair has that score

    @property
    def is_identical(self) -> bool:
        return self.test is not None and self.test.identical

    @property
    def verdict(self) -> str:
        if self.first.conflicts_with(self.second):
            return "scored by different versions"
        if self.test is None:
            return "no common sample"
        if self.test.identical and (self.companion is None or self.companion.is_identical):
            return "identical scores"
        if self.pairs < MIN_PAIRS:
            is_sampled = self.board.config.get("manifold.sample_size") is not None
            return ONE_SAMPLE if self.board.content_hash and not is_sampled else TOO_FEW
        if self.adjusted_p_value >= SIGNIFICANCE_LEVEL:
            return UNCLEAR
        counts = (self.first if self.leads else self.second).qualifier_counts
        for qualifier in QUALIFIERS:
            if qualifier.verdicts and qualifier in counts:
                return qualifier.verdicts[not self.leads]
        if self.board.companion_score:
            title, companion_title = (
                format_short_title(self.board.labeler, self.board.score or ""),
                format_short_title(self.board.labeler, self.board.companion_score),
            )
            direction = f"{'ahead' if self.leads else 'behind'} in {title}"
            if self.companion is None:
                return f"{direction}, {companion_title} is missing"
            if self.companion.adjusted_p_value >= SIGNIFICANCE_LEVEL:
                return f"{direction}, unclear in {companion_title}"
            if self.companion.leads != self.leads:
                return "the two stresses disagree"
        return "better" if self.leads else "worse"


@dataclass(frozen=True)
class MeanRank:
    label: str
    rank: float
    wins: int
    collapse_count: int  # data sets
    ok_count: int
    trial_count: int
    untested_count: int  # data sets with neither a collapse nor a verdict on every ok trial
    companion_rank: float  # the mean by the other stress; NaN unless every data set has it
    qualifier_counts: QualifierCounts


def is_ours(setting: Setting, name: str | Set[str]) -> bool:
    """Return whether `name` is the label, the family or a stage's plugin of `setting`.

    `name` may also be `KEY=VALUE` conditions, after a family or alone. A key may omit its group.
    A set matches only exact labels.
    """
    if not isinstance(name, str):
        return setting.label in name
    families = (setting.family, format_family(setting.config))
    if name in (setting.label, *families, *map(setting.config.get, _STAGES)):
        return True
    family, *conditions = re.split(r"(?:^|[\s,]+)(?=[\w.]+=)", name.strip())
    short_keys = {key.rpartition(".")[2]: value for key, value in setting.config.items()}
    return (
        bool(conditions)
        and family in ("", *families)
        and all(
            parse_condition(text, "--ours").matches(short_keys | dict(setting.config)) for text in conditions
        )
    )


def validate_ours(studies: Sequence[StudySummary], name: str) -> None:
    methods = [setting for study in studies for board in study.boards for setting in board.methods]
    if not any(is_ours(setting, name) for setting in methods):
        hint = format_suggestion(name, {setting.family for setting in methods})
        if "=" in name:
            labels = format_names((setting.label for setting in methods), 8)
            hint = f"Check its keys and values. The methods are: {labels}."
        raise InputError(f"--ours {name} matches no method in these results. {hint}")


def compare_methods(study: StudySummary, ours: str | Set[str] | None = None) -> list[Comparison]:
    """Compare the best setting of `ours`, or else the leader, with every other setting on each data set.

    That setting is selected on these same scores, so the correction covers every comparison that the
    selection could have produced, on all data sets.
    """
    samples = study.samples
    names = {name for board in study.boards for name in (board.score, board.companion_score)}
    columns = {score: values.tolist() for score, values in study.values.items() if score in names}
    comparisons, test_count = [], 0
    for board in study.boards:
        scored = [setting for setting in board.methods if board.score in setting.estimates]
        candidates = scored if ours is None else [setting for setting in scored if is_ours(setting, ours)]
        baselines = (
            scored[1:] if ours is None else [setting for setting in scored if not is_ours(setting, ours)]
        )
        if not candidates or not baselines or board.score is None:
            continue
        first = candidates[0]
        candidate_count = (
            len(candidates) if ours else sum(setting.family == first.family for setting in scored)
        )
        by_score = {}
        for score, values in columns.items():
            if score in (board.score, board.companion_score):
                first_scores = first, _average_by_sample(first, values, samples)
                by_score[score] = [
                    _compare_pair(
                        study,
                        board,
                        score,
                        first_scores,
                        (second, _average_by_sample(second, values, samples)),
                        candidate_count,
                    )
                    for second in baselines
                ]
        board_comparisons = by_score[board.score]
        for comparison, companion in zip(
            board_comparisons, by_score.get(board.companion_score or "", ()), strict=False
        ):
            comparison.companion = companion if companion.pairs == comparison.pairs else None
        if any(comparison.pairs >= MIN_PAIRS for comparison in board_comparisons):
            test_count += math.comb(len(scored), 2) if ours is None else len(candidates) * len(baselines)
        comparisons += board_comparisons
    # A verdict needs both tests to reject, so each score is corrected as a family of its own.
    _adjust_p_values(comparisons, test_count)
    _adjust_p_values([comparison.companion for comparison in comparisons if comparison.companion], test_count)
    return comparisons


def _adjust_p_values(comparisons: Sequence[Comparison], test_count: int) -> None:
    tested = [
        (comparison, comparison.test.p_value)
        for comparison in comparisons
        if comparison.test and comparison.pairs >= MIN_PAIRS
    ]
    for (comparison, _), adjusted in zip(
        tested, adjust_holm([p for _, p in tested], test_count), strict=True
    ):
        comparison.adjusted_p_value = float(adjusted)


def compute_mean_ranks(study: StudySummary) -> tuple[list[MeanRank], list[DatasetLeaderboard], list[str]]:
    """Return the mean ranks (best first), the leaderboards that they cover, and the omitted labels.

    Only settings run on every data set count. Ties get the average rank; an unranked setting ties for last.
    """
    boards = [board for board in study.boards if board.score in study.ranking_scores[:1]]
    entries: dict[str, list[Setting]] = defaultdict(list)
    for board in boards:
        for setting in board.methods:
            entries[setting.label].append(setting)
    complete = {label: settings for label, settings in entries.items() if len(settings) == len(boards)}
    if len(boards) < 2 or len(complete) < 2:
        return [], boards, []
    ranks = np.array([[setting.rank or math.inf for setting in settings] for settings in complete.values()])
    average_ranks = rankdata(ranks, axis=0)
    wins = ((ranks == ranks.min(axis=0)) & np.isfinite(ranks)).sum(axis=1)
    companion_ranks = np.array(
        [[setting.companion_rank or math.inf for setting in settings] for settings in complete.values()]
    )
    companion_means = np.full(len(ranks), math.nan)
    if (np.isfinite(companion_ranks) == np.isfinite(ranks)).all():
        companion_means = rankdata(companion_ranks, axis=0).mean(axis=1)
    is_estimate = any(board.is_estimate(board.score or "") for board in boards)
    mean_ranks = [
        MeanRank(
            label,
            float(average_ranks[row].mean()),
            int(wins[row]),
            sum(setting.collapsed > 0 for setting in settings),
            sum(setting.ok_count for setting in settings),
            sum(setting.trial_count for setting in settings),
            sum(
                not setting.collapsed and (NOT_TESTED in setting.qualifier_counts or not setting.ok_count)
                for setting in settings
            ),
            float(companion_means[row]),
            merge_counts(setting.qualifier_counts for setting in settings)
            | ({ESTIMATE: 1} if is_estimate else {}),
        )
        for row, (label, settings) in enumerate(complete.items())
    ]
    return (
        sorted(mean_ranks, key=lambda mean_rank: mean_rank.rank),
        boards,
        [label for label in entries if label not in complete],
    )


def _average_by_sample(setting: Setting, values: list[float], samples: list[str]) -> dict[str, float]:
    """Return the mean score per sample: seeds that share a sample, as on a file, are one observation."""
    scores_by_sample = defaultdict(list)
    for row in setting.rows:
        if not math.isnan(values[row]):
            scores_by_sample[samples[row]].append(values[row])
    return {sample: fmean(scores) for sample, scores in scores_by_sample.items()}


def _compare_pair(
    study: StudySummary,
    board: DatasetLeaderboard,
    score: str,
    first_entry: tuple[Setting, dict[str, float]],
    second_entry: tuple[Setting, dict[str, float]],
    candidates: int,
) -> Comparison:
    (first, first_scores), (second, second_scores) = first_entry, second_entry
    pairs = np.array(
        [(first_scores[sample], second_scores[sample]) for sample in first_scores if sample in second_scores]
    )
    if not len(pairs) or first.conflicts_with(second):
        return Comparison(board, first, second, candidates, 0, 0, None, False)
    differences = pairs[:, 0] - pairs[:, 1]
    tolerance = study.compute_tolerance(score, float(np.abs(pairs).max()))
    test = run_paired_test(differences, tolerance)
    wins = int((study.to_loss(score, differences) < -tolerance).sum())
    leads = study.to_loss(score, test.difference) < 0
    return Comparison(board, first, second, candidates, len(pairs), wins, test, leads)
