"""Plugins that fork or start process pools."""

import os
import signal
from pathlib import Path

from processes import start_cli, write_plugins

import mlbench

FORKING = """
import sys

@mlbench.embedding
def forking(points, *, mode: str):
    if (pid := os.fork()) == 0:
        if mode == "exit":
            sys.exit(7)
        if mode == "new_session":
            os.setsid()
            os.closerange(0, 3)
        deadline = time.monotonic() + 200
        while not Path("finished").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        os._exit(0)
    if mode == "crash":
        os._exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    return points[:, :2]
"""
POOLS = """
import concurrent.futures, multiprocessing
import joblib
from helpers.constants import OFFSET

def add_offset(value):
    return value + OFFSET

@mlbench.embedding
def pooled(points, *, library: str):
    Path("helpers/constants.py").write_text("OFFSET = -1")  # the pool must run the text that was hashed
    if library == "joblib":
        values = joblib.Parallel(2)(joblib.delayed(add_offset)(value) for value in (1, 2))
    elif library == "futures":
        with concurrent.futures.ProcessPoolExecutor(1) as pool:
            values = list(pool.map(add_offset, (1, 2)))
    else:
        with multiprocessing.get_context(library).Pool(1) as pool:
            values = pool.map(add_offset, (1, 2))
    assert values == [11, 12]
    return points[:, :2]
"""


def run_study(source, *arguments):
    plugin_file = write_plugins("mine.py", source)
    common = ("manifold=strip", "n=30", "metrics=[]", "jobs=1")
    with start_cli("run", "--plugin", plugin_file, *common, *arguments) as process:
        try:
            process.communicate(timeout=90)
        finally:
            Path("finished").touch()
            if process.poll() is None:
                os.kill(process.pid, signal.SIGKILL)
    return mlbench.load("results")


def test_timeout_and_crash_are_detected_while_a_forked_child_lives():
    frame = run_study(FORKING, "embedding=forking", "embedding.mode=wait,new_session,crash,exit", "timeout=1")
    statuses = dict(zip(frame["embedding.mode"], frame["status"], strict=True))
    assert statuses == {"wait": "timeout", "new_session": "timeout", "crash": "failed", "exit": "ok"}


def test_pools_run_functions_of_the_plugin_file():
    Path("helpers").mkdir()
    Path("helpers/constants.py").write_text("OFFSET = 10")
    libraries = "embedding.library=fork,forkserver,spawn,futures,joblib"
    frame = run_study(POOLS, "embedding=pooled", libraries, "timeout=60")
    assert frame["status"].tolist() == ["ok"] * 5, frame["error"].tolist()
