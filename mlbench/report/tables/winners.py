"""The table of each data set's best method, and how clear its lead is."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from mlbench.report.analysis.comparisons import UNCLEAR, Comparison
from mlbench.report.analysis.model import (
    DatasetLeaderboard,
    Setting,
    StudySummary,
)
from mlbench.report.analysis.qualifiers import BEST_OF_GRID
from mlbench.report.formatting import format_names
from mlbench.report.tables.model import (
    Cell,
    Column,
    ReportTable,
)
from mlbench.report.tables.ranking_parts import (
    MAX_COLUMNS,
    build_best_record,
    build_score_cells,
    describe_dimensions,
    describe_ranking,
    format_ranking_title,
)


def build_winners_table(study: StudySummary, leads: Sequence[Comparison]) -> ReportTable:
    """Build the table of each data set's best method. `leads` holds the comparisons of the leaders."""
    columns = [
        Column("Data set", "text"),
        Column("Best method", "text"),
        Column(format_ranking_title(study)),
    ]
    companion = study.companion_score
    columns += [Column(study.labeler.format_name(companion))] if companion else []
    table = ReportTable(
        "winners", "Which method wins", describe_ranking(study), [*columns, Column("Lead", "prose")]
    )
    table.notes += describe_dimensions(study)
    by_board = defaultdict(list)
    for comparison in leads:
        by_board[comparison.board].append(comparison)
    for board in study.boards:
        if not board.winners:
            reason = _explain_no_winner(board)
            table.rows.append(
                [
                    Cell(board.label),
                    Cell("none", style="bad"),
                    *[Cell()] * (len(columns) - 2),
                    Cell(reason, style="faint"),
                ]
            )
            table.records.append({"data_set": board.label, "lead": reason})
            continue
        best = board.winners[0]
        setting_count = sum(setting.family == best.family for setting in board.methods)
        lead = _describe_lead(best, by_board[board])
        name = Cell(best.label, style="best", marks=(BEST_OF_GRID.symbol if setting_count > 1 else ""))
        scores = [cell._replace(style="") for cell in build_score_cells(study, board, best)]
        table.rows.append([Cell(board.label), name, *scores, Cell(lead, style="faint")])
        table.records.append(build_best_record(board, best, setting_count) | {"lead": lead})
    if len(study.boards) > MAX_COLUMNS:
        win_counts = Counter(
            name
            for board in study.boards
            for name in dict.fromkeys(setting.family for setting in board.winners)
        )
        counts = format_names(f"{name} on {count:,}" for name, count in win_counts.most_common())
        table.headline = f"First, of {len(study.boards):,} data sets: {counts or 'none'}."
    return table


def _describe_lead(best: Setting, comparisons: list[Comparison]) -> str:
    baselines = [
        comparison
        for comparison in comparisons
        if comparison.second.rank and comparison.second.family != best.family
    ]
    if not baselines:
        others = [comparison.second for comparison in comparisons if comparison.second.family != best.family]
        if not others:
            return "no baseline"
        return (
            "no intact baseline"
            if all(comparison.collapsed for comparison in others)
            else "no ranked baseline"
        )
    nearest = baselines[0]
    if nearest.second.rank == 1 or nearest.verdict == "identical scores":
        tied = (
            comparison.second.label
            for comparison in baselines
            if comparison.second.rank == nearest.second.rank
        )
        return f"ties with {format_names(tied, 3)}"
    if close := [comparison.second.label for comparison in baselines if comparison.verdict == UNCLEAR]:
        return f"not clearly ahead of {format_names(close, 3)}"
    if all(comparison.verdict == "better" for comparison in baselines):
        return f"clearly ahead; next is {nearest.second.label}"
    inconclusive = next(comparison for comparison in baselines if comparison.verdict != "better")
    if inconclusive is nearest:
        return f"next is {inconclusive.second.label}; {inconclusive.verdict}"
    return f"against {inconclusive.second.label}: {inconclusive.verdict}"


def _explain_no_winner(board: DatasetLeaderboard) -> str:
    if not board.methods:
        return "only controls were run"
    if not any(setting.ok_count for setting in board.methods):
        return "no trial is ok"
    if all(setting.collapsed for setting in board.methods if setting.ok_count):
        return "every method that ran collapsed"
    if board.score:
        return "every setting collapsed, or has a trial that is not ok or not scored"
    return "no score to rank by"
