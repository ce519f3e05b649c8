"""SHA-256 hashes of JSON values, modules and files."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from mlbench.core.plugins.import_graph import Module


def hash_json(value: Any) -> str:
    """Return a 32-digit hash of the JSON-serializable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@functools.lru_cache(maxsize=1024)  # each plugin has the framework's modules
def hash_module(module: Module) -> str:
    """Return the hash of the source of `module`, independent of line endings."""
    return hashlib.sha256(module.content.replace(b"\r\n", b"\n")).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
