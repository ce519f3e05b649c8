"""Runs written through MLflow's client."""

from collections.abc import Callable, Mapping
from typing import Any

from mlbench.store.mlflow import runs
from mlbench.store.mlflow.client import ClientError, ClientProcess

StoredRun = Mapping[str, Any]  # a run as client_worker.py serializes it


def create_experiment(client: ClientProcess, name: str, artifact_location: str | None = None) -> None:
    """Create the experiment `name`, unless another process has just done so."""
    try:
        client.call(
            "create_experiment", name=name, artifact_location=artifact_location, tags=runs.EXPERIMENT_TAGS
        )
    except ClientError as error:
        if error.code != "RESOURCE_ALREADY_EXISTS":
            raise


def open_experiment(client: ClientProcess, name: str, create: Callable[[str], None]) -> str:
    """Return the id of the experiment `name`. Restore it if it is deleted; call `create` if it is missing."""
    experiment = client.call("get_experiment_by_name", name=name)
    if experiment is None:
        create(name)
        experiment = client.call("get_experiment_by_name", name=name)
    if experiment["lifecycle_stage"] == "deleted":
        client.call("restore_experiment", experiment_id=experiment["experiment_id"])
    return str(experiment["experiment_id"])


def find_runs(client: ClientProcess, experiment_id: str, identity: str) -> list[StoredRun]:
    """Return the active runs whose identity tag is `identity`."""
    query = f"tags.`{runs.IDENTITY_TAG}` = '{identity}'"
    return list(client.call("search_runs", experiment_ids=[experiment_id], filter_string=query))


def write_run(
    client: ClientProcess, experiment_id: str, run: runs.Run, is_owned: Callable[[StoredRun], bool]
) -> None:
    """Make `run` the only run of its identity among those that `is_owned` accepts. Others are not touched.

    Every step is idempotent, so the next attempt finishes an interrupted one.
    """
    owned_runs = list(filter(is_owned, find_runs(client, experiment_id, run.tags[runs.IDENTITY_TAG])))
    target = next((stored for stored in owned_runs if _is_updatable(stored, run)), None)
    if target is None:
        tags = {key: run.tags[key] for key in (runs.IDENTITY_TAG, runs.OWNER_TAG) if key in run.tags}
        target = client.call(
            "create_run", experiment_id=experiment_id, run_name=run.name, start_time=run.start, tags=tags
        )
    run_id = target["run_id"]
    client.call(
        "log_batch",
        run_id=run_id,
        params=run.parameters,
        tags=run.tags,
        metrics={name: value for name, value in run.metrics.items() if name not in target["metrics"]},
        timestamp=run.end,
    )
    end_time = target["start_time"] + run.end - run.start
    client.call("set_terminated", run_id=run_id, status=run.status, end_time=end_time)
    for stored in owned_runs:
        if stored["run_id"] != run_id:
            client.call("set_terminated", run_id=stored["run_id"], status="KILLED")
            client.call("delete_run", run_id=stored["run_id"])


def _is_updatable(stored: StoredRun, run: runs.Run) -> bool:
    """Return whether `stored` can be updated to `run`: MLflow cannot change a parameter or drop a score."""
    return (
        stored["params"].items() <= run.parameters.items()
        and stored["metrics"].items() <= run.metrics.items()
        and {tag for tag in stored["tags"] if tag.startswith("mlbench.")} <= run.tags.keys()
    )
