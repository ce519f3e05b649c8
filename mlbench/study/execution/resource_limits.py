"""The cores and memory that an executor divides among its tasks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import loky

from mlbench.runtime.memory import get_memory_limit
from mlbench.study.messages import Task

_MEMORY_FRACTION = 0.8


@dataclass(frozen=True)
class ResourceLimits:
    """Upper bounds on concurrent tasks, their threads and their estimated memory."""

    worker_count: int
    core_count: int
    memory_bytes: float

    @classmethod
    def detect(cls, jobs: int | None) -> Self:
        """Return this machine's limits, with at most `jobs` workers."""
        core_count = loky.cpu_count()
        return cls(min(jobs or core_count, core_count), core_count, _MEMORY_FRACTION * get_memory_limit())

    def can_start(self, task: Task, running_tasks: Iterable[Task]) -> bool:
        """Return whether `task` fits beside `running_tasks`. A task that would run alone always fits."""
        tasks = [task, *running_tasks]
        return len(tasks) == 1 or (
            len(tasks) <= self.worker_count
            and sum(task.threads for task in tasks) <= self.core_count
            and sum(task.memory for task in tasks) <= self.memory_bytes
        )
