"""Crashes, timeouts, signals and full disks lose no finished work and store no incorrect row."""

import resource
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from processes import (
    SPREAD_METRIC_SOURCE,
    is_alive,
    pop_call_log,
    run_cli,
    start_cli,
    wait_until,
    write_plugins,
)

import mlbench
from mlbench.cli import main

FAULTY_PLUGIN = """
import ctypes, multiprocessing, re, signal, sys, warnings

@mlbench.embedding
def risky(points, *, fault: str = "no"):
    note(fault)
    warnings.warn("about to try")
    lock = multiprocessing.get_context("spawn").Lock()  # a fault leaves it to the resource tracker
    Path(f"semaphore-{fault}").write_text(lock._semlock.name)
    if Path("fixed").exists() and fault != "refuses":
        return points
    if fault == "raises":
        return 1 / 0
    if fault == "hangs":
        re.match("(a+)+$", "a" * 99 + "b")  # holds the interpreter's lock
    if fault == "exits":
        os._exit(3)
    if fault == "quits":
        sys.exit(0)
    if fault == "crashes":
        ctypes.string_at(0)
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "allocates":
        np.ones(10**15)
    if fault == "writes":
        points[0] = 0
    if fault == "refuses":
        return np.where(np.arange(len(points))[:, None] >= 7, np.nan, points)
    return points
"""
OUTCOMES = {
    "no": ("ok", ""),
    "raises": ("failed", "ZeroDivisionError"),
    "hangs": ("timeout", "timeout=3"),
    "exits": ("failed", "exit code 3"),
    "quits": ("failed", "SystemExit"),
    "crashes": ("failed", "signal 11"),
    "killed": ("failed", "SIGKILL"),
    "allocates": ("failed", "out of memory"),
    "writes": ("failed", "read-only"),
    "refuses": ("refused", "row 7"),
}
STALLING_PLUGIN = """
import subprocess

@mlbench.embedding
def stalls(points, *, step: int = 0):
    note(step)
    if step == 3 and not Path("fixed").exists():
        subprocess.Popen(["sleep", "600"])
        Path("stalled").touch()
        time.sleep(600)
    return points * (step + 1)
"""
STALLING_ARGUMENTS = [
    "manifold=strip",
    "n=30",
    "embedding=stalls",
    "embedding.step=range(6)",
    "metrics=[spread]",
]


def read_mlflow_statuses():
    with closing(sqlite3.connect("results/mlflow.db")) as database:
        return [status for (status,) in database.execute("SELECT status FROM runs")]


