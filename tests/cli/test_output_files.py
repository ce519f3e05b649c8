"""The files and progress lines that commands write, and the option names in their messages."""

import resource
import stat
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mlbench
from mlbench.cli import main
from mlbench.runtime import atomic_write as files
from mlbench.study import progress


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch, square):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", square)


@pytest.mark.parametrize(
    "command",
    [
        "embed data.npy embedding=pca --output out.csv",
        "embed data.npy embedding=pca --output out.npy",
        "diagnose data.npy data.npy --plot out.png",
    ],
)
def test_a_failed_write_keeps_the_previous_file(command, capsys):
    output = Path(command.split()[-1])
    assert main(command.split()) == 0
    previous_content = output.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        status = main(command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.read_bytes() == previous_content
    assert status == 2 and f"{output} cannot be written" in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {"data.npy", output.name}


def test_an_output_keeps_its_symlink_and_permissions():
    target, link = Path("target.csv"), Path("link.csv")
    target.touch(0o600)
    link.symlink_to(target)
    files.write_output(link, [b"a", b"b"])
    assert link.is_symlink() and target.read_bytes() == b"ab"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_an_open_descriptor_is_appended_to():
    with Path("log").open("ab", buffering=0) as stream:
        stream.write(b"first ")
        files.write_output(Path(f"/dev/fd/{stream.fileno()}"), [b"second "])
        stream.write(b"third")
    assert Path("log").read_bytes() == b"first second third"


def test_redirected_standard_output_is_written_in_place(capfd):
    files.write_output(Path("/dev/stdout"), [b"content"])
    assert capfd.readouterr().out == "content"


def test_embed_rejects_oversized_dim_before_allocating(monkeypatch, capsys):
    @mlbench.embedding
    def unreachable(points, dim):
        raise AssertionError("The memory check must come first.")

    monkeypatch.setattr("mlbench.runtime.memory.get_memory_limit", lambda: 2**33)
    np.save("large.npy", np.arange(100_000.0)[:, None])
    assert main(["embed", "large.npy", "embedding=unreachable", "dim=90000"]) == 2
    assert capsys.readouterr().err.endswith("Lower dim=90000.\n")


def test_a_failed_allocation_is_a_one_line_error(capsys):
    @mlbench.embedding
    def oversized(points, dim):
        return np.empty(2**58)

    assert main(["embed", "data.npy", "embedding=oversized"]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("mlbench: Out of memory")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("embedded.columns=manifold.key", "no column manifold.key, which embedded.columns names"),
        ("embedded.colums=0", "embedded.colums. Did you mean embedded.columns?"),
    ],
)
def test_the_key_prefix_applies_to_option_names_only(override, expected, capsys):
    assert main(["diagnose", "data.npy", "data.npy", override]) == 2
    assert expected in capsys.readouterr().err


def test_redirected_progress_is_logged_without_an_update(monkeypatch):
    written, logged = [], threading.Event()

    class Log:
        write = written.append
        flush = logged.set

    monkeypatch.setattr(sys, "stderr", Log())
    monkeypatch.setattr(progress, "FIRST_LOG_SECONDS", 0, raising=False)
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0.01, raising=False)
    display = progress.Progress()
    with display.show_progress(5):
        display.update(Counter(ok=2))
        for _ in range(2):
            logged.clear()
            assert logged.wait(10)
    line = "".join(written).splitlines()[-1]
    assert line.startswith("2/5 trials after 0:00:") and line.endswith("(2 ok)")
