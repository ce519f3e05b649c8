"""The transitive imports of a Python file, found by static analysis."""

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import itertools
import re
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

PROJECT_PACKAGES = ("mlbench", "mlbench_plugins")
FILE_MODULE_PREFIX = "mlbench_file_"  # the prefix of a plugin file's module name
_DEFINITION_START = re.compile(rb"\n(?=def |class |@)")
_TYPE_CHECKING = ("TYPE_CHECKING", "typing.TYPE_CHECKING")


@dataclass(frozen=True)
class Module:
    """A module's file, as it was when read. A directory without `__init__.py` has no content."""

    path: Path
    content: bytes
    is_package: bool = False

    @classmethod
    def read(cls, path: Path) -> Module:
        if path.is_dir():
            return cls(path / "__init__.py", b"", is_package=True)
        return cls(path, path.read_bytes(), path.stem == "__init__")

    @property
    def is_source(self) -> bool:
        return self.path.suffix not in (".so", ".pyd", ".pyc")


@dataclass
class ImportGraph:
    """Modules by name, and the top-level names of the installed libraries that they import."""

    modules: dict[str, Module] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)

    def add_module(self, name: str, module: Module, directory: Path | None = None) -> None:
        """Add a module and its transitive imports. `directory` is searched first, as for a script."""
        if name in self.modules:
            return
        self.modules[name] = module
        package = name if module.is_package else name.rpartition(".")[0]
        for imported in _parse_imported_names(module, package):
            self.add_import(imported, directory, name)

    def add_import(self, name: str, directory: Path | None = None, importer: str = "") -> None:
        """Add the modules that importing the dotted `name` would execute, or else its library."""
        top_level_name = name.partition(".")[0]
        if top_level_name in sys.stdlib_module_names or top_level_name == "__main__" or name in self.modules:
            return
        if top_level_name in self.libraries and importer.partition(".")[0] in PROJECT_PACKAGES:
            return
        parent_name = name.rpartition(".")[0]
        if top_level_name in PROJECT_PACKAGES and (parent := self.modules.get(parent_name)):
            # Most names belong to a known module, and need no search from the top.
            if parent.is_package and (path := _find_submodule_path(parent.path, name.rpartition(".")[2])):
                self.add_module(name, Module.read(path), directory)
            return
        importer_path = self.modules[importer].path if importer else None
        root = _find_top_level_path(
            top_level_name, None if top_level_name in PROJECT_PACKAGES else directory, importer_path
        )
        if root is None or (
            is_installed(root) and top_level_name not in (importer.partition(".")[0], *PROJECT_PACKAGES)
        ):
            self.libraries.add(top_level_name)
            return
        for module_name, path in _iterate_module_paths(name, root):
            if module_name not in self.modules:
                self.add_module(module_name, Module.read(path), directory)

    def get_user_modules(self) -> dict[str, Module]:
        """Return the plugin files, and the source files that no installed package provides."""
        return {
            name: module
            for name, module in self.modules.items()
            if name.partition(".")[0] not in PROJECT_PACKAGES
            and module.is_source
            and (name.startswith(FILE_MODULE_PREFIX) or not is_installed(module.path))
        }


@functools.cache
def is_installed(path: Path) -> bool:
    """Return whether an installer wrote `path`, even in a directory that a cluster adds to PYTHONPATH."""
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    return any(
        ancestor.parent == stdlib
        or ancestor.parent.name in ("site-packages", "dist-packages")
        or ancestor.name in _read_installed_names(ancestor.parent)
        for ancestor in (path.resolve(), *path.resolve().parents)
    )


@functools.cache
def _read_installed_names(directory: Path) -> frozenset[str]:
    """Return the top-level names that `pip install --target` wrote to a `directory` on `sys.path`."""
    is_searched = any(Path(entry).resolve() == directory for entry in sys.path)
    records = directory.glob("*.dist-info/RECORD") if is_searched else ()
    lines = (line for record in records for line in record.read_text(errors="replace").splitlines())
    return frozenset(re.split("[/,]", line)[0] for line in lines)


