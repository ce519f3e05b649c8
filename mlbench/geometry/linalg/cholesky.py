"""Sparse Cholesky factorization by the multifrontal method (Duff and Reid 1983), on dense BLAS blocks."""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from scipy import sparse

from mlbench.geometry.linalg.ordering import Elimination, has_symmetric_pattern, order_by_minimum_degree
from mlbench.geometry.linalg.simd import (
    LANE_COUNT,
    load_vector,
    make_zero_vector,
    prefetch_item,
    store_vector,
)
from mlbench.runtime.memory import require_memory
from mlbench.runtime.parallel import compile_kernel, limit_blas_threads
from mlbench.validation import Array

_LOWER, _RIGHT, _NON_UNIT, _NO_TRANSPOSE, _TRANSPOSED = map(ord, "LRNNT")
_MIN_PREFETCH_HEIGHT = 200  # rows of four columns, whose arithmetic outlasts a read from memory
_FactorArrays = tuple[Array, Array, Array]  # front offsets, border rows, panels


class NotPositiveDefiniteError(ArithmeticError):
    """Raised when a pivot of the factorization is not positive."""


class Cholesky:
    """The factorization L Lᵀ = `matrix` + `shift` I of a symmetric CSR matrix that stores both triangles.

    Pass `elimination` to reuse the order of a matrix with the same pattern.
    """

    def __init__(
        self, matrix: sparse.csr_array, shift: float = 0.0, elimination: Elimination | None = None
    ) -> None:
        if elimination is None and not has_symmetric_pattern(matrix):
            matrix = (matrix + matrix.T) / 2  # an explicit zero or a duplicate is stored in one triangle only
        ordering = elimination or order_by_minimum_degree(matrix)
        n = len(ordering.order)
        require_memory(
            8 * (ordering.entry_count + ordering.update_entry_count),
            f"The Cholesky factor of a matrix of {n:,} rows",
            "It grows quickly with the graph's dimension. Use fewer points, or lower neighbors.k.",
        )
        self.order = ordering.order
        self._inverse_order = np.empty(n, np.int32)
        self._inverse_order[ordering.order] = np.arange(n, dtype=np.int32)
        # The offsets of each front's pivots, border rows and panel of L.
        sizes = np.array(
            [
                ordering.pivot_counts,
                ordering.border_sizes,
                ordering.pivot_counts * (ordering.pivot_counts + ordering.border_sizes),
            ]
        )
        self._starts = np.zeros((3, len(ordering.pivot_counts) + 1), np.int64)
        np.cumsum(sizes, axis=1, out=self._starts[:, 1:])
        self._rows = np.empty(self._starts[1, -1], np.uint32)
        self._panels = np.empty(self._starts[2, -1])
        self._max_front_height = int((ordering.pivot_counts + ordering.border_sizes).max())

        permuted = matrix[ordering.order]
        indptr, columns = permuted.indptr.astype(np.int64), self._inverse_order.take(permuted.indices)
        row_fronts = np.repeat(np.arange(len(ordering.pivot_counts), dtype=np.int32), ordering.pivot_counts)
        _fill_border_rows(indptr, columns, row_fronts, ordering.parents, self._starts[1].copy(), self._rows)
        tree = np.full((4, len(ordering.pivot_counts)), -1)
        updates = np.empty(_allocate_updates(ordering.parents, ordering.border_sizes, tree))
        with limit_blas_threads():
            is_positive_definite = _factorize(
                (indptr, columns, np.asarray(permuted.data, np.float64), float(shift)),
                (self._starts, self._rows, self._panels),
                tree,
                updates,
                np.zeros((3, n), np.int32),
            )
        if not is_positive_definite:
            raise NotPositiveDefiniteError

    def solve(self, rhs: Array) -> Array:
        """Solve the system for one right-hand side (n) or several (n x m)."""
        rows = self.solve_rows(rhs.reshape(len(rhs), -1).take(self.order, axis=0).T)
        return rows.T.take(self._inverse_order, axis=0).reshape(rhs.shape)

    def solve_rows(self, rhs: Array) -> Array:
        """Solve for each row of `rhs` (m x n). Its columns and the result's are permuted by `order`."""
        blocks = [rhs[start : start + LANE_COUNT] for start in range(0, len(rhs), LANE_COUNT)]
        groups = np.zeros((len(blocks), rhs.shape[1], LANE_COUNT))
        for group, block in zip(groups, blocks, strict=True):
            group.T[: len(block)] = block
        buffer = np.empty((self._max_front_height, LANE_COUNT))
        _solve_triangular((self._starts, self._rows, self._panels), groups, buffer)
        return groups.mT.reshape(-1, rhs.shape[1])[: len(rhs)]


