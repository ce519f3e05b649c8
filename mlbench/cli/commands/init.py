"""Write a working study file and plugin as a template. Existing files are never overwritten.

mlbench init paper
"""

import argparse
import shlex
from importlib import resources
from pathlib import Path

from mlbench.errors import InputError
from mlbench.runtime.atomic_write import write_output

_TEMPLATE_NAMES = ("study.yaml", "mine.py")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", nargs="?", type=Path, default=Path(), metavar="DIR", help="created if missing (.)"
    )


def main(arguments: argparse.Namespace) -> int:
    directory: Path = arguments.directory
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Specify a directory.")
    if existing := [
        name for name in _TEMPLATE_NAMES if (directory / name).exists() or (directory / name).is_symlink()
    ]:
        raise InputError(f"{directory / existing[0]} already exists. Specify another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        for name in _TEMPLATE_NAMES:
            template = resources.files("mlbench.cli") / "templates" / f"{name}.in"
            write_output(directory / name, [template.read_bytes()])
    except OSError, InputError:
        for name in _TEMPLATE_NAMES:  # a partial result would make the next attempt fail
            (directory / name).unlink(missing_ok=True)
        raise
    print(f"Wrote {directory / 'mine.py'}, a method, and {directory / 'study.yaml'}, a study of it. Next:\n")
    if directory != Path():
        print(f"  cd {shlex.quote(str(directory))}")
    print("  mlbench check mine.py\n  mlbench run study.yaml\n  mlbench report --ours hop_isomap")
    return 0
