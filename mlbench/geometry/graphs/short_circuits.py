"""The largest k at which neighbour lists do not short-circuit the manifold. It needs no coordinates."""

from bisect import bisect_left
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from mlbench.geometry.graphs.adjacency import build_undirected_matrix
from mlbench.geometry.graphs.connectivity import label_components
from mlbench.geometry.graphs.shortest_paths import ShortestPathGraph
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

_MIN_K = 2
_SAMPLE_SIZE = 2000
_MIN_MUTUAL_FRACTION = 0.9
# The highest ranks at which an edge is likely to close a gap in a random sample. On a curve, a gap spans
# r neighbours with a probability of about (4/9)^r.
_MAX_CURVE_GAP_RANK = 24
_MAX_SURFACE_GAP_RANK = 8
# Path length over edge length, above which an edge may be a short circuit.
_CURVE_DETOUR_RATIO = 2.0
_SURFACE_DETOUR_RATIO = 4.0
# Path length minus edge length, over the graph's diameter.
_MIN_SAVING = 0.03
_STABLE_SAVING = 0.15
_LARGE_SAVING = 0.35
_RING_CLOSING_FRACTION = 0.95

_CELL_COUNT = 512
_MIN_POINTS_PER_CELL = 40
_CELL_K = 5  # the smallest k whose directed lists reach nearly all of a surface
_MIN_COVERAGE = 0.99


class _Detours(NamedTuple):
    """Lower bounds on the paths, in the graph of k neighbours, between the ends of higher-ranked edges."""

    ratio: float  # the largest path length over edge length, among the edges of rank k + 1
    saving: float  # the largest path length minus edge length among them, over the graph's diameter
    closes_ring: bool  # whether one of them joins the two ends of a chain
    next_rank: int | None  # the lowest rank with an edge that could be a short circuit


def label_knn_components(indices: Array, k: int) -> Array:
    """Label the components (n) of the graph that the first `k` columns of `indices` form."""
    return label_components(np.arange(len(indices) + 1) * k, indices[:, :k].ravel())


