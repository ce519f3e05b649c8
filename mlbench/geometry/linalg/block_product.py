"""Multiply a sparse matrix by blocks of 8 vectors, with SIMD instructions across the vectors."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from mlbench.geometry.linalg.vector_ir import broadcast_scalar
from mlbench.runtime.parallel import compile_kernel, get_thread_count
from mlbench.validation import Array

BLOCK_WIDTH = 8  # a row of single-precision values fills one AVX register
_CACHE_LINE_BYTES = 64
_SORT_WINDOW = 512  # rows
_MAX_SORTED_ROW_LENGTH = 40
_MIN_ENTRIES_PER_THREAD = 200_000  # fewer take less time than waking a thread


def allocate_block(row_count: int, dtype: type) -> Array:
    """Return a zeroed `row_count` x 8 block in which no row straddles two cache lines."""
    byte_count = row_count * BLOCK_WIDTH * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[offset : offset + byte_count].view(dtype).reshape(row_count, BLOCK_WIDTH)


def order_for_locality(matrix: sparse.csr_array, traversal_order: Array) -> Array:
    """Return an order (n) of the rows of `matrix` in which products are fast.

    The breadth-first `traversal_order` keeps neighbors in the cache, and runs of rows of equal length make
    branches predictable, which matters more only if the rows are short.
    """
    if matrix.nnz > _MAX_SORTED_ROW_LENGTH * len(traversal_order):
        return traversal_order
    lengths = np.diff(matrix.indptr)[traversal_order]
    windows = np.arange(len(lengths)) // _SORT_WINDOW
    return traversal_order[np.argsort(windows * len(lengths) + lengths, kind="stable")]


class BlockProduct:
    """Products with A, the n x n CSR `matrix` with its rows and columns permuted by `order`.

    The rows are divided among the threads of `executor`; no result depends on the division.
    """

    def __init__(self, matrix: sparse.csr_array, order: Array, executor: ThreadPoolExecutor) -> None:
        self._executor = executor
        inverse_order = np.empty(len(order), matrix.indices.dtype)
        inverse_order[order] = np.arange(len(order))
        self.matrix = matrix = matrix[order]
        single = np.empty(matrix.nnz, np.float32)
        _relabel_entries(inverse_order, matrix.indices, matrix.data, single)
        self._indptr = matrix.indptr.astype(np.int64)
        self._indices = matrix.indices.astype(np.int32, copy=False)
        self._data = {single.dtype: single, matrix.data.dtype: matrix.data}
        part_count = max(1, min(get_thread_count(), matrix.nnz // _MIN_ENTRIES_PER_THREAD))
        bounds = np.searchsorted(matrix.indptr, np.arange(part_count) * (matrix.nnz // part_count))
        self._row_ranges = list(itertools.pairwise([*bounds.tolist(), matrix.shape[0]]))

    def accumulate(self, block: Array, addend: Array, output: Array, weights: Array) -> None:
        """Set `output` to the sum of A `block`, `block`, `addend` and `output`, weighted per column.

        The blocks are n x 8 and `weights` is 4 x 8, all contiguous and of one dtype. `output` must be finite
        and must not overlap `block`.
        """
        arguments = (self._indptr, self._indices, self._data[block.dtype], block, addend, output, weights)
        futures = [
            self._executor.submit(_accumulate_rows, *rows, *arguments) for rows in self._row_ranges[1:]
        ]
        _accumulate_rows(*self._row_ranges[0], *arguments)
        for future in futures:
            future.result()


def run_gauss_seidel(matrix: sparse.csr_array, block: Array, addend: Array, sweep_count: int) -> None:
    """Replace each row of `block` in turn by that row of `matrix` `block` + `addend`, `sweep_count` times.

    The blocks are n x 8, contiguous, and of the dtype of `matrix`.
    """
    arrays = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data)
    weights = np.zeros((4, BLOCK_WIDTH), block.dtype)
    weights[[0, 2]] = 1
    for _ in range(sweep_count):
        _accumulate_rows(0, len(block), *arrays, block, addend, block, weights)


@compile_kernel
def _relabel_entries(labels: Array, indices: Array, data: Array, single: Array) -> None:
    """Replace `indices` by their `labels`, and copy `data` to `single`, flushing tiny values to zero."""
    for entry in range(len(indices)):
        indices[entry] = labels[np.uint64(indices[entry])]
        single[entry] = data[entry] if abs(data[entry]) > 1e-15 else 0.0  # subnormal products are slow


@intrinsic
def _accumulate_row(typing_context: Any, *argument_types: Any) -> Any:
    """Emit one row of `BlockProduct.accumulate` as LLVM vector instructions, which numba does not generate.

    The arguments are the row, its range of entries, then indices, data, block, addend, output and weights.
    """

    def generate_row(context: Any, builder: Any, signature: Any, packed_arguments: Any) -> Any:
        row, begin, end, *arrays = cgutils.unpack_tuple(builder, packed_arguments[0])
        indices, data, block, addend, output, weights = (
            context.make_array(array_type)(context, builder, array).data
            for array_type, array in zip(argument_types[3:], arrays, strict=True)
        )
        vector_type = ir.VectorType(context.get_data_type(argument_types[4].dtype), BLOCK_WIDTH)
        index_type = row.type

        def get_row_pointer(array: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(array, vector_type.as_pointer()), [index])

        def load_row(array: Any, index: Any) -> Any:
            return builder.load(get_row_pointer(array, index), align=4)

        def multiply_add(left: Any, right: Any, total: Any) -> Any:
            return builder.fadd(builder.fmul(left, right, flags=["contract"]), total, flags=["contract"])

        def add_entry(entry: Any, total: Any) -> None:
            column = builder.zext(builder.load(builder.gep(indices, [entry])), index_type)
            values = broadcast_scalar(builder, builder.load(builder.gep(data, [entry])), BLOCK_WIDTH)
            builder.store(multiply_add(values, load_row(block, column), builder.load(total)), total)

        # Independent sums hide the latency of an addition.
        totals = [cgutils.alloca_once_value(builder, vector_type(None)) for _ in range(4)]
        unrolled_end = builder.sub(end, builder.urem(builder.sub(end, begin), index_type(len(totals))))
        with cgutils.for_range_slice(builder, begin, unrolled_end, index_type(len(totals))) as (entry, _):
            for offset, total in enumerate(totals):
                add_entry(builder.add(entry, index_type(offset)), total)
        with cgutils.for_range_slice(builder, unrolled_end, end, index_type(1)) as (entry, _):
            add_entry(entry, totals[0])
        product = functools.reduce(builder.fadd, map(builder.load, totals))
        result = builder.fmul(product, load_row(weights, index_type(0)))
        for index, array in enumerate([block, addend, output], 1):
            result = multiply_add(load_row(weights, index_type(index)), load_row(array, row), result)
        builder.store(result, get_row_pointer(output, row), align=4)
        return context.get_dummy_value()

    return types.void(types.StarArgTuple.from_types(argument_types)), generate_row


@compile_kernel
def _accumulate_rows(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    data: Array,
    block: Array,
    addend: Array,
    output: Array,
    weights: Array,
) -> None:
    for row in range(start, stop):
        _accumulate_row(row, indptr[row], indptr[row + 1], indices, data, block, addend, output, weights)
