"""The executor that runs tasks in worker processes on this machine."""

import queue
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from mlbench.study.execution.executor import wait_for_any
from mlbench.study.execution.fork_server import ForkServer
from mlbench.study.execution.resource_limits import ResourceLimits
from mlbench.study.execution.worker_process import WorkerProcess
from mlbench.study.messages import Outcome, Task

_MAX_QUEUE_LENGTH = 3


@dataclass(eq=False)
class _WorkerQueue:
    """A worker process and the tasks submitted to it, oldest first."""

    process: WorkerProcess
    tasks: deque[tuple[Task, Future[Outcome]]] = field(default_factory=deque)

    @property
    def largest_task(self) -> Task:
        return max((task for task, _ in self.tasks), key=lambda task: task.memory)


class LocalExecutor:
    """Run tasks in worker processes that it starts on demand through `server`, which it closes."""

    is_local = True

    def __init__(self, jobs: int | None, server: ForkServer) -> None:
        self._server = server
        self.limits = ResourceLimits.detect(jobs)
        self._workers: list[_WorkerQueue] = []
        self._completion_events: queue.SimpleQueue[object] = queue.SimpleQueue()

    def try_submit(self, task: Task) -> bool:
        busy_workers = [worker for worker in self._workers if worker.tasks]
        if self.limits.can_start(task, [worker.largest_task for worker in busy_workers]):
            worker = (
                next((worker for worker in self._workers if not worker.tasks), None) or self._start_worker()
            )
            self._submit(worker, task)
            return True
        # Short stages queue, or a worker would idle while its results travel to the parent and back.
        for worker in sorted(busy_workers, key=lambda worker: len(worker.tasks)):
            if (
                len(worker.tasks) < _MAX_QUEUE_LENGTH
                and all(queued.is_quick and queued.threads == task.threads for queued, _ in worker.tasks)
                and self.limits.can_start(
                    task, [other.largest_task for other in busy_workers if other is not worker]
                )
            ):
                self._submit(worker, task)
                return True
        return False

    def collect_outcomes(self, timeout: float) -> list[Outcome]:
        wait_for_any(self._completion_events, timeout)
        outcomes = []
        for worker in self._workers:
            while worker.tasks and worker.tasks[0][1].done():
                task, future = worker.tasks.popleft()
                if future.exception() is None:
                    outcomes.append(future.result())
                    continue
                outcomes.append(worker.process.diagnose_exit(task))
                worker.process.close()
                # The tasks queued behind it never started.
                queued_tasks, worker.tasks = worker.tasks, deque()
                for task, _ in queued_tasks:
                    self._submit(worker, task)
        return outcomes

    def close(self) -> None:
        for worker in self._workers:
            worker.process.disconnect()  # so that they exit concurrently
        for worker in self._workers:
            worker.process.close()
        self._server.close()

    def _start_worker(self) -> _WorkerQueue:
        self._workers.append(_WorkerQueue(WorkerProcess(self._server)))
        return self._workers[-1]

    def _submit(self, worker: _WorkerQueue, task: Task) -> None:
        future = worker.process.submit(task)
        if future is None and not worker.tasks:
            worker.process.close()
            worker.process = WorkerProcess(self._server)
            future = worker.process.submit(task)
        if future is None:
            future = Future()
            future.set_exception(RuntimeError("the worker is dead"))
        future.add_done_callback(self._completion_events.put)
        worker.tasks.append((task, future))
