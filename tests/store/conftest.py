import json

import pytest
from store_samples import create_mlflow_client

from mlbench.store.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "results", create=True) as opened:
        yield opened


@pytest.fixture
def in_process_client(monkeypatch):
    """Run the client's calls in this process, to save the seconds that each child takes to import MLflow."""
    from mlbench.store.mlflow.client import ClientProcess

    def send_request(self, method, arguments):
        mlflow = create_mlflow_client(self._directory or self._uri)
        from mlbench.store.mlflow.client_worker import execute_request

        return json.loads(json.dumps(execute_request(mlflow, method, arguments)))

    monkeypatch.setattr(ClientProcess, "_send_request", send_request)
