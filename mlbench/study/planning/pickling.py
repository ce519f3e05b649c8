"""Pickle the functions that a worker cannot import: those of a notebook, a script or a closure."""

import functools
import io
import operator
import pkgutil
import sys
import types
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Iterator
from typing import Any, TypeAliasType

import cloudpickle

from mlbench.core.plugins import registry
from mlbench.core.plugins.contract import Plugin
from mlbench.core.plugins.signatures import resolve_lazy_import

_LRU_CACHE_TYPE = type(functools.cache(len))  # functools has no public name for it


def is_importable(definition: Any) -> bool:
    """Return whether a worker can import the function or class `definition` by name."""
    name = getattr(definition, "__module__", None) or "__main__"
    target: Any = None if name == "__main__" else sys.modules.get(name)
    if getattr(target, "__file__", None) is None:
        return name.partition(".")[0] in sys.stdlib_module_names and target is not None
    for part in getattr(definition, "__qualname__", "<none>").split("."):
        target = getattr(target, part, None)
    return target is definition


def pickle_for_worker(value: Any) -> bytes:
    """Pickle `value`, including the code of every definition that a worker cannot import."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Plugin) and registry.is_built_in(value):  # by name, as its signature is large
            if value.kind == "shared" and is_importable(value.function):
                return getattr, (value.function, "shared_stage")
            if value in registry.get_registered_plugins():
                return registry.find_plugin, (value.kind, value.name)
        if isinstance(value, TypeAliasType):
            return operator.getitem, ((value.__value__,), 0)
        if isinstance(value, ForwardRef):  # a dataclass field's, which references the class's namespace
            return str, (value.__forward_arg__,)
        if isinstance(value, types.FunctionType) and not is_importable(value):
            _resolve_lazy_imports(value)
        # cloudpickle sends a notebook's `functools.cache` function by name, which a worker cannot import.
        if isinstance(value, _LRU_CACHE_TYPE) and not is_importable(value):
            return _wrap_in_lru_cache, (value.__wrapped__, value.cache_parameters())
        try:
            return super().reducer_override(value)
        except NameError:  # cloudpickle evaluates types, and one may be imported for a type checker alone
            annotate, value.__annotations__ = value.__annotate__, get_annotations(value, format=Format.STRING)
            try:
                return super().reducer_override(value)
            finally:
                value.__annotate__ = annotate


def _wrap_in_lru_cache(function: Any, options: Any) -> Any:
    return functools.lru_cache(**options)(function)


def _resolve_lazy_imports(function: types.FunctionType) -> None:
    """Resolve the lazy imports that `function` uses. Their proxies can be neither pickled nor hashed."""
    names = {name for code in iterate_code_objects(function.__code__) for name in code.co_names}
    namespace = function.__globals__
    for name in names & namespace.keys():
        value = namespace[name] = resolve_lazy_import(namespace[name])
        if isinstance(value, types.ModuleType):
            # `lazy import a.b` leaves b unloaded even after a is.
            for pending in tuple(sys.lazy_modules):
                submodule = pending.removeprefix(f"{value.__name__}.")
                if submodule != pending and names.issuperset(submodule.split(".")):
                    pkgutil.resolve_name(pending)


def iterate_code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield `code` and the code objects of the functions and classes defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from iterate_code_objects(constant)
