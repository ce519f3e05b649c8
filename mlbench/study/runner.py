"""Run a study plan and store its results."""

import contextlib
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from mlbench.store.mlflow.sync import Mirror
from mlbench.store.records import Result
from mlbench.store.store import Store
from mlbench.study.config.run_config import RunOptions
from mlbench.study.execution.executor import Executor
from mlbench.study.execution.fork_server import ForkServer
from mlbench.study.execution.local_executor import LocalExecutor
from mlbench.study.execution.results import build_result, refresh_refused_result
from mlbench.study.execution.scheduler import Scheduler
from mlbench.study.planning.cache import Cache, load_cached_results
from mlbench.study.planning.plan import Trial
from mlbench.study.prepare import Identity, StudyPlan
from mlbench.study.progress import Progress
from mlbench.study.tuning.winners import Scores, extract_scores
from mlbench.study.worker.provenance import build_environment, collect_run_metadata
lazy from mlbench.store.export.frame import ResultsFrame, build_results_frame
lazy from mlbench.study.execution.dask_executor import DaskExecutor

_MAX_UNFINISHED_TRIALS = 20_000
_SAVE_INTERVAL_SECONDS = 0.25


class RunAbortedError(OSError):
    """An I/O error, such as a full disk, aborted a run that had started."""


@dataclass(frozen=True)
class RunSummary:
    statuses: Counter[str]  # without the tuning trials that chose the parameters
    computed: Counter[str]  # stages by kind
    study: StudyPlan  # as it ran: with the winners of its searches


def run_study(
    study: StudyPlan,
    results: Path,
    progress: Progress,
    mirrored: bool = True,
    *,
    server: ForkServer | None = None,
) -> RunSummary:
    """Run the missing stages of `study` and save its trials in the directory `results`.

    `mirrored` is whether to copy the results to MLflow. `server` is a fork server that the caller has
    started early. Raise a subclass of `OSError` if the run is aborted.
    """
    if study.notice:
        progress.log_once(study.notice)
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(
            contextlib.closing(_create_executor(study.options, progress, server or ForkServer()))
        )
        store = stack.enter_context(Store(results, create=True))
        stack.enter_context(progress.show_progress(len(study.requests) + len(study.tuning_requests)))
        mirror = stack.enter_context(Mirror(store, study.options.tracking_uri)) if mirrored else None
        try:
            summary = _StudyRun(study, store, executor, progress, mirror).run_trials()
        except OSError as error:
            cause = (str(error) if error.filename else error.strerror or str(error)).rstrip(".")
            raise RunAbortedError(
                f"{cause}. Finished work is kept, and the same command finishes the rest."
            ) from error
        if mirror is not None:
            mirror.start_last_round()  # while the workers exit
        executor.close()
        progress.set_status("mirroring to MLflow")
    for notice in mirror.notices if mirror is not None else ():
        progress.log_once(notice)
    if mirror is not None and mirror.problem:
        progress.log_once(mirror.problem)
    return summary


def _create_executor(options: RunOptions, progress: Progress, server: ForkServer) -> Executor:
    if options.engine == "dask":
        server.close()
        return DaskExecutor(options.jobs, options.address, progress.log_once)
    return LocalExecutor(options.jobs, server)


class _StudyRun:
    def __init__(
        self, study: StudyPlan, store: Store, executor: Executor, progress: Progress, mirror: Mirror | None
    ) -> None:
        self.study, self.store, self.progress, self.mirror = study, store, progress, mirror
        self.cache = Cache(store.directory)
        metadata = collect_run_metadata(study.planner.codes.get_library_versions())
        self.environment = build_environment(metadata)
        self.scheduler = Scheduler(executor, self.cache, metadata, study.options.timeout, progress.log_once)
        self.scheduler.environments[self.environment.digest] = self.environment
        self.statuses: Counter[str] = Counter()
        self.tuning_scores: dict[Identity, Scores] = {}
        self.unsaved_results: list[Result] = []
        self.saved_environments = set(store.read_environments())
        self.last_save_time = time.monotonic()

    def run_trials(self) -> RunSummary:
        study = self.study
        self.cache.remove_stale_temporary_files()
        if study.searches:
            self._run_phase(study.tuning_plan)
            study = study.apply_tuning(self.tuning_scores)
            if any(request.tuning and request.tuning.score is None for request in study.requests.values()):
                self.progress.log_once(
                    "Some methods keep their defaults, because no candidate has the tuning score. "
                    "For the causes: mlbench export --include-tuning"
                )
        expressions = study.planner.expressions
        self.store.save_labels({key: expressions.get(key, []) for key in study.requests}, study.display_names)
        tuning_statuses = self.statuses.copy()
        self._run_phase(study)
        return RunSummary(self.statuses - tuning_statuses, self.scheduler.computed, study)

    def _run_phase(self, study: StudyPlan) -> None:
        scheduler, batches, is_exhausted = self.scheduler, study.iterate_batches(), False
        try:
            while not is_exhausted or scheduler.unfinished_count:
                has_capacity = scheduler.ready_count < 4 * scheduler.executor.limits.worker_count
                if not is_exhausted and has_capacity and scheduler.unfinished_count < _MAX_UNFINISHED_TRIALS:
                    is_exhausted = not self._schedule_batch(next(batches, []))
                scheduler.run_step(_SAVE_INTERVAL_SECONDS if is_exhausted or not has_capacity else 0.01)
                if time.monotonic() > self.last_save_time + _SAVE_INTERVAL_SECONDS:
                    self._save_results()
        except BaseException:
            with contextlib.suppress(OSError):
                self._save_results()
            raise
        self._save_results()

    def _schedule_batch(self, trials: list[Trial]) -> bool:
        """Load the cached results of `trials` and schedule the rest. Return whether there were any trials."""
        refused_results = load_cached_results(trials, self.store, self.cache)
        self.unsaved_results += [
            refresh_refused_result(trial, result) for trial, result in refused_results.items()
        ]
        for trial in trials:
            if trial not in refused_results:
                self.scheduler.add_trial(trial)
        return bool(trials)

    def _save_results(self) -> None:
        results = self.unsaved_results + [
            build_result(trial, self.environment.digest) for trial in self.scheduler.finished
        ]
        for digest in self.scheduler.environments.keys() - self.saved_environments:
            self.store.save_environment(self.scheduler.environments[digest])
            self.saved_environments.add(digest)
        self.store.save(results)
        self.unsaved_results, self.scheduler.finished, self.last_save_time = [], [], time.monotonic()
        self.statuses.update(result.status for result in results)
        self.tuning_scores |= {
            (result.study, result.trial): extract_scores(result)
            for result in results
            if result.phase == "tuning"
        }
        self.progress.update(self.statuses)
        if results and self.mirror is not None:
            self.mirror.notify()


def load_study_table(study: StudyPlan, results: Path) -> ResultsFrame:
    """Return the table of only the trials of `study`, from the directory `results`."""
    names = {name for name, _ in study.requests}
    with Store(results) as store:
        study_table = build_results_frame(
            store, min(names) if len(names) == 1 else None, [trial for _, trial in study.requests]
        )
    is_requested = [
        pair in study.requests
        for pair in zip(study_table.frame["name"], study_table.frame["trial"], strict=True)
    ]
    return replace(study_table, frame=study_table.frame[is_requested].reset_index(drop=True))
