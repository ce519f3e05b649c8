"""Run each missing stage once, earlier trials first."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mlbench.errors import MemoryLimitError
from mlbench.pipeline.memory import estimate_stage_memory, validate_stage_memory
from mlbench.study.execution.executor import Executor
from mlbench.study.messages import Outcome, Task
from mlbench.study.planning.cache import Cache, get_missing_nodes
from mlbench.study.planning.pickling import pickle_for_worker
from mlbench.study.planning.plan import Node, Trial

_QUICK_SECONDS = 0.1
_MAX_REPAIRS = 20


@dataclass(eq=False)
class _Job:
    node: Node
    priority: int
    blockers: set[_Job] = field(default_factory=set)
    dependents: list[_Job] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    repair_count: int = 0


class Scheduler:
    def __init__(
        self,
        executor: Executor,
        cache: Cache,
        environment: Mapping[str, Any],
        timeout: float | None,
        log: Callable[[str], None],
    ) -> None:
        self.executor, self.cache, self.environment, self.timeout = executor, cache, environment, timeout
        self.computed: Counter[str] = Counter()
        self.environments: dict[str, Any] = {}
        self.finished: list[Trial] = []
        self._log = log
        self._jobs: dict[str, _Job] = {}
        self._ready: list[tuple[int, int, _Job]] = []
        self._pending_counts: dict[Trial, int] = {}
        self._sequence = itertools.count()
        self._durations: dict[Any, float] = {}
        self._cached_task: Task | None = None

    @property
    def unfinished_count(self) -> int:
        return len(self._pending_counts)

    @property
    def ready_count(self) -> int:
        return len(self._ready)

    def add_trial(self, trial: Trial) -> None:
        """Schedule the missing stages of `trial`. It is appended to `finished` when all have completed."""
        missing_nodes = get_missing_nodes(trial, self.cache)
        if self.executor.is_local:
            self._apply_memory_limit(missing_nodes)
        priority = next(self._sequence)
        self._pending_counts[trial] = 1
        if not any(node.trial_failure for node in trial.nodes):
            for node in missing_nodes:
                if job := self._schedule_node(node, priority):
                    job.trials.append(trial)
                    self._pending_counts[trial] += 1
        self._decrement_pending(trial)

    def run_step(self, timeout: float) -> None:
        """Submit the ready jobs that fit, and handle the outcomes that arrive within `timeout` seconds."""
        while self._ready:
            job = self._ready[0][-1]
            if self._is_required(job):
                if not self.executor.try_submit(self._build_task(job.node)):
                    break
                self._cached_task = None
                if job.node.stage.bound_plugin and job.node.stage.bound_plugin.plugin.notice:
                    self._log(job.node.stage.bound_plugin.plugin.notice)
            else:
                self._cancel_job(job)
            heapq.heappop(self._ready)
        if self._pending_counts:
            for outcome in self.executor.collect_outcomes(timeout):
                self._handle_outcome(outcome)

    def _apply_memory_limit(self, nodes: list[Node]) -> None:
        for node in nodes:
            try:
                if node.failure is None and node.key not in self._jobs:
                    validate_stage_memory(node.stage, node.input_sizes)
            except MemoryLimitError as error:
                node.set_failure(Outcome(node.key, "refused", error=str(error)))

    def _schedule_node(self, node: Node, priority: int) -> _Job | None:
        """Return the job that computes `node`, creating it if needed, or None if the node has failed."""
        if node.key in self._jobs or node.failure:
            return self._jobs.get(node.key)
        job, blockers = _Job(node, priority), set()
        for parent in dict.fromkeys(node.parents.values()):
            if parent.key in self._jobs or parent.failure or not self.cache.is_stored(parent):
                if (blocker := self._schedule_node(parent, priority)) is None:
                    node.set_failure(parent.failure)
                    return None
                blockers.add(blocker)
        self._jobs[node.key] = job
        self._set_blockers(job, blockers)
        return job

    def _set_blockers(self, job: _Job, blockers: set[_Job]) -> None:
        job.blockers = blockers
        for blocker in blockers:
            blocker.dependents.append(job)
        if not blockers:
            heapq.heappush(self._ready, (job.priority, next(self._sequence), job))

    def _is_required(self, job: _Job) -> bool:
        if self._jobs.get(job.node.key) is not job:
            return False
        return any(trial in self._pending_counts for trial in job.trials) or any(
            map(self._is_required, job.dependents)
        )

    def _cancel_job(self, job: _Job) -> None:
        """Cancel `job` and its dependents, or a later trial could join one of them and never finish."""
        if self._jobs.get(job.node.key) is job:
            del self._jobs[job.node.key]
            for dependent in job.dependents:
                self._cancel_job(dependent)

    def _handle_outcome(self, outcome: Outcome) -> None:
        job = self._jobs[outcome.key]
        node = job.node
        if outcome.status == "unwritable":
            raise OSError(f"Cannot write to {self.cache.results_directory}: {outcome.error}.")
        if outcome.status == "damaged":
            self._recompute_input(
                job,
                next(parent for parent in node.parents.values() if parent.key == outcome.corrupt_input_key),
            )
            return
        self.computed[node.stage.kind] += 1
        if outcome.record is None or outcome.environment is None:
            self._complete_job(job, outcome)
            return
        self.environments.setdefault(outcome.environment.digest, outcome.environment)
        self._durations[self._get_timing_key(node)] = outcome.record.seconds
        node.set_result(outcome.record, outcome.scores, outcome.sizes)
        self._complete_job(job, None)

    def _recompute_input(self, job: _Job, parent: Node) -> None:
        """Recompute `parent`, whose file is missing or corrupt, before `job` is retried."""
        job.repair_count += 1
        blocker = self._schedule_node(parent, job.priority) if job.repair_count <= _MAX_REPAIRS else None
        if blocker is not None:
            self._set_blockers(job, {blocker})
            return
        message = (
            f"The result of {parent.stage.label} is missing or corrupt after every write. Check the disk."
        )
        self._complete_job(job, parent.failure or Outcome(job.node.key, "failed", error=message))

    def _complete_job(self, job: _Job, failure: Outcome | None) -> None:
        if self._jobs.get(job.node.key) is not job:
            return
        del self._jobs[job.node.key]
        job.node.set_failure(failure)
        for dependent in job.dependents:
            dependent.blockers.discard(job)
            if failure:
                self._complete_job(dependent, failure)
            elif not dependent.blockers:
                self._set_blockers(dependent, set())
        for trial in job.trials:
            self._decrement_pending(trial)

    def _decrement_pending(self, trial: Trial) -> None:
        self._pending_counts[trial] -= 1
        if self._pending_counts[trial] == 0:
            del self._pending_counts[trial]
            self.finished.append(trial)

    def _get_timing_key(self, node: Node) -> Any:
        """Return a key that is equal for stages of similar duration."""
        sizes = node.sample.sizes or {}
        return node.stage.label, sizes.get("n"), sizes.get("column_count")

    def _build_task(self, node: Node) -> Task:
        estimate = estimate_stage_memory(node.stage, node.input_sizes)
        memory = estimate.expected if estimate else 0
        # When few trials are left, or few fit in memory, each gets the cores that the others leave.
        concurrency = min(
            self.executor.limits.worker_count,
            len(self._pending_counts),
            self.executor.limits.memory_bytes / max(memory, 1),
        )
        threads = max(self.executor.limits.core_count // max(int(concurrency), 1), 1)
        if self._cached_task is not None and (self._cached_task.key, self._cached_task.threads) == (
            node.key,
            threads,
        ):
            return self._cached_task
        self._cached_task = Task(
            key=node.key,
            label=node.stage.label,
            code=node.code.digest,
            stage=pickle_for_worker(node.stage),
            modules=_collect_user_modules(node),
            installed=node.code.installed,
            libraries=node.code.libraries,
            parents={name: parent.key for name, parent in node.parents.items()},
            inputs={parent.key: self.cache.get_path(parent) for parent in node.parents.values()},
            files=node.files,
            output=self.cache.get_path(node),
            environment=self.environment,
            timeout=self.timeout,
            threads=threads,
            memory=memory,
            is_quick=self._durations.get(self._get_timing_key(node), _QUICK_SECONDS) < _QUICK_SECONDS,
        )
        return self._cached_task


def _collect_user_modules(node: Node) -> dict[str, Any]:
    """Return the user modules of `node` and its ancestors."""
    modules = dict(node.code.user_modules)
    for parent in node.parents.values():
        modules.update(_collect_user_modules(parent))
    return modules
