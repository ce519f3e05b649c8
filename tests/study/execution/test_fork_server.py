"""Workers survive the loss of their fork server, and never run code that was edited after its import."""

import importlib.util
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from processes import write_plugins

import mlbench
from mlbench.core.plugins.import_graph import Module
from mlbench.study.planning.hashing import hash_module
from mlbench.study.worker import installation

PLUGIN_SOURCE = """
import ctypes, signal

@mlbench.embedding
def staged(points, *, step: str):
    if step == "fork_in_c":  # no fork handler runs, so the child keeps the worker's channel open
        if ctypes.PyDLL(None).fork() == 0:
            time.sleep(600)
        os._exit(3)
    if step == "kill_server":
        os.kill(os.getppid(), signal.SIGKILL)
    if step == "exit":
        os._exit(3)
    return points[:, :2]
"""


def test_run_continues_after_a_fork_in_c_and_a_killed_server():
    earlier_children = set(psutil.Process().children(recursive=True))
    frame = mlbench.run(
        "manifold=strip n=30 embedding=staged embedding.step=fork_in_c,kill_server,exit,last metrics=[]",
        "jobs=1",
        plugins=[write_plugins("mine.py", PLUGIN_SOURCE)],
    ).set_index("embedding.step")
    expected = {"fork_in_c": "failed", "kill_server": "ok", "exit": "failed", "last": "ok"}
    assert frame.status.to_dict() == expected
    assert "exit code 3" in frame.error["fork_in_c"]
    assert set(psutil.Process().children(recursive=True)) <= earlier_children


@pytest.mark.parametrize("is_edited", [False, True])
def test_file_edited_between_import_and_hashing_is_refused(tmp_path, monkeypatch, is_edited):
    name = f"probe_{is_edited}"
    path = tmp_path / f"{name}.py"
    path.write_text("VALUE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(installation._source_times, path, path.stat().st_mtime_ns - is_edited)
    task = SimpleNamespace(libraries={}, installed={name: hash_module(Module.read(path))}, output=path)
    if is_edited:
        with pytest.raises(installation.CacheKeyMismatchError, match=f"{name} differs"):
            installation.validate_installation(task)
    else:
        installation.validate_installation(task)


def test_recorded_source_times_cover_the_numerical_modules(monkeypatch):
    monkeypatch.setattr(installation, "_source_times", {})
    installation.record_installation()
    assert Path(importlib.util.find_spec("mlbench.geometry.linalg.pca").origin) in installation._source_times
