"""The captions, cells and records that the winners, overview and leaderboard tables share."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mlbench.report.analysis.model import (
    DatasetLeaderboard,
    Setting,
    StudySummary,
)
from mlbench.report.analysis.qualifiers import ESTIMATE, build_qualifier_record, format_totals
from mlbench.report.formatting import format_names
from mlbench.report.tables.model import (
    Cell,
    build_score_cell,
    build_score_record,
    format_setting_symbols,
    get_context_counts,
)

MAX_COLUMNS = 6  # of data sets that a reader can compare side by side
_INTERVALS = "Mean ± half the 95% interval, over the seeds that are ok."


def describe_ranking(study: StudySummary, boards: Sequence[DatasetLeaderboard] = ()) -> str:
    scores = dict.fromkeys(board.score for board in boards or study.boards if board.score)
    if not scores:
        return "There is no score to rank by."
    directions = "; ".join(
        f"{study.labeler.format_name(score)}, {study.scores[score].better} is better" for score in scores
    )
    return f"Ranked by {directions}. {_INTERVALS}"


def describe_dimensions(study: StudySummary) -> list[str]:
    """Return a note with each data set's `dim`, if it varies where the labels do not show it."""
    labels_by_dim = defaultdict(list)
    for board in study.boards:
        labels_by_dim[board.config.get("dim")].append(board.label)
    labels_by_dim.pop(None, None)
    if len(labels_by_dim) < 2 or all(" dim=" in board.label for board in study.boards):
        return []
    return ["; ".join(f"dim={dim} on {format_names(labels)}" for dim, labels in labels_by_dim.items()) + "."]


def format_ranking_title(study: StudySummary) -> str:
    return study.labeler.format_name(study.ranking_scores[0]) if study.ranking_scores else "Score"


def build_score_cells(study: StudySummary, board: DatasetLeaderboard, setting: Setting) -> list[Cell]:
    """Build the cell of the ranking score, and that of its companion if the study has one."""
    primary = _build_qualified_cell(study, board, setting)
    if not study.companion_score:
        return [primary]
    companion = build_score_cell(setting, study.companion_score)
    style = ("best" if setting.companion_rank == 1 else "") if setting.rank else primary.style
    marks = ESTIMATE.symbol if board.is_estimate(study.companion_score) else ""
    marks = format_setting_symbols(setting) + marks if companion.text else ""
    return [primary, companion._replace(marks=marks, style=style)]


def _build_qualified_cell(study: StudySummary, board: DatasetLeaderboard, setting: Setting) -> Cell:
    """Build a score cell with all its qualifiers, for a table without a leaderboard's other columns."""
    cell = build_score_cell(setting, board.score)
    estimate = setting.estimates.get(board.score or "")
    trials = estimate.trials if estimate else setting.ok_count
    remarks = [f"{trials}/{setting.trial_count}"] if trials < setting.trial_count else []
    if cell.text and board.score != study.ranking_scores[0]:
        remarks.append(study.labeler.format_name(board.score or ""))
    remarks += format_totals(setting.qualifier_counts)
    return cell._replace(
        remark=", ".join(remarks),
        marks=format_setting_symbols(setting)
        + (ESTIMATE.symbol if cell.text and board.is_estimate(board.score or "") else ""),
        style="faint"
        if setting.control
        else "bad"
        if setting.is_disqualified
        else ("best" if setting.rank == 1 else ""),
    )


def build_identity_record(
    board: DatasetLeaderboard, setting: Setting, candidate_count: int = 1
) -> dict[str, Any]:
    return {
        "data_set": board.label,
        "dim": board.config.get("dim"),
        "method": setting.label,
        "rank": setting.rank,
        "control": setting.control,
        "ok": setting.ok_count,
        "tried": setting.trial_count,
    } | build_qualifier_record(get_context_counts(board, setting, candidate_count), setting.ok_count)


def build_best_record(board: DatasetLeaderboard, best: Setting, setting_count: int) -> dict[str, Any]:
    score = (
        {"score": board.format_title(board.score), **build_score_record(best, board.score, "mean")}
        if board.score
        else {}
    )
    if board.companion_score:
        score |= build_score_record(best, board.companion_score, board.companion_score)
    return build_identity_record(board, best, setting_count) | {"best_of": setting_count} | score
