"""Exact shortest paths between all pairs of vertices, for many sources at a time."""

from functools import partial

import numpy as np
from scipy import sparse

from mlbench.geometry.graphs.contraction import contract_graph, fill_squared_distances
from mlbench.geometry.graphs.relaxation import relax_table
from mlbench.geometry.graphs.shortest_paths import ShortestPathGraph, partition_graph
from mlbench.geometry.linalg.ordering import order_by_minimum_degree, traverse_breadth_first
from mlbench.geometry.linalg.packed_symmetric import (
    PANEL_WIDTH,
    PackedSymmetricMatrix,
    allocate_aligned_zeros,
)
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array

_BATCH_COUNT = 16
# Contraction is faster than relaxation up to this many operations of elimination for each of the n² pairs.
_MAX_FLOPS_PER_PAIR = 3.0


def compute_all_squared_distances(matrix: sparse.csr_array) -> tuple[PackedSymmetricMatrix, Array]:
    """Compute all squared shortest-path lengths in a symmetric sparse graph (n x n).

    Returns the packed matrix, and the vertex (n) of each of its rows.
    """
    squares = PackedSymmetricMatrix(matrix.shape[0])
    traversal, max_flop_count = traverse_breadth_first(matrix), _MAX_FLOPS_PER_PAIR * squares.n**2
    # The ordering has a cost of its own, so it needs a margin: on a surface, the count is about 2 width³.
    if 2.5 * traversal.max_level_width**3 <= max_flop_count:
        elimination = order_by_minimum_degree(matrix, traversal)
        if elimination.flop_count <= max_flop_count:
            graph = contract_graph(matrix, elimination)
            fill_squared_distances(graph, squares)
            return squares, graph.order
    return squares, _fill_by_relaxation(matrix, squares)


def _fill_by_relaxation(matrix: sparse.csr_array, squares: PackedSymmetricMatrix) -> Array:
    """Fill `squares` one compact cell of sources at a time, and return the vertex (n) of each row.

    By symmetry, finished cells need no visit.
    """
    n = squares.n
    order = partition_graph(matrix, np.append(np.arange(0, n, PANEL_WIDTH), n))
    graph = ShortestPathGraph(matrix, order)
    indptr, indices, _ = graph.edges
    max_neighbors = np.zeros(n, np.uint32)
    nonempty_rows = np.flatnonzero(np.diff(indptr))
    max_neighbors[nonempty_rows] = np.maximum.reduceat(indices, indptr[nonempty_rows].astype(np.intp))
    table_pool: list[Array] = []

    def fill_panel(finished_panels: int, offset: int, _: int) -> None:
        try:
            table = table_pool.pop()
        except IndexError:
            table = allocate_aligned_zeros(n)
        first_source, finished_count = (finished_panels + offset) * PANEL_WIDTH, finished_panels * PANEL_WIDTH
        min_distances = np.full(n, np.inf)
        _initialize_table(
            squares.rows,
            squares.row_offsets,
            np.flatnonzero(max_neighbors[:finished_count] >= finished_count),
            first_source,
            table,
            min_distances,
        )
        update_times = relax_table(graph, table, min_distances, finished_count)
        table[first_source:][update_times[first_source:] == 0] = np.inf
        panel = squares.get_panel(finished_panels + offset)
        np.square(table[first_source:], out=panel[: n - first_source])
        panel[:, n - first_source :] = 0.0
        table_pool.append(table)

    # The panels of one batch do not read each other, so threads can fill them in any order.
    batch_size = 2 * max(1, squares.panel_count // (2 * _BATCH_COUNT))
    for finished_panels in range(0, squares.panel_count, batch_size):
        map_blocks(
            partial(fill_panel, finished_panels), min(batch_size, squares.panel_count - finished_panels), 1
        )
    return order


@compile_kernel
def _initialize_table(
    rows: Array, row_offsets: Array, border: Array, first_source: int, table: Array, min_distances: Array
) -> None:
    """Write the known distances to `table` (n x PANEL_WIDTH), and each row's minimum to `min_distances`.

    These are the sources' zeros and the rows of `border`, the finished vertices adjacent to unfinished ones.
    """
    last = min(PANEL_WIDTH, len(table) - first_source) - 1  # unused columns repeat the last source
    for vertex in border:
        origin, column = row_offsets[vertex // PANEL_WIDTH] + first_source, vertex % PANEL_WIDTH
        min_length = np.inf
        for source_column in range(PANEL_WIDTH):
            length = np.sqrt(rows[origin + min(source_column, last), column])
            table[vertex, source_column], min_length = length, min(min_length, length)
        min_distances[vertex] = min_length
    for source in range(last + 1):
        for source_column in range(PANEL_WIDTH):
            table[first_source + source, source_column] = (
                0.0 if min(source_column, last) == source else np.inf
            )
        min_distances[first_source + source] = 0.0
