"""`mlbench ui`, which is also a real tracking server for the mirror to write to."""

import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
import requests
import sqlalchemy as sa
from store_samples import (
    assert_mirrors,
    create_mlflow_client,
    list_mirrored_runs,
    make_evaluation,
    make_failure,
    make_result,
)

from mlbench import InputError
from mlbench.cli import main
from mlbench.store import schema
from mlbench.store.mlflow import runs, server
from mlbench.store.mlflow.artifacts import attach_thumbnails
from mlbench.store.mlflow.sync import Mirror, sync_mlflow
from mlbench.store.store import Store


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    """Yield the address and process of a UI on a moved directory."""
    root_directory = tmp_path_factory.mktemp("ui")
    (root_directory / "picture.png").write_bytes(b"picture")
    with Store(root_directory / "first", create=True) as store:
        store.save([make_result(study="local")])
        sync_mlflow(store)
        attach_thumbnails(store, {("local", "trial0", "code1"): root_directory / "picture.png"})
    directory = store.directory.rename(root_directory / "moved 50% #1?")
    command = [sys.executable, "-m", "mlbench", "ui", "--port", "0", "--results", directory.name]
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": "sqlite:///users.db",
        "MLFLOW_ENABLE_WORKSPACES": "true",
    }
    with psutil.Popen(
        command, cwd=root_directory, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield re.search(r"(http://\S+)/#/experiments/1/runs", process.stdout.readline())[1], process
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert {path.name for path in root_directory.iterdir()} == {"picture.png", directory.name}
    assert not (directory / "mlruns").exists()


def test_ui_serves_a_moved_directory_from_one_process_on_loopback(ui):
    address, process = ui
    assert "MLflow" in requests.get(address).text
    (run,) = list_mirrored_runs(create_mlflow_client(address), "local")
    picture = requests.get(f"{address}/get-artifact", {"run_id": run.info.run_id, "path": "embedding.png"})
    assert picture.content == b"picture"
    assert {link.laddr.ip for link in process.net_connections()} == {"127.0.0.1"}
    assert process.children() == []
    assert requests.get(f"{address}/ajax-api/3.0/mlflow/assistant/providers").status_code == 404


def test_port_in_use_exits_2(store, capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert main(["ui", "--results", str(store.directory), "--port", str(listener.getsockname()[1])]) == 2
    assert "--port" in capsys.readouterr().err


def test_a_server_follows_retries_new_metrics_and_a_deleted_experiment(ui, store, in_process_client):
    address, mlflow = ui[0], create_mlflow_client(ui[0])
    store.save([make_result(0), make_result(1), make_failure(2)])
    assert sync_mlflow(store, address) is None
    assert_mirrors(mlflow, store)
    first = list_mirrored_runs(mlflow, "paper")[0].info
    mlflow.delete_experiment(first.experiment_id)
    many = make_evaluation(metric="rep", **{f"rank{index}": index / 3 for index in range(120)})
    newer = make_evaluation("embedding-1", version="v2", other=0.5)
    store.save([make_result(0, evaluations=(many,)), make_result(1, evaluations=(newer,)), make_result(2)])
    assert sync_mlflow(store, address) is None
    assert_mirrors(mlflow, store)
    assert list_mirrored_runs(mlflow, "paper")[0].info.run_id == first.run_id
    assert not (store.directory / "mlflow.db").exists()


@pytest.mark.parametrize("step", ["create_experiment", "create_run", "log_batch", "set_terminated"])
def test_lost_response_duplicates_no_run(ui, store, monkeypatch, step, in_process_client):
    from mlbench.store.mlflow.client import ClientProcess

    call = ClientProcess.call

    def call_and_drop_response(self, method, **arguments):
        response = call(self, method, **arguments)
        if method == step:
            raise ConnectionError("Lost.")
        return response

    store.save([make_result(0, study=step), make_failure(1, study=step)])
    with monkeypatch.context() as patch:
        patch.setattr(ClientProcess, "call", call_and_drop_response)
        assert "Lost." in sync_mlflow(store, ui[0])
    assert sync_mlflow(store, ui[0]) is None
    assert_mirrors(create_mlflow_client(ui[0]), store)


def test_missing_experiment_is_resent_in_full(ui, store, in_process_client):
    mlflow = create_mlflow_client(ui[0])
    store.save([make_result(0, study="lost")])
    sync_mlflow(store, ui[0])
    mlflow.rename_experiment(mlflow.get_experiment_by_name("lost").experiment_id, "something else")
    store.save([make_result(1, study="lost")])
    assert sync_mlflow(store, ui[0]) is None
    assert_mirrors(mlflow, store)


def test_deleted_trial_leaves_the_server_on_the_next_sync(ui, store, tmp_path, in_process_client):
    mlflow = create_mlflow_client(ui[0])
    with Store(tmp_path / "other", create=True) as other_store:
        for owner in (store, other_store):
            owner.save([make_result(index, study="deletion") for index in range(2)])
            sync_mlflow(owner, ui[0])
    assert main(["delete", "--study=deletion", "--where=seed=1", "-y", f"--results={store.directory}"]) == 0
    assert len(list_mirrored_runs(mlflow, "deletion")) == 4
    store.save([make_result(2, study="deletion")])
    assert sync_mlflow(store, ui[0]) is None
    trials = [run.data.tags["mlbench.trial"] for run in list_mirrored_runs(mlflow, "deletion")]
    assert trials == ["trial0", "trial0", "trial1", "trial2"]


def get_stresses(mlflow, study):
    return {run.info.run_id: run.data.metrics["stress"] for run in list_mirrored_runs(mlflow, study)}


def save_and_deliver(store, address, study, stress):
    store.save(
        [make_result(study=study, evaluations=(make_evaluation(version=f"v{stress}", stress=stress),))]
    )
    assert sync_mlflow(store, address) is None
    return get_stresses(create_mlflow_client(address), study)


@pytest.mark.parametrize("origin", ["created", "copied"])
def test_two_directories_keep_their_own_runs(ui, tmp_path, origin, in_process_client):
    with Store(tmp_path / "first", create=True) as first:
        first_runs = save_and_deliver(first, ui[0], origin, 1.0)
    if origin == "copied":
        shutil.copytree(first.directory, tmp_path / "second")
    with Store(tmp_path / "second", create=True) as second:
        both_runs = save_and_deliver(second, ui[0], origin, 2.0)
    assert first_runs.items() < both_runs.items()
    with Store(first.directory.rename(tmp_path / "renamed")) as renamed:
        final_runs = save_and_deliver(renamed, ui[0], origin, 3.0)
    assert sorted(final_runs.values()) == [2.0, 3.0]
    assert both_runs.items() - first_runs.items() < final_runs.items()


def test_a_run_without_an_owner_is_adopted_only_by_its_sender(ui, store, tmp_path, in_process_client):
    mlflow = create_mlflow_client(ui[0])
    store.save([make_result(study="unowned")])
    (run,) = runs.read_runs(store, [1])
    run_id = mlflow.create_run(mlflow.create_experiment("unowned"), tags=dict(run.tags)).info.run_id
    mlflow.log_metric(run_id, "stress", 0.0)
    with store.database.transaction(write=True) as connection:
        connection.execute(
            sa.insert(schema.deliveries), {"server": ui[0], "result": 1, "revision": run.revision}
        )
    assert server.ServerMirror(store, ui[0]).find_unsynced() == []
    with Store(tmp_path / "other", create=True) as other:
        both_runs = save_and_deliver(other, ui[0], "unowned", 2.0)
    assert sorted(both_runs.values()) == [0.0, 2.0]
    store.save([make_result(study="unowned", evaluations=(make_evaluation(metric="rep", rank=2.0),))])
    assert sync_mlflow(store, ui[0]) is None
    assert get_stresses(mlflow, "unowned") == both_runs
    assert mlflow.get_run(run_id).data.metrics["rank"] == 2.0


@pytest.mark.parametrize("hangs", [False, True])
def test_unreachable_server_is_reported_without_raising(store, monkeypatch, hangs):
    if hangs:
        monkeypatch.setattr(server, "CALL_TIMEOUT_SECONDS", 0.1)
    else:
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    store.save([make_result()])
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        if hangs:
            unresponsive_socket.listen()
        with Mirror(store, f"http://me:secret@127.0.0.1:{unresponsive_socket.getsockname()[1]}") as mirror:
            pass
    assert "does not answer" in mirror.problem and "secret" not in mirror.problem
    assert mirror.pending == 1


@contextmanager
def serve_tls_proxy(upstream, certificate_path, received_headers):
    """Forward to `upstream` over TLS, claiming to support workspaces. The first search gets a 503."""
    key_path = certificate_path.with_suffix(".key")
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *options.split(), "-keyout", key_path, "-out", certificate_path]
    subprocess.run(command, check=True, capture_output=True)
    failures = [503]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path.endswith("server-info"):
                status, content = 200, json.dumps({"workspaces_enabled": True}).encode()
            elif self.path.endswith("runs/search") and failures:
                status, content = failures.pop(), b""
            else:
                received_headers.add((self.headers["Authorization"], self.headers["X-MLFLOW-WORKSPACE"]))
                headers = {"Content-Type": "application/json"}
                response = requests.request(self.command, upstream + self.path, data=body, headers=headers)
                status, content = response.status_code, response.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.socket = context.wrap_socket(http.socket, server_side=True)
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        try:
            yield f"https://127.0.0.1:{http.server_port}"
        finally:
            http.shutdown()


def test_certificate_workspace_credentials_and_retries_follow_mlflow(ui, store, tmp_path, monkeypatch, capfd):
    store.save([make_result(study="secured")])
    (tmp_path / ".mlflow").mkdir()
    credentials = "[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = secret\n"
    (tmp_path / ".mlflow" / "credentials").write_text(credentials)
    with (
        monkeypatch.context() as patch,
        serve_tls_proxy(ui[0], tmp_path / "server.pem", received_headers := set()) as address,
    ):
        patch.setenv("HOME", str(tmp_path))
        patch.setenv("MLFLOW_WORKSPACE", "team")
        patch.setenv("MLFLOW_TRACKING_SERVER_CERT_PATH", str(tmp_path / "server.pem"))
        environment = dict(os.environ)
        assert sync_mlflow(store, address) is None
        assert os.environ == environment
        patch.setenv("MLFLOW_WORKSPACE", "other")
        assert server.ServerMirror(store, address).find_unsynced() == [1]
    assert received_headers == {("Basic bWU6c2VjcmV0", "team")}
    assert capfd.readouterr().out == ""
    assert_mirrors(create_mlflow_client(ui[0]), store)


@pytest.mark.parametrize("uri", ["sqlite:///other.db", "localhost:5000", "http://", "http://127.0.0.1:x", ""])
def test_invalid_tracking_uri_raises(store, uri):
    with pytest.raises(InputError, match="tracking_uri"):
        Mirror(store, uri)
