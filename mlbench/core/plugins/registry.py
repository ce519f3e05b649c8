"""Plugins by kind and name: built in, installed through entry points, or defined by the user."""

import functools
import importlib
import importlib.metadata
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

from mlbench.core.plugins.contract import Plugin
from mlbench.core.plugins.kinds import KINDS, NONE
from mlbench.core.plugins.numba_cache import install_cache_locator
from mlbench.errors import InputError, format_suggestion

BUILT_IN_PACKAGE = "mlbench_plugins"
ENTRY_POINT_GROUP = "mlbench.plugins"

_plugins: dict[tuple[str, str], Plugin] = {}
# The source of each plugin's module when it was registered.
_module_sources: WeakKeyDictionary[Plugin, bytes | None] = WeakKeyDictionary()


def register_plugin(plugin: Plugin) -> None:
    """Add `plugin`, replacing an earlier user plugin of the same name, as a notebook requires."""
    plugin.validate_signature()
    if not is_built_in(plugin) and plugin.name in (NONE, *_list_built_in_names(plugin.kind)):
        raise InputError(f"mlbench already has {plugin}. Give yours another name, such as my_{plugin.name}.")
    _plugins[plugin.kind, plugin.name] = plugin
    _module_sources[plugin] = _read_module_source(plugin)


def to_snake_case(class_name: str) -> str:
    """Convert a class name to a plugin name: SwissRoll to swiss_roll, KernelPCA to kernel_pca."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", class_name).lower()


def is_outdated(plugin: Plugin) -> bool:
    """Return whether the file of the plugin's module has changed since it was imported."""
    return plugin in _module_sources and _module_sources[plugin] != _read_module_source(plugin)


def _read_module_source(plugin: Plugin) -> bytes | None:
    try:
        return Path(getattr(sys.modules.get(plugin.function.__module__), "__file__", None) or "").read_bytes()
    except OSError:
        return None


def is_built_in(plugin: Plugin) -> bool:
    return (plugin.function.__module__ or "").startswith(f"{BUILT_IN_PACKAGE}.")


def find_plugin(kind: str, name: str) -> Plugin:
    """Return the plugin of this `kind` and `name`, importing it if necessary."""
    # A built-in plugin's module has its name, so only the plugins in use are ever imported.
    if (kind, name) not in _plugins:
        if name in _list_built_in_names(kind):
            importlib.import_module(f"{BUILT_IN_PACKAGE}.{KINDS[kind].subpackage}.{name}")
        else:
            load_entry_points()
    if (kind, name) not in _plugins:
        metric_names = (
            [metric.name for metric in load_plugins(kind) if name in metric.scores]
            if kind == "metric"
            else []
        )
        hint = (
            f"It is a score of the metric {metric_names[0]}."
            if metric_names
            else format_suggestion(name, list_plugin_names(kind))
        )
        raise InputError(f"There is no {kind} named {name}. {hint}")
    return _plugins[kind, name]


def list_plugin_names(kind: str) -> list[str]:
    """Return the names of all plugins of `kind`, with `none` first if the kind is optional."""
    load_entry_points()
    plugin_names = {
        *_list_built_in_names(kind),
        *(name for plugin_kind, name in _plugins if plugin_kind == kind),
    }
    return [NONE, *sorted(plugin_names)] if KINDS[kind].optional else sorted(plugin_names)


def load_plugins(kind: str) -> list[Plugin]:
    """Import and return all plugins of `kind`."""
    return [find_plugin(kind, name) for name in list_plugin_names(kind) if name != NONE]


def get_registered_plugins() -> list[Plugin]:
    """Return the plugins that have been loaded so far."""
    return list(_plugins.values())


@contextmanager
def isolate_registrations(should_remove: Callable[[Plugin], bool] = lambda _: True) -> Iterator[None]:
    """Unregister, on exit, the user plugins registered within the context that satisfy `should_remove`."""
    load_entry_points()
    previous_plugins = dict(_plugins)
    try:
        yield
    finally:
        for key, plugin in list(_plugins.items()):
            if should_remove(plugin) and not is_built_in(plugin):
                del _plugins[key]
        _plugins.update(previous_plugins)


@functools.cache
def _list_built_in_names(kind: str) -> frozenset[str]:
    search_paths = importlib.import_module(f"{BUILT_IN_PACKAGE}.{KINDS[kind].subpackage}").__path__
    return frozenset(
        module.name for module in pkgutil.iter_modules(search_paths) if not module.name.startswith("_")
    )


@functools.cache
def load_entry_points() -> None:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        install_cache_locator(ENTRY_POINT_GROUP)
        try:
            entry.load()
        except Exception as error:
            raise InputError(
                f"The installed plugin {entry.value} cannot be loaded: {type(error).__name__}: {error}. "
                "Repair or uninstall its package."
            ) from error
