"""Decompression of a text file, by its extension."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

from mlbench.errors import InputError

StreamOpener = Callable[[], BinaryIO]  # each call returns a new seekable stream of the same content

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_CHUNK_BYTES = 2**17
_RATIO_SAMPLE_BYTES = 2**20


def get_format_suffix(path: Path) -> str:
    """Return the lower-case extension of `path` without that of its compression: .csv for a.csv.gz."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSION_SUFFIXES else suffix


def create_stream_opener(path: Path) -> StreamOpener:
    """Return an opener of the decompressed content of `path`. An uncompressed file stays on disk."""
    if path.suffix.lower() in COMPRESSION_SUFFIXES or not path.is_file():  # a pipe can be read only once
        return partial(io.BytesIO, read_content(path))
    return lambda: path.open("rb")


def read_content(path: Path) -> bytes:
    """Return the decompressed content of `path`."""
    with _open_content(path) as (_, stream):
        return stream.read()


def sample_content(path: Path) -> tuple[bytes, int]:
    """Return the start of the content of `path`, and its size at the first megabyte's compression ratio."""
    with _open_content(path) as (file, stream):
        sample = stream.read(_CHUNK_BYTES)
        if path.suffix.lower() == ".zip":
            return sample, count_zip_bytes(path)
        byte_count = len(sample)
        while file.tell() < _RATIO_SAMPLE_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
            byte_count += len(chunk)
        return sample, byte_count * path.stat().st_size // max(file.tell(), 1)


def count_zip_bytes(path: Path) -> int:
    """Return the total size of the members of a zip archive after extraction."""
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


@contextmanager
def _open_content(path: Path) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Open `path`, and yield the file with a stream of its decompressed content."""
    try:
        with path.open("rb") as file, _open_decompressor(file, path.suffix.lower()) as stream:
            yield file, stream
    except (lzma.LZMAError, zstd.ZstdError) as error:
        raise EOFError(error) from None


def _open_decompressor(file: BinaryIO, suffix: str) -> Any:
    match suffix:
        case ".gz":
            return gzip.open(file)
        case ".bz2":
            return bz2.open(file)
        case ".xz":
            return lzma.open(file)
        case ".zst":
            return zstd.open(file)
        case ".zip":
            return _open_only_member(zipfile.ZipFile(file))
    return file


def _open_only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
    if len(names) != 1:
        raise InputError(f"it contains {len(names)} files. Extract the data file, and name that.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # encrypted, or an unsupported compression method
        raise InputError(f"{error}. Extract the data file, and name that.") from None
