"""The progress bar, on standard error."""

import contextlib
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from rich import progress
from rich.console import Console

FIRST_LOG_SECONDS = 10.0
LOG_INTERVAL_SECONDS = 30.0


class Progress:
    """A bar on a terminal, and a count in a notebook. Elsewhere, a line at intervals."""

    def __init__(self) -> None:
        self._in_notebook = Console().is_jupyter  # where rich's own bar would need ipywidgets
        self._line = ""
        self._console = Console(
            stderr=True, markup=False, highlight=False, soft_wrap=True, force_jupyter=False
        )
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}"),
            console=self._console,
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("trials")
        self._logged_messages: set[str] = set()

    @contextlib.contextmanager
    def show_progress(self, trial_count: int) -> Iterator[None]:
        """Display the progress of `trial_count` trials inside the context."""
        self._bar.update(self._task, total=trial_count)
        with contextlib.ExitStack() as stack:
            if not self._in_notebook:
                stack.enter_context(self._bar if self._console.is_interactive else self._log_periodically())
            stack.callback(self._overwrite_line, "")
            yield

    @contextlib.contextmanager
    def _log_periodically(self) -> Iterator[None]:
        """Print from a thread, so that a line appears even while one trial or the mirror takes long."""
        stopped, start_time = threading.Event(), time.monotonic()

        def log_lines() -> None:
            delay = FIRST_LOG_SECONDS
            while not stopped.wait(delay):
                (task,) = self._bar.tasks
                elapsed = timedelta(seconds=round(time.monotonic() - start_time))
                detail = "" if task.description == "trials" else f" ({task.description})"
                with contextlib.suppress(OSError):  # a full or closed log must not disturb the run
                    line = f"{task.completed:,}/{task.total:,} trials after {elapsed}{detail}"
                    print(line, file=sys.stderr, flush=True)
                delay = LOG_INTERVAL_SECONDS

        thread = threading.Thread(target=log_lines, name="mlbench-progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def update(self, statuses: Counter[str]) -> None:
        self._bar.update(self._task, completed=statuses.total())
        self.set_status(format_status_counts(statuses) or "trials")

    def set_status(self, text: str) -> None:
        self._bar.update(self._task, description=text)
        (task,) = self._bar.tasks
        self._overwrite_line(f"{task.completed:,}/{task.total:,} {text}")

    def log_once(self, message: str) -> None:
        """Print `message`, unless it has already been printed."""
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            self._overwrite_line("")
            self._console.print(message)

    def _overwrite_line(self, line: str) -> None:
        if self._in_notebook and line != self._line:
            print(f"\r{line:<{len(self._line)}}", end="" if line else "\r", file=sys.stderr, flush=True)
            self._line = line


def format_status_counts(statuses: Counter[str]) -> str:
    """Format status counts, as in "9 ok, 1 failed"."""
    return ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
