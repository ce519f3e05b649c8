"""The sizes that determine a stage's memory: measured where its inputs exist, and otherwise bounded."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
lazy from scipy import sparse

from mlbench.core.dataset import Dataset
from mlbench.core.graph import Affinity, Graph
from mlbench.core.manifold import Manifold
from mlbench.core.neighbor_requirements import CURVE_K, DEFAULT_K, compute_min_k
from mlbench.core.outputs import Embedding
from mlbench.core.plugins.stage_memory import StageSizes
from mlbench.pipeline.stages import Stage

# A subset of the fields of `StageSizes`, in the form that a stage's output file stores.
KnownSizes = Mapping[str, Any]

_MAX_DIMENSION = 10  # assumed for a file or a noisy sample until it is measured
_SAMPLED_ROW_COUNT = 256
_UNKNOWN_NEIGHBOR_COUNT = 100  # assumed for a search without a `k`, such as a radius, until it has run


def measure_sizes(value: Any) -> KnownSizes:
    """Return the sizes that `value`, the output of a stage, determines for the stages that read it."""
    match value:
        case Dataset(points=points):
            byte_count = 12 * points.nnz if sparse.issparse(points) else points.nbytes
            return _describe_data(value.n - value.duplicate_count, points.shape[1], value.manifold) | {
                "data_bytes": int(byte_count),
                "distance": value.distance,
            }
        case Graph():
            return {"neighbor_count": len(value.indices) / value.n}
        case Affinity(matrix=matrix):
            return {"neighbor_count": matrix.nnz / (2 * matrix.shape[0])}  # each edge is stored twice
        case Embedding(coordinates=coordinates):
            return {"dim": coordinates.shape[1]}
        case int():
            return {"intrinsic_dim": value}
    return {}


def measure_output_sizes(value: Any) -> KnownSizes:
    """Add the size that only the scheduler needs to those of `measure_sizes`."""
    sizes = measure_sizes(value)
    return {**sizes, "graph_dim": _estimate_graph_dimension(value)} if isinstance(value, Graph) else sizes


def predict_sample_sizes(stage: Stage, manifold: Manifold) -> KnownSizes:
    """Return the sizes of the training rows that `stage` will sample from `manifold`."""
    n = round(stage.values["n"] * (1 - stage.values.get("test_fraction", 0)))
    return _describe_data(n, stage.values["ambient_dim"] or manifold.native_dim, manifold)


def predict_sampling_sizes(stage: Stage, manifold: Manifold) -> KnownSizes:
    """Return the sizes of the largest array that `stage` holds while it samples and lifts `manifold`."""
    column_count = max(stage.values["ambient_dim"] or 0, manifold.native_dim)
    return _describe_data(stage.values["n"], column_count, manifold)


def merge_sizes(all_sizes: Iterable[KnownSizes | None]) -> KnownSizes:
    """Merge the sizes of a stage's inputs. Of two values for one size, the larger is kept."""
    merged: dict[str, Any] = {}
    for sizes in filter(None, all_sizes):
        for name, value in sizes.items():
            if name not in merged or value > merged[name]:
                merged[name] = value
    return merged


def compute_size_bounds(stage: Stage, known: KnownSizes) -> tuple[StageSizes, StageSizes]:
    """Return the lower and upper bounds of the sizes of `stage`. `known` must include those of its data."""
    n, column_count = known["n"], known["column_count"]
    intrinsic_dim = stage.values.get("intrinsic_dim") or known.get("intrinsic_dim")
    intrinsic_dims = (intrinsic_dim or 1, min(intrinsic_dim or _MAX_DIMENSION, column_count))
    if "neighbor_count" in known:
        neighbor_counts = (known["neighbor_count"],) * 2
    else:
        neighbor_counts = _compute_neighbor_count_bounds(stage, n, intrinsic_dim)
    dims = (known["dim"],) * 2 if "dim" in known else _compute_dim_bounds(stage, n, column_count)
    graph_dims = _compute_graph_dim_bounds(stage, known)
    solve_stage = stage.parents.get("solve", stage)
    candidate_count = solve_stage.values.get("candidates")
    lower, upper = (
        StageSizes(
            n,
            column_count,
            known["data_bytes"],
            known["distance"],
            known["has_manifold"],
            min(intrinsic_dims[side], column_count),
            neighbor_counts[side],
            graph_dims[side],
            dims[side],
            min(candidate_count or dims[side], n - 1),
        )
        for side in (0, 1)
    )
    return lower, upper


