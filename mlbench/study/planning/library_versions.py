"""The versions of installed libraries, as they enter cache keys."""

import functools
import importlib.metadata

from mlbench.study.planning.hashing import hash_json

_DISTRIBUTIONS = {"sklearn": "scikit-learn", "umap": "umap-learn"}


@functools.cache
def get_library_version(name: str) -> str:
    """Return the version of the library that is imported as `name`, or "absent" if there is none."""
    try:
        return _read_version(get_distribution_name(name))
    except importlib.metadata.PackageNotFoundError:
        distributions = _get_distributions_by_package().get(name, ())
        return ", ".join(sorted({*map(_read_version, distributions)})) or "absent"


def _read_version(distribution: str) -> str:
    """Return the version, plus a code hash for a directory or Git install, whose number may not change."""
    metadata = importlib.metadata.distribution(distribution)
    if metadata.read_text("direct_url.json") is None or "conda" in (metadata.read_text("INSTALLER") or ""):
        return metadata.version
    lines = (metadata.read_text("RECORD") or "").splitlines()
    code_lines = sorted(line for line in lines if line.partition(",")[0].endswith((".py", ".so")))
    is_editable = any(line.startswith("__editable__") for line in lines)  # its files are hashed as helpers
    return metadata.version if is_editable else f"{metadata.version}+{hash_json(code_lines)[:8]}"


_get_distributions_by_package = functools.cache(importlib.metadata.packages_distributions)


def get_distribution_name(import_name: str) -> str:
    return _DISTRIBUTIONS.get(import_name, import_name)


def clear_version_cache() -> None:
    get_library_version.cache_clear()
    _get_distributions_by_package.cache_clear()
