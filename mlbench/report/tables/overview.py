"""The table of every method on every data set."""

from collections import defaultdict
from itertools import chain

from mlbench.report.analysis.model import (
    DatasetLeaderboard,
    Setting,
    StudySummary,
    describe_stresses,
    format_short_title,
)
from mlbench.report.analysis.qualifiers import BEST_OF_GRID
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

_MAX_COLUMN_PAIRS = 4  # more pairs of stresses would scale a LaTeX table below a legible size


def build_overview_table(study: StudySummary) -> ReportTable:
    """Build the table of every method on every data set, each at its best setting there."""
    grids: dict[str, dict[DatasetLeaderboard, list[Setting]]] = defaultdict(lambda: defaultdict(list))
    for board in study.boards:
        for setting in board.settings:
            grids[setting.family][board].append(setting)
    control = {name: next(iter(grid.values()))[0].control for name, grid in grids.items()}
    names = study.families
    body, records = [], []
    for name in names:
        body.append([_build_best_cells(study, board, grids[name].get(board, [])) for board in study.boards])
        records += [build_best_record(board, grid[0], len(grid)) for board, grid in grids[name].items()]

    caption = f"{describe_ranking(study)} The best on each data set is bold, if it has a baseline."
    notes = [
        describe_stresses(study.labeler)
        if study.companion_score
        else f"The score is {format_ranking_title(study)}."
    ]
    notes += describe_dimensions(study)
    if any("/" in cell.remark for row in body for group in row for cell in group):
        notes.append("(3/5) marks a mean over 3 of 5 trials.")
    labels = [board.label for board in study.boards]
    if len(labels) <= max(MAX_COLUMNS, len(names)):
        corner, breaks = "Method", {index for index, name in enumerate(names) if control[name]}
    else:
        corner, breaks, names, labels = "Data set", set(), labels, names
        body = [list(row) for row in zip(*body, strict=True)]
    scores = (study.ranking_scores[0], study.companion_score) if study.companion_score else ()
    titles = [format_short_title(study.labeler, score) for score in scores]
    columns = [Column(corner, "text")]
    if titles and len(labels) > _MAX_COLUMN_PAIRS:
        columns += [Column("Score", "text"), *map(Column, labels)]
        rows = [
            [Cell(name), Cell(title), *(pair[index] for pair in row)]
            for index, title in enumerate(titles)
            for name, row in zip(names, body, strict=True)
        ]
        breaks = {len(names)}
    else:
        for label in labels:
            columns += [Column(title, group=label) for title in titles] or [Column(label)]
        rows = [[Cell(name), *chain.from_iterable(row)] for name, row in zip(names, body, strict=True)]
        breaks = set(sorted(breaks)[:1])
    return ReportTable(
        "overview", "Every method", caption, columns, "", rows, [*records], breaks, notes=notes
    )


def _build_best_cells(study: StudySummary, board: DatasetLeaderboard, grid: list[Setting]) -> list[Cell]:
    """Return the score cells of the first setting of `grid`: one, or one for each stress."""
    if not grid:
        return [Cell()] * (2 if study.companion_score else 1)
    has_baseline = len(grid) < len(board.methods)
    return [
        cell._replace(
            marks=cell.marks + (BEST_OF_GRID.symbol if len(grid) > 1 and bool(cell.text) else ""),
            style="" if cell.style == "best" and not has_baseline else cell.style,
        )
        for cell in build_score_cells(study, board, grid[0])
    ]
