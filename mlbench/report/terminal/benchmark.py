"""The benchmark's leaderboard on the terminal."""

from collections import Counter

from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.report.analysis.benchmark import BenchmarkTrials
from mlbench.report.tables.benchmark_table import build_benchmark_table


def print_benchmark(benchmark: BenchmarkTrials, console: Console, score: str | None = None) -> None:
    """Print the mean ranks, each new method's counts of verdicts, and the notes on the reference."""
    (study,) = summarize_studies(benchmark.combined, score)
    table = build_benchmark_table(study, benchmark)
    grid = RichTable(box=None, pad_edge=False)
    for column in table.columns:
        grid.add_column(Text(column.title), justify="left" if column.kind == "text" else "right")
    for row in table.rows:
        is_new = any(cell.style == "best" for cell in row)
        grid.add_row(*(Text(cell.text) for cell in row), style="bold" if is_new else None)
    console.print(grid)
    console.print()
    comparisons = benchmark.compare_new_methods(study)
    lines = []
    for label in benchmark.list_new_labels(study):
        verdicts = Counter(entry.verdict for entry in comparisons if entry.first.label == label)
        better_count, worse_count = verdicts["better"], verdicts["worse"]
        lines.append(
            f"{label}: better in {better_count} of {verdicts.total()} paired tests, worse in {worse_count}, "
            f"neither in {verdicts.total() - better_count - worse_count}."
        )
    for line in (*lines, table.caption, *table.notes, *benchmark.notes, *study.describe_omissions()):
        console.print(Text(line), soft_wrap=True)
