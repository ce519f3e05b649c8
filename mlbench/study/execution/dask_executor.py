"""The parent's side of the Dask executor. Each stage runs in a separate process under a Dask worker."""

import contextlib
import logging
import queue
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlbench.errors import InputError
from mlbench.study.execution.dask_worker import release_processes, run_on_worker
from mlbench.study.execution.executor import wait_for_any
from mlbench.study.execution.resource_limits import ResourceLimits
from mlbench.study.messages import Outcome, Task
from mlbench.study.planning.cache import write_stage_file
from mlbench.study.planning.input_files import attach_content

_CONNECT_TIMEOUT_SECONDS = 10


class DaskExecutor:
    """Inputs and results pass through the parent, so workers need no shared disk."""

    def __init__(self, jobs: int | None, address: str | None, log: Callable[[str], None]) -> None:
        try:
            import dask
            import distributed
        except ImportError:
            raise InputError(
                'engine=dask needs Dask. Run `pip install ".[dask]"` in mlbench\'s source directory.'
            ) from None
        self.limits = ResourceLimits.detect(jobs)
        self.is_local = address is None
        self._jobs, self._run_id, self._limits_update_time = jobs, uuid.uuid4().hex, 0.0
        self._log = log
        self._running: dict[Any, Task] = {}
        self._unsubmitted_outcomes: list[Outcome] = []
        self._completion_events: queue.SimpleQueue[object] = queue.SimpleQueue()
        with contextlib.ExitStack() as stack:
            stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}))
            cluster = address or stack.enter_context(
                distributed.LocalCluster(
                    n_workers=self.limits.worker_count,
                    threads_per_worker=1,
                    processes=False,  # each stage has its own process
                    protocol="tcp://",
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    worker_dashboard_address="127.0.0.1:0",
                    memory_limit=0,
                    silence_logs=logging.CRITICAL,
                    local_directory=stack.enter_context(tempfile.TemporaryDirectory()),
                )
            )
            try:
                client = distributed.Client(cluster, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"No Dask scheduler answers at engine.address={address} ({error}). "
                    "Start one with `dask scheduler`, or correct the address."
                ) from None
            self._client = stack.enter_context(client)
            self._stack = stack.pop_all()
        self._update_limits()

    def try_submit(self, task: Task) -> bool:
        if self.is_local:
            if not self.limits.can_start(task, self._running.values()):
                return False
        elif len(self._running) >= self.limits.worker_count:
            return False
        inputs = {}
        for key, path in task.inputs.items():
            try:
                inputs[key] = path.read_bytes() if isinstance(path, Path) else path
            except FileNotFoundError:
                self._unsubmitted_outcomes.append(Outcome(task.key, "damaged", corrupt_input_key=key))
                return True
        files = {name: attach_content(file) for name, file in task.files.items()}
        serialized_task = replace(task, inputs=inputs, files=files, output=None)
        name = f"{task.label.split()[0]}-{uuid.uuid4().hex}"
        future = self._client.submit(run_on_worker, [serialized_task], self._run_id, self.is_local, key=name)
        future.add_done_callback(self._completion_events.put)
        self._running[future] = task
        return True

    def collect_outcomes(self, timeout: float) -> list[Outcome]:
        outcomes, self._unsubmitted_outcomes = self._unsubmitted_outcomes, []
        wait_for_any(self._completion_events, 0 if outcomes else timeout)
        self._update_limits()
        for future in [
            future for future in self._running if future.status in ("finished", "error", "cancelled")
        ]:
            task = self._running[future]
            try:
                outcomes.append(_write_output(future.result(timeout=1), task))
            except TimeoutError:
                continue  # its worker died holding the result, and Dask is running it again
            except Exception as error:
                if future.status == "cancelled":
                    raise OSError("The Dask scheduler disconnected or cancelled the tasks.") from None
                message = f"{task.label} could not run on the cluster: {type(error).__name__}: {error}"
                outcomes.append(Outcome(task.key, "failed", error=message))
            del self._running[future]
        return outcomes

    def close(self) -> None:
        with (
            _disable_logger("distributed.client"),
            self._stack,
            contextlib.suppress(Exception),
        ):  # if disconnected
            self._client.cancel(list(self._running))
            if self._client.status == "running":
                self._client.run(release_processes, self._run_id, on_error="ignore")

    def _update_limits(self) -> None:
        """Refresh `limits` from a remote cluster, whose workers a batch system may add or remove."""
        if not self.is_local and time.monotonic() > self._limits_update_time + 2:
            try:
                thread_count = sum(self._client.nthreads().values())
            except Exception:
                raise OSError("The Dask scheduler disconnected.") from None
            if not thread_count and self._running:
                self._log("The Dask scheduler has no workers. Waiting for one; Ctrl-C stops.")
            core_count = max(thread_count, 1)
            self.limits = ResourceLimits(min(self._jobs or core_count, core_count), core_count, float("inf"))
            self._limits_update_time = time.monotonic()


@contextlib.contextmanager
def _disable_logger(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _write_output(outcome: Outcome, task: Task) -> Outcome:
    """Write the outcome's content to `task.output`, and return the outcome without it."""
    if outcome.content is not None and task.output is not None:
        try:
            write_stage_file(task.output, lambda file: file.write(outcome.content or b""))
        except OSError as error:
            return Outcome(task.key, "unwritable", error=error.strerror or str(error))
    return replace(outcome, content=None)
