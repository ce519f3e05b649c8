"""Inner products of points rounded to 16-bit integers, which AVX2 multiplies twice as fast as float32."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from mlbench.geometry.linalg.vector_ir import broadcast_scalar, get_vector_pointer
from mlbench.geometry.neighbors.distance_kernels import compile_entry_point
from mlbench.validation import Array

_NORM = 32_000  # of each scaled point, so that coordinates fit in int16 and inner products in int32
_ELEMENT_COUNT = 8
# A block of products fills 12 of the 16 vector registers.
_BLOCK_HEIGHT = 6
_BLOCK_WIDTH = 2 * _ELEMENT_COUNT


class QuantizedPoints(NamedTuple):
    """Points as `scales` times integers. Each int32 holds two coordinates; zeros pad to whole blocks."""

    rows: Array  # points x pairs of coordinates
    panels: Array  # the same, as blocks x pairs x _BLOCK_WIDTH
    scales: Array


@cache
def is_supported() -> bool:
    """Return whether numba compiles for a processor with AVX2."""
    return "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def compute_error_bound(column_count: int) -> float:
    """Return the e for which quantization changes 2 x·y by at most e (|x|² + |y|²)."""
    displacement = 0.51 * column_count**0.5 / _NORM
    return float(2 * displacement + displacement**2)


def quantize_points(points: Array, squared_norms: Array) -> QuantizedPoints:
    """Round each of `points` (m x D) to integers at its own scale."""
    count, column_count = points.shape
    height, width = (-(-count // size) * size for size in (_BLOCK_HEIGHT, _BLOCK_WIDTH))
    scales = np.ones(max(height, width), np.float32)
    scales[:count] = np.maximum(np.sqrt(squared_norms) / _NORM, np.finfo(np.float32).tiny)
    integers = np.zeros((len(scales), column_count + column_count % 2), np.int16)
    integers[:count, :column_count] = np.rint(points / scales[:count, None])
    pairs = integers.view(np.int32)
    panels = pairs[:width].reshape(-1, _BLOCK_WIDTH, pairs.shape[1]).transpose(0, 2, 1)
    return QuantizedPoints(pairs[:height], np.ascontiguousarray(panels), scales)


def multiply_quantized(first: QuantizedPoints, second: QuantizedPoints, scratch: Array) -> Array:
    """Return the inner products of `first` and `second`, padded to whole blocks, in the float32 `scratch`."""
    height, width = len(first.rows), len(second.panels) * _BLOCK_WIDTH
    products = scratch[: height * width].reshape(height, width)
    _multiply_blocks(first.rows, first.scales, second.panels, second.scales, products)
    return products


@compile_entry_point
def _multiply_blocks(rows: Array, row_scales: Array, panels: Array, column_scales: Array, out: Array) -> None:
    for row in range(0, len(rows), _BLOCK_HEIGHT):
        for panel in range(len(panels)):
            _multiply_block(rows, row_scales, panels, column_scales, out, row, panel)


@intrinsic
def _multiply_block(
    _: Any, rows: Any, row_scales: Any, panels: Any, column_scales: Any, out: Any, row: Any, panel: Any
) -> Any:
    """Write the products of _BLOCK_HEIGHT rows from `row` with one panel to `out`.

    This is LLVM IR, as in `vector_intrinsics`, but needs AVX2.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int64, sum_type = ir.IntType(64), ir.VectorType(ir.IntType(32), _ELEMENT_COUNT)
        pair_type = ir.VectorType(ir.IntType(16), 2 * _ELEMENT_COUNT)
        multiply_pairs = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(sum_type, [pair_type, pair_type]), "llvm.x86.avx2.pmadd.wd"
        )

        def get_pointer(position: int, width: int, *indices: Any) -> Any:
            return get_vector_pointer(
                context, builder, signature.args[position], arguments[position], indices, width
            )

        def load_vector(position: int, *indices: Any) -> Any:
            return builder.load(get_pointer(position, _ELEMENT_COUNT, *indices), align=4)

        def load_broadcast(position: int, *indices: Any) -> Any:
            item = builder.extract_element(
                builder.load(get_pointer(position, 1, *indices), align=4), int64(0)
            )
            return broadcast_scalar(builder, item, _ELEMENT_COUNT)

        row_indices = [builder.add(arguments[5], int64(i)) for i in range(_BLOCK_HEIGHT)]
        offsets = [int64(offset) for offset in range(0, _BLOCK_WIDTH, _ELEMENT_COUNT)]
        sums = [[cgutils.alloca_once_value(builder, sum_type(None)) for _ in offsets] for _ in row_indices]
        shape = context.make_array(signature.args[0])(context, builder, arguments[0]).shape
        with cgutils.for_range(builder, builder.extract_value(shape, 1)) as loop:
            columns = [
                builder.bitcast(load_vector(2, arguments[6], loop.index, j), pair_type) for j in offsets
            ]
            for i, row_sums in zip(row_indices, sums, strict=True):
                pair = builder.bitcast(load_broadcast(0, i, loop.index), pair_type)
                for vector, total in zip(columns, row_sums, strict=True):
                    builder.store(
                        builder.add(builder.load(total), builder.call(multiply_pairs, [pair, vector])), total
                    )
        for i, row_sums in zip(row_indices, sums, strict=True):
            for offset, total in zip(offsets, row_sums, strict=True):
                j = builder.add(builder.mul(arguments[6], int64(_BLOCK_WIDTH)), offset)
                product = builder.sitofp(builder.load(total), ir.VectorType(ir.FloatType(), _ELEMENT_COUNT))
                product = builder.fmul(builder.fmul(product, load_broadcast(1, i)), load_vector(3, j))
                builder.store(product, get_pointer(4, _ELEMENT_COUNT, i, j), align=4)
        return context.get_dummy_value()

    return types.void(rows, row_scales, panels, column_scales, out, types.int64, types.int64), emit_ir
