"""Hash a plugin that has no source file: one from a notebook, a script or a closure."""

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from joblib.hashing import NumpyHasher

from mlbench.core.plugins.contract import Plugin
from mlbench.core.plugins.import_graph import get_public_name_modules
from mlbench.errors import InputError
from mlbench.study.planning.pickling import is_importable, iterate_code_objects, pickle_for_worker

# Attributes that are derived from a definition's body or from its position in its file.
_DERIVED_ATTRIBUTES = {
    "__dict__",
    "__weakref__",
    "__module__",
    "__firstlineno__",
    "__annotate_func__",
    "__annotations_cache__",
    "__slotnames__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__repr__",
    "_abc_impl",
    "__signature__",
    "shared_stage",
}


def compute_fingerprint(plugin: Plugin) -> tuple[str, set[str]]:
    """Return a hash of the bytecode of `plugin` and the values that it references, and their modules."""
    hasher = _Hasher()
    try:
        pickle_for_worker(plugin)  # also resolves its lazy imports
        return hasher.hash(plugin.function), hasher.find_referenced_modules()
    except Exception as error:
        raise InputError(
            f"{plugin} refers to an object that cannot be sent to a worker ({error}). "
            "Create that object inside the function, or move the plugin to a file and pass --plugin."
        ) from None


# joblib does not export NumpyHasher. This subclass, with `save` and `memoize`, is its only use.
class _Hasher(NumpyHasher):
    def __init__(self) -> None:
        super().__init__(hash_name="sha1")
        self.modules: set[str] = set()
        self._names: set[str] = set()
        self._seen: dict[Any, int] = {}

    def find_referenced_modules(self) -> set[str]:
        """Return the visited modules, and the submodules accessed as attributes, as in `lab.tools.scale`."""
        modules, frontier = set(self.modules), self.modules
        while (
            frontier := {f"{module}.{name}" for module in frontier for name in self._names}
            & sys.modules.keys()
        ):
            modules |= frontier
        if "mlbench" in modules:
            modules |= {module for name, module in get_public_name_modules().items() if name in self._names}
        return modules

    def memoize(self, value: Any) -> None:
        # Whether two equal tuples are one object differs between sessions, and must not affect the hash.
        if not isinstance(value, tuple | frozenset):
            super().memoize(value)

    def save(self, value: Any) -> None:
        super().save(self._normalize_value(value))

    def _normalize_value(self, value: Any) -> Any:
        """Return a substitute for `value` whose pickle is the same in every session."""
        if isinstance(value, types.ModuleType):
            if value.__name__ not in sys.modules:  # loaded from a path, so it is pickled by value
                return sorted(item for item in vars(value).items() if not item[0].startswith("__"))
            self.modules.add(value.__name__)
            return ("module", value.__name__)
        if isinstance(value, types.CodeType):
            self._names.update(value.co_names)
            names = (value.co_names, value.co_varnames, value.co_freevars)
            return (value.co_code, value.co_consts, value.co_exceptiontable, *names)
        if isinstance(value, frozenset):
            return ("frozenset", *sorted(map(repr, value)))
        if isinstance(value, property):
            return (value.fget, value.fset)
        if isinstance(value, functools.cached_property):
            return (value.func,)
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if isinstance(value, types.FunctionType | type):
            return self._normalize_definition(value)
        if callable(value):
            # numba's dispatchers and functools' caches are hashed as the functions that they wrap.
            wrapped = getattr(value, "py_func", None) or getattr(value, "__wrapped__", None)
            if isinstance(wrapped, types.FunctionType):
                return (wrapped,)
        return value

    def _normalize_definition(self, value: Any) -> Any:
        if is_importable(value) or value.__module__ == "builtins":
            self.modules.add(value.__module__)
            return value if isinstance(value, type) else (value.__module__, value.__qualname__)
        if value in self._seen:
            return ("seen", self._seen[value])
        self._seen[value] = len(self._seen)
        if isinstance(value, type):
            body = sorted(
                (name, item) for name, item in vars(value).items() if name not in _DERIVED_ATTRIBUTES
            )
            return (value.__name__, value.__bases__, *body)
        instructions = [
            instruction
            for code in iterate_code_objects(value.__code__)
            for instruction in dis.get_instructions(code)
        ]
        self.modules.update(_iterate_imported_names(instructions))
        names = sorted(
            {
                instruction.argval
                for instruction in instructions
                if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            }
        )
        references = [(name, value.__globals__[name]) for name in names if name in value.__globals__]
        references += sorted(item for item in vars(value).items() if item[0] not in _DERIVED_ATTRIBUTES)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return (value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *references)


def _iterate_imported_names(instructions: list[dis.Instruction]) -> Iterator[str]:
    module = ""
    for instruction in instructions:
        if instruction.opname == "IMPORT_NAME" and (module := instruction.argval):
            yield module
        elif instruction.opname == "IMPORT_FROM" and module:
            yield f"{module}.{instruction.argval}"
