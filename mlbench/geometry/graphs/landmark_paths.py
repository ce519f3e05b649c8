"""Shortest paths from landmarks to their targets, in batches of nearby landmarks where that is faster."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mlbench.geometry.graphs.relaxation import INTEGER_INFINITY, relax_table
from mlbench.geometry.graphs.shortest_paths import ShortestPathGraph
from mlbench.geometry.linalg.packed_symmetric import PANEL_WIDTH, allocate_aligned_zeros
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

_MAX_TABLE_ROWS = 200_000  # 100 MB for each thread
# Beyond these limits, a batch needs so many passes that a search from each source is faster.
_MAX_SOURCE_SPREAD = 30  # in mean edge lengths
_MAX_UPDATES_PER_VERTEX = 12
_MAX_ROUNDING_ERROR = 3e-8  # of an edge's length, relative to the median length


def compute_landmark_distances(graph: ShortestPathGraph, sources: Array, targets: list[Array]) -> Array:
    """Compute the distances from each of `sources` to its array of `targets`, concatenated.

    `graph` and `sources` come from `select_landmarks`, so consecutive sources tend to be near each other.
    In a graph of small diameter, each edge's length is first rounded by at most `_MAX_ROUNDING_ERROR`: the
    batches are limited by memory bandwidth, and 32-bit integers need half as much.
    """
    if graph.n > _MAX_TABLE_ROWS or _estimate_source_spread(graph, sources) > _MAX_SOURCE_SPREAD:
        blocks = map_blocks(
            lambda i, _: graph.compute_distances_from(sources[i])[targets[i]], len(sources), 1
        )
        return np.concatenate(blocks)
    indptr, indices, lengths = graph.edges
    matrix = sparse.csr_array(
        (lengths, indices.astype(np.int32), indptr.astype(np.int32)), (graph.n, graph.n)
    )
    # Rounding adds less than one unit for each edge of a path.
    unit = _bound_diameter(graph, matrix) / (INTEGER_INFINITY - graph.n)
    if not 0 < unit <= 2 * _MAX_ROUNDING_ERROR * np.median(lengths[:: 1 + len(lengths) // 1000]):
        return _search_batches(graph, sources, targets, np.float64)
    matrix.data = np.minimum(np.rint(lengths / unit), INTEGER_INFINITY - 1)
    return unit * _search_batches(ShortestPathGraph(matrix), sources, targets, np.uint32)


def _search_batches(graph: ShortestPathGraph, sources: Array, targets: list[Array], dtype: type) -> Array:
    """Return `compute_landmark_distances` from tables of `dtype`, as `relax_table` accepts them."""
    infinity = INTEGER_INFINITY if dtype == np.uint32 else np.inf
    table_pool: list[Array] = []
    update_counts: list[int] = []

    def search_batch(start: int, stop: int) -> Array:
        # The choice depends on which batches have finished, but both methods give identical distances.
        if sum(update_counts) > _MAX_UPDATES_PER_VERTEX * graph.n * len(update_counts):
            indices = range(start, stop)
            return np.concatenate([graph.compute_distances_from(sources[i])[targets[i]] for i in indices])
        try:
            table = table_pool.pop()
        except IndexError:
            table = allocate_aligned_zeros(graph.n).view(dtype).reshape(-1, PANEL_WIDTH)[: graph.n]
        batch, min_distances = sources[start:stop], np.full(graph.n, np.inf)
        table[batch] = infinity
        table[batch, np.arange(len(batch))] = min_distances[batch] = 0
        update_times = relax_table(graph, table, min_distances)
        update_counts.append(int(update_times.max()))
        table[update_times == 0] = infinity
        distances = np.concatenate([table[rows, column] for column, rows in enumerate(targets[start:stop])])
        table_pool.append(table)
        return np.where(distances == infinity, np.inf, distances)

    return np.concatenate(map_blocks(search_batch, len(sources), PANEL_WIDTH))


def _estimate_source_spread(graph: ShortestPathGraph, sources: Array) -> float:
    """Return the mean distance within a few batches of `sources`, in mean edge lengths."""
    batches = (sources[start : start + PANEL_WIDTH] for start in range(0, len(sources), 6 * PANEL_WIDTH))
    distances = np.concatenate([graph.compute_distances_from(batch[0])[batch] for batch in batches])
    return float(distances[np.isfinite(distances)].mean() / (graph.edges[2].mean() or 1.0))


def _bound_diameter(graph: ShortestPathGraph, matrix: sparse.csr_array) -> float:
    """Return an upper bound on the finite distances in `graph`, whose edges are in `matrix`."""
    # In a symmetric matrix, the strong components are the components, and need no transpose.
    labels = connected_components(matrix, connection="strong")[1]
    distances = np.full(graph.n, np.inf)
    distances[np.unique(labels, return_index=True)[1]] = 0.0
    graph.run_dijkstra(distances)
    return 2 * float(distances.max())
