"""MLflow's own client, in a child process.

Importing MLflow configures logging and starts telemetry, and the client takes its timeouts from the
environment. A child process keeps all of that from the caller, and can be killed when a request hangs.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

STARTUP_TIMEOUT_SECONDS = 120.0


class ClientError(OSError):
    """A failed call. `code` is MLflow's error code, or empty."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class ClientProcess:
    """An `MlflowClient` for `uri`, started by the first call. `timeout` limits a call with its retries."""

    def __init__(
        self, uri: str, environment: Mapping[str, str], timeout: float | None, directory: Path | None = None
    ) -> None:
        self._uri, self._environment, self._timeout, self._directory = uri, environment, timeout, directory
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, method: str, **arguments: Any) -> Any:
        """Return the result of the client's `method` as JSON, from all pages, or raise `ClientError`."""
        response = self._send_request(method, arguments)
        if "error" in response:
            raise ClientError(f"{self._uri} {response['error']}.", response["code"])
        return response["result"]

    def close(self) -> None:
        """End the child process. A later call starts another."""
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()

    def _send_request(self, method: str, arguments: dict[str, Any]) -> Any:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("client_worker.py"), self._uri],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=self._directory,
                env=self._environment,
            )
            self._read_response(STARTUP_TIMEOUT_SECONDS)
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # the missing response reports the exit
            self._process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            self._process.stdin.flush()
        return self._read_response(self._timeout)

    def _read_response(self, timeout: float | None) -> Any:
        process = self._process
        assert process is not None and process.stdout is not None
        timer = threading.Timer(timeout or 0, process.kill)
        timer.daemon = True
        if timeout is not None:
            timer.start()
        line = process.stdout.readline()
        timer.cancel()
        if line.endswith(b"\n"):
            return json.loads(line)
        self.close()
        if process.returncode < 0 and timeout is not None:
            raise ClientError(f"{self._uri} does not answer within {timeout:g} s.")
        raise ClientError(f"MLflow's client for {self._uri} exited with status {process.returncode}.")
