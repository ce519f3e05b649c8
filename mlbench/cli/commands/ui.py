"""Synchronise the MLflow mirror and serve MLflow's UI on the loopback interface. Ctrl-C stops it."""

import argparse
import socket
import sys
from contextlib import suppress

from mlbench.cli.options import add_results_option
from mlbench.errors import InputError
lazy from mlbench.store.mlflow.database import MlflowDatabase
lazy from mlbench.store.mlflow.sync import sync_mlflow
lazy from mlbench.store.mlflow.ui import get_study_url_path, serve_ui
lazy from mlbench.store.store import Store

HOST = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=5000, help="the port, or 0 for any free one (5000)")
    add_results_option(parser)


def main(arguments: argparse.Namespace) -> int:
    with Store(arguments.results) as store, _open_listener(arguments.port) as listener:
        file = MlflowDatabase(store.directory)
        if sync_error := sync_mlflow(store):
            if not file.is_current():  # MLflow would create or migrate it in place
                raise InputError(sync_error)
            print(f"mlbench: {sync_error}", file=sys.stderr)
        page = get_study_url_path(file, studies[-1]) if (studies := store.list_studies()) else "/"
        message = f"MLflow's UI is at http://{HOST}:{listener.getsockname()[1]}{page} (Ctrl-C stops it)"
        with suppress(KeyboardInterrupt):
            serve_ui(file, listener, lambda: print(message, flush=True))
    return 0


def _open_listener(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be between 0 and 65535, got {port}.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"Port {port} is taken or reserved. Choose another with --port, or --port 0 for any."
        ) from error
