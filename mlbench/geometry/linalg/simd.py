"""Prefetching and a vector of 4 doubles for compiled code: numba vectorizes only long inner loops.

Vectors support +, - and *. A scalar may be the right operand. Arrays must hold doubles, and no index is
checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mlbench.geometry.linalg.vector_ir import broadcast_scalar, emit_prefetch

LANE_COUNT = 4
_IR_TYPE = ir.VectorType(ir.DoubleType(), LANE_COUNT)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("float64x4")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _IR_TYPE))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _IR_TYPE.as_pointer()), [arguments[1]])


@intrinsic
def load_vector(_: Any, array: Any, row: Any) -> Any:
    """Return a row of the contiguous `array`, viewed as m x 4."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=8)

    return _VECTOR(array, types.intp), emit_ir


@intrinsic
def store_vector(_: Any, array: Any, row: Any, vector: Any) -> Any:
    """Write `vector` to a row of the contiguous `array`, viewed as m x 4."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _VECTOR), emit_ir


def create_prefetch(line_count: int) -> Any:
    """Return an intrinsic that starts loading `line_count` cache lines of an array of any type."""

    @intrinsic
    def prefetch(_: Any, array: Any, index: Any) -> Any:
        """Prefetch from item `index` of the flattened `array`, which may be out of bounds."""

        def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            emit_prefetch(context, builder, array, *arguments, line_count=line_count)

        return types.void(array, types.intp), emit_ir

    return prefetch


prefetch_item = create_prefetch(1)


@intrinsic
def make_zero_vector(_: Any) -> Any:
    return _VECTOR(), lambda *_: _IR_TYPE(None)


def _register_operator(operation: Any, instruction: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return _VECTOR if left == _VECTOR and right in (_VECTOR, types.float64) else None

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        if signature.args[1] != _VECTOR:
            right = broadcast_scalar(builder, right, LANE_COUNT)
        return getattr(builder, instruction)(left, right, flags=["contract"])

    type_callable(operation)(lambda _: infer_type)
    lower_builtin(operation, _VectorType, types.Any)(emit_ir)


for _operation, _instruction in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"):
    _register_operator(_operation, _instruction)
