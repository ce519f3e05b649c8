"""The memory limit of the machine, container or batch job, and the check against it."""

import functools
from pathlib import Path

import psutil

from mlbench.errors import MemoryLimitError


@functools.cache
def get_memory_limit() -> int:
    """Return the physical memory in bytes, or the cgroup limit of the container or batch job if lower."""
    limit = psutil.virtual_memory().total
    cgroup_file = Path("/proc/self/cgroup")
    if not cgroup_file.exists():
        return limit
    for line in cgroup_file.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        file_name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        if file_name is None:
            continue
        for directory in (Path(group), *Path(group).parents):
            limit_file = Path(f"/sys/fs/cgroup/{controller}/{directory}/{file_name}")
            if limit_file.exists() and (content := limit_file.read_text().strip()).isdigit():
                limit = min(limit, int(content))
    return limit


def fits_in_memory(byte_count: float) -> bool:
    """Return whether `byte_count` is within the memory limit."""
    return byte_count <= get_memory_limit()


def require_memory(byte_count: float, subject: str, remedy: str) -> None:
    """Raise `MemoryLimitError` if `byte_count` exceeds the memory limit. Call it before allocating.

    The message starts with `subject`, a singular noun phrase that names the cause, and ends with `remedy`.
    """
    if not fits_in_memory(byte_count):
        raise MemoryLimitError(
            f"{subject} needs about {format_gigabytes(byte_count)} of memory, "
            f"and this machine has {format_gigabytes(get_memory_limit())}. {remedy}"
        )


def format_gigabytes(byte_count: float) -> str:
    """Format `byte_count` in gigabytes, such as "1.5 GB"."""
    return f"{byte_count / 1e9:,.0f} GB" if byte_count >= 1e10 else f"{byte_count / 1e9:.2g} GB"
