"""The tables of paired comparisons, mean ranks and issues."""

import math
from collections.abc import Sequence

from mlbench.formatting import format_count
from mlbench.report.analysis.comparisons import TOO_FEW, Comparison, MeanRank, compute_mean_ranks
from mlbench.report.analysis.issues import TrialIssue
from mlbench.report.analysis.model import Setting, StudySummary, describe_stresses, format_short_title
from mlbench.report.analysis.qualifiers import (
    BEST_OF_GRID,
    ESTIMATE,
    build_qualifier_record,
    format_symbols,
    format_totals,
)
from mlbench.report.analysis.statistics import MIN_PAIRS, SIGNIFICANCE_LEVEL
from mlbench.report.formatting import format_names
from mlbench.report.tables.model import (
    Cell,
    Column,
    ReportTable,
    build_fraction_cell,
    build_mean_cell,
    build_ok_cell,
    format_setting_symbols,
    get_context_counts,
)


def build_comparison_table(comparisons: Sequence[Comparison], ours: str | None) -> ReportTable:
    scores = format_names(
        comparison.board.labeler.format_name(comparison.board.score or "") for comparison in comparisons
    )
    caption = f"The difference in {scores}, method minus baseline, on the samples that both embedded."
    notes = [
        "Intervals are uncorrected. p is from a paired t test, with Holm's correction over the whole study; "
        f"a verdict needs p < {SIGNIFICANCE_LEVEL}."
    ]
    companion_score = next(
        (comparison.board.companion_score for comparison in comparisons if comparison.companion), None
    )
    if companion_score:
        explanation = describe_stresses(comparisons[0].board.labeler)
        notes.append(f"Better or worse must hold under both stresses: {explanation}")
    if any(comparison.verdict == TOO_FEW for comparison in comparisons):
        notes.append(f"A test needs at least {MIN_PAIRS} seeds.")
    columns = [Column(title, "text") for title in ("Data set", "Method", "Baseline")]
    groups = [scores]
    if companion_score:
        board = next(comparison.board for comparison in comparisons if comparison.companion)
        is_uniform = all(comparison.board.score == board.score for comparison in comparisons)
        groups = [
            format_short_title(board.labeler, board.score or "") if is_uniform else scores,
            format_short_title(board.labeler, companion_score),
        ]
    for group in groups:
        columns += [Column(title, group=group) for title in ("Difference", "Wins", "p")]
    columns.append(Column("Verdict", "text"))
    subject = comparisons[0].board.labeler.format_name(ours) if ours and comparisons else "The leader"
    title = f"{subject} against the rest"
    table = ReportTable("comparisons", title, caption, columns, notes=notes)
    for index, comparison in enumerate(comparisons):
        if index and comparison.board is not comparisons[index - 1].board:
            table.breaks.add(index)
        table.rows.append(
            [
                Cell(comparison.board.label),
                _build_method_cell(
                    comparison.first, (BEST_OF_GRID.symbol if comparison.candidates > 1 else "")
                ),
                _build_method_cell(comparison.second),
                *_build_test_cells(comparison),
                *(_build_test_cells(comparison.companion) if companion_score else ()),
                Cell(
                    comparison.verdict,
                    style={"better": "best", "worse": "bad"}.get(comparison.verdict, "faint"),
                ),
            ]
        )
        table.records.append(
            {
                "data_set": comparison.board.label,
                "score": comparison.board.format_title(comparison.board.score or ""),
                "method": comparison.first.label,
                "best_of": comparison.candidates,
                "rival": comparison.second.label,
                "pairs": comparison.pairs,
                **_build_test_record(comparison),
                "verdict": comparison.verdict,
            }
            | (
                _build_test_record(comparison.companion, f"{comparison.board.companion_score}_")
                if comparison.companion
                else {}
            )
            | build_qualifier_record(
                get_context_counts(comparison.board, comparison.first, comparison.candidates),
                comparison.first.ok_count,
            )
            | build_qualifier_record(
                get_context_counts(comparison.board, comparison.second), comparison.second.ok_count, "rival_"
            )
        )
    return table


