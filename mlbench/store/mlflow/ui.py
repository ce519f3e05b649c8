"""MLflow's UI, served in this process so that no server outlives it."""

import os
import socket
import warnings
from collections.abc import Callable
from typing import Any

from mlbench.store.mlflow.database import MlflowDatabase, find_experiment
from mlbench.store.mlflow.internals import ASSISTANT_ROUTE, create_ui_app, has_known_schema
from mlbench.store.mlflow.runs import get_experiment_name
from mlbench.store.mlflow.schema import build_mlflow_environment


def get_study_url_path(file: MlflowDatabase, study: str) -> str:
    """Return the URL path of the runs of `study`. The default page is for language models and lists none."""
    with file.transaction() as connection:
        experiment_id = (
            find_experiment(connection, get_experiment_name(study)) if has_known_schema(connection) else None
        )
    return (
        "/" if experiment_id is None else f"/#/experiments/{experiment_id}/runs?workflowType=machine_learning"
    )


def serve_ui(file: MlflowDatabase, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve until interrupted. This replaces the process's environment and working directory."""
    # With nothing on its PATH, MLflow looks for no Docker daemon and starts no other program.
    environment = build_mlflow_environment() | {"PATH": os.devnull, "MLFLOW_ENABLE_AI_GATEWAY": "false"}
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(file.path.parent)  # MLflow cannot read every absolute path as a URL
    address, artifacts = f"sqlite:///{file.path.name}", file.artifacts.as_uri()
    warnings.simplefilter("ignore")  # deprecations within MLflow, about which the user can do nothing

    import uvicorn

    app = create_ui_app(address, artifacts)

    async def serve_without_assistant(scope: Any, receive: Any, send: Any) -> None:
        # MLflow's chat assistant sends runs to a remote language model, and cannot be disabled.
        if ASSISTANT_ROUTE in scope.get("path", ""):
            scope = scope | {"path": "/not-served"}
        await app(scope, receive, send)

    config = uvicorn.Config(
        serve_without_assistant, log_level="warning", workers=1, timeout_graceful_shutdown=2
    )
    on_ready()
    uvicorn.Server(config).run([listener])
