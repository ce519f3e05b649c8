"""The script that `ClientProcess` runs: one `MlflowClient` call for each JSON line on standard input."""

import json
import os
import sys
from typing import Any

import requests
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException


def execute_request(client: MlflowClient, method: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Call `method` of `client`, and return its result or its error as JSON values."""
    try:
        if method == "log_batch":
            arguments = _convert_batch(**arguments)
        result = getattr(client, method)(**arguments)
        values = _serialize(result)
        while page_token := getattr(result, "token", None):
            result = getattr(client, method)(**arguments, page_token=page_token)
            values += _serialize(result)
    except Exception as error:
        code = error.error_code if isinstance(error, MlflowException) else ""
        return {"error": _describe_error(error), "code": code}
    return {"result": values}


def _convert_batch(
    run_id: str, params: dict[str, str], tags: dict[str, str], metrics: dict[str, float], timestamp: int
) -> dict[str, Any]:
    return {
        "run_id": run_id,
        "params": [Param(key, value) for key, value in params.items()],
        "tags": [RunTag(key, value) for key, value in tags.items()],
        "metrics": [Metric(key, value, timestamp, 0) for key, value in metrics.items()],
        "synchronous": True,
    }


def _serialize(value: Any) -> Any:
    if isinstance(value, list):
        return [_serialize(item) for item in value]
    if isinstance(value, Run):
        info = {
            name: getattr(value.info, name) for name in ("run_id", "experiment_id", "start_time", "status")
        }
        return info | {name: getattr(value.data, name) for name in ("params", "metrics", "tags")}
    if isinstance(value, Experiment):
        return {name: getattr(value, name) for name in ("experiment_id", "name", "lifecycle_stage")}
    return value if isinstance(value, str) else None


def _describe_error(error: BaseException) -> str:
    """Return a one-line predicate for the store's address. MLflow wraps the errors of `requests`."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, requests.exceptions.SSLError):
            return "failed the TLS handshake. For a private CA, set MLFLOW_TRACKING_SERVER_CERT_PATH"
        if isinstance(cause, requests.ConnectionError | requests.Timeout):
            return f"does not answer ({type(cause).__name__})"
        cause = cause.__cause__ or cause.__context__
    return f"reported an error: {' '.join(str(error).split())[:400].rstrip('.')}"


def serve_requests(uri: str) -> None:
    """Answer requests until standard input closes."""
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # MLflow prints links to standard output
    client = MlflowClient(uri)
    print("{}", file=responses, flush=True)
    for line in sys.stdin:
        print(json.dumps(execute_request(client, *json.loads(line))), file=responses, flush=True)


if __name__ == "__main__":
    serve_requests(sys.argv[1])
