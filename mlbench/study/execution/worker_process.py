"""One worker process, whose crash, hang or termination affects no other."""

import contextlib
import pickle
import shutil
import signal
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

lazy import psutil

from mlbench.study.execution.fork_server import ForkServer
from mlbench.study.messages import OUT_OF_MEMORY_MARKER, WARNING_PREFIX, Outcome, Task

_TIMEOUT_PREFIX = "Timeout ("  # how faulthandler starts its dump
_EXIT_POLL_SECONDS = 1.0


class WorkerProcess:
    """A process forked by `server` that runs tasks in order of submission."""

    def __init__(self, server: ForkServer) -> None:
        self._server = server
        self._pid, self._channel, self._log_path = self._server.start_worker()
        self._futures: deque[Future[Outcome]] = deque()
        self._exit_code: int | None = None
        self._state_lock, self._close_lock = threading.Lock(), threading.Lock()
        self._sender = ThreadPoolExecutor(1)  # a large task blocks until the worker reads it
        self._receiver = threading.Thread(target=self._receive_outcomes, daemon=True)
        self._receiver.start()

    def submit(self, task: Task) -> Future[Outcome] | None:
        """Submit `task` and return its future, or None if the worker has exited.

        The future has an exception if the worker exits before it returns the outcome.
        """
        message, future = pickle.dumps(task), Future[Outcome]()
        with self._state_lock:
            if self._exit_code is not None:
                return None
            self._futures.append(future)
            self._sender.submit(self._channel.send_bytes, message)
        return future

    def _receive_outcomes(self) -> None:
        """Resolve the futures until the worker exits, then kill its children and fail the other futures."""
        try:
            with contextlib.suppress(EOFError, OSError):
                # A process that a plugin forks in C keeps the channel open after the worker's exit.
                while (is_readable := self._channel.poll(_EXIT_POLL_SECONDS)) or self._is_running():
                    if is_readable:
                        outcome = self._channel.recv()
                        self._futures.popleft().set_result(outcome)
        finally:
            with self._state_lock:
                self._exit_code = self._server.stop_worker(self._pid)
            while self._futures:
                self._futures.popleft().set_exception(ChildProcessError("the worker has exited"))

    def _is_running(self) -> bool:
        try:
            return psutil.Process(self._pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def diagnose_exit(self, task: Task) -> Outcome:
        """Return the outcome of `task`, during which the worker died, from the log and the exit code."""
        lines = self._log_path.read_text(errors="replace").splitlines() if self._log_path.exists() else []
        warnings = [line.removeprefix(WARNING_PREFIX) for line in lines if line.startswith(WARNING_PREFIX)]
        dump = "\n".join(line for line in lines if not line.startswith((WARNING_PREFIX, "Extension modules")))
        if dump.startswith(_TIMEOUT_PREFIX):
            error = (
                f"{task.label} exceeded timeout={task.timeout:g} s. Increase `timeout`, or use fewer points."
            )
            return Outcome(task.key, "timeout", error=error, traceback=dump, warnings=warnings)
        exit_code = self._exit_code or 0
        if dump.startswith(OUT_OF_MEMORY_MARKER):
            cause = "exceeded the memory limit and was terminated. Use fewer points."
        elif exit_code == -signal.SIGKILL:
            cause = "was killed (SIGKILL), probably by the OOM killer. Use fewer points, or fewer `jobs`."
        elif exit_code < 0:
            cause = f"crashed its worker process with signal {-exit_code} ({signal.strsignal(-exit_code)})."
        else:
            cause = f"terminated its worker process with exit code {exit_code}."
        return Outcome(task.key, "failed", error=f"{task.label} {cause}", traceback=dump, warnings=warnings)

    def disconnect(self) -> None:
        """Shut down the channel, which ends the worker, and do not wait for that."""
        with self._close_lock:
            self._channel.shut_down()

    def close(self) -> None:
        """Kill the worker and the processes that it started, and remove its temporary directory."""
        self.disconnect()
        with self._close_lock:
            self._receiver.join()
            self._sender.shutdown()
            self._channel.close()
            shutil.rmtree(self._log_path.parent, ignore_errors=True)
