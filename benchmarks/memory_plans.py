"""Compare the memory that `mlbench plan` prints with the measured peak, for every built-in plugin.

    python benchmarks/memory_plans.py                      every row, on one thread (Linux only)
    python benchmarks/memory_plans.py kernel 'case lle'    the rows with these prefixes

Each plugin runs at two sizes on a surface in 3 columns and on a 5-dimensional box in 784 columns. Each stage
loads its inputs from files, runs and writes its output, as in a worker, after the free heap is released and
the resident high-water mark is reset. Its `peak` includes the interpreter with its libraries and compiled
code, as in `mlbench plan` and `mlbench show`. Its `net peak` is the rise above the start of the stage.

The exit code is 1 if a plan is below half of a peak above 200 MB, with the interpreter or without it.
`minimum` is the estimate that can refuse a stage, and should not exceed the peak.
"""

import ctypes
import gc
import importlib
import multiprocessing
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from timing.datasets import sample_cells

from mlbench.core.dataset import Dataset
from mlbench.core.manifold import Source
from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import KINDS
from mlbench.pipeline.execute import evaluate_stages, execute_stage
from mlbench.pipeline.memory import estimate_stage_memory, get_interpreter_bytes
from mlbench.pipeline.stage_sizes import measure_output_sizes
from mlbench.pipeline.stages import sort_topologically
from mlbench.runtime.parallel import limit_blas_threads, limit_threads
from mlbench.store.arrays import read_value, write_value
from mlbench.study.planning.plan import Node
from mlbench.study.prepare import prepare_study

MIN_CHECKED_BYTES = 200e6
MIN_RATIO = 0.5
WARM_UP_SIZE = 500
SURFACE = "manifold=s_curve"
SOLID = "manifold=box manifold.dimension=5 ambient_dim=784"
CELLS = "manifold=file manifold.path={directory}/cells_{n}.npy"
WIDE_CELLS = "manifold=file manifold.path={directory}/wide_{n}.npy"
COUNTS = "manifold=file manifold.path={directory}/counts_{n}.npz"

# The larger n on the surface and on the solid, by kind or plugin. The smaller n is a quarter of it.
DEFAULT_SIZES = (200_000, 20_000)
SIZES = {
    "manifold": (200_000, 12_000),
    "metric rnx": (4_000, 2_000),
    "metric riemannian": (120_000, 20_000),
    "denoise": (50_000, 2_400),
    "refinement": (50_000, 5_000),
    "neighbors nndescent": (50_000, 20_000),
    "metric denoising": (50_000, 2_400),
    **dict.fromkeys(["embedding isomap", "embedding kernel_pca"], (8_000, 5_000)),
    "embedding metric_mds": (4_000, 2_400),
    "embedding phate": (2_400, 2_400),
    **{f"embedding {name}": (50_000, 5_000) for name in ("lle", "modified_lle", "hessian_lle", "ltsa")},
    "embedding tsne": (30_000, 2_000),
    "embedding umap": (20_000, 20_000),
    "embedding pacmap": (12_000, 10_000),
}
# The overrides that make a trial use a stage, or shorten an optimisation whose memory is constant.
OVERRIDES = {
    "denoise": "embedding=pca",
    "kernel": "embedding=laplacian_eigenmaps",
    "selection": "embedding=diffusion_maps",
    "refinement": "embedding=pca refinement.iterations=12",
    "metric": "embedding=pca",
    "denoise scms": "embedding=pca denoise.iterations=3",
    "embedding metric_mds": "embedding.iterations=2",
    "embedding tsne": "embedding.iterations=1 dim=2",
    "embedding umap": "embedding.epochs=11",
    "metric denoising": "embedding=pca denoise=local_pca",
    "metric graph": "embedding=landmark_isomap",
    "metric spectrum": "embedding=diffusion_maps",
}
DEFAULT_METRICS = "geodesic,neighborhood,rep,injectivity,labels"
# Each case reports all of its stages.
CASES = {
    "lle 10-D": (20_000, "manifold=box manifold.dimension=10 embedding=lle"),
    "ltsa 5-D": (20_000, "manifold=box manifold.dimension=5 embedding=ltsa"),
    "route 3-D": (25_000, "manifold=box embedding=ltsa"),
    "route 4-D": (12_000, "manifold=box manifold.dimension=4 embedding=lle"),
    "route 5-D": (15_000, "manifold=box manifold.dimension=5 embedding=lle"),
    "route noise": (25_000, f"{SURFACE} ambient_dim=20 noise=0.1 embedding=lle"),
    "route cells": (10_000, f"{CELLS} embedding=lle"),
    "eigenmaps 3-D": (100_000, "manifold=box embedding=laplacian_eigenmaps"),
    "k=2000": (5_000, f"{SURFACE} neighbors.k=2000 embedding=diffusion_maps metrics=[graph]"),
    "lle k=100": (10_000, f"{SURFACE} neighbors.k=100 embedding=lle"),
    "dim=100": (30_000, f"{SURFACE} dim=100 embedding=laplacian_eigenmaps metrics=[{DEFAULT_METRICS},chart]"),
    "isomap dim=100": (3_000, f"{SOLID} dim=100 embedding=isomap"),
    "landmarks": (50_000, f"{SURFACE} embedding=landmark_isomap embedding.landmarks=600"),
    "candidates": (20_000, f"{SURFACE} embedding=diffusion_maps selection=ies selection.candidates=160"),
    "metric k": (
        10_000,
        f"{SURFACE} embedding=pca metrics=[{{{{name:neighborhood,k:500}}}},{{{{name:labels,k:500}}}}]",
    ),
    "cells": (10_000, f"{CELLS} embedding=diffusion_maps metrics=[{DEFAULT_METRICS}]"),
    "manhattan": (6_000, f"{CELLS} manifold.distance=manhattan embedding=classical_mds"),
    "sparse": (5_000, f"{COUNTS} embedding=laplacian_eigenmaps"),
    "sparse made dense": (5_000, f"{COUNTS} embedding=random_projection"),
}


