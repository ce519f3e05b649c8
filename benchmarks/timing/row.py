"""A row of the table, and the rule for repeating a measurement."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MAX_RUNS = 5
TIME_BUDGET_SECONDS = 8
PACKAGE_DIRECTORY = Path(__file__).parents[2] / "mlbench"


@dataclass
class Timing:
    seconds: float
    memory: float  # peak bytes
    discrepancy: float = 0.0
    load_seconds: float = 0.0  # for a new process to load the stored results


@dataclass
class Row:
    key: str
    description: str
    target: float  # the minimum acceptable ratio of the peer's time to ours
    # Takes a temporary directory and `include_peers`. Returns mlbench's timing and the peers' by name.
    measure: Callable[[Path, bool], tuple[Timing, dict[str, Timing]]]
    tolerance: float = 0.0
    extra_check: Callable[[Timing, Timing], bool] = lambda ours, peer: True
    extra_requirement: str = ""  # describes `extra_check`


def _read_kernel_cache_state() -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in PACKAGE_DIRECTORY.rglob("*.nbi")}


def measure_median_seconds(run: Callable[[], float]) -> float:
    """Return the median of MAX_RUNS runs, stopping early once they exceed TIME_BUDGET_SECONDS."""
    cache_state = _read_kernel_cache_state()
    seconds = [run()]
    if _read_kernel_cache_state() != cache_state:  # a large input compiled kernels that no warm-up reached
        seconds = [run()]
    while len(seconds) < MAX_RUNS and sum(seconds) < TIME_BUDGET_SECONDS:
        seconds.append(run())
    return statistics.median(seconds)
