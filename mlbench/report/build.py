"""Assembly of the report: tables, figures, their files and the HTML page."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path

import jinja2
import pandas as pd

from mlbench.formatting import format_count
from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.report.analysis.benchmark import BenchmarkTrials
from mlbench.report.analysis.comparisons import compare_methods, validate_ours
from mlbench.report.analysis.convergence import find_convergence_panels
from mlbench.report.analysis.issues import (
    TrialIssue,
    describe_caveats,
    describe_data_qualifiers,
    format_status_counts,
    group_collapses,
    group_failures,
    group_short_circuits,
    group_warnings,
)
from mlbench.report.analysis.model import StudySummary
from mlbench.report.analysis.tuning import describe_tuning
from mlbench.report.figures.jobs import plan_figure_jobs, start_figure_jobs
from mlbench.report.figures.style import RenderedFigure
from mlbench.report.formatting import format_names, strip_control_characters
from mlbench.report.output_directory import ReportFiles
from mlbench.report.tables import comparison_tables, latex, leaderboards, overview, tuning_tables, winners
from mlbench.report.tables.benchmark_table import build_benchmark_table
from mlbench.report.tables.convergence import build_convergence_table
from mlbench.report.tables.methods import build_methods_table
from mlbench.report.tables.model import ReportTable
from mlbench.store.export.formats import to_csv
from mlbench.store.export.manifest import serialize_manifest
from mlbench.store.store import Store
from mlbench.store.summaries import load_study_trials

MAX_TOP_ISSUES = 6
MAX_PAGE_ROWS = 12_000  # of all tables together; the files contain every row
MAX_PAGE_IMAGE_BYTES = 7_000_000  # beyond this the page only links to a figure's files
_TEMPLATE_HELPERS = (format_count, format_status_counts, strip_control_characters)


@dataclass(frozen=True)
class PageTable:
    table: ReportTable
    stem: str


@dataclass(frozen=True)
class PageFigure:
    figure: RenderedFigure
    stem: str
    image: str  # WebP in base 64


@dataclass
class StudySection:
    """The section of the page for one study."""

    study: StudySummary
    issues: list[TrialIssue]
    notes: list[str]
    tables: list[PageTable] = field(default_factory=list)
    figures: list[PageFigure] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)

    @property
    def top_issues(self) -> list[TrialIssue]:
        """Return the largest issues of each kind for the first screen, so that no kind hides another."""
        kinds = [
            list(group) for _, group in groupby(self.issues, lambda issue: issue.is_failure or issue.kind)
        ]
        return [issue for group in kinds for issue in group[: MAX_TOP_ISSUES // len(kinds)]]


def write_report(
    store: Store,
    output: Path,
    *,
    study: str | None = None,
    ours: str | None = None,
    score: str | None = None,
    pictured: int,
    plugins: Sequence[Path] = (),
    benchmark: BenchmarkTrials | None = None,
) -> list[str]:
    """Write index.html, figures and tables to `output`, and return the non-fatal error messages.

    `study` selects one study, `ours` the method to test, and `score` the ranking score. Per study,
    `pictured` data sets and twice as many sweeps are plotted. Worker processes load the `plugins` files.
    With `benchmark`, the tables have its combined trials and the figures its local ones.
    """
    studies = summarize_studies(benchmark.combined if benchmark else load_study_trials(store, study), score)
    if benchmark is None:
        names_by_recency = store.list_studies()[::-1]
        studies.sort(key=lambda summary: names_by_recency.index(summary.name))
        plans = [plan_figure_jobs(summary, pictured) for summary in studies]
    elif benchmark.local.trials:
        plans = [plan_figure_jobs(summarize_studies(benchmark.local, score)[0], pictured)]
    else:
        plans = [([], [])]
    if ours is not None:
        validate_ours(studies, ours)
    files = ReportFiles()
    with start_figure_jobs(
        [job for jobs, _ in plans for job in jobs], store.directory, plugins
    ) as collect_results:
        sections = [_build_section(summary, ours, files, store, benchmark) for summary in studies]
        files.add("manifest.json", serialize_manifest(store, study))
        job_results = collect_results()
    remaining, remaining_bytes = iter(job_results), MAX_PAGE_IMAGE_BYTES
    for section, (jobs, omitted) in zip(sections, plans, strict=True):
        section_results = list(islice(remaining, len(jobs)))
        section.omitted = omitted + [result.omitted for result in section_results if result.omitted]
        for figure in (figure for result in section_results for figure in result.figures):
            section.figures.append(_add_figure(figure, section.study, files, remaining_bytes))
            remaining_bytes -= len(section.figures[-1].image)

    latex_tables = [
        (section.study.name, page_table.table, Path(page_table.stem).name)
        for section in sections
        for page_table in section.tables
    ]
    files.add("tables/all.tex", latex.format_document(latex_tables))
    files.add("index.html", _render_page(sections))
    files.write(output)
    return list(dict.fromkeys(result.error_message for result in job_results if result.error_message))


def _build_section(
    study: StudySummary, ours: str | None, files: ReportFiles, store: Store, benchmark: BenchmarkTrials | None
) -> StudySection:
    issues = group_failures(study) + group_collapses(study) + group_short_circuits(study)
    issues += group_warnings(study)
    section = StudySection(study, issues, study.describe_omissions(store.directory) + describe_caveats(study))
    reference_notes = list(benchmark.notes) if benchmark else []
    section.notes += reference_notes
    leader_comparisons = compare_methods(study)
    comparisons = leader_comparisons if ours is None else compare_methods(study, ours)
    if ours is None and benchmark and (new_labels := benchmark.list_new_labels(study)):
        comparisons, ours = benchmark.compare_new_methods(study), format_names(new_labels)
    tables = [
        *([build_benchmark_table(study, benchmark)] if benchmark else []),
        winners.build_winners_table(study, leader_comparisons),
        *([overview.build_overview_table(study)] if study.ranking_scores else []),
        *leaderboards.build_leaderboard_tables(study),
        comparison_tables.build_comparison_table(comparisons, ours),
        comparison_tables.build_rank_table(study),
        tuning_tables.build_search_space_table(study),
        tuning_tables.build_tuning_gap_table(study),
        build_convergence_table(find_convergence_panels(study)),
        build_methods_table(
            study, store.read_results(study.name), benchmark.citations if benchmark else None
        ),
        comparison_tables.build_issue_table(issues),
    ]
    for table in tables:
        if table.rows:
            labels = {record.get("data_set") for record in table.records}
            boards = [board for board in study.boards if board.label in labels] or study.boards
            table.notes += describe_data_qualifiers(boards)
            table.notes += describe_tuning(study) + study.describe_omissions() + reference_notes
            records = pd.DataFrame(table.records, dtype=object).assign(
                superseded_trials=study.superseded_count
            )
            if study.filter_text:
                records["filter"] = study.filter_text
            if benchmark:
                records["suite_version"] = benchmark.suite_version
            stem = files.reserve_stem("tables", study.name, table.kind, table.subject)
            files.add(f"{stem}.tex", latex.format_table(table))
            files.add(f"{stem}.csv", to_csv(records))
            section.tables.append(PageTable(table, stem))
    return section


def _add_figure(
    figure: RenderedFigure, study: StudySummary, files: ReportFiles, remaining_bytes: int
) -> PageFigure:
    stem = files.reserve_stem("figures", study.name, figure.kind, figure.subject)
    for suffix in ("pdf", "png"):
        files.add(f"{stem}.{suffix}", figure.files[suffix])
    files.add(f"{stem}.tex", latex.format_caption(figure.caption))
    image = base64.b64encode(figure.files["webp"]).decode()
    return PageFigure(figure, stem, image if len(image) <= remaining_bytes else "")


def _render_page(sections: list[StudySection]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mlbench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {helper.__name__: helper for helper in _TEMPLATE_HELPERS}
    lengths = sorted(len(page_table.table.rows) for section in sections for page_table in section.tables)
    max_rows = lengths[-1]
    while max_rows > 10 and sum(min(length, max_rows) for length in lengths) > MAX_PAGE_ROWS:
        max_rows = max_rows * 3 // 4
    return environment.get_template("page.html").render(sections=sections, max_rows=max_rows)