def find_search_stage(stage: Stage) -> Stage | None:
    """Return the neighbour search whose graph `stage` computes or reads, if there is one."""
    if stage.kind == "neighbors":
        return stage
    for parent in stage.parents.values():
        if parent.kind in ("neighbors", "kernel"):
            return find_search_stage(parent)
    return None


def _describe_data(n: int, column_count: int, manifold: Manifold | None) -> dict[str, Any]:
    sizes = {
        "n": n,
        "column_count": column_count,
        "data_bytes": 8 * n * column_count,
        "distance": "euclidean",
        "has_manifold": manifold is not None,
    }
    return sizes if manifold is None else sizes | {"intrinsic_dim": int(manifold.intrinsic_dim)}


def _estimate_graph_dimension(graph: Graph) -> int:
    """Estimate d from sampled lists, in which the distance grows as the rank to the power 1/d."""
    rows = np.arange(0, graph.n, 1 + graph.n // _SAMPLED_ROW_COUNT)
    starts = graph.indptr[rows]
    middle_ranks = (graph.indptr[rows + 1] - starts) // 2
    starts, middle_ranks = starts[middle_ranks > 0], middle_ranks[middle_ranks > 0]
    inner, outer = (graph.distances[starts + factor * middle_ranks - 1] for factor in (1, 2))
    log_ratios = np.log2(outer[inner > 0]) - np.log2(inner[inner > 0])
    if not log_ratios.any():
        return 1
    return max(1, math.ceil(1 / log_ratios.mean() - 0.3))  # upward, as a boundary lowers the estimate


def _compute_graph_dim_bounds(stage: Stage, known: KnownSizes) -> tuple[int, int]:
    if "graph_dim" in known:
        return (known["graph_dim"],) * 2
    if known["has_manifold"] and not stage.parents.get("data", stage).values.get("noise"):
        return (known["intrinsic_dim"],) * 2
    return 1, min(known["column_count"], _MAX_DIMENSION)


def _compute_neighbor_count_bounds(stage: Stage, n: int, intrinsic_dim: int | None) -> tuple[float, float]:
    search = find_search_stage(stage)
    if search is None or search.bound_plugin is None:
        return 0, 0
    k = search.bound_plugin.parameters.get("k")
    if isinstance(k, int):
        return (k, k) if k < n else (1, 1)  # the search's own error for k >= n is the more useful one
    if "requirements" not in search.bound_plugin.plugin.inputs:
        return 1, min(_UNKNOWN_NEIGHBOR_COUNT, n - 1)
    if "default_k" in search.values:
        return (min(search.values["default_k"], n - 1),) * 2
    min_k = search.values.get("min_k", 1)
    max_k = max(min_k, CURVE_K if intrinsic_dim in (None, 1) else DEFAULT_K)
    if "local_degree" in search.values:
        max_k = max(max_k, compute_min_k(search.values["local_degree"], intrinsic_dim or _MAX_DIMENSION))
    return min(min_k, n - 1), min(max_k, n - 1)


def _compute_dim_bounds(stage: Stage, n: int, column_count: int) -> tuple[int, int]:
    while "embedding" in stage.parents:
        stage = stage.parents["embedding"]
    dim = stage.values.get("dim", 0)
    if dim >= n:  # the embedding's own error is the more useful one
        return 0, 0
    plugin = stage.bound_plugin and stage.bound_plugin.plugin
    if plugin and plugin.control and "dim" not in plugin.inputs:  # it may return the points themselves
        return 1, column_count if "points" in plugin.inputs else dim
    return dim, dim
