"""Helpers that emit LLVM IR on vector types, for numba intrinsics. `cgutils` is numba's internal API."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_CACHE_LINE_BYTES = 64


def get_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, indices: Sequence[Any], width: int
) -> Any:
    """Return a pointer to the `width` items of `array` that start at `indices`."""
    structure = context.make_array(array_type)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, array_type, structure, indices)
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(array_type.dtype), width).as_pointer()
    )


def broadcast_scalar(builder: Any, value: Any, width: int) -> Any:
    """Return a vector of `width` copies of `value`."""
    int32 = ir.IntType(32)
    vector = builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, int32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(int32, width)(None))


def emit_prefetch(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, *, line_count: int
) -> None:
    """Prefetch `line_count` cache lines of the flattened `array` from `index`, which may be out of bounds."""
    int32 = ir.IntType(32)
    data = context.make_array(array_type)(context, builder, array).data
    start = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    function_type = ir.FunctionType(ir.VoidType(), [start.type, int32, int32, int32])
    prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    for line in range(line_count):
        address = builder.gep(start, [int32(line * _CACHE_LINE_BYTES)])
        builder.call(prefetch, [address, int32(0), int32(3), int32(1)])  # a read, of data, into every level
