"""Stage output files and cache lookups. Samples and embeddings are permanent; other files may be deleted."""

import contextlib
import itertools
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from mlbench.runtime.atomic_write import write_atomically
from mlbench.store.arrays import CorruptFileError, read_notes
from mlbench.store.layout import get_array_directory, get_cache_directory
from mlbench.store.records import Result, StageRecord
lazy from mlbench.store.store import Store
lazy from mlbench.study.planning.plan import Node, NodeState, Trial

_STALE_AGE_SECONDS = 3600


class Cache:
    def __init__(self, results_directory: Path) -> None:
        self.results_directory = results_directory
        self._cache_directory = get_cache_directory(results_directory)
        self._array_directory = get_array_directory(results_directory)

    def get_path(self, node: Node) -> Path:
        """Return the path of the output file of `node`."""
        kind = node.stage.kind
        is_permanent = kind in ("manifold", "selection", "refinement") or (
            kind == "embedding" and "candidates" not in node.stage.values
        )
        return (self._array_directory if is_permanent else self._cache_directory) / f"{node.key}.npz"

    def load_header(self, node: Node) -> None:
        """Load the record and sizes of `node` from its file's header, unless the file is corrupt."""
        with contextlib.suppress(CorruptFileError):
            header = read_notes(self.get_path(node))
            node.set_result(StageRecord(**header["record"]), sizes=header.get("sizes"))

    def is_stored(self, node: Node) -> bool:
        """Return whether `node` has both a record and an output file."""
        return node.state is NodeState.COMPUTED and self.get_path(node).exists()

    def remove_stale_temporary_files(self) -> None:
        """Remove the temporary files that killed writers left."""
        for directory in (self._cache_directory, self._array_directory):
            for file in directory.glob(".*.tmp"):
                with contextlib.suppress(FileNotFoundError):
                    if file.stat().st_mtime < time.time() - _STALE_AGE_SECONDS:
                        file.unlink()

    def clear(self) -> int:
        """Delete the cached files, and return the number of bytes freed."""
        self.remove_stale_temporary_files()
        # Match only cache keys: the directory may be a link to one that contains other files.
        files = list(self._cache_directory.glob("[0-9a-f]" * 32 + ".npz"))
        freed_bytes = 0
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                freed_bytes += file.stat().st_size
                file.unlink()
        with contextlib.suppress(OSError):
            self._cache_directory.rmdir()
        return freed_bytes


def load_cached_results(trials: Sequence[Trial], store: Store | None, cache: Cache) -> dict[Trial, Result]:
    """Load stored records and scores into the nodes of `trials`. Return the refused results still valid."""
    nodes = {node.key: node for trial in trials for node in trial.all_nodes if node.record is None}
    refused_results = {}
    if store is not None:
        records = store.read_stages(nodes)
        evaluations = store.read_evaluations(
            key for key, node in nodes.items() if node.stage.kind == "metric"
        )
        for key, node in nodes.items():
            if key in evaluations:
                node.set_result(records.get(key), evaluations[key].scores)
            elif node.stage.kind != "metric":
                node.set_result(records.get(key))
        for study, group in itertools.groupby(trials, lambda trial: trial.study):
            unfinished = [trial for trial in group if any(node.record is None for node in trial.all_nodes)]
            stored_results = store.get_results_by_identity(
                study, [(trial.id, trial.code_version) for trial in unfinished]
            )
            for trial in unfinished:
                result = stored_results.get((trial.id, trial.code_version))
                if result is not None and result.status == "refused" and result.settled == trial.request:
                    refused_results[trial] = result
    # The memory estimates need the sizes of each sample, and of the inputs of each stage that will run.
    inputs = {parent for node in nodes.values() if node.record is None for parent in node.parents.values()}
    for node in nodes.values():
        needs_sizes = node.sizes is None and (node.stage.kind == "manifold" or node in inputs)
        is_incomplete = node.record is None or needs_sizes
        if is_incomplete and node.stage.kind != "metric" and cache.get_path(node).exists():
            cache.load_header(node)
    return refused_results


def get_missing_nodes(trial: Trial, cache: Cache) -> list[Node]:
    """Return the nodes without a record, and the sample and embedding if their files are invalid."""
    permanent_nodes = (trial.nodes[0], trial.nodes[-1])
    return [
        node
        for node in trial.all_nodes
        if node.state is not NodeState.COMPUTED
        or (node in permanent_nodes and not zipfile.is_zipfile(cache.get_path(node)))
    ]


def write_stage_file(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Call `write` to create `path` atomically, so that a partial file is never a cache hit."""
    for attempts_left in (2, 1, 0):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                write(file)
            return
        except FileNotFoundError:  # another process cleared the cache
            if not attempts_left:
                raise
