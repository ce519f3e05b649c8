"""The generated leaderboard in docs/benchmark.md."""

from collections.abc import Iterable

from mlbench.reference.archive import Reference
from mlbench.reference.pairing import combine_trials
from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.report.analysis.model import DatasetLeaderboard
from mlbench.report.formatting import format_names, format_score
from mlbench.report.tables.benchmark_table import build_benchmark_table
from mlbench.report.tables.model import FOOTNOTES, format_setting_symbols

START_MARKER = "<!-- start of the section that `make reference` generates -->"
END_MARKER = "<!-- end of the generated section -->"
_LEADER_COUNT = 3


def replace_leaderboard(page: str, reference: Reference) -> str:
    """Return `page` with the leaderboard of `reference` between its markers."""
    head, tail = page[: page.index(START_MARKER)], page[page.index(END_MARKER) :]
    return f"{head}{START_MARKER}\n\n{_format_leaderboard(reference)}\n\n{tail}"


def _format_leaderboard(reference: Reference) -> str:
    benchmark = combine_trials(reference)
    (study,) = summarize_studies(benchmark.combined)
    table = build_benchmark_table(study, benchmark)
    machines = format_names(
        "mlbench {libraries[mlbench]}, Python {python}, {machine}".format_map(environment)
        for environment in reference.environments
    )
    leader_rows = [[board.label, str(board.config["dim"]), *_format_leaders(board)] for board in study.boards]
    symbols = {
        symbol
        for board in study.boards
        for setting in board.methods[:_LEADER_COUNT]
        if setting.rank
        for symbol in format_setting_symbols(setting)
    }
    paragraphs = [
        f"Suite version {reference.suite_version}: {len(reference.trials):,} trials, from {machines}.",
        "\n".join([table.caption, *table.notes]),
        _format_table(
            [column.title for column in table.columns], ([c.text for c in row] for row in table.rows)
        ),
        f"The leaders on each data set, with their mean {table.columns[2].title.lower()}:",
        _format_table(["Data set", "`dim`", "First", "Second", "Third"], leader_rows),
        "\n".join(f"- {symbol}: {text}" for symbol, text in FOOTNOTES.items() if symbol in symbols),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _format_leaders(board: DatasetLeaderboard) -> list[str]:
    cells = [
        f"{setting.label}, {format_score(setting.estimates[board.score or ''].mean)}"
        + (f" ({symbols})" if (symbols := format_setting_symbols(setting)) else "")
        for setting in board.methods[:_LEADER_COUNT]
        if setting.rank
    ]
    return cells + [""] * (_LEADER_COUNT - len(cells))


def _format_table(titles: list[str], rows: Iterable[list[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in (titles, *rows))
    return "\n".join([header, "|---" * len(titles) + "|", *body])
