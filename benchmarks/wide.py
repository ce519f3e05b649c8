"""Time every plugin, file reader and interface on three kinds of data, to find disproportionate costs.

    python benchmarks/wide.py                           every row but the third-party libraries
    python benchmarks/wide.py denoise csv wide-500      rows matching these prefixes, on these inputs

A cell is the CPU seconds of one call on one thread, in a child process, with compiled code loaded. A plugin's
inputs are computed beforehand, except a metric's shared stages. `surface` is a noisy S-curve with D=3, `wide`
is the same with D=784, and `cells` has D=50 and a high intrinsic dimension. A costly row runs on a subset of
the inputs. The exit status is 1 if a call raises an error other than `InputError`.
"""

import contextlib
import gzip
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import pyarrow
import scipy.io
from pyarrow import csv, parquet
from scipy import sparse
from scipy.spatial.distance import cdist
from timing.datasets import sample_cells

import mlbench
from mlbench.api.estimator import ManifoldEmbedding
from mlbench.core.plugins import registry
from mlbench.core.plugins.kinds import GROUPS
from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.settings import Settings, bind_metrics, bind_plugin, bind_scalars
from mlbench.pipeline.stages import Stage, build_pipeline, sort_topologically
from mlbench.runtime.parallel import limit_blas_threads, limit_threads

Call = Callable[[], Any]

CPU_LIMIT_SECONDS = 10
SMALL_N, LARGE_N, WARM_UP_N = 500, 50_000, 300
GEODESIC_COUNT = 1000
COLUMN_COUNTS = {"surface": 3, "wide": 784, "cells": 50}
ALL_KINDS = tuple(COLUMN_COUNTS)
INPUTS = {f"{kind}-{n}": (kind, n) for n in (SMALL_N, LARGE_N) for kind in ALL_KINDS}
QUADRATIC_METHODS = {"isomap", "kernel_pca", "metric_mds"}
ADDITIONAL_PLUGINS = {
    ("kernel", "consistency"): {"name": "gaussian", "bandwidth": "consistency"},
    ("refinement", "tearing"): {"name": "isometric", "tear": True},
}
# The settings of each feature, for all three interfaces, and the kind of data on which it runs at LARGE_N.
FEATURES: dict[str, tuple[dict[str, Any], str | None]] = {
    "pca": ({"embedding": "pca"}, "wide"),
    "auto_k": ({"embedding": "diffusion_maps"}, "cells"),
    "cosine": ({"embedding": "laplacian_eigenmaps", "distance": "cosine"}, "cells"),
    "correlation": ({"embedding": "laplacian_eigenmaps", "distance": "correlation"}, None),
    "manhattan": ({"embedding": "laplacian_eigenmaps", "distance": "manhattan"}, "surface"),
    "precomputed": ({"embedding": "laplacian_eigenmaps", "distance": "precomputed"}, None),
    "sparse": ({"embedding": "pca"}, "wide"),
    "sparse_graph": ({"embedding": "laplacian_eigenmaps"}, None),
    "tearing": ({"embedding": "landmark_isomap", "refinement": {"name": "isometric", "tear": True}}, None),
}
STUDIES = {
    "lift": ["embedding=pca", "metrics=[chart]", "lift=fourier", "ambient_dim=64"],
    "holdout": ["embedding=laplacian_eigenmaps", "metrics=[neighborhood]", "test_fraction=0.2"],
    "tuning": ["embedding=laplacian_eigenmaps", "metrics=[chart]", "tune.budget=4", "tune.seeds=1"],
}

_stage_values: dict[Any, Any] = {}


class Row(NamedTuple):
    """A call that `prepare(kind, n)` returns, and the kinds of data on which it runs at each size."""

    name: str
    prepare: Callable[[str, int], Call]
    large_kinds: tuple[str, ...] = ALL_KINDS
    small_kinds: tuple[str, ...] = ALL_KINDS
    is_default: bool = True


@cache
def sample_dataset(kind: str, n: int) -> mlbench.Dataset:
    column_count = COLUMN_COUNTS[kind]
    if kind == "cells":
        return mlbench.Dataset.of(sample_cells(n, column_count))
    return mlbench.sample("s_curve", n, ambient_dim=column_count, noise=0.02 / column_count**0.5)


@cache
def embed_dataset(kind: str, n: int) -> np.ndarray:
    return mlbench.embed(sample_dataset(kind, n), "pca").coordinates


def compute_stage_key(stage: Stage) -> tuple[Any, ...]:
    return stage.label, *stage.values.items(), *map(compute_stage_key, stage.parents.values())


def prepare_manifold_call(name: str, kind: str, n: int, **options: Any) -> Call:
    """Return a call that samples the manifold, and computes true geodesics between random pairs."""
    ambient_dim = None if kind == "surface" else COLUMN_COUNTS[kind]
    pairs = np.random.default_rng(0).integers(n, size=(2, GEODESIC_COUNT))
    return lambda: mlbench.sample(name, n, ambient_dim=ambient_dim, noise=0.01, **options).geodesic(*pairs)


