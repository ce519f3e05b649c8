"""Records and checks for the store's tests."""

import math
import os
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

from mlbench.store.records import Evaluation, Result, StageRecord


def make_stage(key, seconds=1.0, **chosen):
    return StageRecord(key, "embedding", "pca", "code", seconds, 1024, chosen)


def make_evaluation(embedding="embedding-0", metric="geodesic", version="v1", **scores):
    scores = scores or {"stress": 0.25}
    stages = (make_stage("truth", 0.5), make_stage(f"{metric}-{version}-{embedding}", 0.25))
    return Evaluation(metric, version, {"pairs": 10}, scores, {"stress": (0.0, math.inf, "lower")}, stages)


def make_result(index=0, **changes):
    embedding = f"embedding-{index}"
    ok = Result(
        "paper",
        f"trial{index}",
        "code1",
        {"manifold": "strip", "embedding": "pca", "seed": index},
        "ok",
        settled="request",
        request="request",
        sample="sample",
        embedding=embedding,
        stages=(make_stage("sample", 2.0), make_stage(embedding)),
        evaluations=(make_evaluation(embedding, stress=index / 7),),
    )
    return replace(ok, **changes)


def make_failure(index=0, **changes):
    defaults = {"status": "failed", "error": "boom", "settled": "", "embedding": "", "evaluations": ()}
    return make_result(index, **defaults | {"stages": (make_stage("sample", 2.0),)} | changes)


def start_python(script, *arguments, **options):
    """Start a process that runs `script`, with this module's and the store's names imported."""
    preamble = (
        f"import os, sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
        "from store_samples import *\n"
        "from mlbench.store.store import Store\n"
        "from mlbench.store.mlflow.sync import Mirror, sync_mlflow\n"
    )
    command = [sys.executable, "-c", preamble + textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(command, **options)


def read_file_contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def create_mlflow_client(address):
    """Create an MlflowClient for a server's address, or for a results directory's mirror."""
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_DISABLE_AGENT_HINT="1")
    from mlflow import MlflowClient

    return MlflowClient(address if isinstance(address, str) else f"sqlite:///{address / 'mlflow.db'}")


def list_mirrored_runs(mlflow, study):
    experiment = mlflow.get_experiment_by_name(study)
    return mlflow.search_runs([experiment.experiment_id], order_by=["tags.`mlbench.trial`"])


def assert_mirrors(mlflow, store):
    """Assert that each row of the frame is one run, with the same parameters, scores and status."""
    from mlbench.store.export.frame import build_results_frame

    for study in store.list_studies():
        results_frame = build_results_frame(store, study)
        runs = [run for run in list_mirrored_runs(mlflow, study) if run.data.tags["mlbench.newest"] == "true"]
        rows = results_frame.frame.sort_values("trial")
        assert [run.data.tags["mlbench.trial"] for run in runs] == list(rows.trial)
        for run, (_, row) in zip(runs, rows.iterrows(), strict=True):
            assert run.data.params == {
                key: str(value) for key, value in row[results_frame.keys].dropna().items()
            }
            assert run.data.metrics == row[list(results_frame.scores)].dropna().to_dict()
            assert run.data.tags["mlbench.status"] == row.status
            assert run.info.status == {"ok": "FINISHED", "timeout": "KILLED"}.get(row.status, "FAILED")
