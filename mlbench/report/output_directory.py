"""Writing a report's files to a directory without overwriting the user's files."""

import hashlib
import json
import re
import unicodedata
from pathlib import Path

from mlbench.errors import InputError
from mlbench.report.formatting import format_names
from mlbench.runtime.atomic_write import write_output

FILE_HASHES_NAME = ".mlbench-report.json"  # hashes of the generated files, by name
_MAX_SLUG_LENGTH = 60


class ReportFiles:
    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._stems: set[str] = set()

    def reserve_stem(self, directory: str, *parts: str) -> str:
        """Return an unused path without extension that is valid in file systems, URLs and LaTeX."""
        base_stem = stem = f"{directory}/{'-'.join(_make_slug(part) for part in parts if part)}"
        count = 1
        while stem in self._stems:
            count += 1
            stem = f"{base_stem}-{count}"
        self._stems.add(stem)
        return stem

    def add(self, name: str, content: str | bytes) -> None:
        self.contents[name] = content.encode(errors="replace") if isinstance(content, str) else content

    def write(self, directory: Path) -> None:
        """Replace the previous report in `directory`. Only files with a recorded hash are overwritten."""
        new_hashes = {name: _compute_hash(content) for name, content in self.contents.items()}
        recorded_hashes = _read_file_hashes(directory)
        current_hashes = {
            name: _compute_hash((directory / name).read_bytes())
            for name in recorded_hashes | new_hashes
            if (directory / name).is_file()
        }
        owned_hashes = {
            name: digest
            for name, digest in current_hashes.items()
            if digest in (*recorded_hashes.get(name, ()), new_hashes.get(name))
        }
        _validate_no_conflicts(
            directory,
            [name for name in new_hashes if name not in owned_hashes and (directory / name).exists()],
        )

        # Record both versions during the replacement, so that an interruption leaves no file unowned.
        pending_hashes = {
            name: [hashes[name] for hashes in (owned_hashes, new_hashes) if name in hashes]
            for name in owned_hashes | new_hashes
        }
        _write_file(directory / FILE_HASHES_NAME, json.dumps(pending_hashes).encode())
        for name, content in self.contents.items():
            if owned_hashes.get(name) != new_hashes[name]:
                _write_file(directory / name, content)
        for name in owned_hashes.keys() - new_hashes.keys():
            (directory / name).unlink()
        _write_file(
            directory / FILE_HASHES_NAME,
            json.dumps({name: [digest] for name, digest in new_hashes.items()}, indent=0).encode(),
        )


def _validate_no_conflicts(directory: Path, names: list[str]) -> None:
    if names:
        raise InputError(
            f"The report would overwrite {format_names(names)} in {directory}, which it did not write "
            "or which changed since. Move the files, or choose another directory with --output."
        )


def _read_file_hashes(directory: Path) -> dict[str, list[str]]:
    try:
        hashes = json.loads((directory / FILE_HASHES_NAME).read_bytes())
        root = directory.resolve()
        return {name: list(hashes[name]) for name in hashes if (root / name).resolve().is_relative_to(root)}
    except FileNotFoundError, ValueError, TypeError:
        return {}


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_output(path, [content])


def _compute_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _make_slug(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    words = re.findall(r"[a-z0-9_]+", re.sub(r"(?<=\d)\.(?=\d)", "p", letters))
    return "-".join(words)[:_MAX_SLUG_LENGTH].rstrip("-") or _compute_hash(text.encode(errors="replace"))[:6]
