"""Runs docs/tutorial.md as written. It needs only the standard library, so it can test any install."""

import os
import re
import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


def extract_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL.read_text(encoding="utf-8"), re.M | re.S)


def run_tutorial(directory, python=sys.executable):
    """Run the tutorial in one shell in `directory`, with `python`'s mlbench, and return its output."""
    path = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    shell = subprocess.run(
        ["bash", "-euxc", "\n".join(extract_code_blocks("bash"))],
        cwd=directory,
        env={**os.environ, "PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        check=False,
    )
    assert shell.returncode == 0, shell.stdout
    return shell.stdout
