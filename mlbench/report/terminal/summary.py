"""The terminal summary of a run. Every cell is a `Text`, so names are never parsed as markup."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from mlbench.formatting import format_count
from mlbench.report.analysis import issues
from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.report.analysis.model import (
    STRESSES,
    DatasetLeaderboard,
    Setting,
    StudySummary,
    describe_stresses,
    format_short_title,
)
from mlbench.report.analysis.qualifiers import (
    BEST_OF_GRID,
    COLLAPSE,
    CONTROL,
    NOT_TESTED,
    QUALIFIERS,
    select_reported,
)
from mlbench.report.formatting import (
    format_config,
    format_duration,
    format_names,
    format_score,
    strip_control_characters,
)
lazy from mlbench.store.summaries import TrialSet

MAX_BOARDS = 8
MAX_ROWS = 16
MAX_LINES = 48
MAX_CAUSES = 8
_MAX_WIDTH = 120
_METHOD_WIDTH = 20


def create_console() -> Console:
    """Return a console on stdout. Redirected output has no width limit to respect, unless COLUMNS is set."""
    width = None if sys.stdout.isatty() else shutil.get_terminal_size((_MAX_WIDTH, 0)).columns
    return Console(highlight=False, width=width)


def print_summary(
    trial_set: TrialSet,
    console: Console,
    show_all: bool = False,
    score: str | None = None,
    results_directory: Path | None = None,
) -> None:
    """Print each study's leaderboards and issues. A large study is abridged unless `show_all` is set."""
    for study in summarize_studies(trial_set, score):
        console.print()
        console.print(
            Text.assemble(
                (strip_control_characters(study.name), "bold"), f"  {issues.format_status_counts(study)}"
            )
        )
        boards = [board for board in study.boards if any(setting.ok_count for setting in board.settings)]
        if show_all or len(boards) <= MAX_BOARDS:
            for board in boards:
                _print_leaderboard(study, board, console, show_all)
            abridged = not show_all and any(len(board.methods) > MAX_ROWS for board in boards)
        else:
            _print_winners(study, boards, console)
            abridged = True
        _print_issues(study, console, show_all)
        notes = [_build_legend(study, boards), *issues.describe_caveats(study)] if boards else []
        if abridged:
            notes.append("This is abridged: `mlbench show --all` has every setting.")
        if notes:
            console.print()
        for note in notes:
            _print_wrapped(console, note, "dim")
        for note in study.describe_omissions(results_directory):
            console.print(Text(note, style="yellow"), soft_wrap=True)  # unwrapped: it ends in a command


def _print_leaderboard(
    study: StudySummary, board: DatasetLeaderboard, console: Console, show_all: bool
) -> None:
    methods = board.methods if show_all else board.methods[:MAX_ROWS]
    displayed = (
        methods + [setting for setting in board.settings if setting.control][: None if show_all else MAX_ROWS]
    )
    notes = [_format_qualifiers(setting) for setting in displayed]
    scores = [name for name in board.main_scores if name != "rep_rank" or name == board.score]
    columns = [
        (_format_title(board, name), [_format_estimate(setting, name, console) for setting in displayed])
        for name in scores
    ]
    names = [Text(setting.label, style=_get_style(setting)) for setting in displayed]
    leading = [("#", [Text(str(setting.rank or "-")) for setting in displayed]), ("method", names)]
    leading.append(("ok", [_format_ok_count(setting) for setting in displayed]))
    trailing = [("time", [Text(format_duration(setting.seconds)) for setting in displayed])]
    if any(notes):
        trailing.append(("", notes))

    console.print()
    size = f"  n={board.config['n']}" if "n" in board.config and " n=" not in board.label else ""
    console.print(Text.assemble((board.label, "bold cyan"), (size, "dim")))
    width = min(console.width, _MAX_WIDTH) + 2  # the first column has no gap before it
    column_count = 2 if board.companion_score in scores else 1  # the two stresses are never separated
    if sum(map(_measure_width, leading + columns[:column_count] + trailing)) > width:
        columns.insert(column_count, trailing.pop(0))
    # Scores that do not fit beside the first ones go in further tables below.
    while True:
        available_width = width - sum(map(_measure_width, leading + trailing))
        while (
            column_count < len(columns)
            and sum(map(_measure_width, columns[: column_count + 1])) <= available_width
        ):
            column_count += 1
        _print_grid(console, leading + columns[:column_count] + trailing)
        columns, trailing, column_count = columns[column_count:], [], 1
        if not columns:
            break
    for setting in displayed:
        if setting.tuning and setting.tuning.winner:
            _print_wrapped(
                console, f"chosen for {setting.label}: {format_config(setting.tuning.winner)}", "dim"
            )
    if omitted := len(board.settings) - len(displayed):
        _print_wrapped(console, f"... and {format_count(omitted, 'more setting')}", "dim")


