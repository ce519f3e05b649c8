"""Key numba's disk cache of plugin code on every module that the code imports.

numba checks a function's own file only, yet it compiles in the helpers and constants of other files.
"""

import functools
import hashlib
import importlib.metadata
from pathlib import Path
from typing import Any, Self

lazy from numba.core import caching

from mlbench.core.plugins.import_graph import PROJECT_PACKAGES, ImportGraph, Module
from mlbench.runtime.cache_directories import get_temporary_directory


@functools.cache
def install_cache_locator(entry_point_group: str) -> None:
    """Apply to plugin files, their helpers, and packages with an entry point in `entry_point_group`."""
    entry_points = importlib.metadata.entry_points(group=entry_point_group)
    _PluginCacheLocator.packages = {entry.module.partition(".")[0] for entry in entry_points}
    caching.CacheImpl._locator_classes.insert(0, _PluginCacheLocator)


class _PluginCacheLocator:
    """An implementation of numba's cache locator interface."""

    packages: set[str]

    def __init__(self, directory: Path, source_hash: str, function: Any) -> None:
        self._directory = directory
        self._source_hash = source_hash
        self._line_number = function.__code__.co_firstlineno
        self._py_file = function.__code__.co_filename  # numba reads it to warn of an uncachable function

    @classmethod
    def from_function(cls, function: Any, source_path: str) -> Self | None:
        name = function.__globals__.get("__name__", "")
        package = name.partition(".")[0]
        # The loader of plugin files has the source that runs, which the disk may lack or have changed.
        in_memory_modules = getattr(function.__globals__.get("__loader__"), "modules", {})
        if name in in_memory_modules:
            module = in_memory_modules[name]
        elif package in cls.packages and package not in PROJECT_PACKAGES and Path(source_path).is_file():
            module = Module.read(Path(source_path))
        else:
            return None
        imports = ImportGraph()
        imports.add_module(name, module)
        source_hash = hashlib.sha256()
        for module_name, imported in sorted((imports.modules | in_memory_modules).items()):
            source_hash.update(module_name.encode() + hashlib.sha256(imported.content).digest())
        return cls(_find_cache_directory(function, source_path), source_hash.hexdigest(), function)

    def ensure_cache_path(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self._directory)

    def get_source_stamp(self) -> str:
        return self._source_hash

    def get_disambiguator(self) -> str:
        # In the file name too, so that concurrent runs of two versions never share a data file.
        return f"{self._line_number}-{self._source_hash[:16]}"


def _find_cache_directory(function: Any, source_path: str) -> Path:
    """Return numba's own choice, or a temporary directory if `source_path` is absent or none is writable."""
    for locator_class in (
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        caching.UserWideCacheLocator,
    ):
        if locator := locator_class.from_function(function, source_path):
            return Path(locator.get_cache_path())
    return get_temporary_directory() / caching.InTreeCacheLocator.get_suitable_cache_subpath(source_path)