def _bind_fortran_routine(library: str, name: str) -> Any:
    """Bind a routine of SciPy's BLAS or LAPACK for compiled code. Scalars are passed by reference.

    It is linked by symbol name, because numba cannot cache code that contains an address, as a ctypes call
    does. The call is therefore emitted as LLVM IR, with numba's internal API: `context.make_array(...).data`
    is an array's data pointer, and `cgutils` unpacks the argument tuple, copies a scalar to the stack
    (`alloca_once_value`) and declares the symbol (`get_or_insert_function`). A numba upgrade may change
    these.
    """
    symbol = f"mlbench_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def generate_call(context: Any, builder: Any, signature: Any, packed_arguments: Any) -> Any:
        pointers = []
        for argument_type, value in zip(
            signature.args[0], cgutils.unpack_tuple(builder, packed_arguments[0]), strict=True
        ):
            if isinstance(argument_type, types.Array):
                pointer = context.make_array(argument_type)(context, builder, value).data
            else:
                scalar_type = types.float64 if isinstance(argument_type, types.Float) else types.int32
                pointer = cgutils.alloca_once_value(
                    builder, context.cast(builder, value, argument_type, scalar_type)
                )
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
        return context.get_dummy_value()

    @intrinsic
    def infer_signature(typing_context: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(arguments)), generate_call

    return infer_signature


_potrf, _trsm = _bind_fortran_routine("lapack", "dpotrf"), _bind_fortran_routine("blas", "dtrsm")
_syrk = _bind_fortran_routine("blas", "dsyrk")


@compile_kernel
def _fill_border_rows(
    indptr: Array, columns: Array, row_fronts: Array, parents: Array, next_index: Array, rows: Array
) -> None:
    """Write each front's border rows to `rows`, ascending, from its offset in `next_index`.

    A row is in every front on the tree path from the fronts of its entries to the front that eliminates it.
    """
    last_row = np.full(len(parents), -1)
    for row in range(len(row_fronts)):
        last_row[row_fronts[row]] = row
        for entry_index in range(indptr[row], indptr[row + 1]):
            if columns[entry_index] < row:
                front = row_fronts[columns[entry_index]]
                while last_row[front] != row:
                    last_row[front] = rows[next_index[front]] = row
                    next_index[front] += 1
                    front = parents[front]


@compile_kernel
def _allocate_updates(parents: Array, border_sizes: Array, tree: Array) -> int:
    """Fill `tree` (4 x fronts) with each front's first child, next sibling, update offset and stack side.

    Returns the buffer size that the update matrices need. Odd and even depths stack from opposite ends of the
    buffer, so that a front can be assembled while its children are read.
    """
    child, sibling, offset, side = tree[0], tree[1], tree[2], tree[3]
    for front in range(len(parents) - 1, -1, -1):
        parent = parents[front]
        side[front] = 0 if parent < 0 else 1 - side[parent]
        if parent >= 0:
            sibling[front], child[parent] = child[parent], front
    stack_tops = np.full(2, 0)
    capacity = 0
    for front in range(len(parents)):
        offset[front] = stack_tops[side[front]]
        stack_tops[side[front]] += border_sizes[front] * border_sizes[front]
        capacity = max(capacity, stack_tops[0] + stack_tops[1])
        if child[front] >= 0:
            stack_tops[1 - side[front]] = offset[child[front]]
    for front in range(len(parents)):
        if side[front]:
            offset[front] = capacity - offset[front] - border_sizes[front] * border_sizes[front]
    return capacity


@compile_kernel
def _factorize(
    matrix: tuple[Array, Array, Array, float],
    factor: _FactorArrays,
    tree: Array,
    updates: Array,
    scratch: Array,
) -> bool:
    """Compute each front's panel of L, and return False if a pivot is not positive.

    A panel is a column-major block with the pivot rows above the border rows.
    """
    indptr, columns, values, shift = matrix
    starts, rows, panels = factor
    local_indices, target_indices, status = scratch[0], scratch[1], scratch[2]
    for front in range(tree.shape[1]):
        first_pivot, border_start = starts[0, front], starts[1, front]
        pivot_count, border_size = starts[0, front + 1] - first_pivot, starts[1, front + 1] - border_start
        height = pivot_count + border_size
        panel, update = panels[starts[2, front] :], updates[tree[2, front] :]
        for entry in range(np.uint64(pivot_count * height)):
            panel[entry] = 0.0
        for i in range(pivot_count):
            local_indices[first_pivot + i] = i
        for i in range(border_size):
            local_indices[rows[border_start + i]] = pivot_count + i
            update_column = update[i * border_size + i : (i + 1) * border_size]
            for j in range(len(update_column)):
                update_column[j] = 0.0
        for i in range(pivot_count):
            panel[i * height + i] = shift
            for entry_index in range(indptr[first_pivot + i], indptr[first_pivot + i + 1]):
                if columns[entry_index] >= first_pivot + i:
                    panel[i * height + local_indices[columns[entry_index]]] += values[entry_index]

        child = tree[0, front]
        while child >= 0:
            size = starts[1, child + 1] - starts[1, child]
            for i in range(size):
                target_indices[i] = local_indices[rows[starts[1, child] + i]]
            for j in range(size):
                source = tree[2, child] + j * size
                # Unsigned indices skip numba's negative-index check in these inner loops.
                if target_indices[j] < pivot_count:
                    base = target_indices[j] * height
                    for i in range(j, size):
                        panel[np.uint64(base + target_indices[np.uint64(i)])] += updates[
                            np.uint64(source + i)
                        ]
                else:
                    base = (target_indices[j] - pivot_count) * border_size - pivot_count
                    for i in range(j, size):
                        update[np.uint64(base + target_indices[np.uint64(i)])] += updates[
                            np.uint64(source + i)
                        ]
            child = tree[1, child]

        _potrf(_LOWER, pivot_count, panel, height, status)
        if status[0] != 0:
            return False
        if border_size:
            lower = panel[pivot_count:]
            _trsm(
                _RIGHT,
                _LOWER,
                _TRANSPOSED,
                _NON_UNIT,
                border_size,
                pivot_count,
                1.0,
                panel,
                height,
                lower,
                height,
            )
            _syrk(
                _LOWER, _NO_TRANSPOSE, border_size, pivot_count, -1.0, lower, height, 1.0, update, border_size
            )
    return True