def test_fault_fails_only_its_trial_and_is_retried(capsys):
    write_plugins("mine.py", FAULTY_PLUGIN, SPREAD_METRIC_SOURCE)
    arguments = ["run", "manifold=strip", "n=30", "embedding=risky", f"embedding.fault={','.join(OUTCOMES)}"]
    arguments += ["metrics=[spread]", "timeout=3", "--plugin", "mine.py"]
    first = run_cli(*arguments)
    assert first.returncode == 1
    assert [line for line in first.stderr.splitlines() if "/10 trials after " not in line] == []
    semaphores = [Path("/dev/shm", "sem." + path.read_text()[1:]) for path in Path().glob("semaphore-*")]
    assert len(semaphores) == len(OUTCOMES)
    wait_until(lambda: not any(path.exists() for path in semaphores))
    frame = mlbench.load().set_index("embedding.fault")
    for fault, (status, cause) in OUTCOMES.items():
        assert frame.status[fault] == status
        assert cause in frame.error[fault]
    assert list(frame.spread.dropna().index) == ["no"]
    assert pop_call_log() == sorted([*OUTCOMES, "spread"])

    for fault in ("raises", "hangs", "crashes"):
        assert main(["show", frame.trial[fault][:8]]) == 0
        output = capsys.readouterr().out
        assert "about to try" in output
        assert "in risky" in output

    Path("fixed").touch()
    run_cli(*arguments)
    assert set(pop_call_log()) == set(OUTCOMES) - {"no", "refuses"} | {"spread"}
    assert sorted(mlbench.load().status) == ["ok"] * 9 + ["refused"]
    assert len(read_mlflow_statuses()) == 10


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_killed_run_leaves_no_process_and_resumes(signal_number):
    arguments = [
        "run",
        *STALLING_ARGUMENTS,
        "jobs=1",
        "--plugin",
        write_plugins("mine.py", STALLING_PLUGIN, SPREAD_METRIC_SOURCE),
    ]
    run = start_cli(*arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    wait_until(Path("stalled").exists)
    wait_until(lambda: len(mlbench.load()) > 0)
    descendants = psutil.Process(run.pid).children(recursive=True)
    assert "sleep" in [process.name() for process in descendants]
    run.send_signal(signal_number)
    _, stderr = run.communicate(timeout=60)
    wait_until(lambda: not any(map(is_alive, descendants)), 30)
    interrupted = (130, "mlbench: interrupted. Finished work is kept.")
    assert (run.returncode, stderr.strip()) == (interrupted if signal_number == signal.SIGINT else (-9, ""))
    pop_call_log()

    Path("fixed").touch()
    assert run_cli(*arguments).returncode == 0
    assert [call for call in pop_call_log() if call != "spread"] == ["3", "4", "5"]
    frame = mlbench.load().sort_values("embedding.step")
    assert list(frame.spread / frame.spread.min()) == pytest.approx([1, 2, 3, 4, 5, 6])
    assert read_mlflow_statuses() == ["FINISHED"] * 6


def test_concurrent_runs_share_new_results_directory():
    Path("fixed").touch()
    write_plugins("mine.py", STALLING_PLUGIN, SPREAD_METRIC_SOURCE)
    runs = [
        start_cli("run", *STALLING_ARGUMENTS, f"seed=0,{seed}", "jobs=1", "--plugin=mine.py")
        for seed in (1, 2, 3, 4)
    ]
    assert [(run.communicate(timeout=240)[1], run.returncode) for run in runs] == [("", 0)] * 4
    assert list(mlbench.load().status) == ["ok"] * 30
    assert read_mlflow_statuses() == ["FINISHED"] * 30


def test_full_disk_aborts_run_and_keeps_results():
    arguments = ["run", "manifold=strip", "n=30,200000", "embedding=pca", "metrics=[]", "jobs=1"]
    full = run_cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000,) * 2))
    assert full.returncode == 1
    assert "Cannot write to" in full.stderr
    assert "Traceback" not in full.stderr
    assert set(mlbench.load().status) <= {"ok"}
    assert run_cli(*arguments).returncode == 0
    assert sorted(mlbench.load().n) == [30, 200000]


def test_summary_counts_successful_seeds():
    flaky = """
        FIRST = [mlbench.sample("strip", n=30, seed=seed).points[0, 0] for seed in (1, 3)]

        @mlbench.embedding
        def flaky(points):
            assert points[0, 0] not in FIRST
            return points
    """
    arguments = ["manifold=strip", "n=30", "embedding=flaky", "seed=range(5)", "metrics=[spread]"]
    run = run_cli("run", *arguments, "--plugin", write_plugins("mine.py", flaky, SPREAD_METRIC_SOURCE))
    assert run.returncode == 1
    assert "3/5" in run.stdout


def test_memory_limit_is_checked_before_inputs_are_computed():
    frame = mlbench.run("embedding=isomap", "n=2000000")
    assert list(frame.status) == ["refused"]
    assert "GB" in frame.error[0]
    assert "landmark_isomap" in frame.error[0]
    assert not list(Path("results").glob("*/*.npz"))


def test_compile_time_is_excluded_from_seconds_and_timeout():
    slow_to_compile = """
        import numba

        @mlbench.embedding
        def compiles(points):
            with numba.core.compiler_lock.global_compiler_lock:
                time.sleep(3)
            return points
    """
    plugins = [write_plugins("mine.py", slow_to_compile)]
    frame = mlbench.run("manifold=strip n=30 embedding=compiles metrics=[] timeout=2", plugins=plugins)
    assert list(frame.status) == ["ok"]
    assert frame.seconds[0] < 2
