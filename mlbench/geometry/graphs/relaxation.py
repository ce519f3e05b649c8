"""Exact shortest paths from many nearby sources at a time, by vectorized edge relaxation."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mlbench.geometry.graphs.shortest_paths import ShortestPathGraph
from mlbench.geometry.linalg.packed_symmetric import PANEL_WIDTH
from mlbench.geometry.linalg.simd import create_prefetch
from mlbench.geometry.linalg.vector_ir import broadcast_scalar
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

INTEGER_INFINITY = 2**31  # in a uint32 table, so that adding a shorter edge cannot overflow
_VECTOR_BYTES = 256  # the part of a row that stays in registers
_PREFETCH_DISTANCE = 4  # in vertices of the visit order
_prefetch_items = create_prefetch(line_count=3)


def relax_table(graph: ShortestPathGraph, table: Array, min_distances: Array, first_vertex: int = 0) -> Array:
    """Complete `table` (n x PANEL_WIDTH) in place, with each column's distances from one source.

    The rows whose `min_distances` (n) is finite are given, with that minimum; the array is overwritten. Only
    vertices from `first_vertex` on are visited. Returns the ordinal (n) of each row's last update, which is 0
    for a row that was not reached and holds no distances. `table` is float64, or else uint32 for a graph
    whose lengths and distances are integers below `INTEGER_INFINITY`.

    The paths of nearby sources nearly coincide, so one pass over the edges, in order of distance from the
    sources, serves them all. It is repeated wherever a distance still decreases.
    """
    n = graph.n
    update_times = (min_distances < np.inf).astype(np.uint32)
    visit_order = graph.run_dijkstra(min_distances, first_vertex)
    if is_integer := table.dtype == np.uint32:
        # The order within a bucket is arbitrary, and nearby indices share more neighbors in the cache.
        buckets = (min_distances[visit_order] / graph.bucket_width).astype(np.int64)
        visit_order = (np.sort(buckets << 32 | visit_order) & 0xFFFFFFFF).astype(np.uint32)
    visit_positions = np.full(n, n, np.uint32)
    visit_positions[visit_order] = np.arange(len(visit_order))
    scratch = np.zeros(n, np.uint32), np.ones(n + 1, np.bool_), np.empty(n, np.uint64)
    indptr, indices, lengths = graph.edges
    lengths = lengths.astype(np.uint32) if is_integer else lengths
    _relax_edges(indptr, indices, lengths, visit_order, visit_positions, update_times, *scratch, table)
    return update_times


@compile_kernel
def _relax_edges(
    indptr: Array,
    indices: Array,
    lengths: Array,
    visit_order: Array,
    visit_positions: Array,
    update_times: Array,
    read_times: Array,
    is_stale: Array,
    updated_edges: Array,
    table: Array,
) -> None:
    """Relax each row of `table` (n x PANEL_WIDTH) against its neighbors' rows until convergence.

    `update_times` and `read_times` record when a row last decreased and last read its neighbors; 0 means
    never.
    """
    clock, start, end = 1, 0, 0
    while start < len(visit_order):
        # Converge near vertices before relaxing far ones, or every correction would propagate far.
        if start == end:
            end = min(len(visit_order), end + end // 3 + 2 * PANEL_WIDTH)
        min_position = np.uint32(end)
        for position in range(start, end):
            # The visit order is random in memory, so each vertex's edges would miss the cache.
            ahead = np.uint64(position + _PREFETCH_DISTANCE)
            if ahead < end and is_stale[ahead]:
                first_edge = indptr[visit_order[ahead]]
                _prefetch_items(indices, first_edge)
                _prefetch_items(lengths, first_edge)
            if not is_stale[np.uint64(position)]:
                continue
            is_stale[np.uint64(position)] = False
            vertex = visit_order[np.uint64(position)]
            count, last_read = np.uint64(0), read_times[vertex]
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                updated_edges[count] = edge
                count += np.uint64(update_times[indices[edge]] > last_read)
            read_times[vertex] = clock
            if _relax_vertex(
                table, vertex, update_times[vertex] == 0, updated_edges, count, indices, lengths
            ):
                clock += 1
                update_times[vertex] = clock
                for edge in range(indptr[vertex], indptr[vertex + 1]):
                    other = visit_positions[indices[edge]]
                    is_stale[other], min_position = True, min(min_position, other)
        start = int(min_position)
        while start < end and not is_stale[start]:
            start += 1


@intrinsic
def _relax_vertex(
    _: Any,
    table: Any,
    vertex: Any,
    is_uninitialized: Any,
    updated_edges: Any,
    count: Any,
    indices: Any,
    lengths: Any,
) -> Any:
    """Set table[vertex] to its minimum with table[indices[e]] + lengths[e], for e in updated_edges[:count].

    Returns whether an entry decreased. With `is_uninitialized`, the row starts as infinity.

    This is LLVM IR on portable vector types, because a plain loop keeps its minima in memory and is slower
    both to run and to compile. numba calls this function with the arguments' types, then `emit_ir` with their
    IR values. It uses numba's internal API, which an upgrade may change: `context.make_array(...).data` is an
    array's data pointer, `cgutils.alloca_once_value` a stack variable that LLVM promotes to registers, and
    `cgutils.for_range` a counted loop.
    """
    width = 8 * _VECTOR_BYTES // table.dtype.bitwidth

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table_data, edges, neighbors, length_data = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 3, 5, 6)
        )
        int64, vector_type = ir.IntType(64), ir.VectorType(context.get_data_type(table.dtype), width)
        add, compare, infinity = (
            (builder.fadd, builder.fcmp_ordered, np.inf)
            if table.dtype == types.float64
            else (builder.add, builder.icmp_unsigned, INTEGER_INFINITY)
        )

        def load_item(array: Any, index: Any) -> Any:
            return builder.load(builder.gep(array, [index]))

        def get_row_pointer(row: Any, source_column: int) -> Any:
            index = builder.add(
                builder.mul(builder.zext(row, int64), int64(PANEL_WIDTH)), int64(source_column)
            )
            return builder.bitcast(builder.gep(table_data, [index]), vector_type.as_pointer())

        decreased = ir.IntType(width)(0)
        for source_column in range(0, PANEL_WIDTH, width):
            row_pointer = get_row_pointer(arguments[1], source_column)
            with builder.if_then(arguments[2]):
                builder.store(vector_type([infinity] * width), row_pointer, align=8)
            minimum = cgutils.alloca_once_value(builder, builder.load(row_pointer, align=8))
            with cgutils.for_range(builder, arguments[4]) as loop:
                edge = load_item(edges, loop.index)
                neighbor_row = builder.load(
                    get_row_pointer(load_item(neighbors, edge), source_column), align=8
                )
                length = broadcast_scalar(builder, load_item(length_data, edge), width)
                candidate = add(neighbor_row, length)
                current = builder.load(minimum)
                builder.store(builder.select(compare("<", current, candidate), current, candidate), minimum)
            is_lower = compare("<", builder.load(minimum), builder.load(row_pointer, align=8))
            decreased = builder.or_(decreased, builder.bitcast(is_lower, decreased.type))
            builder.store(builder.load(minimum), row_pointer, align=8)
        return builder.icmp_unsigned("!=", decreased, decreased.type(0))

    return types.boolean(
        table, types.uint32, types.boolean, updated_edges, types.uint64, indices, lengths
    ), emit_ir
