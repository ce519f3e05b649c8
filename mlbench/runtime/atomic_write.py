"""Atomic file writes."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_STANDARD_STREAMS = (Path("/dev/stdout"), Path("/dev/stderr"))


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` atomically unless the block raises."""
    temporary_path = path.with_name(f".{os.getpid()}.{uuid.uuid4().hex}.tmp")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_output(path: Path, chunks: Iterable[bytes]) -> None:
    """Write `chunks` to a path that the user named. If that fails, an existing file is unchanged.

    A symbolic link is followed, and an existing file keeps its permissions. A pipe, a device or an
    open descriptor such as /dev/stdout is written in place. Any `OSError` names `path`.
    """
    try:
        if _is_stream(path):
            with path.open("ab") as stream:
                stream.writelines(chunks)
            return
        target = path.resolve()
        # Replacing a file needs only the directory's permission, so the file's own is checked here.
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with write_atomically(target) as temporary_path, temporary_path.open("wb") as stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())  # a network file system may report a full disk only here
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OSError(
            f"{path} cannot be written: {error.strerror or error}. "
            "Check the free space and the permissions of the file and its directory, or choose another path."
        ) from error


def _is_stream(path: Path) -> bool:
    """Return whether `path` is no regular file, or is one that the shell has opened for this process."""
    if not path.exists():
        return False
    if not path.is_file() or path.parent.resolve() == Path("/dev/fd").resolve():
        return True
    return any(stream.exists() and path.samefile(stream) for stream in _STANDARD_STREAMS)
