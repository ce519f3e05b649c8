"""The construction of a row that times one Python call against a peer's, each in its own process."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from timing.row import Row, Timing

BENCHMARKS = Path(__file__).parent.parent
DATAFOLD = BENCHMARKS.parent / ".venv" / "datafold"
WARM_UP_POINTS = 1200


def _prepare_interpreter(name):
    """Return the interpreter for `name`. datafold pins libraries that need Python 3.11 or older."""
    if not name.endswith("datafold"):
        return sys.executable
    if not (DATAFOLD / "bin" / "python").exists():
        base_python = shutil.which(os.environ.get("DATAFOLD_PYTHON", "python3.11"))
        if base_python is None or subprocess.run([base_python, "-m", "venv", DATAFOLD]).returncode:
            sys.exit("datafold needs Python 3.11. Set DATAFOLD_PYTHON to one.")
    subprocess.run([DATAFOLD / "bin" / "python", "-m", "pip", "install", "-q", "datafold==2.0.2"], check=True)
    return DATAFOLD / "bin" / "python"


def _time_implementation(directory, name, options):
    args = [_prepare_interpreter(name), "-m", "timing.implementations", directory, name, json.dumps(options)]
    subprocess.run(args, cwd=BENCHMARKS, check=True, stdout=subprocess.DEVNULL)
    return Timing(*json.loads((directory / "cost.json").read_text())), np.load(directory / "answer.npy")


def measure_calls(directory, include_peers, make_input, n, ours, peers, discrepancy):
    """Time the implementations `ours` and `peers`, each a name with its options, on `make_input(n)`."""
    data = make_input(n)
    np.savez(directory / "input.npz", **data)
    np.savez(directory / "small.npz", **make_input(WARM_UP_POINTS))
    timing, output = _time_implementation(directory, *ours)
    if not include_peers:
        return timing, {}
    timings = {}
    for name, peer in peers.items():
        timings[name], reference = _time_implementation(directory, *peer)
        timings[name].discrepancy = discrepancy(data, output, reference)
    return timing, timings


def build_row(key, description, target, make_input, n, ours, peers, discrepancy, tolerance, **row_options):
    def measure(directory, include_peers):
        return measure_calls(directory, include_peers, make_input, n, ours, peers, discrepancy)

    return Row(key, f"{description}, n={n:,}", target, measure, tolerance, **row_options)
