"""Operations on float32 vectors, for the kernels of neighbor search and rank counting.

They are LLVM IR on portable vector types, because plain loops compile to no sign masks or shuffles, and short
ones spend their time on scalar remainders. numba calls each function with the arguments' types, then its
`emit_ir` with their IR values. `context.make_array` and `cgutils` are numba's internal API.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mlbench.geometry.linalg.vector_ir import broadcast_scalar, get_vector_pointer
from mlbench.geometry.neighbors.kd_tree import VECTOR_WIDTH

MASK_WIDTH = 64
TRANSPOSE_WIDTH = 8
_INT32 = ir.IntType(32)


def _load_vector(
    context: Any, builder: Any, array_type: Any, array: Any, indices: Sequence[Any], width: int
) -> Any:
    return builder.load(get_vector_pointer(context, builder, array_type, array, indices, width), align=4)


@intrinsic
def mask_within_limits(_: Any, values: Any, limits: Any, start: Any, shared_limit: Any) -> Any:
    """Return a mask whose bit i is 0 if values[start + i] exceeds `shared_limit` and limits[start + i]."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, limit_vector = (
            _load_vector(context, builder, signature.args[i], arguments[i], [arguments[2]], MASK_WIDTH)
            for i in (0, 1)
        )
        shared = broadcast_scalar(builder, arguments[3], MASK_WIDTH)
        maximum = builder.select(builder.fcmp_ordered(">", limit_vector, shared), limit_vector, shared)
        return builder.bitcast(builder.fcmp_unordered("<=", vector, maximum), ir.IntType(MASK_WIDTH))

    return types.uint64(values, limits, types.int64, types.float32), emit_ir


@intrinsic
def count_within_limits(_: Any, values: Any, length: Any, lower_limit: Any, upper_limit: Any) -> Any:
    """Return how many of values[:length] are below `lower_limit`, and how many are at most `upper_limit`.

    `length` is a multiple of VECTOR_WIDTH.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count_type, int64 = ir.VectorType(_INT32, VECTOR_WIDTH), ir.IntType(64)
        limits = [broadcast_scalar(builder, limit, VECTOR_WIDTH) for limit in arguments[2:]]
        counters = [cgutils.alloca_once_value(builder, count_type(None)) for _ in limits]
        with cgutils.for_range_slice(builder, int64(0), arguments[1], int64(VECTOR_WIDTH)) as (start, _):
            vector = _load_vector(context, builder, signature.args[0], arguments[0], [start], VECTOR_WIDTH)
            for operator, limit, counter in zip(("<", "<="), limits, counters, strict=True):
                increments = builder.zext(builder.fcmp_ordered(operator, vector, limit), count_type)
                builder.store(builder.add(builder.load(counter), increments), counter)
        add_elements = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(_INT32, [count_type]),
            f"llvm.vector.reduce.add.v{VECTOR_WIDTH}i32",
        )
        totals = [
            builder.zext(builder.call(add_elements, [builder.load(counter)]), int64) for counter in counters
        ]
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(types.int64, 2)(values, types.int64, types.float32, types.float32), emit_ir


@intrinsic
def transpose_block(_: Any, source: Any, row: Any, column: Any, target: Any) -> Any:
    """Set target[j, row + i] to source[row + i, column + j], for i and j below TRANSPOSE_WIDTH."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int64 = ir.IntType(64)
        starts = [(builder.add(arguments[1], int64(i)), arguments[2]) for i in range(TRANSPOSE_WIDTH)]
        vectors = [
            _load_vector(context, builder, signature.args[0], arguments[0], start, TRANSPOSE_WIDTH)
            for start in starts
        ]
        mask_type = ir.VectorType(_INT32, TRANSPOSE_WIDTH)
        # Each pass swaps one bit of the row index with the same bit of the column index.
        for bit in (1 << i for i in range(TRANSPOSE_WIDTH.bit_length() - 1)):
            for i in (i for i in range(TRANSPOSE_WIDTH) if not i & bit):
                elements = [(j ^ bit) + TRANSPOSE_WIDTH if j & bit else j for j in range(TRANSPOSE_WIDTH)]
                vectors[i], vectors[i + bit] = [
                    builder.shuffle_vector(
                        vectors[i], vectors[i + bit], mask_type([j + shift for j in elements])
                    )
                    for shift in (0, bit)
                ]
        for j, vector in enumerate(vectors):
            pointer = get_vector_pointer(
                context, builder, signature.args[3], arguments[3], (int64(j), arguments[1]), TRANSPOSE_WIDTH
            )
            builder.store(vector, pointer, align=4)
        return context.get_dummy_value()

    return types.void(source, types.int64, types.int64, target), emit_ir