def _print_winners(study: StudySummary, boards: list[DatasetLeaderboard], console: Console) -> None:
    """Print one line per data set, subsampled evenly if there are more than `MAX_LINES`."""
    displayed = boards[:: -(-len(boards) // MAX_LINES)]
    best = [board.winners[0] if board.winners else None for board in displayed]
    scores = {board.score for board in displayed if board.score}
    names, estimates, collapsed = [], [], []
    for board, winner in zip(displayed, best, strict=True):
        ties = f" and {len(board.winners) - 1} tied" if len(board.winners) > 1 else ""
        is_grid = winner and sum(setting.family == winner.family for setting in board.methods) > 1
        marks = [*winner.marks, *([BEST_OF_GRID.label] if is_grid else [])] if winner else []
        names.append(
            Text(winner.label + ties + (f" ({', '.join(marks)})" if marks else "") if winner else "none")
        )
        estimates.append(
            _format_estimate(winner, board.score, console) if winner and board.score else Text("")
        )
        if winner and board.score and (len(scores) > 1 or board.is_estimate(board.score)):
            estimates[-1].append(f" {_format_title(board, board.score)}")
        count = sum(setting.collapsed > 0 for setting in board.methods)
        tested_count = sum(
            bool(setting.collapsed or (setting.ok_count and NOT_TESTED not in setting.qualifier_counts))
            for setting in board.methods
        )
        collapsed.append(
            Text(
                f"{count}/{tested_count}" if tested_count else NOT_TESTED.label, style="red" if count else ""
            )
        )
    title = format_short_title(study.labeler, min(scores)) if len(scores) == 1 else "score"
    score_columns = [(title, estimates)]
    if companion := study.companion_score:
        texts = [_format_estimate(setting, companion, console) if setting else Text("") for setting in best]
        is_estimate = any(board.is_estimate(companion) for board in displayed)
        score_columns.append(
            (format_short_title(study.labeler, companion) + (" (estimate)" if is_estimate else ""), texts)
        )
    console.print()
    _print_grid(
        console,
        [
            ("data set", [Text(board.label) for board in displayed]),
            ("best method", names),
            ("ok", [_format_ok_count(setting) if setting else Text("") for setting in best]),
            *score_columns,
            ("collapsed", collapsed),
        ],
    )
    if len(displayed) < len(boards):
        _print_wrapped(
            console, f"These are {len(displayed)} of {format_count(len(boards), 'data set')}.", "dim"
        )


def _print_issues(study: StudySummary, console: Console, show_all: bool) -> None:
    all_issues = issues.group_failures(study) + issues.group_warnings(study)
    displayed = all_issues if show_all else all_issues[:MAX_CAUSES]
    short_circuits = issues.group_short_circuits(study)
    if displayed or short_circuits:
        console.print()
    for issue in displayed:
        _print_wrapped(
            console,
            f"{issue.kind}, {format_count(issue.trials, 'trial')}: {issue.location}",
            "red" if issue.is_failure else "yellow",
        )
        _print_wrapped(console, issue.cause, indent=2)
        _print_wrapped(console, f"mlbench show {issue.trial}", "dim", indent=2)
    if len(displayed) < len(all_issues):
        _print_wrapped(
            console, f"... and {format_count(len(all_issues) - len(displayed), 'more cause')}", "red"
        )
    if short_circuits:
        trials = format_count(sum(issue.trials for issue in short_circuits), "trial")
        _print_wrapped(
            console,
            f"short circuits, {trials} on {format_names(issue.data_sets[0] for issue in short_circuits)}",
            "yellow",
        )
        _print_wrapped(console, short_circuits[0].cause, indent=2)
        _print_wrapped(console, f"mlbench show {short_circuits[0].trial}", "dim", indent=2)


def _build_legend(study: StudySummary, boards: list[DatasetLeaderboard]) -> str:
    settings = [setting for board in boards for setting in board.settings]
    parts = [
        f"Ranked by {study.labeler.format_name(score)}, {study.scores[score].better} is better."
        for score in study.ranking_scores
    ]
    parts += [describe_stresses(study.labeler)] if study.companion_score else []
    parts.append("Time excludes sampling and scoring.")
    if any(setting.ok_count > 1 for setting in settings):
        parts.append("Mean and standard deviation over the seeds that are ok.")
    if any(
        estimate.trials < setting.ok_count for setting in settings for estimate in setting.estimates.values()
    ):
        parts.append("(2/3) marks a score that only 2 of 3 ok trials have.")
    if any(setting.collapsed for setting in settings if not setting.control):
        parts.append("A collapsed embedding has lost a direction of the manifold, and is not ranked.")
    used = {qualifier for setting in settings for qualifier in select_reported(setting.qualifier_counts)}
    parts += [
        f'"{qualifier.label}": {qualifier.footnote}'
        for qualifier in QUALIFIERS
        if qualifier in used - {COLLAPSE, CONTROL}
    ]
    return " ".join(parts)


def _format_title(board: DatasetLeaderboard, score: str) -> str:
    return format_short_title(board.labeler, score) + (" (estimate)" if board.is_estimate(score) else "")


def _format_estimate(setting: Setting, score: str, console: Console) -> Text:
    if score not in setting.estimates:
        return Text("-", style="dim")
    mean, std, trials = setting.estimates[score]
    is_outranked = score in STRESSES and setting.rank == 1 and setting.companion_rank != 1
    text = Text(format_score(mean), style="" if is_outranked else _get_style(setting))
    if trials > 1:
        text.append(f" {'+-' if console.options.ascii_only else '±'}{format_score(std, mean or std)}", "dim")
    if trials < setting.ok_count:
        text.append(f" ({trials}/{setting.ok_count})", "yellow")
    return text


def _format_ok_count(setting: Setting) -> Text:
    return Text(
        f"{setting.ok_count}/{setting.trial_count}",
        style="red" if setting.ok_count < setting.trial_count else "",
    )


def _format_qualifiers(setting: Setting) -> Text:
    color = "dim" if setting.control else "red" if setting.is_disqualified else "yellow"
    return Text("\n".join(setting.marks), style=color)


def _get_style(setting: Setting) -> str:
    return "bold" if setting.rank == 1 else "dim" if setting.control else ""


def _measure_width(column: tuple[str, list[Text]]) -> int:
    title, texts = column
    max_width = max(line.cell_len for text in (Text(title), *texts) for line in text.split())
    return 2 + (min(max_width, _METHOD_WIDTH) if title == "method" else max_width)


def _print_grid(console: Console, columns: Sequence[tuple[str, list[Text]]]) -> None:
    grid = RichTable(box=None, pad_edge=False, header_style="underline")
    for title, _ in columns:
        justify = "right" if title in ("#", "ok", "time") else "left"
        wraps = title in ("method", "best method", "data set") or len(title) > _METHOD_WIDTH
        grid.add_column(Text(title), justify=justify, overflow="fold", no_wrap=not wraps)  # type: ignore[arg-type]
    for row in zip(*(texts for _, texts in columns), strict=True):
        grid.add_row(*row)
    console.print(grid)


def _print_wrapped(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    margin, width = " " * indent, min(console.width, _MAX_WIDTH)
    lines = textwrap.fill(
        text, width, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )
    console.print(Text(lines, style=style))
