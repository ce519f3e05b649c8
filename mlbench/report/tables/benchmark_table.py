"""The benchmark's leaderboard: each method's mean rank under several scores."""

from mlbench.formatting import format_count
from mlbench.report.analysis.benchmark import (
    MAX_PLOTTABLE_DIM,
    BenchmarkTrials,
    compute_plottable_ranks,
    compute_ranks_by_score,
)
from mlbench.report.analysis.comparisons import compute_mean_ranks
from mlbench.report.analysis.model import StudySummary
from mlbench.report.analysis.qualifiers import build_qualifier_record, format_symbols
from mlbench.report.formatting import format_names
from mlbench.report.tables.model import Cell, Column, ReportTable, build_fraction_cell


def build_benchmark_table(study: StudySummary, benchmark: BenchmarkTrials) -> ReportTable:
    """Build a row for each method that ran on every data set of `study`, best first."""
    mean_ranks, boards, omitted = compute_mean_ranks(study)
    score, format_name = boards[0].score or "", study.labeler.format_name
    # By CSV column: the title and the mean ranks.
    rankings = {
        "mean_rank": (format_name(score), mean_ranks),
        "low_dim_mean_rank": (f"dim ≤ {MAX_PLOTTABLE_DIM}", compute_plottable_ranks(study)),
    } | {
        f"{name}_mean_rank": (format_name(name), ranks)
        for name, ranks in compute_ranks_by_score(benchmark.combined).items()
        if name != score
    }
    values = {key: {entry.label: entry.rank for entry in ranks} for key, (_, ranks) in rankings.items()}
    values = {key: ranks for key, ranks in values.items() if ranks}
    columns = [Column("#"), Column("Method", "text")]
    columns += [Column(rankings[key][0], better="lower", group="Mean rank") for key in values]
    columns += [Column("First on"), Column("Unranked on")]
    caption = (
        f"Mean ranks over {format_count(len(boards), 'data set')}, in order of {format_name(score)}. "
        f"The column dim ≤ {MAX_PLOTTABLE_DIM} ranks by that score on those data sets alone."
    )
    table = ReportTable("benchmark", "The standard benchmark", caption, columns)
    table.notes.append(
        "A method that collapsed or is not ok on a seed is unranked on that data set, and ties for last."
    )
    if omitted:
        table.notes.append(f"Omitted, as not run on every data set: {format_names(omitted)}.")
    new_labels = benchmark.list_new_labels(study)
    for entry in mean_ranks:
        position = 1 + sum(other.rank < entry.rank for other in mean_ranks)
        unranked_count = sum(
            setting.label == entry.label and not setting.rank for board in boards for setting in board.methods
        )
        ranks = {key: by_label[entry.label] for key, by_label in values.items()}
        table.rows.append(
            [
                Cell(str(position), position),
                Cell(
                    entry.label,
                    marks=format_symbols(entry.qualifier_counts),
                    style="best" if entry.label in new_labels else "",
                ),
                *(Cell(f"{rank:.1f}", rank) for rank in ranks.values()),
                build_fraction_cell(entry.wins, len(boards)),
                build_fraction_cell(unranked_count, len(boards)),
            ]
        )
        table.records.append(
            {
                "rank": position,
                "method": entry.label,
                "baseline": entry.label not in new_labels,
                "score": score,
            }
            | ranks
            | {"data_sets": len(boards), "first_on": entry.wins, "unranked_on": unranked_count}
            | build_qualifier_record(entry.qualifier_counts, entry.ok_count)
        )
    return table
