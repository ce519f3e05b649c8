"""The machine, libraries and commit that a result was computed with."""

import functools
import os
import platform
import shutil
import subprocess
from collections.abc import Mapping
from typing import Any

from mlbench.runtime.memory import get_memory_limit
from mlbench.store.records import Environment
from mlbench.study.planning.hashing import hash_json
from mlbench.study.planning.library_versions import get_library_version


def collect_run_metadata(libraries: Mapping[str, str]) -> dict[str, Any]:
    """Return the library versions, and the commit of the working directory's repository."""
    versions = {"mlbench": get_library_version("mlbench"), **libraries}
    return {"libraries": dict(sorted(versions.items())), "commit": _read_git_commit()}


def build_environment(metadata: Mapping[str, Any]) -> Environment:
    """Return the run's `metadata` combined with this machine's description."""
    combined = {**metadata, "python": platform.python_version(), "machine": _describe_machine()}
    return Environment(hash_json(combined), combined)


@functools.cache
def _describe_machine() -> str:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return f"{system}, {os.cpu_count()} cores, {get_memory_limit() / 2**30:.0f} GiB"


def _read_git_commit() -> str | None:
    if shutil.which("git") is None:
        return None
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
