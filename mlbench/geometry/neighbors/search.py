"""Exact neighbor search. Distances equal within rounding error are ties, broken by the lower index."""

import numpy as np

from mlbench.errors import InputError
from mlbench.geometry.neighbors import distance_kernels, rank_kernels, search_kernels
from mlbench.geometry.neighbors.index import NeighborIndex, estimate_rounding_errors, to_float64
from mlbench.runtime.memory import fits_in_memory, require_memory
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array, make_read_only_view, validate_matrix

# Covers the neighbor lists, their symmetric matrix, a kernel's weights and one operator.
_BYTES_PER_EDGE = 80


def query_knn(points: Array | NeighborIndex, k: int, rows: Array | None = None) -> tuple[Array, Array]:
    """Find the `k` nearest other points of each of `rows` (default: all n), nearest first.

    Returns their indices and distances, each len(rows) x k.
    """
    index = _ensure_index(points)
    n = len(index.points)
    validate_neighbor_count(k, n)
    excluded = np.arange(n)[slice(None) if rows is None else rows]
    require_edge_memory(len(excluded) * k, f"k={k}", "Lower k.")
    indptr = np.arange(len(excluded) + 1) * k
    result = _search_neighbors(
        index, index.select_queries(rows), index.rounding_errors[excluded], excluded, indptr, rows
    )
    return result[0].reshape(len(excluded), k), result[1].reshape(len(excluded), k)


def query_knn_for_points(points: Array | NeighborIndex, queries: Array, k: int) -> tuple[Array, Array]:
    """Return the indices and distances (m x k) of the `k` nearest `points` to `queries` (m x D)."""
    index, query_count = _ensure_index(points), len(queries)
    n, column_count = index.points.shape
    if k > n:
        raise InputError(f"Cannot find k={k} neighbours among {n} points. Lower k.")
    if queries.shape[1] != column_count:
        raise InputError(f"The new points have {queries.shape[1]} columns, but the data has {column_count}.")
    queries = index.rescale(validate_matrix(queries, "The array of new points") if query_count else queries)
    rounding_errors = estimate_rounding_errors(queries, index.varying_mask)
    result = _search_neighbors(
        index, queries, rounding_errors, np.full(query_count, -1), np.arange(query_count + 1) * k
    )
    return result[0].reshape(query_count, k), result[1].reshape(query_count, k)


def query_radius(points: Array | NeighborIndex, radius: float) -> tuple[Array, Array, Array]:
    """Find each point's other points within `radius`, nearest first, as CSR (indptr, indices, distances)."""
    index = _ensure_index(points)
    n = len(index.points)
    scaled_radius = min(radius / index.unit, 1e100)

    def count_neighbors(rows: Array | None) -> Array:
        query_count = n if rows is None else len(rows)
        # The target index n ranks after every point that ties with it.
        return (
            _count_preceding(
                index,
                rows,
                np.arange(query_count + 1),
                np.full(query_count, n),
                np.full(query_count, scaled_radius),
            )
            - 1
        )

    if not fits_in_memory(n * n * _BYTES_PER_EDGE):
        edge_count = count_neighbors(np.random.default_rng(0).integers(n, size=256)).mean() * n
        require_edge_memory(edge_count, f"radius={radius:.3g}", "Lower the radius, or use neighbors=knn.")
    indptr = np.concatenate([[0], np.cumsum(count_neighbors(None))])
    squared_radii = (scaled_radius + 2 * compute_tie_tolerance(scaled_radius, index.rounding_errors)) ** 2
    return indptr, *_search_neighbors(
        index, index.points, index.rounding_errors, np.arange(n), indptr, squared_radii=squared_radii
    )


def compute_neighbor_ranks(
    points: Array | NeighborIndex, targets: Array, mask: Array, rows: Array | None = None
) -> Array:
    """Compute the rank of each of `targets[mask]` among the neighbors of its row; the nearest has rank 1.

    `targets` and `mask` are m x k, with one row for each of `rows` (default: all n). The result is flat.
    """
    index = _ensure_index(points)
    flat_indices = np.flatnonzero(mask)
    query_indices = flat_indices // mask.shape[1]
    sources, targets = query_indices if rows is None else rows[query_indices], targets.take(flat_indices)
    indptr = np.concatenate([[0], np.cumsum(np.bincount(query_indices, minlength=len(mask)))])
    distances = compute_edge_lengths(index.points, sources, targets)
    order = np.arange(len(targets), dtype=np.int32)
    search_kernels.sort_lists(indptr, order, distances, np.zeros(len(mask)))
    is_distinct = (np.diff(distances) > compute_tie_tolerance(distances[1:], 0.0)) | (
        np.diff(query_indices) > 0
    )
    if not is_distinct.all():
        # Sorting tied targets by index lets coincident points be counted a node at a time.
        tie_order = np.lexsort((targets.take(order), np.concatenate([[0], np.cumsum(is_distinct)])))
        order, distances = order[tie_order], distances[tie_order]
    targets = targets.take(order)
    preceding_counts = _count_preceding(index, rows, indptr, targets, distances)
    # The count includes the point itself, unless it coincides with a target of lower index.
    preceding_counts += (distances <= compute_tie_tolerance(distances, index.rounding_errors[sources])) & (
        targets < sources
    )
    result = np.empty_like(preceding_counts)
    result[order] = preceding_counts
    return result


