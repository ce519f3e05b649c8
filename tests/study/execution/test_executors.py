"""Scores do not depend on the executor or on concurrent stages."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import loky
import numpy as np
import pandas as pd
import psutil
import pytest
from processes import is_alive, start_cli, wait_until, write_plugins

import mlbench
from mlbench.study.execution.resource_limits import ResourceLimits
from mlbench.study.messages import Task

PLUGIN_SOURCE = """
import contextlib, psutil
from helper import FACTOR

@mlbench.embedding
def mine(points, dim, *, offsets: Path):
    import late_helper

    with contextlib.suppress(KeyError, FileExistsError):
        with open(os.environ["STALL"], "x") as file:
            file.write(str(psutil.Process().parent().ppid()))  # the Dask worker, above the fork server
        time.sleep(600)
    return points[:, :dim] * FACTOR + late_helper.shift(points, np.load(offsets))
"""
STUDY = """
n: 400
plugins: [mine.py]
sweep:
  - manifold=swiss_roll,flat_torus embedding=isomap,diffusion_maps,lle,ltsa,mine embedding.offsets=offsets.npy
"""


@contextlib.contextmanager
def start_dask_cluster(directory, **variables):
    """Start a scheduler and two workers on loopback, in `directory`, and yield the address."""
    directory.mkdir()
    dask, scheduler_file = [str(Path(sys.executable).with_name("dask"))], directory / "scheduler.json"
    common = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    options = {"cwd": directory, "env": os.environ | variables, "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen(
            [*dask, "scheduler", "--port=0", f"--scheduler-file={scheduler_file}", *common], **options
        )
    ]
    try:
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        for nanny in ("--nanny", "--no-nanny"):
            processes.append(
                subprocess.Popen([*dask, "worker", address, "--nthreads=1", nanny, *common], **options)
            )
        yield address
    finally:
        descendants = [
            child for process in processes for child in psutil.Process(process.pid).children(recursive=True)
        ]
        for process in (*processes, *descendants):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in processes:
            process.wait()


def load_scores(results):
    frame = mlbench.load(results).set_index("trial").sort_index()
    assert list(frame.status) == ["ok"] * 10
    return frame.drop(columns=["seconds", "method_seconds"]).select_dtypes(float).sort_index(axis=1)


def test_executors_give_equal_scores_and_survive_killed_worker(tmp_path):
    write_plugins("mine.py", PLUGIN_SOURCE)
    Path("helper.py").write_text("FACTOR = 2\n")
    Path("late_helper.py").write_text("def shift(points, offsets):\n    return offsets[0] * points[:, -1:]\n")
    np.save("offsets.npy", [0.5])
    Path("paper.yaml").write_text(STUDY)
    for directory, option in {"one": "jobs=1", "two": "jobs=2", "local": "engine=dask"}.items():
        mlbench.run("paper.yaml", option, results=directory)

    stall = tmp_path / "stall"
    with start_dask_cluster(tmp_path / "elsewhere", STALL=str(stall)) as address:
        run = start_cli("run", "paper.yaml", f"engine.address={address}", "--results=joined")
        wait_until(lambda: (stall.exists() and stall.read_text()) or run.poll() is not None)
        worker = psutil.Process(int(stall.read_text()))
        children = worker.children(recursive=True)
        worker.kill()
        assert "Traceback" not in run.communicate(timeout=240)[1]
        assert not mlbench.load("joined").error.sum()
        assert not any(map(is_alive, children))

    for other in ("two", "local", "joined"):
        pd.testing.assert_frame_equal(load_scores("one"), load_scores(other), rtol=0, atol=1e-9)


def test_single_trial_uses_all_cores_and_sweep_divides_them():
    counting = """
        import numba, threadpoolctl

        @mlbench.embedding
        def counting(points):
            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            mlbench.record(threads=max(*pools, numba.get_num_threads()))
            return points
    """
    arguments, plugins = (
        "manifold=strip n=30 embedding=counting metrics=[]",
        [write_plugins("mine.py", counting)],
    )
    cores = loky.cpu_count()
    assert mlbench.run(arguments, "seed=999", plugins=plugins)["chosen.embedding.threads"][0] == cores
    sweep = mlbench.run(arguments, "seed=range(20)", "jobs=2", plugins=plugins)
    # The last trial may run alone.
    half = max(cores // 2, 1)
    assert sorted(sweep["chosen.embedding.threads"]) in ([half] * 20, [half] * 19 + [cores])


@pytest.mark.parametrize(
    ("running", "threads", "memory", "fits"),
    [([], 9, 999, True), ([(1, 60)], 1, 40, True), ([(1, 60)], 1, 41, False), ([(3, 1)], 2, 1, False)],
)
def test_resource_limits_bound_cores_and_memory(running, threads, memory, fits):
    def make_task(threads, memory):
        return Task(**dict.fromkeys(Task.__dataclass_fields__) | {"threads": threads, "memory": memory})

    limits = ResourceLimits(worker_count=4, core_count=4, memory_bytes=100)
    assert limits.can_start(make_task(threads, memory), [make_task(*usage) for usage in running]) == fits
