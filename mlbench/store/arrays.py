"""Stage outputs as .npz files: plain arrays, and a JSON header that describes their structure."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy from scipy import sparse

from mlbench.core.dataset import Dataset
from mlbench.core.graph import Affinity, Graph
from mlbench.core.lift import FourierLift
from mlbench.core.outputs import Denoised, Embedding
from mlbench.core.spectral import Spectrum
from mlbench.errors import InputError
from mlbench.pipeline.read_only import make_read_only

# Class and field names are part of the file format.
_CLASSES = {
    cls.__name__: cls for cls in (Dataset, FourierLift, Denoised, Graph, Affinity, Spectrum, Embedding)
}
_CODE_FIELDS = ("manifold", "transform")
_HEADER = "header"


class CorruptFileError(Exception):
    """A file that is missing, is truncated or fails its checksum."""


def write_value(file: IO[bytes], value: Any, notes: Any = None) -> None:
    """Write `value` and the JSON data `notes`. A manifold or a transform is code, and is omitted."""
    arrays: dict[str, Any] = {}
    header = json.dumps({"value": _flatten(value, "", arrays), "notes": notes})
    np.savez(file, allow_pickle=False, **{_HEADER: np.frombuffer(header.encode(), np.uint8)}, **arrays)


def read_value(file: Path | IO[bytes]) -> Any:
    with _open_archive(file) as (header, arrays):
        return make_read_only(_rebuild(header["value"], arrays))


def read_notes(file: Path) -> Any:
    with _open_archive(file) as (header, _):
        return header["notes"]


@contextmanager
def _open_archive(file: Path | IO[bytes]) -> Iterator[tuple[Any, Any]]:
    try:
        with (
            file.open("rb") if isinstance(file, Path) else file as stream,
            np.load(stream, allow_pickle=False) as arrays,
        ):
            yield json.loads(arrays[_HEADER].tobytes()), arrays
    except MemoryError:
        raise
    except Exception as error:  # corruption raises any of a dozen errors from zipfile and NumPy
        raise CorruptFileError(f"{file}: {error}") from error


def _flatten(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    def flatten_items(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _flatten(item, f"{name}.{key}".lstrip("."), arrays) for key, item in items.items()}

    if isinstance(value, np.ndarray):
        while name in ("", _HEADER, "file", "allow_pickle") or name in arrays:
            name += "_"
        arrays[name] = value.astype(str) if value.dtype == object else value
        return {"array": name}
    if sparse.issparse(value):
        parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
        return {"sparse": flatten_items(parts), "shape": [int(size) for size in value.shape]}
    if type(value) in _CLASSES.values():
        names = [field.name for field in dataclasses.fields(value) if field.name not in _CODE_FIELDS]
        return {
            "class": type(value).__name__,
            "fields": flatten_items({key: getattr(value, key) for key in names}),
        }
    if isinstance(value, Mapping):
        return {"dict": flatten_items(value)}
    if isinstance(value, list | tuple):
        return {"tuple": list(flatten_items({str(index): item for index, item in enumerate(value)}).values())}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise InputError(f"A {type(value).__name__} cannot be stored. Return arrays, numbers and strings only.")


def _rebuild(node: Any, arrays: Mapping[str, Any]) -> Any:
    def rebuild_items(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _rebuild(item, arrays) for key, item in items.items()}

    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "sparse" in node:
        parts = rebuild_items(node["sparse"])
        return sparse.csr_array((parts["data"], parts["indices"], parts["indptr"]), shape=node["shape"])
    if "class" in node:
        return _CLASSES[node["class"]](**rebuild_items(node["fields"]))
    return (
        rebuild_items(node["dict"])
        if "dict" in node
        else tuple(_rebuild(item, arrays) for item in node["tuple"])
    )