def refine_candidates(points: Array | NeighborIndex, candidates: Array, k: int) -> tuple[Array, Array]:
    """Convert approximate `candidates` (n x (k + 1)) to sorted indices and exact distances (n x k).

    A row may contain its own index or -1. A row with fewer than `k` valid candidates is searched exactly.
    """
    index, n = _ensure_index(points), len(candidates)
    is_valid = (candidates >= 0) & (candidates != np.arange(n)[:, None])
    indices = candidates[:, 1 : k + 1].astype(np.int32)  # correct for a row that starts with its own index
    irregular_rows = np.flatnonzero(is_valid[:, 0] | ~is_valid[:, 1 : k + 1].all(axis=1))
    indices[irregular_rows] = np.take_along_axis(
        candidates[irregular_rows], np.argsort(~is_valid[irregular_rows], kind="stable")[:, :k], axis=1
    )
    if len(incomplete_rows := irregular_rows[is_valid[irregular_rows].sum(axis=1) < k]):
        indices[incomplete_rows] = query_knn(index, k, incomplete_rows)[0]
    indptr, indices = np.arange(n + 1) * k, indices.ravel()
    distances = compute_edge_lengths(index.points, np.repeat(np.arange(n), k), indices)
    search_kernels.sort_lists(indptr, indices, distances, index.rounding_errors)
    search_kernels.merge_tied_distances(indptr, distances, index.rounding_errors)
    return indices.reshape(n, k), distances.reshape(n, k) * index.unit


def find_missing_neighbors(reference: Array, candidates: Array, n: int) -> Array:
    """Return the mask of the entries of `candidates` that are absent from the same row of `reference`.

    Both contain indices below `n`. The mask has the shape of `candidates`.
    """
    missing = np.empty(candidates.shape, bool)
    lists = (
        make_read_only_view(np.ascontiguousarray(indices, dtype=np.int32))
        for indices in (reference, candidates)
    )
    _mark_missing(*lists, np.full(n, -1), missing)
    return missing


@compile_kernel
def _mark_missing(reference: Array, candidates: Array, last_rows: Array, missing: Array) -> None:
    """Write the result of `find_missing_neighbors` to `missing`. `last_rows` (n) must be filled with -1."""
    for row in range(len(reference)):
        for j in range(reference.shape[1]):
            last_rows[reference[row, j]] = row
        for j in range(candidates.shape[1]):
            missing[row, j] = last_rows[candidates[row, j]] != row


def compute_edge_lengths(points: Array, sources: Array, targets: Array) -> Array:
    """Compute the distance from each of `sources` (m) to its target, without an m x D temporary array."""
    points, squares = to_float64(points), np.empty(len(sources))
    sources, targets = sources.astype(np.int32), targets.astype(np.int32)

    def measure_block(start: int, stop: int) -> None:
        distance_kernels.compute_squared_lengths(
            points, sources[start:stop], targets[start:stop], squares[start:stop]
        )

    map_blocks(measure_block, len(squares), 100_000)
    return np.sqrt(squares)


def compute_tie_tolerance(distances: Array | float, rounding_errors: Array | float) -> Array:
    """Return the tolerance within which other distances tie with `distances`.

    `rounding_errors` comes from `estimate_rounding_errors`.
    """
    return np.asarray(rounding_errors + search_kernels.TIE_TOLERANCE * distances)


def validate_neighbor_count(k: int, n: int) -> None:
    """Raise `InputError` unless `n` points are enough for `k` neighbors each."""
    if k >= n:
        raise InputError(
            f"k={k} neighbours need at least {k + 1} distinct points, and there are {n}. "
            "Lower k (neighbors.k), or use more points."
        )


def _ensure_index(points: Array | NeighborIndex) -> NeighborIndex:
    return points if isinstance(points, NeighborIndex) else NeighborIndex(points)


def require_edge_memory(edge_count: float, setting: str, remedy: str) -> None:
    """Raise `MemoryLimitError`, naming `setting` and `remedy`, if `edge_count` edges do not fit in memory."""
    require_memory(edge_count * _BYTES_PER_EDGE, f"{setting}, with about {edge_count:,.0f} edges,", remedy)


def _search_neighbors(
    index: NeighborIndex,
    queries: Array,
    rounding_errors: Array,
    excluded: Array,
    indptr: Array,
    rows: Array | None = None,
    squared_radii: Array | None = None,
) -> tuple[Array, Array]:
    """Return the flat indices and distances of each query's nearest points, as many as `indptr` allots."""
    indices, distances = np.empty(indptr[-1], np.int32), np.empty(indptr[-1])
    sizes = np.zeros(len(queries), np.int64)
    squared_radii = np.full(len(queries), np.inf) if squared_radii is None else squared_radii
    lists = search_kernels.NeighborLists(
        index.points, queries, rounding_errors, excluded, indptr, indices, distances, sizes, squared_radii
    )
    index.run_queries(lists, rows)
    search_kernels.merge_tied_distances(indptr, distances, rounding_errors)
    return indices, distances if index.unit == 1 else distances * index.unit


def _count_preceding(
    index: NeighborIndex, rows: Array | None, indptr: Array, targets: Array, distances: Array
) -> Array:
    """Count the points that precede each of `targets`, at `distances`, in its query's neighbor order."""
    tolerances = compute_tie_tolerance(
        distances, np.repeat(index.rounding_errors[slice(None) if rows is None else rows], np.diff(indptr))
    )
    lower_bounds, upper_bounds = np.maximum(distances - tolerances, 0) ** 2, (distances + tolerances) ** 2
    counts = np.zeros(len(targets), np.int64)
    target_arrays = (
        targets.astype(np.int32, copy=False),
        index.tree_positions.take(targets),
        lower_bounds,
        upper_bounds,
    )
    index.run_queries(
        rank_kernels.RankCounts(index.points, index.select_queries(rows), indptr, *target_arrays, counts),
        rows,
    )
    return counts
