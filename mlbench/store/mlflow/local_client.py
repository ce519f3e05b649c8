"""The mirror in an mlflow.db whose schema revision is unknown, read and written through MLflow's client."""

from collections.abc import Sequence

from mlbench.store.mlflow import runs
from mlbench.store.mlflow.client import ClientProcess
from mlbench.store.mlflow.database import MlflowDatabase
from mlbench.store.mlflow.run_writer import create_experiment, open_experiment, write_run
from mlbench.store.mlflow.schema import build_mlflow_environment


class LocalClient:
    def __init__(self, file: MlflowDatabase) -> None:
        self._file = file
        # A relative URI, since MLflow cannot parse every absolute path.
        uri = f"sqlite:///{file.path.name}"
        self._client = ClientProcess(uri, build_mlflow_environment(), None, file.path.parent)

    def close(self) -> None:
        self._client.close()

    def list_runs(self) -> dict[str, tuple[str, str, str]]:
        """Return the identity, revision stamp and experiment name of each mirrored run, by run id."""
        names = {
            experiment["experiment_id"]: experiment["name"]
            for experiment in self._client.call("search_experiments")
        }
        return {
            run["run_id"]: (
                run["tags"][runs.IDENTITY_TAG],
                run["tags"].get(runs.REVISION_TAG, "") if run["status"] != "RUNNING" else "",
                names[run["experiment_id"]],
            )
            for run in self._client.call("search_runs", experiment_ids=list(names))
            if runs.IDENTITY_TAG in run["tags"]
        }

    def delete_run(self, run_id: str) -> None:
        self._client.call("delete_run", run_id=run_id)

    def write_runs(self, batch: Sequence[runs.Run]) -> None:
        experiment_ids = {
            name: open_experiment(self._client, name, self._create_experiment)
            for name in dict.fromkeys(run.experiment for run in batch)
        }
        for run in batch:
            write_run(self._client, experiment_ids[run.experiment], run, is_owned=lambda _: True)

    def _create_experiment(self, name: str) -> None:
        create_experiment(self._client, name, self._file.artifacts.as_uri())