def build_rank_table(study: StudySummary) -> ReportTable:
    ranks, boards, omitted = compute_mean_ranks(study)
    score = study.labeler.format_name(boards[0].score or "") if boards else ""
    caption = f"Ranks by {score} among these settings, averaged over {format_count(len(boards), 'data set')}."
    notes = ["Ties get the average rank; a setting without a rank on a data set ties for last there."]
    if omitted:
        notes.append(f"Omitted, as not run on every data set: {format_names(omitted)}.")
    has_companion = (
        any(not math.isnan(mean_rank.companion_rank) for mean_rank in ranks) and study.companion_score
    )
    columns = [
        Column("Method", "text"),
        Column("Mean rank", better="lower", group=score),
        Column("First on", group=score),
    ]
    if has_companion:
        columns.append(
            Column("Mean rank", better="lower", group=study.labeler.format_name(study.companion_score or ""))
        )
    columns += [Column("Collapsed on"), Column("Trials ok")]
    table = ReportTable("ranks", "Mean rank across data sets", caption, columns, notes=notes)
    for mean_rank in ranks:
        counts = mean_rank.qualifier_counts
        table.rows.append(
            [
                Cell(mean_rank.label, remark=", ".join(format_totals(counts)), marks=format_symbols(counts)),
                Cell(f"{mean_rank.rank:.2f}", mean_rank.rank),
                build_fraction_cell(mean_rank.wins, len(boards)),
                *(
                    [Cell(f"{mean_rank.companion_rank:.2f}", mean_rank.companion_rank)]
                    if has_companion
                    else ()
                ),
                _build_collapse_cell(mean_rank, len(boards)),
                build_ok_cell(mean_rank.ok_count, mean_rank.trial_count),
            ]
        )
        table.records.append(
            {
                "method": mean_rank.label,
                "mean_rank": mean_rank.rank,
                "data_sets": len(boards),
                "first_on": mean_rank.wins,
                "collapsed_on": mean_rank.collapse_count if mean_rank.untested_count < len(boards) else None,
                "not_tested_on": mean_rank.untested_count,
                "ok": mean_rank.ok_count,
                "tried": mean_rank.trial_count,
                "score": score,
            }
            | ({f"{study.companion_score}_mean_rank": mean_rank.companion_rank} if has_companion else {})
            | build_qualifier_record(counts, mean_rank.ok_count)
        )
    return table


def build_issue_table(issues: Sequence[TrialIssue]) -> ReportTable:
    caption = "Causes that differ only in their numbers are one row. mlbench show TRIAL gives the details."
    columns = [Column("Kind", "text"), Column("Trials"), Column("Where", "prose"), Column("Cause", "prose")]
    table = ReportTable("trouble", "Issues and their causes", caption, [*columns, Column("Trial", "text")])
    for issue in issues:
        table.rows.append(
            [
                Cell(issue.kind, style="bad"),
                Cell(f"{issue.trials:,}", issue.trials),
                *map(Cell, (issue.location, issue.cause, issue.trial)),
            ]
        )
        names = {"methods": "; ".join(issue.methods), "data_sets": "; ".join(issue.data_sets)}
        table.records.append(vars(issue) | names)
    return table


def _build_method_cell(setting: Setting, marks: str = "") -> Cell:
    remarks = [f"{setting.ok_count}/{setting.trial_count}"] if setting.ok_count < setting.trial_count else []
    remarks += format_totals(setting.qualifier_counts)
    return Cell(setting.label, remark=", ".join(remarks), marks=format_setting_symbols(setting) + marks)


def _build_collapse_cell(mean_rank: MeanRank, board_count: int) -> Cell:
    tested_count = board_count - mean_rank.untested_count
    if not tested_count:
        return Cell("not tested")
    cell = build_fraction_cell(
        mean_rank.collapse_count, tested_count, "bad" if mean_rank.collapse_count else ""
    )
    return cell._replace(remark=f"{mean_rank.untested_count} not tested" if mean_rank.untested_count else "")


def _build_test_cells(comparison: Comparison | None) -> list[Cell]:
    if comparison is None or comparison.test is None:
        return [Cell()] * 3
    marks = ESTIMATE.symbol if comparison.board.is_estimate(comparison.board.score or "") else ""
    return [
        build_mean_cell(comparison.test.difference, comparison.test.half_width)._replace(marks=marks),
        build_fraction_cell(comparison.wins, comparison.pairs),
        _build_p_value_cell(comparison.adjusted_p_value),
    ]


def _build_test_record(comparison: Comparison, prefix: str = "") -> dict[str, float]:
    difference, half_width, p_value, _ = comparison.test or (math.nan,) * 4
    record = {
        "wins": comparison.wins,
        "difference": difference,
        "difference_low": difference - half_width,
        "difference_high": difference + half_width,
        "p": p_value,
        "p_holm": comparison.adjusted_p_value,
    }
    return {prefix + column: value for column, value in record.items()}


def _build_p_value_cell(p_value: float) -> Cell:
    if math.isnan(p_value):
        return Cell()
    return Cell("<0.001" if p_value < 0.001 else f"{p_value:.3f}", p_value)
