"""A study's figures as picklable jobs, and their parallel execution."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import loky

from mlbench.core.plugins.loader import load_plugin_file
from mlbench.formatting import format_count
from mlbench.report.analysis.convergence import ConvergencePanel, find_convergence_panels
from mlbench.report.analysis.issues import describe_data_qualifiers
from mlbench.report.analysis.model import DatasetLeaderboard, Setting, StudySummary
from mlbench.report.analysis.tuning import describe_tuning, list_tuned_settings
from mlbench.report.figures import embedding_plots, summary_plots
from mlbench.report.figures.annotations import describe_qualifiers
from mlbench.report.figures.convergence_plots import plot_convergence
from mlbench.report.figures.sample_data import load_sample_embeddings
from mlbench.report.figures.style import CaptionedFigure, RenderedFigure, render_figure, use_report_style
from mlbench.report.figures.sweep_plots import Sweep, find_sweeps, plot_sweep
from mlbench.report.figures.thumbnails import save_thumbnails
from mlbench.report.figures.tuning_plots import plot_expected_best
from mlbench.store.store import Store

JOBS_PER_PROCESS = 4  # the minimum that amortizes a process's imports
_THUMBNAILS_PER_JOB = 1000
_MAX_BUDGET_PANELS = 15


@dataclass
class JobResult:
    figures: list[RenderedFigure] = field(default_factory=list)
    omitted: str = ""  # for the page
    error_message: str | None = None  # for the terminal


Job = Callable[[Store], JobResult]


def plan_figure_jobs(study: StudySummary, pictured: int) -> tuple[list[Job], list[str]]:
    """Return the jobs for up to `pictured` data sets and twice as many sweeps, and notes on omissions."""
    embedded = [board for board in study.boards if any(setting.ok_count for setting in board.settings)]
    boards, all_sweeps = _select_evenly(embedded, pictured), find_sweeps(study)
    panels = find_convergence_panels(study)
    omitted = [
        f"{len(selected)} of {format_count(len(available), noun)} are drawn; --pictured draws more."
        for selected, available, noun in (
            (boards, embedded, "data set"),
            (all_sweeps[: 2 * pictured], all_sweeps, "sweep"),
            (panels[: 2 * pictured], panels, "convergence figure"),
        )
        if len(selected) < len(available)
    ]
    jobs: list[Job] = [partial(_plot_data_set, study, board) for board in boards]
    jobs += [partial(_render_sweep, study, sweep) for sweep in all_sweeps[: 2 * pictured]]
    jobs += [partial(_render_convergence, study, panel) for panel in panels[: 2 * pictured]]
    jobs.append(partial(_render_frontier, study, boards))
    if list_tuned_settings(embedded):
        jobs.append(
            partial(_render_budget, study, _select_evenly(embedded, max(pictured, _MAX_BUDGET_PANELS)))
        )
    jobs += [
        partial(_render_thumbnails, study, start)
        for start in range(0, len(study.trials), _THUMBNAILS_PER_JOB)
    ]
    return jobs, omitted


@contextmanager
def start_figure_jobs(
    jobs: Sequence[Job], directory: Path, plugins: Sequence[Path]
) -> Iterator[Callable[[], list[JobResult]]]:
    """Start workers on `jobs`, and yield a function that runs the local partition and returns all results."""
    process_count = max(1, min(loky.cpu_count(), len(jobs) // JOBS_PER_PROCESS))
    # The timeout ends a process whose parent was killed.
    pool = loky.ProcessPoolExecutor(process_count - 1, timeout=10) if process_count > 1 else None

    def collect_results() -> list[JobResult]:
        partitions = [_run_jobs(jobs[::process_count], directory), *(future.result() for future in futures)]
        return [partitions[index % process_count][index // process_count] for index in range(len(jobs))]

    try:
        # Pickled now: the pool would do it in a thread, while this one fills the studies' cached properties.
        payloads = [pickle.dumps(jobs[partition::process_count]) for partition in range(1, process_count)]
        futures = [
            pool.submit(_run_serialized_jobs, payload, directory, plugins) for payload in payloads if pool
        ]
        yield collect_results
    except BaseException:
        if pool:
            pool.shutdown(kill_workers=True)
        raise
    if pool:
        pool.shutdown()


def _run_serialized_jobs(payload: bytes, directory: Path, plugins: Sequence[Path]) -> list[JobResult]:
    for path in plugins:
        load_plugin_file(path)
    return _run_jobs(pickle.loads(payload), directory)


def _run_jobs(jobs: Sequence[Job], directory: Path) -> list[JobResult]:
    with Store(directory) as store, use_report_style():
        return [job(store) for job in jobs]


def _plot_data_set(study: StudySummary, board: DatasetLeaderboard, store: Store) -> JobResult:
    sample = load_sample_embeddings(store, study, board)
    if sample is None:
        return JobResult(omitted=f"The points of {board.label} are missing or damaged: run the study again.")
    plot_functions = (
        embedding_plots.plot_gallery,
        embedding_plots.plot_rank_maps,
        embedding_plots.plot_injectivity_maps,
        embedding_plots.plot_distortion,
        embedding_plots.plot_distances,
        summary_plots.plot_spectra,
    )
    result = _render_figures(
        (plot(sample) for plot in plot_functions), study, [panel.setting for panel in sample.panels]
    )
    if sample.data.manifold is None and "n" in board.config:
        result.omitted = (
            f"True distances and theory are not drawn for {board.label}: its plugin has changed, or was not "
            "given with --plugin."
        )
    return result


def _render_sweep(study: StudySummary, sweep: Sweep, _: Store) -> JobResult:
    settings = [setting for line in sweep.lines.values() for setting in line.values()]
    return _render_figures(plot_sweep(study, sweep), study, settings)


def _render_convergence(study: StudySummary, panel: ConvergencePanel, _: Store) -> JobResult:
    settings = [setting for rate in panel.rates for setting in rate.settings.values()]
    return _render_figures([plot_convergence(study, panel)], study, settings)


def _render_frontier(study: StudySummary, boards: Sequence[DatasetLeaderboard], _: Store) -> JobResult:
    settings = [setting for board in boards for setting in board.methods]
    return _render_figures([summary_plots.plot_quality_against_time(study, boards)], study, settings)


def _render_budget(study: StudySummary, boards: Sequence[DatasetLeaderboard], _: Store) -> JobResult:
    settings = [setting for _, setting, _ in list_tuned_settings(boards)]
    return _render_figures([plot_expected_best(study, boards)], study, settings)


def _render_thumbnails(study: StudySummary, start: int, store: Store) -> JobResult:
    trials = sorted(study.trials, key=lambda trial: trial.sample)[start : start + _THUMBNAILS_PER_JOB]
    return JobResult(error_message=save_thumbnails(store, trials))


def _render_figures(
    figures: Iterable[CaptionedFigure | None], study: StudySummary, settings: Sequence[Setting]
) -> JobResult:
    plotted = set(settings)
    boards = [board for board in study.boards if not plotted.isdisjoint(board.settings)]
    notes = describe_qualifiers(settings) + describe_data_qualifiers(boards)
    notes += describe_tuning(study) if list_tuned_settings(boards) else []
    notes += study.describe_omissions()
    return JobResult(
        [
            render_figure(replace(figure, caption=" ".join([figure.caption, *notes])))
            for figure in figures
            if figure
        ]
    )


def _select_evenly(boards: Sequence[DatasetLeaderboard], count: int) -> list[DatasetLeaderboard]:
    """Select `count` of `boards`: some of each manifold, evenly spaced over its sweep."""
    by_manifold = defaultdict(list)
    for board in boards:
        by_manifold[board.config.get("manifold")].append(board)
    quotas = dict.fromkeys(by_manifold, 0)
    for _ in range(min(count, len(boards))):
        unfilled = [name for name in quotas if quotas[name] < len(by_manifold[name])]
        quotas[min(unfilled, key=quotas.__getitem__)] += 1
    return [
        group[round(step * (len(group) - 1) / max(quotas[name] - 1, 1))]
        for name, group in by_manifold.items()
        for step in range(quotas[name])
    ]
