"""Commands that compute nothing in their own process do not import the slow numerical libraries."""

import subprocess
import sys

PROGRAM = """
import sys
from mlbench.cli import main

assert main(["list"]) == 0
assert main(["plan"]) == 0
assert main(["run", "manifold=strip", "n=30", "embedding=pca", "metrics=[]"]) == 0
print("imported:", *sorted({"numba", "pandas", "scipy", "sklearn"} & sys.modules.keys()))
"""


def test_list_plan_and_run_import_no_numerical_library(tmp_path):
    command = [sys.executable, "-c", PROGRAM]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "imported:"
