"""The leaderboards: every setting on a data set, with all its scores."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mlbench.report.analysis.model import (
    FLAGS,
    DatasetLeaderboard,
    Setting,
    StudySummary,
)
from mlbench.report.analysis.qualifiers import ESTIMATE, format_totals
from mlbench.report.formatting import format_config, format_duration
from mlbench.report.tables.model import (
    Cell,
    Column,
    ReportTable,
    build_ok_cell,
    build_score_cell,
    build_score_record,
    format_setting_symbols,
)
from mlbench.report.tables.ranking_parts import (
    build_identity_record,
    describe_ranking,
)

_MAX_SEPARATE_BOARDS = 12


def build_leaderboard_tables(study: StudySummary) -> list[ReportTable]:
    """Build one table per data set, or one per manifold if there are more than `_MAX_SEPARATE_BOARDS`."""
    groups = defaultdict(list)
    for index, board in enumerate(study.boards):
        is_separate = len(study.boards) <= _MAX_SEPARATE_BOARDS
        groups[index if is_separate else board.config.get("manifold")].append(board)
    return [_build_leaderboard_table(study, boards) for boards in groups.values()]


def _build_leaderboard_table(study: StudySummary, boards: list[DatasetLeaderboard]) -> ReportTable:
    has_multiple = len(boards) > 1
    title = (
        study.labeler.format_name(str(boards[0].config.get("manifold"))) if has_multiple else boards[0].label
    )
    main = {score for board in boards for score in board.main_scores}
    all_scores = list(dict.fromkeys(score for board in boards for score in board.scores))
    scores = sorted(
        (score for score in all_scores if score not in FLAGS), key=lambda score: score not in main
    )
    columns = [
        Column(
            study.labeler.format_name(score),
            better=study.scores[score].better,
            printed=score in main,
            marks=(ESTIMATE.symbol if any(board.is_estimate(score) for board in boards) else ""),
        )
        for score in scores
    ]
    leading = ([Column("Data set", "text")] if has_multiple else []) + [
        Column("#"),
        Column("Method", "text"),
        Column("Ok"),
    ]
    columns = [*leading, Column("Time"), Column("Notes", "text", printed=False), *columns]
    shared = {
        key: value
        for key, value in boards[0].config.items()
        if all(board.config.get(key) == value for board in boards)
    }
    caption = f"{format_config(shared)}. {describe_ranking(study, boards)}"
    table = ReportTable("leaderboard", title, caption, columns, title)
    for board in boards:
        table.breaks |= (
            {len(table.rows), len(table.rows) + len(board.methods)} if not has_multiple else {len(table.rows)}
        )
        for setting in board.settings:
            table.rows.append(
                ([Cell(board.label)] if has_multiple else []) + _build_row(board, setting, scores)
            )
            table.records.append(_build_record(board, setting, all_scores))
    table.breaks -= {0}
    return table


def _build_row(board: DatasetLeaderboard, setting: Setting, scores: list[str]) -> list[Cell]:
    style = "faint" if setting.control else "best" if setting.rank == 1 else ""
    best_scores = {board.score: setting.rank == 1, board.companion_score: setting.companion_rank == 1}
    return [
        Cell(str(setting.rank or ""), setting.rank),
        Cell(
            setting.label,
            remark=", ".join(format_totals(setting.qualifier_counts)),
            marks=format_setting_symbols(setting),
            style=style,
        ),
        build_ok_cell(setting.ok_count, setting.trial_count),
        Cell(format_duration(setting.seconds), None if math.isnan(setting.seconds) else setting.seconds),
        Cell(", ".join(setting.marks), style="faint" if setting.control else "bad"),
        *(
            build_score_cell(setting, score)._replace(
                style="faint" if setting.control else ("best" if best_scores.get(score, False) else "")
            )
            for score in scores
        ),
    ]


def _build_record(board: DatasetLeaderboard, setting: Setting, scores: Sequence[str]) -> dict[str, Any]:
    record = build_identity_record(board, setting) | {
        "method_seconds": setting.seconds,
        "code_version": setting.code_version,
    }
    for score in scores:
        is_reserved = score in record or score in setting.config
        record |= build_score_record(setting, score, f"score.{score}" if is_reserved else score)
    return record | dict(setting.config)