def _is_chain(indices: Array) -> bool:
    """Test whether the two nearest neighbours are mutual, as on an evenly sampled curve of any curvature."""
    rows = np.arange(0, len(indices), 1 + len(indices) // _SAMPLE_SIZE)
    is_mutual = (indices[indices[rows, :2], :2] == rows[:, None, None]).any(axis=2)
    return bool(is_mutual.mean() >= _MIN_MUTUAL_FRACTION)


def limit_k_to_short_circuit(indices: Array, distances: Array, is_curve: bool) -> int:
    """Return the k before the first rank whose edges shorten paths abruptly, or else the lists' length.

    As k grows from the first connected graph, new edges close holes of the sample, and the detours that
    they replace shrink. A short circuit reverses that trend. The lists are n x k, nearest first.
    """
    max_k = indices.shape[1]
    if max_k <= _MIN_K:
        return max_k
    is_curve = is_curve or (_is_chain(indices) and not label_knn_components(indices, _MIN_K).any())
    if not is_curve and _are_all_edges_local(indices):
        return max_k
    connected_k = bisect_left(
        range(max_k), True, lo=_MIN_K, key=lambda k: not label_knn_components(indices, k).any()
    )
    min_ratio = _CURVE_DETOUR_RATIO if is_curve else _SURFACE_DETOUR_RATIO
    measure = cache(partial(_measure_detours, indices, distances, min_ratio))

    def is_short_circuit(k: int) -> bool:
        detours = measure(k)
        if is_curve:  # it has no holes, and its only gap opens a ring
            return not (detours.closes_ring and k < _MAX_CURVE_GAP_RANK)
        if k == connected_k or detours.closes_ring:
            return False
        previous = measure(k - 1)
        is_abrupt = detours.ratio > min_ratio * max(previous.ratio, 1) or (
            previous.saving < _STABLE_SAVING and detours.saving > _LARGE_SAVING
        )
        # A gap in a narrow band closes once, whereas more short circuits follow an early one.
        return is_abrupt and (
            k >= _MAX_SURFACE_GAP_RANK
            or any(measure(higher_k).saving > _LARGE_SAVING for higher_k in range(k + 1, max_k))
        )

    k = connected_k
    while k < max_k and (next_rank := measure(k).next_rank) is not None:
        if next_rank == k + 1 and is_short_circuit(k):
            return k
        k = max(k + 1, next_rank - 1)
    return max_k


def _measure_detours(indices: Array, distances: Array, min_ratio: float, k: int) -> _Detours:
    """Bound each path by the difference of its ends' distances from a few sources."""
    sparsest_point = int(distances[:, -1].argmax())  # a choice that the order of the rows does not affect
    source_distances = _compute_source_distances(indices[:, :k], distances[:, :k], sparsest_point)
    eccentricities = source_distances.max(axis=1)
    diameter = max(eccentricities.max(), np.finfo(float).tiny)
    # One row per rank, so that every pass is contiguous.
    targets, edge_lengths = np.array(indices.T[k:], np.intp, order="C"), distances.T[k:]
    path_lengths = np.zeros(targets.shape)
    for row in source_distances:
        differences = row.take(targets)
        differences -= row
        np.maximum(path_lengths, np.abs(differences, out=differences), out=path_lengths)

    def compare_lengths(selection: Any) -> tuple[Array, Array]:
        paths, edges = path_lengths[selection], edge_lengths[selection]
        return paths / np.where(edges > 0, edges, np.inf), (paths - edges) / diameter

    is_long = path_lengths >= min_ratio * edge_lengths
    ratios, savings = compare_lengths(is_long)
    # Between the turns of a long coil, a short circuit saves only a small part of the diameter.
    is_candidate = ratios > np.where(savings > _MIN_SAVING, min_ratio, 2 * min_ratio)
    candidate_ranks = k + 1 + np.flatnonzero(is_long)[is_candidate] // len(indices)
    ratios, savings = compare_lengths(0)
    return _Detours(
        ratio=ratios.max(),
        saving=savings.max(),
        # No path is longer than twice an eccentricity, and only a chain's ends and midpoint attain that.
        closes_ring=path_lengths[0].max() > _RING_CLOSING_FRACTION * 2 * eccentricities.min(),
        next_rank=int(candidate_ranks[0]) if len(candidate_ranks) else None,
    )


def _compute_source_distances(indices: Array, distances: Array, first_source: int) -> Array:
    """Return graph distances (4 x n) from `first_source`, both ends of a diameter and the graph's center."""
    point_count, k = indices.shape
    indptr = np.arange(point_count + 1) * k
    graph = ShortestPathGraph(build_undirected_matrix(indptr, indices.ravel(), distances.ravel()))
    rows = [graph.compute_distances_from(first_source)]
    for _ in range(2):
        rows.append(graph.compute_distances_from(int(rows[-1].argmax())))
    rows.append(graph.compute_distances_from(int(np.max(rows, axis=0).argmin())))
    return np.array(rows)


def _are_all_edges_local(indices: Array) -> bool:
    """Partition a large sample into cells, and test whether every edge joins cells at most 3 steps apart.

    It costs one pass over the lists, where measuring detours costs several shortest-path searches.
    """
    point_count, max_k = indices.shape
    if point_count < _CELL_COUNT * _MIN_POINTS_PER_CELL:
        return False
    seeds = np.random.default_rng(0).choice(point_count, _CELL_COUNT, replace=False)
    cells, min_columns = _build_cells(np.array(indices, np.int32), min(_CELL_K, max_k), seeds)
    min_columns = np.minimum(min_columns, min_columns.T)
    steps = (min_columns < _CELL_K).astype(np.float32) + np.eye(_CELL_COUNT, dtype=np.float32)
    is_distant = steps @ steps @ steps == 0
    return bool(np.mean(cells >= 0) > _MIN_COVERAGE and not (is_distant & (min_columns < max_k)).any())


@compile_kernel
def _build_cells(indices: Array, k: int, seeds: Array) -> tuple[Array, Array]:
    """Grow a cell from each seed along the first `k` columns of `indices`.

    Returns each point's cell, or -1, and the first column with an edge from each cell to each other.
    """
    point_count, max_k = indices.shape
    cells, queue = np.full(point_count, -1, np.int16), np.empty(point_count, np.int32)
    for cell, seed in enumerate(seeds):
        cells[seed], queue[cell] = cell, seed
    head, tail = 0, len(seeds)
    while head < tail:
        point = queue[head]
        head += 1
        for neighbor in indices[point, :k]:
            if cells[neighbor] < 0:
                cells[neighbor], queue[tail] = cells[point], neighbor
                tail += 1
    for point in range(point_count):  # no list leads to an outlier, so it joins its neighbour's cell
        for column in range(k):
            if cells[point] < 0:
                cells[point] = cells[indices[point, column]]
    min_columns = np.full((len(seeds), len(seeds)), max_k, np.int32)
    for point in range(point_count):
        for column in range(max_k):
            first, second = cells[point], cells[indices[point, column]]
            if first != second and min(first, second) >= 0:
                min_columns[first, second] = min(min_columns[first, second], column)
    return cells, min_columns
