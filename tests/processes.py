"""Helpers that run the command line in a subprocess."""

import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "mlbench"]

# Each call of a plugin appends a line to calls.txt, so that tests see what really ran.
PRELUDE = """
import os, time
from pathlib import Path
import numpy as np
import mlbench

def note(text):
    with open(os.environ.get("CALLS", "calls.txt"), "a") as file:
        file.write(f"{text}\\n")

"""
SPREAD_METRIC_SOURCE = """
@mlbench.metric
def spread(coordinates):
    note("spread")
    return {"spread": coordinates.std()}
"""


def run_cli(*arguments, cwd=".", **options):
    return subprocess.run(
        [*COMMAND, *arguments], cwd=cwd, capture_output=True, text=True, timeout=240, **options
    )


def start_cli(*arguments, cwd=".", **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *arguments], cwd=cwd, **pipes, **options)


def write_plugins(name, *sources):
    Path(name).write_text(PRELUDE + "\n".join(map(textwrap.dedent, sources)))
    return name


def pop_call_log():
    """Return the sorted lines of the call log, and delete the log."""
    log = Path("calls.txt")
    lines = sorted(log.read_text().splitlines()) if log.exists() else []
    log.unlink(missing_ok=True)
    return lines


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
