"""The compiled product of a `PackedSymmetricMatrix` with a few vectors."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mlbench.geometry.linalg.packed_symmetric import PANEL_WIDTH, PackedSymmetricMatrix
from mlbench.geometry.linalg.vector_ir import emit_prefetch, get_vector_pointer
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array

_WIDTH = 4  # the rows of a tile, and the float64 values of a vector
_TILE_SIZE = _WIDTH * PANEL_WIDTH
_PREFETCH_ROWS = 24
_TASK_COUNT = 8
_FAST_MATH = ("reassoc", "contract")


def multiply_vectors(matrix: PackedSymmetricMatrix, vectors: Array) -> Array:
    """Multiply each row of `vectors` (m x n) by `matrix`, in one pass over its memory."""
    padded = np.zeros((len(vectors), matrix.padded_size))
    padded[:, : matrix.n] = vectors

    def multiply_panels(first_panel: int, _: int) -> Array:
        product = np.zeros_like(padded)
        for index in range(first_panel, matrix.panel_count, _TASK_COUNT):
            first_row = index * PANEL_WIDTH
            vector_block = padded[:, first_row : first_row + PANEL_WIDTH].copy()
            sums = np.zeros((len(vectors), PANEL_WIDTH))
            _multiply_panel(matrix.get_panel(index), first_row, padded, vector_block, product, sums)
            product[:, first_row : first_row + PANEL_WIDTH] += sums
        return product

    return np.sum(map_blocks(multiply_panels, _TASK_COUNT, 1), axis=0)[:, : matrix.n]


@compile_kernel
def _multiply_panel(
    panel: Array, first_row: int, vectors: Array, vector_block: Array, product: Array, sums: Array
) -> None:
    """Add `panel` @ `vector_block` to `product`, and the off-diagonal transposed product to `sums`."""
    # Each vector prefetches a part of a later tile, because a burst of prefetches stalls the arithmetic.
    part_size = _TILE_SIZE // max(len(vectors), 1)
    for row in range(0, len(panel), _WIDTH):
        for v in range(len(vectors)):
            prefetch_range = (row + _PREFETCH_ROWS) * PANEL_WIDTH + v * part_size, part_size
            indices = row, first_row + row, v
            _multiply_tile(panel, vectors, vector_block, product, sums, indices, prefetch_range)


@intrinsic
def _multiply_tile(
    _: Any,
    panel: Any,
    vectors: Any,
    vector_block: Any,
    product: Any,
    sums: Any,
    indices: Any,
    prefetch_range: Any,
) -> Any:
    """Do the work of `_multiply_panel` for _WIDTH rows and one vector, as unrolled LLVM IR.

    `indices` has the first row in the panel and in the matrix, and the vector. `prefetch_range` is a start
    and a length in the flattened panel.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32, int64 = ir.IntType(32), ir.IntType(64)
        panel_row, matrix_row, v = cgutils.unpack_tuple(builder, arguments[5])
        prefetch_start, prefetch_length = cgutils.unpack_tuple(builder, arguments[6])

        def get_pointer(argument: int, *position: Any) -> Any:
            array_type, array = signature.args[argument], arguments[argument]
            return get_vector_pointer(context, builder, array_type, array, position, _WIDTH)

        def shuffle_lanes(first: Any, second: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(int32, _WIDTH)(lanes))

        def add_product(total: Any, first: Any, second: Any) -> Any:
            return builder.fadd(total, builder.fmul(first, second, flags=_FAST_MATH), flags=_FAST_MATH)

        weights = builder.load(get_pointer(1, v, matrix_row), align=8)
        is_off_diagonal = builder.icmp_signed(">=", panel_row, int64(PANEL_WIDTH))
        weights = builder.select(is_off_diagonal, weights, weights.type(None))
        row_sums = [weights.type([-0.0] * _WIDTH)] * _WIDTH
        for column in map(int64, range(0, PANEL_WIDTH, _WIDTH)):
            offset = builder.udiv(builder.mul(prefetch_length, column), int64(PANEL_WIDTH))
            # As many cache lines as this step reads.
            emit_prefetch(
                context, builder, panel, arguments[0], builder.add(prefetch_start, offset), line_count=2
            )
            factors = builder.load(get_pointer(2, v, column), align=8)
            column_sums = builder.load(get_pointer(4, v, column), align=8)
            for i in range(_WIDTH):
                entries = builder.load(get_pointer(0, builder.add(panel_row, int64(i)), column), align=8)
                row_sums[i] = add_product(row_sums[i], entries, factors)
                column_sums = add_product(column_sums, entries, shuffle_lanes(weights, weights, [i] * _WIDTH))
            builder.store(column_sums, get_pointer(4, v, column), align=8)
        even_lanes, odd_lanes = (list(range(start, 2 * _WIDTH, 2)) for start in (0, 1))
        while len(row_sums) > 1:  # until lane i has the sum of row i
            row_sums = [
                builder.fadd(shuffle_lanes(*pair, even_lanes), shuffle_lanes(*pair, odd_lanes))
                for pair in zip(row_sums[::2], row_sums[1::2], strict=True)
            ]
        target = get_pointer(3, v, matrix_row)
        builder.store(builder.fadd(builder.load(target, align=8), row_sums[0]), target, align=8)
        return context.get_dummy_value()

    return types.void(panel, vectors, vector_block, product, sums, indices, prefetch_range), emit_ir