def prepare_plugin_call(group: str, name: str, kind: str, n: int) -> Call:
    is_spectral = group in ("kernel", "selection") or name == "spectrum"
    specs: dict[str, Any] = {"embedding": "diffusion_maps" if is_spectral else "landmark_isomap"}
    specs[group] = ADDITIONAL_PLUGINS.get((group, name), name)
    if name == "denoising":
        specs["denoise"] = {"name": "local_pca", "references": 100}
    data = sample_dataset(kind, n)
    if name == "labels":
        data = mlbench.Dataset.of(data.points, target=data.points[:, 0] > np.median(data.points[:, 0]))
    plugins = {key: bind_plugin(key, specs.get(key)) for key in GROUPS}
    settings = Settings(plugins, bind_scalars({}), bind_metrics([name] if group == "metric" else []))
    pipeline = build_pipeline(settings, Stage("given"), data.manifold)
    stages = sort_topologically(pipeline.embedding, *pipeline.metrics.values())
    timed_stage = next(stage for stage in stages if stage.kind == group)
    known_values = {pipeline.sample: data}
    for stage in sort_topologically(timed_stage):
        if stage.kind not in (group, "given", "shared"):
            if (key := (kind, n, compute_stage_key(stage))) not in _stage_values:
                _stage_values[key] = evaluate_stages([stage], known_values)[0][stage]
            known_values[stage] = _stage_values[key]
    return lambda: evaluate_stages([timed_stage], known_values)


def write_data_file(suffix: str, points: Any, stem: str = "points") -> str:
    path = f"{stem}.{suffix}"
    if sparse.issparse(points):
        sparse.save_npz(path := f"{stem}.npz", points, compressed=False)
    elif suffix == "mat":
        scipy.io.savemat(path, {"x": points})
    elif suffix == "npy":
        np.save(path, points)
    elif suffix == "npz":
        np.savez(path, points)
    else:
        table = pyarrow.table({f"x{index}": values for index, values in enumerate(points.T)})
        if suffix == "parquet":
            parquet.write_table(table, path, use_dictionary=False)
            return path
        options = csv.WriteOptions(delimiter={"tsv": "\t", "txt": " "}.get(suffix, ","))
        with (
            gzip.open(path, "wb", compresslevel=1) if suffix == "csv.gz" else Path(path).open("wb") as stream
        ):
            csv.write_csv(table, stream, options)
    return path


def prepare_reader_call(suffix: str, kind: str, n: int) -> Call:
    return partial(mlbench.sample, "file", path=write_data_file(suffix, sample_dataset(kind, n).points))


def run_command(*args: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "mlbench", *args],
        check=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )


def list_overrides(settings: dict[str, Any]) -> Iterator[str]:
    for group, spec in settings.items():
        for key, value in spec.items() if isinstance(spec, dict) else [("name", spec)]:
            prefix = "manifold.distance" if group == "distance" else group
            yield f"{prefix}={value}" if key == "name" else f"{prefix}.{key}={value}"


def prepare_feature_call(interface: str, feature: str, kind: str, n: int) -> Call:
    settings, points = FEATURES[feature][0], sample_dataset(kind, n).points
    if feature.startswith("sparse"):  # 5% of the entries of wide data, and 25% of a narrower array
        threshold = np.quantile(points[:SMALL_N], 0.95 if kind == "wide" else 0.75)
        points = sparse.csr_array(points * (points > threshold))
        settings = settings | {"neighbors": {"connect": True}} if feature == "sparse_graph" else settings
    elif feature == "precomputed":
        points = cdist(points, points)
    elif feature == "tearing":
        points = mlbench.sample("cylinder", n, ambient_dim=COLUMN_COUNTS[kind]).points
    if interface == "command":
        path = write_data_file("npy", points)
        return partial(run_command, "embed", path, *list_overrides(settings), "--output", "embedded.csv")
    if interface == "python":
        stages = {group: spec for group, spec in settings.items() if group != "distance"}
        return lambda: mlbench.embed(mlbench.Dataset.of(points, distance=settings.get("distance")), **stages)
    if interface == "fit":
        return lambda: ManifoldEmbedding(**settings).fit(points)
    points = points[:, ::2] if feature == "precomputed" else points
    return partial(ManifoldEmbedding(**settings).fit(points[::2]).transform, points[1::2])


