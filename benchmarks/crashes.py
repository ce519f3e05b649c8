"""Kill a sweep at random moments, rerun it, and compare the outcome with an undisturbed run.

    python benchmarks/crashes.py [--kills 50] [--seed 0] [--tuned]

Every kill starts from an empty directory. The moments are drawn from four phases in turn: anywhere
in the run, while mlbench.db is created, while mlflow.db is created, and during a later commit.
Half of the kills hit the parent alone, whose workers must then exit on their own. With --tuned,
each kill follows a random number of stored arrays, so that it interrupts tuning or evaluation.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil

from mlbench.store.export.frame import build_results_frame
from mlbench.store.mlflow.schema import build_mlflow_environment
from mlbench.store.store import Store

SWEEP = [
    "name=crashes",
    "manifold=strip,swiss_roll",
    "embedding=pca,isomap,diffusion_maps",
    "n=500",
    "seed=range(4)",
]
TUNING = ["tune.budget=4", "tune.seeds=2", "n=200", "seed=range(2)"]
# Each phase begins when one of its files appears.
PHASES = {
    "anywhere": [],
    "creating mlbench.db": [".mlbench.db.draft", "mlbench.db"],
    "creating mlflow.db": [".mlflow.db.draft", "mlflow.db"],
    "committing": ["mlbench.db-journal", "mlflow.db-journal"],
}
CREATION_SECONDS = 0.02
TUNED_ARRAY_COUNT = 56  # samples and embeddings
WORKER_EXIT_SECONDS = 20


def start_sweep(directory: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "mlbench", "run", *SWEEP, "--results", str(directory)]
    with directory.with_suffix(".log").open("wb") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)


def run_sweep(directory: Path) -> float:
    """Run the sweep to its end, and return its seconds."""
    start_time = time.monotonic()
    if status := start_sweep(directory).wait():
        raise AssertionError(f"the run exits {status}: {directory.with_suffix('.log').read_text()}")
    return time.monotonic() - start_time


def kill_sweep(directory: Path, phase: str, duration: float, kill_group: bool, rng: random.Random) -> bool:
    """Start the sweep and kill it. Return False if it exited first."""
    process = start_sweep(directory)
    if phase == "computing":
        array_count = rng.randint(1, TUNED_ARRAY_COUNT)
        while process.poll() is None and len(list(directory.glob("embeddings/*.npz"))) < array_count:
            time.sleep(0.01)
    elif not phase.startswith("creating"):
        time.sleep(rng.uniform(0, duration))
    marker_paths = [directory / name for name in PHASES[phase]]
    while marker_paths and process.poll() is None and not any(path.exists() for path in marker_paths):
        time.sleep(0.0002)
    if phase.startswith("creating"):
        time.sleep(rng.uniform(0, CREATION_SECONDS))
    if process.poll() is not None:
        return False
    workers = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if kill_group else os.kill)(process.pid, signal.SIGKILL)
    process.wait()
    assert_workers_exit(workers)
    return process.returncode == -signal.SIGKILL


def assert_workers_exit(workers: list[psutil.Process]) -> None:
    def is_alive(worker: psutil.Process) -> bool:
        try:
            return worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + WORKER_EXIT_SECONDS
    while (alive := list(filter(is_alive, workers))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for worker in alive:
        worker.kill()
    assert not alive, f"{len(alive)} workers outlived their parent"


def read_save_times(directory: Path) -> dict[str, float]:
    """Return each trial's save time, asserting that no trial has two rows."""
    if not (directory / "mlbench.db").exists():
        return {}
    with contextlib.closing(sqlite3.connect(directory / "mlbench.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)], "mlbench.db is damaged"
        rows = connection.execute("SELECT trial, saved FROM results").fetchall()
    assert len(dict(rows)) == len(rows), "a trial has two rows in mlbench.db"
    return dict(rows)


def read_scores(directory: Path) -> pd.DataFrame:
    with Store(directory) as store:
        for result in store.read_results(include_tuning=True):
            store.read_array(result.sample)
            store.read_array(result.embedding)
        trial_table = build_results_frame(store, include_tuning=True)
    return trial_table.frame.set_index("trial")[sorted(trial_table.scores)].sort_index()


def check_recovery(directory: Path, expected: pd.DataFrame, before: dict[str, float]) -> None:
    from mlflow import MlflowClient
    from mlflow.entities import ViewType

    assert before.items() <= read_save_times(directory).items(), "a finished trial was lost or redone"
    pd.testing.assert_frame_equal(read_scores(directory), expected, check_exact=True)
    client = MlflowClient(f"sqlite:///{directory / 'mlflow.db'}")
    runs = client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()], "", ViewType.ALL
    )
    assert sorted(run.data.tags["mlbench.trial"] for run in runs) == list(expected.index), (
        "runs are missing or doubled"
    )
    for run in runs:
        assert run.info.status == "FINISHED", f"a run is {run.info.status}"
        assert run.data.metrics == expected.loc[run.data.tags["mlbench.trial"]].dropna().to_dict(), (
            "MLflow's scores differ"
        )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--tuned", action="store_true", help="tune the methods; a trial id covers the chosen values"
    )
    arguments = parser.parse_args()
    if arguments.tuned:
        SWEEP.extend(TUNING)
        PHASES.clear()
        PHASES["computing"] = []
    os.environ.update(build_mlflow_environment())
    rng, passed = random.Random(arguments.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:

        def make_results_path() -> Path:
            return Path(tempfile.mkdtemp(dir=scratch), "results")

        run_sweep(make_results_path())  # compiles, so that the next run has the warm duration
        duration = run_sweep(reference_directory := make_results_path())
        expected = read_scores(reference_directory)
        print(f"Undisturbed: {len(expected)} trials in {duration:.1f} s")
        for number in range(arguments.kills):
            phase, kill_group = list(PHASES)[number % len(PHASES)], rng.random() < 0.5
            line = f"{number + 1:3}  {phase:<20} {'all processes' if kill_group else 'parent alone':<14}"
            try:
                while not kill_sweep(directory := make_results_path(), phase, duration, kill_group, rng):
                    pass
                # A copy is inspected, so that the rerun recovers any open journal itself.
                before = (
                    read_save_times(Path(shutil.copytree(directory, make_results_path())))
                    if directory.exists()
                    else {}
                )
                run_sweep(directory)
                check_recovery(directory, expected, before)
            except AssertionError as error:
                print(f"{line} FAILED: {error}", flush=True)
            else:
                passed[phase] += 1
                print(f"{line} {len(before):3} trials kept, the rerun agrees", flush=True)
    by_phase = ", ".join(f"{count} {phase}" for phase, count in passed.items())
    print(f"{passed.total()} of {arguments.kills} kills ended as the undisturbed run did ({by_phase})")
    return int(passed.total() < arguments.kills)


if __name__ == "__main__":
    sys.exit(main())