def _find_top_level_path(name: str, directory: Path | None, importer: Path | None) -> Path | None:
    spec = importlib.machinery.PathFinder.find_spec(name, [str(directory)]) if directory else None
    # Neither a file named after the library that it wraps nor a plain directory shadows that library.
    if spec is None or spec.origin in (None, str(importer)):
        try:
            spec = importlib.util.find_spec(name) or spec
        except ImportError, ValueError:
            return None
    if spec is None:
        return None
    locations = [spec.origin if spec.has_location else None, *(spec.submodule_search_locations or ())]
    return next((Path(location) for location in locations if location and Path(location).exists()), None)


def _iterate_module_paths(name: str, root: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and path of each module along `name`, whose last part may be an attribute."""
    module_name, *parts = name.split(".")
    path = root
    yield module_name, path
    for part in parts:
        if not (path.is_dir() or path.stem == "__init__") or not (match := _find_submodule_path(path, part)):
            return
        module_name, path = f"{module_name}.{part}", match
        yield module_name, path


def _find_submodule_path(package_path: Path, name: str) -> Path | None:
    """Return the path of the submodule `name` of the package whose directory or `__init__` file is given."""
    base = (package_path if package_path.is_dir() else package_path.parent) / name
    suffixes = (".py", *importlib.machinery.EXTENSION_SUFFIXES)
    files = itertools.chain([base / "__init__.py"], (base.with_name(name + suffix) for suffix in suffixes))
    return next((file for file in files if file.exists()), base if base.is_dir() else None)


@functools.cache
def get_public_name_modules() -> dict[str, str]:
    """Return the defining module of each public name of the package."""
    statements = ast.parse((Path(__file__).parents[2] / "__init__.py").read_bytes()).body
    imports = (node for node in statements if isinstance(node, ast.ImportFrom))
    return {alias.name: str(node.module) for node in imports for alias in node.names}


@functools.lru_cache(maxsize=1024)
def _parse_imported_names(module: Module, package: str) -> tuple[str, ...]:
    if module.is_package and package == "mlbench":
        return ()  # each of its names counts where it is used
    try:
        tree = _parse_through_imports(module.content if module.is_source else b"")
    except SyntaxError, ValueError:
        return ()  # importing it reports the error, with its line
    names, aliases = [], {"mlbench"}
    for node in _iterate_statements(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
            aliases |= {alias.asname for alias in node.names if alias.name == "mlbench" and alias.asname}
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent_package = package.rsplit(".", node.level - 1)[0] if node.level else None
            origin = ".".join(filter(None, (parent_package, node.module)))
            names += [f"{origin}.{alias.name}" for alias in node.names]
    # The package's own names load lazily, so `mlbench.Surface` counts as an import of its module.
    attribute = rf"\b(?:{'|'.join(aliases)})\.(\w+)".encode()
    used_names = {match.decode() for match in re.findall(attribute, module.content)}
    used_names |= {name.removeprefix("mlbench.") for name in names}
    public_modules = sorted(
        {module_name for name, module_name in get_public_name_modules().items() if name in used_names}
    )
    if package.partition(".")[0] in PROJECT_PACKAGES:
        public_modules = [
            module_name for module_name in public_modules if module_name.startswith("mlbench.core.")
        ]  # the rest is prose
    # A script that starts a study does not compute with the code that runs studies.
    return (*names, *(module_name for module_name in public_modules if module_name != "mlbench.api.studies"))


def _parse_through_imports(source: bytes) -> ast.Module:
    """Parse `source` up to the first definition after the last word `import`: the rest is most of a file."""
    if definition := _DEFINITION_START.search(source, max(source.rfind(b"import"), 0)):
        with contextlib.suppress(SyntaxError):  # the match may be in a string, or follow a decorator
            return ast.parse(source[: definition.end()])
    return ast.parse(source)


def _iterate_statements(node: ast.AST) -> Iterator[ast.AST]:
    is_type_checking_block = isinstance(node, ast.If) and (
        isinstance(node.test, ast.Name | ast.Attribute) and ast.unparse(node.test) in _TYPE_CHECKING
    )
    for block in (
        ("orelse",) if is_type_checking_block else ("body", "orelse", "finalbody", "handlers", "cases")
    ):
        for child in getattr(node, block, ()):
            yield child
            yield from _iterate_statements(child)