@dataclass(frozen=True)
class Row:
    name: str
    trials: list[tuple[str, int, str]]  # the data's label, n and the overrides
    kind: str = ""  # of the stage to report; all stages if empty
    needs_own_process: bool = False  # its libraries would enlarge the other rows' interpreter


@dataclass(frozen=True)
class Measurement:
    label: str
    plan: int
    net_plan: int
    minimum: int
    peak: int
    net_peak: int

    @property
    def is_too_low(self) -> bool:
        pairs = ((self.plan, self.peak), (self.net_plan, self.net_peak))
        return any(peak > MIN_CHECKED_BYTES and plan < MIN_RATIO * peak for plan, peak in pairs)


def list_rows() -> Iterator[Row]:
    for kind in KINDS:
        for plugin in registry.load_plugins(kind):
            name = str(plugin)
            choice = f"metrics=[{plugin.name}]" if kind == "metric" else f"{kind}={plugin.name}"
            overrides = f"{choice} {OVERRIDES.get(name, OVERRIDES.get(kind, ''))}"
            datasets = (SURFACE, SOLID)
            if name == "manifold file":
                datasets, overrides = (CELLS, WIDE_CELLS), ""
            elif kind == "manifold":
                datasets = ("", "ambient_dim=784 noise=0.01")
            sizes = SIZES.get(name, SIZES.get(kind, DEFAULT_SIZES))
            if name == "manifold blob_images":  # it has 768 columns without a lift
                sizes = (sizes[1], sizes[1])
            trials = [
                (label, n, f"{dataset} {overrides}")
                for label, dataset, size in zip(("narrow", "wide"), datasets, sizes, strict=True)
                for n in (size // 4, size)
            ]
            if plugin.installed:
                yield Row(name, trials, kind, bool(plugin.requires))
            else:
                print(f"{name} is not installed")
    for name, (n, overrides) in CASES.items():
        yield Row(f"case {name}", [(name, n, overrides)])


def write_data_file(path: Path) -> None:
    name, n = path.stem.split("_")
    if name == "counts":
        sparse.save_npz(path, sparse.random_array((int(n), 10_000), density=0.01, format="csr", rng=0))
    else:
        np.save(path, sample_cells(int(n), 784 if name == "wide" else 50))


def plan_nodes(row: Row, n: int, overrides: str, directory: Path) -> list[Node]:
    """Return the nodes that `row` reports and their ancestors, in topological order."""
    words = overrides.format(directory=directory, n=n).split()
    for word in words:
        if word.startswith("manifold.path=") and not (path := Path(word.partition("=")[2])).exists():
            write_data_file(path)
    words += [f"n={n}"] + ([] if "metrics=" in overrides else ["metrics=[]"])
    ((trial,),) = prepare_study(words).iterate_batches()
    targets = [node.stage for node in trial.all_nodes if row.kind in ("", node.stage.kind)]
    nodes = {node.stage: node for node in trial.all_nodes}
    return [nodes[stage] for stage in sort_topologically(*targets)]


def read_status_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def run_stage(node: Node, directory: Path) -> tuple[int, int, Any]:
    """Run `node` on its parents' files. Return its peak, its net peak and its output's sizes."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the stage would reuse free heap that is already resident
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM to VmRSS
    initial_bytes = read_status_bytes("VmRSS")
    values = {}
    for parent in dict.fromkeys(node.parents.values()):
        values[parent] = value = read_value(directory / parent.key)
        if isinstance(value, Dataset) and not isinstance(manifold := parent.stage.bound_plugin(), Source):
            values[parent] = replace(value, manifold=manifold)
    value, _ = execute_stage(node.stage, {name: values[parent] for name, parent in node.parents.items()})
    with (directory / node.key).open("wb") as file:
        write_value(file, value)
    peak = read_status_bytes("VmHWM")
    return peak, peak - initial_bytes, measure_output_sizes(value)


def measure_row(row: Row, directory: Path, results: dict[str, Any]) -> Iterator[Measurement]:
    """Measure the stages of `row`. `results` has those of `run_stage` so far, by node key."""
    for overrides in dict.fromkeys(overrides for *_, overrides in row.trials if row.kind):  # loads code
        evaluate_stages([plan_nodes(row, WARM_UP_SIZE, overrides, directory)[-1].stage], {})
    for label, n, overrides in row.trials:
        for node in plan_nodes(row, n, overrides, directory):
            start_time = time.process_time()
            if node.key not in results or not (directory / node.key).exists():
                results[node.key] = run_stage(node, directory)
            peak, net_peak, sizes = results[node.key]
            if node.sizes is None and node.stage.kind == "manifold":
                node.sizes = sizes  # `plan` knows a file's shape once it has been read
            if row.kind in ("", node.stage.kind) or node.stage.kind == "shared":
                minimum, plan = estimate_stage_memory(node.stage, node.input_sizes)
                net_plan = plan - get_interpreter_bytes(node.stage.bound_plugin)
                name = f"{node.stage.label}, {label}, n={n}"
                measurement = Measurement(name, plan, net_plan, minimum, peak, net_peak)
                print_measurement(measurement, time.process_time() - start_time)
                yield measurement
            if row.kind == "manifold":
                (directory / node.key).unlink()  # 20 manifolds' samples would fill 2 GB


def limit_phate_iterations() -> None:
    """Cut PHATE's gradient descent from 500 steps, which take half a minute and equal memory, to 2."""
    sgd_mds = importlib.import_module("phate.sgd_mds")
    optimize = sgd_mds.sgd_mds
    sgd_mds.sgd_mds = lambda **options: optimize(**options | {"n_iter": 2})


def measure_rows(rows: list[Row], directory: Path) -> list[Measurement]:
    if rows[0].name == "embedding phate":
        limit_phate_iterations()
    warnings.simplefilter("ignore")
    results: dict[str, Any] = {}
    with limit_threads(1), limit_blas_threads():
        return [measurement for row in rows for measurement in measure_row(row, directory, results)]


def print_measurement(item: Measurement, seconds: float) -> None:
    print(
        f"{item.label:56}{item.plan / 1e6:7.0f}{item.peak / 1e6:7.0f}{item.plan / item.peak:7.2f}"
        f"{item.net_plan / 1e6:9.0f}{item.net_peak / 1e6:9.0f}{item.net_plan / max(item.net_peak, 1):7.2f}"
        f"{item.minimum / 1e6:9.0f}{seconds:8.1f}{'  TOO LOW' * item.is_too_low}",
        flush=True,
    )


def print_range(title: str, ratios: list[tuple[float, str]]) -> None:
    if ratios:
        (low, low_label), (high, high_label) = min(ratios), max(ratios)
        print(f"{title}, {len(ratios)} stages: {low:.2f} ({low_label}) to {high:.2f} ({high_label})")


def main() -> int:
    rows = [row for row in list_rows() if row.name.startswith(tuple(sys.argv[1:]) or "")]
    groups = [[row for row in rows if not row.needs_own_process]]
    groups += [[row] for row in rows if row.needs_own_process]
    print(f"{'stage (MB)':56}   plan   peak  ratio net plan net peak  ratio  minimum seconds", flush=True)
    context, items = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as directory:
        for group in filter(None, groups):
            with ProcessPoolExecutor(1, context) as pool:
                items += pool.submit(measure_rows, group, Path(directory)).result()
    large = [item for item in items if item.peak > MIN_CHECKED_BYTES]
    net_large = [item for item in items if item.net_peak > MIN_CHECKED_BYTES]
    print_range("\nplan / peak", [(item.plan / item.peak, item.label) for item in large])
    print_range("net plan / net peak", [(item.net_plan / item.net_peak, item.label) for item in net_large])
    print_range("minimum / net peak", [(item.minimum / item.net_peak, item.label) for item in net_large])
    too_low_count = sum(item.is_too_low for item in items)
    print(f"{too_low_count} of {len(items)} plans are below half of the peak.")
    return int(too_low_count > 0)


if __name__ == "__main__":
    sys.exit(main())
