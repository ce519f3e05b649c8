"""The code hash of a plugin, and the modules that a worker needs to run it."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import Plugin
from mlbench.core.plugins.import_graph import FILE_MODULE_PREFIX, ImportGraph, Module
from mlbench.core.plugins.kinds import KINDS
from mlbench.core.plugins.loader import plugin_files
from mlbench.errors import InputError
from mlbench.study.planning.hashing import hash_json, hash_module
from mlbench.study.planning.library_versions import (
    clear_version_cache,
    get_distribution_name,
    get_library_version,
)
from mlbench.study.planning.pickling import is_importable
lazy from mlbench.study.planning.fingerprint import compute_fingerprint

_EXECUTION_MODULE = "mlbench.pipeline.execute"
# Libraries whose versions cannot affect a result.
_UNHASHED_LIBRARIES = {"psutil", "threadpoolctl", "yaml"}


@dataclass(frozen=True)
class PluginCode:
    digest: str
    user_modules: Mapping[str, Module]  # sent to workers
    installed: Mapping[str, str]  # the hash of each other module, which workers must have
    libraries: Mapping[str, str]  # versions, by import name
    plugin_file: Path | None = None


class CodeIndex:
    """The code of each plugin in one run, read once."""

    def __init__(self) -> None:
        self._codes: dict[Plugin | None, PluginCode] = {}
        self._framework_imports = ImportGraph()
        self._framework_imports.add_import(_EXECUTION_MODULE)
        clear_version_cache()  # a notebook may have upgraded a library, and new workers will use it
        self._helper_paths: dict[str, Path] = {}

    def get_code(self, plugin: Plugin | None) -> PluginCode:
        """Return the code of `plugin`, or of the framework's stages if it is None."""
        if plugin not in self._codes:
            self._codes[plugin] = self._build_code(plugin)
        return self._codes[plugin]

    def get_library_versions(self) -> dict[str, str]:
        """Return the versions of the libraries that the indexed plugins use, by distribution name."""
        versions = {
            name: version for code in self._codes.values() for name, version in code.libraries.items()
        }
        return {get_distribution_name(name): version for name, version in versions.items()}

    def _build_code(self, plugin: Plugin | None) -> PluginCode:
        imports = ImportGraph(dict(self._framework_imports.modules), set(self._framework_imports.libraries))
        bytecode_hash = ""
        if plugin is not None:
            module_name = plugin.function.__module__ or ""
            referenced_modules: set[str] = set()
            if module_name.startswith(FILE_MODULE_PREFIX) or is_importable(plugin.function):
                if registry.is_outdated(plugin):  # workers would run the new code with the old defaults
                    raise InputError(
                        f"The file of {plugin} has changed since it was imported. Call "
                        f"importlib.reload({module_name}), or pass the file in `plugins`, "
                        "which reads it each time."
                    )
                _add_plugin_module(imports, module_name)
            if not is_importable(plugin.function):
                bytecode_hash, referenced_modules = compute_fingerprint(plugin)
            for name in sorted(referenced_modules):
                if name.startswith(FILE_MODULE_PREFIX):
                    _add_plugin_module(imports, name)
                else:
                    imports.add_import(name)
            imports.libraries.update(name.partition(".")[0] for name in plugin.requires)
        if "mlbench.api.stages" in imports.modules:  # it may call any built-in plugin by name
            for name in _list_builtin_modules():
                imports.add_import(name)
        user_modules = imports.get_user_modules()
        self._validate_unique_names(user_modules)
        hashes = {name: hash_module(module) for name, module in imports.modules.items()}
        libraries = {
            name: get_library_version(name) for name in sorted(imports.libraries - _UNHASHED_LIBRARIES)
        }
        # A plugin file's module is named after the file, and renaming a file changes no result.
        module_hashes = sorted(
            ("" if name.startswith(FILE_MODULE_PREFIX) else name, module_hash)
            for name, module_hash in hashes.items()
        )
        # The decorator may be in another file than the function.
        decorator_options = plugin and [plugin.spectral, plugin.control, repr(plugin.scores)]
        return PluginCode(
            hash_json([module_hashes, libraries, bytecode_hash, decorator_options]),
            user_modules,
            {name: module_hash for name, module_hash in hashes.items() if name not in user_modules},
            libraries,
            plugin_files.get(plugin) if plugin else None,
        )

    def _validate_unique_names(self, modules: Mapping[str, Module]) -> None:
        for name, module in modules.items():
            if self._helper_paths.setdefault(name, module.path) != module.path:
                raise InputError(
                    f"Two plugins import different helpers named {name}: {self._helper_paths[name]} and "
                    f"{module.path}. Rename one of them."
                )


def _add_plugin_module(imports: ImportGraph, name: str) -> None:
    """Add the plugin module `name` to `imports` even if installed, as an edit may not change its version."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None:
        return
    path = Path(file)
    imports.add_module(name, Module.read(path), path.parent if name.startswith(FILE_MODULE_PREFIX) else None)
    # Importing a module runs the packages above it.
    directory = path.parent.parent if path.stem == "__init__" else path.parent
    while name := name.rpartition(".")[0]:
        init_file = directory / "__init__.py"
        imports.add_module(name, Module.read(init_file if init_file.exists() else directory))
        directory = directory.parent


def _list_builtin_modules() -> Iterable[str]:
    plugins = (plugin for kind in KINDS for plugin in registry.load_plugins(kind))
    return [plugin.function.__module__ for plugin in plugins if registry.is_built_in(plugin)]
