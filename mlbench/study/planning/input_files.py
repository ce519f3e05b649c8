"""The files and directories that a stage's parameters name: found, hashed, sent to workers and verified."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlbench.errors import InputError
from mlbench.pipeline.stages import Stage
from mlbench.study.messages import InputFile
from mlbench.study.planning.hashing import hash_file


@dataclass
class InputFileIndex:
    """The input files of one run, each hashed once."""

    _files: dict[str, InputFile] = field(default_factory=dict)

    def find_files(self, stage: Stage) -> dict[str, InputFile]:
        """Return the stage's declared paths, and its string values that name a file.

        A key is a parameter's name, followed by a subscript for each container: `masks[0]["left"]`.
        """
        files = {}

        def add_file(key: str, value: str | Path) -> None:
            is_declared = isinstance(value, Path)
            path = os.path.expanduser(value)  # noqa: PTH111  (unlike Path's, it accepts any string)
            if os.path.isfile(path) or (is_declared and os.path.isdir(path)):  # noqa: PTH112, PTH113
                if path not in self._files:
                    self._files[path] = InputFile(Path(path).absolute(), compute_path_hash(Path(path)))
                files[key] = replace(self._files[path], is_declared=is_declared)
            elif is_declared:
                raise InputError(
                    f"{stage.kind}.{key}={value}: there is no such file or directory. "
                    "Give a path that is absolute or relative to the working directory."
                )

        if stage.bound_plugin is not None:
            for name, value in stage.bound_plugin.parameters.items():
                parameter = stage.bound_plugin.plugin.parameters[name]
                if parameter.may_be_path:
                    _map_strings(parameter.resolve_paths(value), name, add_file)
        return files


def build_key_parameters(stage: Stage, files: Mapping[str, InputFile]) -> dict[str, Any]:
    """Return the stage's parameters as they enter its cache key."""

    def describe_file(key: str, value: Any) -> Any:
        if key not in files:
            return value
        # A declared path counts by its contents and format, not by its location.
        return [files[key].digest, files[key].path.suffix.lower() if files[key].is_declared else value]

    if stage.bound_plugin is None:
        return {}
    parameters = stage.bound_plugin.plugin.parameters
    return {
        name: _map_strings(parameters[name].tag_numeric_types(value), name, describe_file)
        for name, value in stage.bound_plugin.parameters.items()
    }


def replace_paths(values: Mapping[str, Any], paths: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `values` with new `paths`, which are keyed as in `InputFileIndex.find_files`."""
    return {
        name: _map_strings(value, name, lambda key, string: str(paths.get(key, string)))
        for name, value in values.items()
    }


def compute_path_hash(path: Path) -> str:
    """Return the hash of a file's contents, or of the names and contents of a directory's entries."""
    if not path.is_dir():
        return hash_file(path)
    entries = [(name, None if entry.is_dir() else hash_file(entry)) for name, entry in _list_entries(path)]
    return hashlib.sha256(json.dumps(["directory", entries]).encode()).hexdigest()


def attach_content(file: InputFile) -> InputFile:
    """Return `file` with its bytes, for a worker that shares no disk."""
    if not file.path.is_dir():
        return replace(file, content=file.path.read_bytes())
    entries = _list_entries(file.path)
    return replace(
        file, content={name: None if path.is_dir() else path.read_bytes() for name, path in entries}
    )


def write_content(file: InputFile, directory: Path) -> Path:
    """Write the attached content into the empty `directory`, and return the path of the copy."""
    assert file.content is not None
    path = directory / Path(os.path.normpath(file.path)).name
    if isinstance(file.content, bytes):
        path.write_bytes(file.content)
        return path
    path.mkdir(exist_ok=True)
    for name, content in file.content.items():
        if content is None:
            (path / name).mkdir()
        else:
            (path / name).write_bytes(content)
    return path


def _list_entries(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    """Yield each subdirectory and regular file with its relative name, sorted, following symbolic links."""
    resolved = directory.resolve()
    if resolved in ancestors:
        raise InputError(f"{directory} is a symbolic link to a directory that contains it. Remove the link.")
    for path in sorted(directory.iterdir()):
        if path.is_file():
            yield path.name, path
        elif path.is_dir() and path.name != "__pycache__":  # importing a module writes there
            yield path.name, path
            for name, entry in _list_entries(path, (*ancestors, resolved)):
                yield f"{path.name}/{name}", entry


def _map_strings(value: Any, key: str, function: Callable[[str, Any], Any]) -> Any:
    """Return a copy of `value` with `function(key, item)` in place of each string or path in it."""
    if isinstance(value, list):
        return [_map_strings(item, f"{key}[{index}]", function) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            name: _map_strings(item, f"{key}[{json.dumps(name)}]", function) for name, item in value.items()
        }
    return function(key, value) if isinstance(value, str | Path) else value