def prepare_transform_call(method: str, kind: str, n: int) -> Call:
    """Return a call that maps a tenth of the rows, after a fit to at most 10,000 others."""
    points = sample_dataset(kind, n).points
    training_count = min(n // 2, 2000 if method in QUADRATIC_METHODS else 10_000)
    return partial(ManifoldEmbedding(method).fit(points[:training_count]).transform, points[-n // 10 :])


def prepare_verdict_call(interface: str, kind: str, n: int) -> Call:
    points, coordinates = sample_dataset(kind, n).points, embed_dataset(kind, n)
    if interface == "python":
        return partial(mlbench.diagnose, points, coordinates)
    paths = write_data_file("npy", points), write_data_file("npy", coordinates, "embedded")
    return partial(run_command, "diagnose", *paths)


def prepare_study_call(interface: str, study: str, kind: str, n: int) -> Call:
    args = ["manifold=s_curve", f"n={n}", "seed=0", *STUDIES[study]]
    results = tempfile.mkdtemp(dir=".")
    if interface == "python":
        return partial(mlbench.run, *args, results=results)
    return partial(run_command, "run", *args, "--results", results)


def list_plugin_rows() -> Iterator[Row]:
    for name in registry.list_plugin_names("manifold"):
        if name != "file":
            yield Row(f"manifold {name}", partial(prepare_manifold_call, name), ("surface",), ("surface",))
    for lift in ("rotation", "fourier"):
        yield Row(f"lift {lift}", partial(prepare_manifold_call, "s_curve", lift=lift), ("wide",), ("wide",))
    for group in (*GROUPS, "metric"):
        for name in registry.list_plugin_names(group):
            if group != "manifold" and name != "none":
                yield Row(
                    f"{group} {name}",
                    partial(prepare_plugin_call, group, name),
                    {"denoising": ("surface",), **dict.fromkeys(QUADRATIC_METHODS, ())}.get(name, ALL_KINDS),
                    ("surface", "wide") if name == "denoising" else ALL_KINDS,
                    is_default=not registry.find_plugin(group, name).requires,
                )
    for group, name in ADDITIONAL_PLUGINS:
        yield Row(f"{group} {name}", partial(prepare_plugin_call, group, name), ("surface", "wide"))


def list_interface_rows() -> Iterator[Row]:
    for suffix in ("npy", "npz", "mat", "parquet", "csv", "tsv", "txt", "csv.gz"):
        large_kinds = ALL_KINDS if suffix in ("npy", "parquet", "csv") else ("surface", "cells")
        yield Row(f"read {suffix}", partial(prepare_reader_call, suffix), large_kinds)
    for feature, (_, kind) in FEATURES.items():
        for interface in ("command", "python", "fit", "transform"):
            yield Row(
                f"{interface} {feature}",
                partial(prepare_feature_call, interface, feature),
                () if kind is None else (kind,),
                (kind or "cells",) if interface == "command" else ALL_KINDS,
            )
    for method in ("isomap", "kernel_pca", "landmark_isomap", "lle", "ltsa"):
        yield Row(f"transform {method}", partial(prepare_transform_call, method), ("surface", "wide"))
    yield Row("python verdict", partial(prepare_verdict_call, "python"))
    yield Row("command verdict", partial(prepare_verdict_call, "command"), ("cells",), ("cells",))
    for study in STUDIES:
        yield Row(
            f"command {study}", partial(prepare_study_call, "command", study), ("surface",), ("surface",)
        )
    yield Row("python tuning", partial(prepare_study_call, "python", "tuning"), (), ("surface",))


def measure_call(call: Call, sender: Any) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_SECONDS, CPU_LIMIT_SECONDS))  # subprocesses inherit it
    try:
        call()
        usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        sender.send(f"{sum(usage.ru_utime + usage.ru_stime for usage in usages):.2f}")
    except mlbench.InputError:
        sender.send("refused")
    except subprocess.CalledProcessError as error:
        if error.returncode != -signal.SIGKILL:
            sys.exit(error.stderr.decode())
        sender.send(f">{CPU_LIMIT_SECONDS}")


def measure_cell(row: Row, kind: str, n: int) -> str:
    """Return the CPU seconds of the row's call in a child process, or the reason why there are none."""
    try:
        call = row.prepare(kind, n)
    except mlbench.InputError:
        return "refused"
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=measure_call, args=(call, sender))
    child.start()
    child.join()
    if receiver.poll():
        return receiver.recv()
    return f">{CPU_LIMIT_SECONDS}" if child.exitcode == -signal.SIGKILL else "failed"


def main(args: list[str]) -> int:
    inputs = [name for name in INPUTS if name in args] or list(INPUTS)
    prefixes = [prefix for prefix in args if prefix not in INPUTS]
    has_failed = False
    print(" " * 30 + "".join(f"{name:>14}" for name in inputs))
    for row in (*list_plugin_rows(), *list_interface_rows()):
        if not (any(f" {prefix}" in f" {row.name}" for prefix in prefixes) if prefixes else row.is_default):
            continue
        if not row.name.startswith("command") and row.name != "python tuning":
            for kind in row.small_kinds:
                with contextlib.suppress(mlbench.InputError):
                    row.prepare(kind, WARM_UP_N)()
        cells = [
            measure_cell(row, kind, n)
            if kind in (row.small_kinds if n == SMALL_N else row.large_kinds)
            else "-"
            for kind, n in map(INPUTS.__getitem__, inputs)
        ]
        has_failed |= "failed" in cells
        print(f"{row.name:30}" + "".join(f"{text:>14}" for text in cells), flush=True)
    return int(has_failed)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    numba.config.THREADING_LAYER = "workqueue"  # OpenMP's threads do not survive a fork
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        limit_threads(1),
        limit_blas_threads(),
    ):
        sys.exit(main(sys.argv[1:]))
