"""Shortest paths by vertex elimination, in a graph with small separators, such as that of a surface.

Vertices are eliminated from the last to the first, and each leaves shortcuts between its remaining neighbors.
A shortest path from a vertex to any lower one then starts with an edge to a lower neighbor, so one pass in
ascending order finds it, with no queue and no repetition. This is a contraction hierarchy.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from mlbench.geometry.linalg.ordering import Elimination
from mlbench.geometry.linalg.packed_symmetric import (
    PANEL_WIDTH,
    PackedSymmetricMatrix,
    allocate_aligned_zeros,
)
from mlbench.geometry.linalg.simd import create_prefetch
from mlbench.geometry.linalg.vector_ir import broadcast_scalar, get_vector_pointer
from mlbench.runtime.parallel import compile_kernel, get_thread_count, map_blocks
from mlbench.validation import Array

_VECTOR_WIDTH = 32  # the number of float64 values that stay in registers
_PANELS_PER_THREAD = 4
_MIN_BATCH_COUNT = 7  # about the inverse of the serial fraction
_PREFETCH_ROWS = 4
_prefetch_row = create_prefetch(line_count=PANEL_WIDTH // 8)


@dataclass(frozen=True, eq=False)
class ContractedGraph:
    """The edges and shortcuts from each vertex to lower ones, without those that no shortest path needs.

    A vertex is active from its own index to that of its highest neighbor. Active vertices have distinct
    slots, so a table of distances needs a row only for each slot, and fits in the cache.
    """

    order: Array  # vertex v is row order[v] of the matrix
    edges: tuple[Array, Array, Array]  # CSR arrays, with slots as column indices
    slots: Array
    slot_count: int
    max_neighbors: Array  # for each vertex: the highest of itself and its neighbors


def contract_graph(matrix: sparse.csr_array, elimination: Elimination) -> ContractedGraph:
    """Contract the graph of a symmetric `matrix`, given a fill-reducing `elimination` of it."""
    n, order = matrix.shape[0], _order_small_subtrees_first(elimination)
    matrix = matrix[order]
    indptr, indices = matrix.indptr.astype(np.int64), np.argsort(order)[matrix.indices]
    max_neighbors = np.arange(n)
    np.maximum.at(max_neighbors, indices, np.arange(n).repeat(np.diff(indptr)))
    # The vertices that are active at v: those whose highest neighbor is v or above, less those above v.
    slot_count = int(np.max(np.bincount(max_neighbors, minlength=n)[::-1].cumsum() - np.arange(n)))
    capacity = elimination.entry_count + 1
    edges = np.empty(n + 1, np.uint64), np.empty(capacity, np.uint32), np.empty(capacity)
    slots, front = np.empty(n, np.uint32), np.full((slot_count, slot_count), np.inf)
    active = np.empty(slot_count, np.int64), np.arange(slot_count, dtype=np.uint32)
    _eliminate_vertices(
        indptr, indices, matrix.data.astype(float), max_neighbors, *active, front, slots, *edges
    )
    _prune_edges(slots, front, np.empty(slot_count), *edges)
    return ContractedGraph(order, edges, slots, slot_count, max_neighbors)


def _order_small_subtrees_first(elimination: Elimination) -> Array:
    """Return the vertices in a preorder of the fronts that keeps few of them active at a time."""
    counts, parents = elimination.pivot_counts.tolist(), elimination.parents.tolist()
    subtree_sizes = [*counts, 0]  # index -1 is the parent of the roots
    for front, parent in enumerate(parents):
        subtree_sizes[parent] += subtree_sizes[front]
    # A parent precedes its children, and each front takes the end of its parent's remaining range.
    starts, ends = [0] * len(counts), subtree_sizes.copy()
    for front in sorted(range(len(counts)), key=subtree_sizes.__getitem__, reverse=True):
        ends[front] = ends[parents[front]]
        starts[front] = ends[parents[front]] = ends[front] - subtree_sizes[front]
    return elimination.order[::-1][np.argsort(np.repeat(starts, counts)[::-1], kind="stable")]


def fill_squared_distances(graph: ContractedGraph, squares: PackedSymmetricMatrix) -> None:
    """Write the squared shortest-path lengths between all vertices of `graph` to `squares`."""
    n, thread_count = squares.n, get_thread_count()
    batch_size = min(_PANELS_PER_THREAD * thread_count, squares.panel_count // _MIN_BATCH_COUNT)
    batch_size = max(batch_size, 1) if thread_count > 1 else 1
    tables = [allocate_aligned_zeros(graph.slot_count) for _ in range(batch_size)]

    def fill_rows(panel: int, start: int, stop: int) -> None:
        layout = squares.rows, squares.row_offsets, panel
        _fill_panel(
            *graph.edges, graph.slots, graph.max_neighbors, *layout, start, stop, tables[panel % batch_size]
        )

    def finish_panel(first_panel: int, start: int, offset: int, _: int) -> None:
        fill_rows(first_panel + offset, start, n)

    for first_panel in range(0, squares.panel_count, batch_size):
        # A panel starts from its sources' rows in the earlier panels, so these rows are filled serially.
        panels = range(first_panel, min(first_panel + batch_size, squares.panel_count))
        batch_end = min(panels.stop * PANEL_WIDTH, n)
        for panel in panels:
            fill_rows(panel, panel * PANEL_WIDTH, batch_end)
        map_blocks(partial(finish_panel, first_panel, batch_end), len(panels), 1)
    squares.get_panel(squares.panel_count - 1)[:, n - squares.padded_size + PANEL_WIDTH :] = 0.0


@compile_kernel
def _eliminate_vertices(
    indptr: Array,
    indices: Array,
    lengths: Array,
    max_neighbors: Array,
    active_vertices: Array,
    active_slots: Array,
    front: Array,
    slots: Array,
    offsets: Array,
    target_slots: Array,
    edge_lengths: Array,
) -> None:
    """Assign `slots`, and write each vertex's edges to lower vertices at the end of the last three arrays.

    `active_vertices` is ascending, and the free slots follow theirs in `active_slots`. `front` has the length
    of the edge from a higher to a lower active vertex, by slots.
    """
    active_count, end = 0, len(target_slots)
    for vertex in range(len(slots) - 1, -1, -1):
        for edge in range(indptr[vertex], indptr[vertex + 1] + 1):
            other = indices[edge] if edge < indptr[vertex + 1] else vertex
            if max_neighbors[other] != vertex:
                continue
            position = active_count
            while position and active_vertices[position - 1] > other:
                position -= 1
            if position and active_vertices[position - 1] == other:  # a duplicate edge or a self-loop
                continue
            slots[other] = active_slots[active_count]
            for i in range(active_count, position, -1):
                active_vertices[i], active_slots[i] = active_vertices[i - 1], active_slots[i - 1]
            active_vertices[position], active_slots[position] = other, slots[other]
            active_count += 1
        active_count -= 1
        row = slots[vertex]
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            if indices[edge] < vertex:
                column = slots[indices[edge]]
                front[row, column] = min(front[row, column], lengths[edge])
        offsets[vertex + 1] = start = end
        for i in range(np.uint64(active_count)):
            column = active_slots[i]
            length, front[row, column] = front[row, column], np.inf
            target_slots[np.uint64(start - 1)], edge_lengths[np.uint64(start - 1)] = column, length
            start -= length < np.inf
        for first in range(np.uint64(start), np.uint64(end)):
            row, length = target_slots[first], edge_lengths[first]
            for second in range(first + np.uint64(1), np.uint64(end)):
                column = target_slots[second]
                front[row, column] = min(front[row, column], length + edge_lengths[second])
        offsets[vertex] = end = start


@compile_kernel
def _prune_edges(
    slots: Array, front: Array, distances: Array, offsets: Array, target_slots: Array, edge_lengths: Array
) -> None:
    """Remove each edge that a path through another lower neighbor replaces, and compact the CSR arrays.

    `front` receives the exact distance between the ends of each edge, by slots.
    """
    kept_count = np.uint64(0)
    for vertex in range(len(slots)):
        start, count = offsets[vertex], offsets[vertex + 1] - offsets[vertex]
        for i in range(count):
            distances[i] = np.inf
        for i in range(count):
            row, length = target_slots[start + i], edge_lengths[start + i]
            if length < distances[i]:
                for j in range(count):
                    distances[j] = min(distances[j], length + front[row, target_slots[start + j]])
            else:
                edge_lengths[start + i] = np.inf
        row, offsets[vertex] = slots[vertex], kept_count
        front[row, row] = 0.0
        for i in range(count):
            column, length = target_slots[start + i], edge_lengths[start + i]
            front[row, column] = front[column, row] = distances[i]
            target_slots[kept_count], edge_lengths[kept_count] = column, length
            kept_count += np.uint64(length <= distances[i])
    offsets[len(slots)] = kept_count


@compile_kernel
def _fill_panel(
    offsets: Array,
    target_slots: Array,
    edge_lengths: Array,
    slots: Array,
    max_neighbors: Array,
    rows: Array,
    row_offsets: Array,
    panel: int,
    start: int,
    stop: int,
    table: Array,
) -> None:
    """Fill the rows from `start` to `stop` of a panel, whose previous rows are complete.

    `table` (slots x PANEL_WIDTH) keeps the distances from the active vertices to the panel's sources.
    """
    first_source, origin = panel * PANEL_WIDTH, row_offsets[panel]
    for lower in range(first_source if start == first_source else 0):
        if max_neighbors[lower] >= first_source:
            first_row = row_offsets[lower // PANEL_WIDTH] + first_source
            for column in range(PANEL_WIDTH):
                table[slots[lower], column] = np.sqrt(rows[first_row + column, lower % PANEL_WIDTH])
    for vertex in range(start, stop):
        slot, row = slots[vertex], np.uint64(origin + vertex)
        _minimize_over_edges(table, slot, offsets[vertex], offsets[vertex + 1], target_slots, edge_lengths)
        # In the diagonal block, the distances to higher sources follow by symmetry.
        own_column = vertex - first_source
        if own_column < PANEL_WIDTH:
            table[slot, own_column] = 0.0
            for source in range(first_source, vertex):
                distance = table[slot, source - first_source]
                rows[origin + source, own_column] = distance * distance
                if max_neighbors[source] > vertex:
                    table[slots[source], own_column] = distance
        for column in range(PANEL_WIDTH):
            rows[row, column] = table[slot, column] * table[slot, column]
        _prefetch_row(rows, (origin + vertex + _PREFETCH_ROWS) * PANEL_WIDTH)


@intrinsic
def _minimize_over_edges(
    _: Any, table: Any, slot: Any, start: Any, stop: Any, target_slots: Any, edge_lengths: Any
) -> Any:
    """Set table[slot] to the minimum of table[target_slots[e]] + edge_lengths[e], for e in start:stop.

    This is LLVM IR on vector types, because a plain loop keeps its minima in memory.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int64, vector_type = ir.IntType(64), ir.VectorType(ir.DoubleType(), _VECTOR_WIDTH)
        slot_data, length_data = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (4, 5)
        )

        def get_row_pointer(row: Any, column: int) -> Any:
            indices = builder.zext(row, int64), int64(column)
            return get_vector_pointer(context, builder, table, arguments[0], indices, _VECTOR_WIDTH)

        for column in range(0, PANEL_WIDTH, _VECTOR_WIDTH):
            minimum = cgutils.alloca_once_value(builder, vector_type([np.inf] * _VECTOR_WIDTH))
            with cgutils.for_range(builder, arguments[3], arguments[2]) as loop:
                target, length = (
                    builder.load(builder.gep(data, [loop.index])) for data in (slot_data, length_data)
                )
                candidate = builder.fadd(
                    builder.load(get_row_pointer(target, column), align=8),
                    broadcast_scalar(builder, length, _VECTOR_WIDTH),
                )
                current = builder.load(minimum)
                builder.store(
                    builder.select(builder.fcmp_ordered("<", current, candidate), current, candidate), minimum
                )
            builder.store(builder.load(minimum), get_row_pointer(arguments[1], column), align=8)
        return context.get_dummy_value()

    return types.void(table, types.uint32, types.uint64, types.uint64, target_slots, edge_lengths), emit_ir
