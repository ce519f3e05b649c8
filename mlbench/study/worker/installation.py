"""Verify that a worker runs the installed code that the parent hashed."""

import contextlib
import functools
import importlib.util
from pathlib import Path

from mlbench.core.plugins.import_graph import Module
from mlbench.study.planning.hashing import hash_module
from mlbench.study.planning.library_versions import get_library_version
lazy from mlbench.study.messages import Task

_PRELOADED_LIBRARIES = ("llvmlite", "numba", "numpy", "scipy")

_source_times: dict[Path, int] = {}


class CacheKeyMismatchError(Exception):
    """The worker's code or input files differ from those in the cache key."""


def record_installation() -> None:
    """Record the libraries' versions and the modification times of mlbench's files, before their import.

    The fork server may import a file before the parent hashes it, so equal hashes do not rule out an edit.
    """
    for name in _PRELOADED_LIBRARIES:
        get_library_version(name)  # it is cached
    for path in Path(__file__).parents[2].rglob("*.py"):
        with contextlib.suppress(FileNotFoundError):
            _source_times[path] = path.stat().st_mtime_ns


def validate_installation(task: Task) -> None:
    """Raise `CacheKeyMismatchError` if a library or an installed module differs from that of `task`."""
    differences = [
        f"{name} is {get_library_version(name)}, not {version}"
        for name, version in task.libraries.items()
        if get_library_version(name) != version
    ]
    differences += [
        f"{name} differs"
        for name, expected_hash in task.installed.items()
        if _hash_installed_module(name) != expected_hash
    ]
    if differences:
        remedy = "Install the same versions on every machine" if task.output is None else "Run it again"
        raise CacheKeyMismatchError(
            f"the worker's code is not what the run started with ({'; '.join(differences[:5])}). {remedy}."
        )


@functools.cache
def _hash_installed_module(name: str) -> str | None:
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:
        return None
    if spec is None:
        return None
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or "")))
    if path in _source_times and path.stat().st_mtime_ns != _source_times[path]:
        return None
    return hash_module(Module.read(path))
