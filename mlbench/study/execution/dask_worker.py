"""The code that runs on a Dask worker: a pool of worker processes, shared by the worker's threads."""

import threading
from dataclasses import replace

from mlbench.runtime.memory import get_memory_limit
from mlbench.study.execution.fork_server import ForkServer
from mlbench.study.execution.resource_limits import ResourceLimits
from mlbench.study.execution.worker_process import WorkerProcess
from mlbench.study.messages import Outcome, Task

_server = ForkServer()
_idle_processes: list[WorkerProcess] = []
_busy_processes: dict[WorkerProcess, tuple[str, Task]] = {}
_pool_changed = threading.Condition()


def run_on_worker(tasks: list[Task], run_id: str, is_local: bool) -> Outcome:
    """Run the single task in `tasks` in a worker process, and return its outcome.

    `is_local` means that the parent has already applied this machine's resource limits.
    """
    (task,), limits = tasks, _read_worker_limits()
    if not is_local:
        task = replace(task, threads=min(task.threads, limits.core_count))

    def has_capacity() -> bool:
        return is_local or limits.can_start(
            task, (running_task for _, running_task in _busy_processes.values())
        )

    with _pool_changed:
        _pool_changed.wait_for(has_capacity)
        future = None
        while future is None:
            process = _idle_processes.pop() if _idle_processes else WorkerProcess(_server)
            if (future := process.submit(task)) is None:
                process.close()
        _busy_processes[process] = (run_id, task)
    is_alive = future.exception() is None
    outcome = future.result() if is_alive else process.diagnose_exit(task)
    with _pool_changed:
        del _busy_processes[process]
        if is_alive:
            _idle_processes.append(process)
        else:
            process.close()
            _close_server_if_unused()
        _pool_changed.notify_all()
    return outcome


def release_processes(run_id: str) -> None:
    """Close the idle processes and those of `run_id`. Cancelling a Dask task does not stop its process."""
    with _pool_changed:
        processes = [
            *_idle_processes,
            *(process for process, (owner, _) in _busy_processes.items() if owner == run_id),
        ]
        _idle_processes.clear()
    for process in processes:
        process.close()
    _close_server_if_unused()


def _close_server_if_unused() -> None:
    """Close the fork server if it has no processes, so that the next run imports the code anew."""
    with _pool_changed:
        if not _idle_processes and not _busy_processes:
            _server.close()


def _read_worker_limits() -> ResourceLimits:
    """Return the limits of the Dask worker that runs this thread."""
    from distributed import get_worker

    # Dask does not promise to keep `state` and `memory_manager`. This is their only use.
    worker = get_worker()
    thread_count = worker.state.nthreads
    return ResourceLimits(
        thread_count, thread_count, worker.memory_manager.memory_limit or get_memory_limit()
    )