@compile_kernel(error_model="numpy")
def _solve_triangular(factor: _FactorArrays, groups: Array, buffer: Array) -> None:
    """Solve with L, then with Lᵀ, in place on each n x 4 block of `groups`. `buffer` holds a front's rows.

    BLAS is not used: with so few right-hand sides, its copying would dominate.
    """
    starts, rows, panels = factor
    front_count = starts.shape[1] - 1
    for step in range(2 * front_count):
        front, is_forward = min(step, 2 * front_count - 1 - step), step < front_count
        first_pivot, border_start = starts[0, front], starts[1, front]
        pivot_count, border_size = starts[0, front + 1] - first_pivot, starts[1, front + 1] - border_start
        height, base = pivot_count + border_size, starts[2, front]
        for group in range(len(groups)):
            offset = group * groups.shape[1]
            for i in range(pivot_count):
                store_vector(buffer, i, load_vector(groups, offset + first_pivot + i))
            for i in range(border_size):
                store_vector(buffer, pivot_count + i, load_vector(groups, offset + rows[border_start + i]))
            # Four columns share each pass over the buffer. The last column stands in for missing ones.
            for pivot_step in range(0, pivot_count, 4):
                start = pivot_step if is_forward else (pivot_count - 1) // 4 * 4 - pivot_step
                stop = min(start + 4, pivot_count)
                p, q = np.uint64(base + start * height), np.uint64(base + min(start + 1, stop - 1) * height)
                r, s = (
                    np.uint64(base + min(start + 2, stop - 1) * height),
                    np.uint64(base + (stop - 1) * height),
                )
                # The processor does not predict four short interleaved columns.
                ahead = np.int64(p) - 2 * stop + (4 if is_forward else -4) * max(height, _MIN_PREFETCH_HEIGHT)
                a = b = c = d = make_zero_vector()
                if is_forward:
                    for j in range(start, stop):
                        x = load_vector(buffer, j)
                        for i in range(start, j):
                            x = x - load_vector(buffer, i) * panels[base + i * height + j]
                        x = x * (1 / panels[base + j * height + j])
                        store_vector(buffer, j, x)
                        a, b = x if j == start else a, x if j == start + 1 else b
                        c, d = x if j == start + 2 else c, x if j == start + 3 else d
                    for row in range(np.uint64(stop), np.uint64(height)):
                        prefetch_item(panels, ahead + 4 * np.int64(row))
                        x = load_vector(buffer, row) - a * panels[p + row] - b * panels[q + row]
                        store_vector(buffer, row, x - c * panels[r + row] - d * panels[s + row])
                    continue
                for row in range(np.uint64(stop), np.uint64(height)):
                    prefetch_item(panels, ahead + 4 * np.int64(row))
                    x = load_vector(buffer, row)
                    a, b = a + x * panels[p + row], b + x * panels[q + row]
                    c, d = c + x * panels[r + row], d + x * panels[s + row]
                for j in range(stop - 1, start - 1, -1):
                    x = load_vector(buffer, j) - (a, b, c, d)[j - start]
                    for i in range(j + 1, stop):
                        x = x - load_vector(buffer, i) * panels[base + j * height + i]
                    store_vector(buffer, j, x * (1 / panels[base + j * height + j]))
            for i in range(pivot_count):
                store_vector(groups, offset + first_pivot + i, load_vector(buffer, i))
            for i in range(border_size if is_forward else 0):
                store_vector(groups, offset + rows[border_start + i], load_vector(buffer, pivot_count + i))
