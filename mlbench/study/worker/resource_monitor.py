"""Measure a stage's time and memory, enforce its limits, and write a log that survives a crash."""

import contextlib
import faulthandler
import os
import resource
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import numba
import psutil
import threadpoolctl
from numba.core import event

from mlbench.core.plugins.import_graph import PROJECT_PACKAGES
from mlbench.runtime.buffer_pool import buffer_pool
from mlbench.runtime.memory import get_memory_limit
from mlbench.runtime.parallel import THREAD_VARIABLES, limit_threads
from mlbench.study.messages import OUT_OF_MEMORY_MARKER, WARNING_PREFIX

MAX_WARNINGS = 20
_MEMORY_FRACTION = 0.95
_PACKAGES_WITHOUT_THREAD_POOLS = {*sys.stdlib_module_names, *PROJECT_PACKAGES}


class ResourceMonitor(event.Listener):
    """The monitor of one worker. Its timer pauses while numba compiles or loads compiled code."""

    def __init__(self, log_path: Path) -> None:
        self._log = log_path.open("a", buffering=1, errors="backslashreplace")
        self._process = psutil.Process()
        self._lock = threading.RLock()
        self._compile_depth = 0
        self._is_active = False
        self._timeout: float | None = None
        self._start_time = 0.0
        self._thread_limit_key = (0, 0)
        self._module_count = self._library_module_count = 0
        self.seconds = 0.0
        self.peak_memory = 0
        self.warnings: list[str] = []
        faulthandler.enable(self._log)
        event.register("numba:compiler_lock", self)
        os.register_at_fork(after_in_child=self._deactivate_after_fork)
        threading.Thread(target=self._sample_memory, daemon=True).start()
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # the OOM killer spares the parent

    def reset_log(self) -> None:
        self._log.truncate(0)
        self.warnings = []

    @contextlib.contextmanager
    def monitor_stage(self, timeout: float | None, threads: int) -> Iterator[None]:
        """Measure the enclosed stage, and limit it to `timeout` seconds and `threads` threads."""
        self._limit_threads(threads)
        _reset_peak_rss()
        initial_peak_rss = _get_peak_rss()
        idle_bytes, request_count = buffer_pool.idle_bytes, buffer_pool.request_count
        self.seconds, self.peak_memory, self._timeout = 0.0, self._process.memory_info().rss, timeout
        with warnings.catch_warnings(), limit_threads(threads):
            warnings.showwarning = self._record_warning
            self._is_active = True
            self._start_timer()
            try:
                yield
            finally:
                if os.getpid() != self._process.pid:
                    _exit_forked_child(sys.exception())
                self._stop_timer()
                self._is_active = False
        # The kernel's peak RSS is exact, but applies to this stage only if the stage increased it.
        self.peak_memory = _get_peak_rss() if _get_peak_rss() > initial_peak_rss else self.peak_memory
        if buffer_pool.request_count == request_count:
            self.peak_memory -= idle_bytes  # which an earlier stage left

    def on_start(self, _: Any) -> None:
        with self._lock:
            self._compile_depth += 1
            if self._compile_depth == 1 and self._is_active:
                self._stop_timer()

    def on_end(self, _: Any) -> None:
        with self._lock:
            self._compile_depth -= 1
            if self._compile_depth == 0 and self._is_active:
                self._start_timer()

    def _deactivate_after_fork(self) -> None:
        # A forked child has no timeout thread, and cancelling the timeout there would block forever.
        self._is_active = False
        self._lock = threading.RLock()

    def _start_timer(self) -> None:
        if self._timeout is not None:
            # A C thread that needs no interpreter lock: it logs where the stage hangs, and exits.
            remaining_seconds = max(self._timeout - self.seconds, 1e-3)
            faulthandler.dump_traceback_later(remaining_seconds, exit=True, file=self._log)
        self._start_time = time.perf_counter()

    def _stop_timer(self) -> None:
        self.seconds += time.perf_counter() - self._start_time
        faulthandler.cancel_dump_traceback_later()

    def _record_warning(
        self, message: Any, category: type, filename: str, lineno: int, *_: Any, **__: Any
    ) -> None:
        line = " ".join(f"{category.__name__}: {message} ({Path(filename).name}, line {lineno})".split())
        if line not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(line)
            self._log.write(f"{WARNING_PREFIX}{line}\n")

    def _limit_threads(self, threads: int) -> None:
        # Finding the loaded thread pools is slow, so look again only after a library's import.
        if self._thread_limit_key != (threads, self._count_library_modules()):
            os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            threadpoolctl.threadpool_limits(threads)
            self._thread_limit_key = (threads, self._count_library_modules())

    def _count_library_modules(self) -> int:
        if self._module_count != len(sys.modules):
            packages = [name.partition(".")[0] for name in list(sys.modules)]
            self._module_count = len(packages)
            self._library_module_count = sum(name not in _PACKAGES_WITHOUT_THREAD_POOLS for name in packages)
        return self._library_module_count

    def _sample_memory(self) -> None:
        while True:
            time.sleep(0.05)
            if self._is_active:
                self.peak_memory = max(self.peak_memory, self._process.memory_info().rss)
                if self.peak_memory > _MEMORY_FRACTION * get_memory_limit():
                    self._log.write(f"{OUT_OF_MEMORY_MARKER}\n")
                    faulthandler.dump_traceback(self._log)
                    os._exit(1)


def _exit_forked_child(error: BaseException | None) -> NoReturn:
    """Exit a plugin's forked child that has left the stage, or it would act as a second worker."""
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        os._exit(error.code or 0)
    if error is not None:
        traceback.print_exception(error)
    os._exit(0 if error is None else 1)


def _reset_peak_rss() -> None:
    """Reset the peak to the current RSS, on Linux, so that an earlier stage's does not hide this one's."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_bytes(b"5")


def _get_peak_rss() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
