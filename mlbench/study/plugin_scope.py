"""Limit the lifetime of plugin files to one call."""

import contextlib
import threading
from collections.abc import Iterator

from mlbench.core.plugins import registry
from mlbench.core.plugins.loader import has_registered_source, unregister_module_sources

_scope_lock = threading.RLock()  # the registry, `sys.modules` and Hydra are shared by all threads


@contextlib.contextmanager
def isolate_plugins() -> Iterator[None]:
    """Unload, on exit, the plugin files that were loaded inside the context."""
    with _scope_lock:
        try:
            with registry.isolate_registrations(has_registered_source):
                yield
        finally:
            unregister_module_sources()
