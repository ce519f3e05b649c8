"""The interface that the scheduler submits tasks to."""

import queue
from typing import Protocol

from mlbench.study.execution.resource_limits import ResourceLimits
from mlbench.study.messages import Outcome, Task


class Executor(Protocol):
    """A set of workers. `is_local` is whether they use this machine's cores and memory."""

    limits: ResourceLimits
    is_local: bool

    def try_submit(self, task: Task) -> bool:
        """Submit `task` and return True, or return False if there is no free capacity."""

    def collect_outcomes(self, timeout: float) -> list[Outcome]:
        """Return the outcomes of finished tasks, waiting at most `timeout` seconds for the first."""

    def close(self) -> None:
        """Stop the workers."""


def wait_for_any(events: queue.SimpleQueue[object], timeout: float) -> None:
    """Wait at most `timeout` seconds for an item in `events`, then empty the queue."""
    try:
        events.get(timeout=timeout)
        while True:
            events.get_nowait()
    except queue.Empty:
        return
