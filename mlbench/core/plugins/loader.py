"""Import a user's plugin file and its helpers from the same source that was hashed.

Workers receive that source, so they need no copy of the files and never see an edit made during a run.
"""

import hashlib
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import os
import pickle
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import Plugin
from mlbench.core.plugins.import_graph import FILE_MODULE_PREFIX, ImportGraph, Module
from mlbench.core.plugins.numba_cache import install_cache_locator
from mlbench.errors import InputError
from mlbench.runtime.cache_directories import get_temporary_directory

_SNAPSHOT_NAME = "modules.pickle"
_STUB_SOURCE = (
    "from mlbench.core.plugins.loader import import_from_snapshot\nimport_from_snapshot(__name__, __file__)\n"
)


class _InMemoryImporter(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """An import hook for modules whose source is held in memory."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.snapshot_directory: Path | None = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.modules:
            return None
        return importlib.util.spec_from_file_location(name, self.modules[name].path, loader=self)  # type: ignore[arg-type]

    def get_filename(self, name: str | None = None) -> str:
        return str(self.modules[name or ""].path)

    def get_data(self, path: str) -> bytes:
        for module in self.modules.values():
            if str(module.path) == path:
                return module.content
        return Path(path).read_bytes()


_importer = _InMemoryImporter()
# The file whose loading registered each plugin. The function itself may be defined in one of its helpers.
plugin_files: WeakKeyDictionary[Plugin, Path] = WeakKeyDictionary()


def register_module_sources(modules: Mapping[str, Module]) -> None:
    """Make `modules` importable, replacing any other version, in this process and its children."""
    if _register_modules(modules):
        _write_snapshot()


def _register_modules(modules: Mapping[str, Module]) -> bool:
    """Add `modules` to the import hook, and return whether any is new or changed."""
    install_cache_locator(registry.ENTRY_POINT_GROUP)
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)
    names = modules.keys() if has_changed_sources(modules) else modules.keys() - _importer.modules.keys()
    for name in names:
        _importer.modules[name] = modules[name]
        sys.modules.pop(name, None)
        linecache.cache.pop(str(modules[name].path), None)
    return bool(names)


def _write_snapshot() -> None:
    """Put a stub for each module on `sys.path`: a spawned process inherits that, and no import hook."""
    if _importer.snapshot_directory is None:
        _importer.snapshot_directory = Path(tempfile.mkdtemp(dir=get_temporary_directory()))
        sys.path.insert(0, str(_importer.snapshot_directory))
    (_importer.snapshot_directory / _SNAPSHOT_NAME).write_bytes(pickle.dumps(_importer.modules))
    for name in _importer.modules:
        if "." not in name:
            (_importer.snapshot_directory / f"{name}.py").write_text(_STUB_SOURCE)


def import_from_snapshot(name: str, stub_path: str) -> None:
    """Replace the stub module `name`, in a child process, with the module that its parent registered."""
    _register_modules(pickle.loads(Path(stub_path).with_name(_SNAPSHOT_NAME).read_bytes()))
    module = sys.modules[name] = importlib.util.module_from_spec(_importer.find_spec(name))
    _importer.exec_module(module)


def has_changed_sources(modules: Mapping[str, Module]) -> bool:
    """Return whether any of `modules` differs from a registered module of the same name."""
    return any(_importer.modules.get(name, module) != module for name, module in modules.items())


def has_registered_source(plugin: Plugin) -> bool:
    """Return whether the plugin's module was imported from registered source."""
    return plugin.function.__module__ in _importer.modules


def unregister_module_sources() -> None:
    """Unregister and unload all registered modules, and remove their snapshot."""
    for name in _importer.modules:
        sys.modules.pop(name, None)
    _importer.modules.clear()
    if _importer.snapshot_directory is not None:
        sys.path[:] = [entry for entry in sys.path if entry != str(_importer.snapshot_directory)]
        shutil.rmtree(_importer.snapshot_directory, ignore_errors=True)
        _importer.snapshot_directory = None


def load_plugin_file(path: str | os.PathLike[str]) -> list[Plugin]:
    """Execute the current content of the file at `path`, and return the plugins that it registers."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise InputError(f"There is no plugin file {path}. Give the path of a Python file.")
    # Independent of the path where possible: the name of a class defined here enters cache keys.
    name = FILE_MODULE_PREFIX + re.sub(r"\W", "_", file.stem)
    if name in _importer.modules and _importer.modules[name].path != file:
        name += "_" + hashlib.sha256(bytes(file)).hexdigest()[:8]
    importlib.invalidate_caches()
    registry.load_entry_points()  # first, or their plugins would be attributed to this file
    imports = ImportGraph()
    imports.add_module(name, Module.read(file), file.parent)
    register_module_sources(imports.get_user_modules())
    sys.modules.pop(name, None)
    previous_plugins = set(registry.get_registered_plugins())
    try:
        importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(_describe_load_error(error, file, imports)) from error
    finally:
        added = [plugin for plugin in registry.get_registered_plugins() if plugin not in previous_plugins]
        plugin_files.update((plugin, file) for plugin in added if not registry.is_built_in(plugin))
    return added


def _describe_load_error(error: BaseException, file: Path, imports: ImportGraph) -> str:
    user_paths = {str(file), *(str(module.path) for module in imports.get_user_modules().values())}
    locations: list[tuple[Any, Any]] = [
        (frame.filename, frame.lineno)
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename in user_paths
    ]
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}."
    if isinstance(error, SyntaxError) and error.filename:
        locations, cause = [(error.filename, error.lineno)], f"SyntaxError: {error.msg}."
    location = f"{Path(locations[-1][0]).name}, line {locations[-1][1]}: " if locations else ""
    return f"The plugin file {file.name} cannot be loaded. {location}{cause}"
