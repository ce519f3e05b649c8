"""A process that imports the numerical libraries once, forks the workers, and kills them if the parent dies.

`multiprocessing`'s fork server is global to the program, and its children import the caller's script.
This module is cheap to import, so the server can start before the parent's own imports.
"""

import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn
lazy import shutil
lazy import tempfile
lazy import traceback
lazy from multiprocessing import resource_tracker

from mlbench.runtime.parallel import THREAD_VARIABLES
lazy from mlbench.study.worker.installation import record_installation
lazy from mlbench.study.worker.run_task import preload_libraries, serve_tasks

_SERVER_SCRIPT = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"
# The values to which glibc's thresholds would grow. Below them, it returns a stage's temporary arrays to the
# system, and the next stage spends up to a third of its time in page faults.
_MALLOC_VARIABLES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


class Channel(Connection):
    """One end of a socket pair that carries pickled messages."""

    def shut_down(self) -> None:
        """End all reads and writes on both ends, even if a forked process has a copy of the descriptor."""
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)


class ForkServer:
    """The parent's handle of the server, for use from any thread. The server starts on demand."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._has_forked = False

    def start(self) -> None:
        """Start the server unless it is running, and return while it imports."""
        with self._lock:
            if self._process is not None and self._process.poll() is None:
                return
            self.close()
            # Warnings are cached with a stage, so the caller's filters must not hide them.
            variables = dict.fromkeys(THREAD_VARIABLES, "1") | {"PYTHONWARNINGS": ""}
            self._channel, server_channel = _create_channels()
            with server_channel:
                descriptor = server_channel.fileno()
                self._process = subprocess.Popen(
                    [sys.executable, "-u", "-P", "-c", _SERVER_SCRIPT, str(descriptor), *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    env=_MALLOC_VARIABLES | dict(os.environ) | variables,
                    pass_fds=[descriptor],
                    start_new_session=True,  # so that Ctrl-C reaches only the parent
                )

    def start_worker(self) -> tuple[int, Channel, Path]:
        """Fork a worker. Return its process id, the channel for its tasks and the path of its log."""
        channel, worker_channel = _create_channels()
        with self._lock, worker_channel:
            self.start()
            try:
                pid, log_path = self._send_request(("start", (sys.path, sys.argv)), worker_channel)
            except EOFError, ConnectionError:
                raise OSError("The process that starts the workers has exited") from None
            self._has_forked = True
        return pid, channel, log_path

    def stop_worker(self, pid: int) -> int:
        """Kill the worker `pid` and its process group, and return the worker's exit code."""
        with self._lock:
            _kill_process_group(pid)  # here, because the server may have been killed
            try:
                return self._send_request(("stop", pid)) if self._process else -signal.SIGKILL
            except EOFError, OSError:
                return -signal.SIGKILL

    def close(self) -> None:
        """Stop the server, which kills the remaining workers."""
        with self._lock:
            if self._process is not None:
                self._channel.shut_down()
                if not self._has_forked:
                    self._process.kill()  # it may still be importing
                self._process.wait()
                self._channel.close()
                self._process, self._has_forked = None, False

    def _send_request(self, request: tuple[str, Any], attachment: Channel | None = None) -> Any:
        try:
            self._channel.send(request)
            if attachment is not None:
                reduction.send_handle(self._channel, attachment.fileno(), None)
            reply = self._channel.recv()
        except BaseException:
            self._channel.shut_down()  # or the next request would read this one's reply
            raise
        if isinstance(reply, OSError):
            raise reply
        return reply


def _create_channels() -> tuple[Channel, Channel]:
    first, second = socket.socketpair()
    first.setblocking(True)  # whatever the caller's `socket.setdefaulttimeout`
    second.setblocking(True)
    return Channel(first.detach()), Channel(second.detach())


def _kill_process_group(pid: int) -> None:
    for kill in (os.kill, os.killpg):  # a new worker has no group yet
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def serve(descriptor: str) -> NoReturn:
    """Answer the parent's requests until its channel closes, as it does however the parent ends."""
    channel = Channel(int(descriptor))
    gc.disable()
    record_installation()
    if sys.platform == "linux":  # on macOS, a fork is unsafe once system frameworks are loaded
        preload_libraries()
    # It frees the semaphores of a killed worker's process pools, which is routine and needs no warning.
    sys.warnoptions.append("ignore")
    tracker_descriptor = os.dup(resource_tracker.getfd())  # type: ignore[arg-type]
    sys.warnoptions.pop()
    gc.freeze()  # a collection in a worker would copy the pages of the libraries' objects
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the caller ignores it, exit codes would be lost
    pids: set[int] = set()
    directories: list[str] = []
    with contextlib.suppress(EOFError, OSError):
        while True:
            action, argument = channel.recv()
            try:
                if action == "start":
                    with Channel(reduction.recv_handle(channel)) as worker_channel:
                        directories.append(tempfile.mkdtemp(prefix="mlbench-"))
                        log_path = Path(directories[-1], "worker.log")
                        if (pid := os.fork()) == 0:
                            channel.close()
                            # A fork closes the tracker's pipe. `multiprocessing.spawn` restores it like this.
                            resource_tracker._resource_tracker._fd = tracker_descriptor  # type: ignore[attr-defined]
                            _run_worker(worker_channel, log_path, *argument)
                    pids.add(pid)
                    reply: Any = pid, log_path
                else:
                    pids.discard(argument)
                    reply = os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1])
            except OSError as error:
                reply = error
            channel.send(reply)
    # A thread in the worker could not do this: a plugin may hold the GIL.
    for pid in pids:
        _kill_process_group(pid)
        os.waitpid(pid, 0)
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)


def _run_worker(channel: Channel, log_path: Path, path: list[str], argv: list[str]) -> NoReturn:
    """Run tasks in a newly forked process, with the parent's `sys.path` and `sys.argv`."""
    try:
        os.setsid()  # so that the processes that a plugin starts are killed with it
        sys.path[:], sys.argv[:] = path, argv
        # The parent detects an exit by the end of the channel, so no child may keep it open.
        os.set_inheritable(channel.fileno(), False)
        os.register_at_fork(after_in_child=channel.close)
        with contextlib.suppress(EOFError, ConnectionError):
            serve_tasks(channel, log_path)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
