"""Cache directories for numba and matplotlib when neither the installation nor the home is writable."""

import atexit
import os
import sys
from pathlib import Path
lazy import shutil
lazy import tempfile

_temporary_directory: Path | None = None


def get_temporary_directory() -> Path:
    """Return this process's private directory (mode 0700, random name), which is removed at exit."""
    global _temporary_directory
    if _temporary_directory is None:
        _temporary_directory = Path(tempfile.mkdtemp(prefix="mlbench-"))
        atexit.register(_remove_directory, _temporary_directory, os.getpid())
    return _temporary_directory


def set_temporary_directory(directory: Path) -> None:
    """Use a directory that another process removes: a killed worker runs no exit handler."""
    global _temporary_directory
    _temporary_directory = directory


def configure_cache_directories() -> None:
    """Point each library that has no writable cache directory at a private temporary one.

    The environment variables pass the choice on to workers, so a run compiles each function once.
    """
    cache_root = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    numba_root = "~/Library/Caches" if sys.platform == "darwin" else cache_root
    numba_directories = [
        os.environ.get("NUMBA_CACHE_DIR", ""),
        str(Path(__file__).parents[1] / "geometry" / "__pycache__"),
        f"{numba_root}/numba",
    ]
    if not any(map(_is_writable, numba_directories)):
        os.environ["NUMBA_CACHE_DIR"] = str(get_temporary_directory() / "numba")
        if "numba" in sys.modules:
            sys.modules["numba"].config.reload_config()
    # matplotlib has the same fallback, but prints warnings and rebuilds its font list in every process.
    config_root = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    matplotlib_directories = [f"{config_root}/matplotlib", f"{cache_root}/matplotlib", "~/.matplotlib"]
    if not os.environ.get("MPLCONFIGDIR") and not any(map(_is_writable, matplotlib_directories)):
        os.environ["MPLCONFIGDIR"] = str(get_temporary_directory() / "matplotlib")


def _is_writable(directory: str) -> bool:
    """Return whether this user can write in `directory`, or can create it."""
    expanded = os.path.expanduser(directory)  # noqa: PTH111  (Path's raises for a user without a home)
    if not expanded or expanded.startswith("~"):
        return False
    path = Path(expanded).absolute()
    ancestor = next(candidate for candidate in (path, *path.parents) if candidate.exists())
    return ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child inherits exit handlers
        shutil.rmtree(directory, ignore_errors=True)
