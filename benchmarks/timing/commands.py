"""The rows that time whole processes, from start to exit."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import mlbench
from timing.row import Row, Timing, measure_median_seconds

MLBENCH = [str(Path(sys.executable).with_name("mlbench"))]
SCRIPT = [sys.executable, str(Path(__file__).with_name("script.py")), "-m", "hydra/launcher=joblib"]
IMPORT = [sys.executable, "-c", "import sklearn.manifold"]
METHODS = "isomap,laplacian_eigenmaps,lle,ltsa,hessian_lle"
DIMS = {"strip": 2, "swiss_roll": 2, "flat_torus": 3}


def time_command(args, directory, stale_paths=(), statuses=(0,), include_children=True, **variables):
    """Time a command, deleting `stale_paths` before each run. Memory is the peak RSS of its processes."""
    peak = 0

    def sample_memory(process, ended):
        nonlocal peak
        while not ended.wait(0.25):
            with contextlib.suppress(psutil.Error):
                members = [process, *(process.children(recursive=True) if include_children else ())]
                peak = max(peak, sum(member.memory_info().rss for member in members))

    def run():
        for name in stale_paths:
            if (directory / name).is_dir():
                shutil.rmtree(directory / name)
            else:
                (directory / name).unlink(missing_ok=True)
        with (directory / "output.txt").open("w+") as output:
            started, ended = time.perf_counter(), threading.Event()
            process = psutil.Popen(
                args, cwd=directory, stdout=output, stderr=output, env=os.environ | variables
            )
            threading.Thread(target=sample_memory, args=(process, ended)).start()
            status = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])
            seconds = time.perf_counter() - started
            ended.set()
        assert status in statuses, (directory / "output.txt").read_text()
        return seconds

    seconds = measure_median_seconds(run)
    return Timing(seconds, peak)


def _write_samples(directory, manifolds, seeds, n, pairs):
    for manifold in manifolds:
        for seed in range(seeds):
            data = mlbench.sample(manifold, n=n, seed=seed)
            i, j = np.random.default_rng(seed).integers(n, size=(2, pairs))
            arrays = {
                "points": data.points,
                "i": i,
                "j": j,
                "true": data.geodesic(i, j),
                "dim": DIMS[manifold],
            }
            np.savez(directory / f"{manifold}-{seed}.npz", **arrays)


def _read_script_scores(directory):
    with contextlib.closing(sqlite3.connect(directory / "mlflow.db")) as database:
        tables = [pd.read_sql(f"SELECT * FROM {name}", database) for name in ("params", "latest_metrics")]
    keys, scores = (table.pivot(index="run_uuid", columns="key", values="value") for table in tables)
    return keys.join(scores).astype({"k": int, "seed": int}).rename(columns={"method": "embedding"})


def _compute_relative_difference(pairs, score):
    return float((pairs[f"{score}_x"] / pairs[f"{score}_y"] - 1).abs().max(skipna=False))


def measure_study(directory, include_peers):
    common = f"embedding={METHODS} neighbors.k=10,14 seed=range(3)"
    lines = "".join(f"  - manifold={name} dim={dim} {common}\n" for name, dim in DIMS.items())
    (directory / "study.yaml").write_text(f"n: 4000\nmetrics: [geodesic, neighborhood]\nsweep:\n{lines}")
    ours = time_command([*MLBENCH, "run", "study.yaml"], directory, ["results"])
    if not include_peers:
        return ours, {}
    _write_samples(directory, DIMS, 3, 4000, 100_000)
    sweep = [f"manifold={','.join(DIMS)}", f"method={METHODS}", "k=10,14", "seed=range(3)"]
    peer = time_command([*SCRIPT, *sweep], directory, ["mlflow.db"])
    frame = mlbench.load(directory / "results").rename(columns={"neighbors.k": "k"})
    pairs = frame.merge(_read_script_scores(directory), on=["manifold", "embedding", "k", "seed"])
    assert len(pairs) == 90
    # Where both sides define the method alike and no eigenvalue ties. Stress is over different pairs.
    comparable = pairs[pairs.embedding.isin(["isomap", "lle"]) & (pairs.manifold == "swiss_roll")]
    peer.discrepancy = max(
        _compute_relative_difference(comparable, "geodesic_stress"),
        100 * _compute_relative_difference(comparable, "trustworthiness"),
    )
    return ours, {"Hydra, joblib, scikit-learn, MLflow": peer}


def _time_trivial_trials(directory, count, **options):
    args = ["run", "manifold=strip", "embedding=pca", "n=50", f"seed=range({count})", "metrics=[geodesic]"]
    timing = time_command([*MLBENCH, *args], directory, ["results"], **options)
    with contextlib.closing(sqlite3.connect(directory / "results" / "mlflow.db")) as database:
        assert database.execute("SELECT count(*) FROM runs WHERE status = 'FINISHED'").fetchone() == (count,)
    return timing


def measure_trivial_trials(directory, include_peers):
    ours = _time_trivial_trials(directory, 1000)
    if not include_peers:
        return ours, {}
    _write_samples(directory, ["strip"], 1000, 50, 1000)
    peer = time_command([*SCRIPT, "seed=range(1000)"], directory, ["mlflow.db"])
    stresses = (
        mlbench.load(directory / "results").geodesic_stress,
        _read_script_scores(directory).geodesic_stress,
    )
    peer.discrepancy = abs(stresses[0].max() - stresses[1].max())
    return ours, {"Hydra, joblib, MLflow": peer}


def measure_many_trials(directory, include_peers):
    peers = (
        {"1,000 of them": _time_trivial_trials(directory, 1000, include_children=False)}
        if include_peers
        else {}
    )
    timing = _time_trivial_trials(directory, 10_000, include_children=False)
    loading = time_command(
        [sys.executable, "-c", "import mlbench; assert len(mlbench.load()) == 10_000"], directory
    )
    print(f"  many: a new process loads them in {loading.seconds:.2f} s", file=sys.stderr)
    timing.load_seconds = loading.seconds
    return timing, peers


def make_startup_measure(*args):
    def measure(directory, include_peers):
        subprocess.run([*MLBENCH, "run"], cwd=directory, check=True, capture_output=True)
        ours = time_command([*MLBENCH, *args], directory)
        return ours, {"`import sklearn.manifold`": time_command(IMPORT, directory)} if include_peers else {}

    return measure


def measure_first_run(directory, include_peers):
    # The cold run fills the numba cache, so it runs whether or not it is reported.
    cold = time_command(
        [*MLBENCH, "run"], directory, ["results", "compiled"], NUMBA_CACHE_DIR=str(directory / "compiled")
    )
    warm = time_command(
        [*MLBENCH, "run"], directory, ["results"], NUMBA_CACHE_DIR=str(directory / "compiled")
    )
    return warm, {"its first run, which compiles": cold} if include_peers else {}


def make_scaling_measure(*args):
    def measure(directory, include_peers):
        def time_size(n):
            return time_command(
                [*MLBENCH, "run", "manifold=swiss_roll", f"n={n}", *args], directory, ["results"]
            )

        peers = {"n=100,000": time_size(100_000)} if include_peers else {}
        return time_size(1_000_000), peers

    return measure


_UNDER_8_GB = {"extra_check": lambda ours, peer: ours.memory < 8e9, "extra_requirement": ", under 8 GB"}
ROWS = [
    Row("study", "A study of 90 trials, n=4,000, from an empty store", 35, measure_study, 0.05),
    Row("trivial", "1,000 trivial trials, stored and mirrored", 5, measure_trivial_trials, 1e-6),
    Row(
        "many",
        "10,000 trivial trials (the parent's memory)",
        1 / 12,
        measure_many_trials,
        extra_check=lambda ours, peer: ours.memory < 1e9 and ours.load_seconds < 2,
        extra_requirement=", under 1 GB, loaded in under 2 s",
    ),
    *(
        Row(f"start-{command.strip('-')}", f"`mlbench {command}`", 1, make_startup_measure(command))
        for command in ("--help", "list", "plan")
    ),
    Row("start-run", "`mlbench run`, all stored", 0.5, make_startup_measure("run")),
    Row("first", "The default study, from an empty store", 1, measure_first_run),
    Row(
        "scale-isomap",
        "Landmark Isomap, n=1,000,000",
        1 / 15,
        make_scaling_measure("embedding=landmark_isomap"),
        **_UNDER_8_GB,
    ),
    Row(
        "scale-ies",
        "Diffusion maps with IES, n=1,000,000",
        1 / 15,
        make_scaling_measure("embedding=diffusion_maps", "selection=ies"),
        **_UNDER_8_GB,
    ),
]
