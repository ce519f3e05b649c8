"""The messages between the parent process and a worker. Importing this module is cheap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mlbench.core.plugins.import_graph import Module
from mlbench.store.records import Environment, StageRecord, Status

# A worker writes these to its log, which the parent parses if the worker dies.
WARNING_PREFIX = "Warning: "
OUT_OF_MEMORY_MARKER = "Out of memory"


@dataclass(frozen=True)
class InputFile:
    """A file or directory that a parameter names, with its content hash."""

    path: Path
    digest: str
    # For a worker that shares no disk. A directory's is by relative name, with None for a subdirectory.
    content: bytes | Mapping[str, bytes | None] | None = None
    is_declared: bool = True  # annotated as a Path, as opposed to a string that names a file


@dataclass(frozen=True)
class Task:
    """One stage to run. Stage results travel as files, or as those files' bytes."""

    key: str
    label: str
    code: str
    stage: bytes  # pickled, as it can be unpickled only once `modules` are importable
    modules: Mapping[str, Module]
    installed: Mapping[str, str]  # hashes of modules that the worker must have
    libraries: Mapping[str, str]
    parents: Mapping[str, str]  # keys by input name
    inputs: Mapping[str, Path | bytes]  # by key
    files: Mapping[str, InputFile]  # by parameter, with subscripts inside a list or mapping
    output: Path | None
    environment: Mapping[str, Any]
    timeout: float | None
    threads: int
    memory: int
    is_quick: bool  # known to be short, so that other tasks may queue behind it


@dataclass(frozen=True)
class Outcome:
    """The result of a task.

    Status `damaged` means that an input must be recomputed; `unwritable`, that writing the output failed.
    """

    key: str
    status: Status | Literal["damaged", "unwritable"]
    record: StageRecord | None = None
    environment: Environment | None = None
    scores: Mapping[str, float] | None = None
    sizes: Mapping[str, Any] | None = None  # of the result, for the memory estimates of its readers
    content: bytes | None = None  # the result, if the task had no `output`
    corrupt_input_key: str = ""
    error: str = ""
    traceback: str = ""
    warnings: Sequence[str] = ()
    is_final: bool = False  # a retry would give the same outcome
