"""Orthonormalize the columns of many short segments of a tall matrix."""

import numpy as np

from mlbench.geometry.linalg.simd import LANE_COUNT, load_vector, make_zero_vector, store_vector
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array

_BLOCK_SIZE = 4096  # segments; fewer take less time than starting a thread


def orthonormalize_segments(columns: Array, products: Array, indptr: Array, tolerance: float) -> Array:
    """Return a basis (m x (r + p)) that is orthonormal on each segment of rows that `indptr` delimits.

    It comes from `columns` (r x m), followed by the product of each pair of them in `products` (p x 2). A
    column whose residual norm is at most `tolerance` is set to zero.
    """
    columns, products = np.ascontiguousarray(columns), np.ascontiguousarray(products)
    basis = np.empty((columns.shape[1], len(columns) + len(products)))

    def fill_block(start: int, stop: int) -> None:
        bounds = indptr[start : stop + 1]
        lanes = np.empty((basis.shape[1] * (np.diff(bounds).max() + 1), LANE_COUNT))
        _fill_basis(columns, products, bounds, tolerance, lanes, basis)

    map_blocks(fill_block, len(indptr) - 1, _BLOCK_SIZE)
    return basis


@compile_kernel(error_model="numpy")
def _fill_basis(
    columns: Array, products: Array, indptr: Array, tolerance: float, lanes: Array, basis: Array
) -> None:
    """Fill `basis` by classical Gram-Schmidt on four segments at once, one in each SIMD lane.

    `lanes` (m x 4) is scratch for one coefficient per column, followed by the zero-padded columns.
    """
    segment_count, rank = len(indptr) - 1, basis.shape[1]
    for first_segment in range(0, segment_count, LANE_COUNT):
        lane_count, size = min(LANE_COUNT, segment_count - first_segment), 0
        for segment in range(first_segment, first_segment + lane_count):
            size = max(size, indptr[segment + 1] - indptr[segment])
        for index in range(rank, rank + len(columns) * size):
            store_vector(lanes, index, make_zero_vector())
        for lane in range(lane_count):
            start, stop = np.uint64(indptr[first_segment + lane]), np.uint64(indptr[first_segment + lane + 1])
            for column in range(len(columns)):
                for row in range(stop - start):
                    lanes[np.uint64(rank + column * size) + row, lane] = columns[column, start + row]
        for index in range(len(products)):
            left, right = rank + products[index, 0] * size, rank + products[index, 1] * size
            for i in range(size):
                product = load_vector(lanes, left + i) * load_vector(lanes, right + i)
                store_vector(lanes, rank + (len(columns) + index) * size + i, product)
        for column in range(rank):
            current = rank + column * size
            # Two projections give orthogonality to machine precision. The third pass computes the norm.
            for repeat in range(3):
                for other in range(column) if repeat < 2 else range(column, column + 1):
                    dot = make_zero_vector()
                    for i in range(size):
                        dot = dot + load_vector(lanes, current + i) * load_vector(
                            lanes, rank + other * size + i
                        )
                    store_vector(lanes, other, dot)
                for i in range(size if repeat < 2 else 0):
                    value = load_vector(lanes, current + i)
                    for other in range(column):
                        value = value - load_vector(lanes, other) * load_vector(
                            lanes, rank + other * size + i
                        )
                    store_vector(lanes, current + i, value)
            for lane in range(LANE_COUNT):
                norm = np.sqrt(lanes[column, lane])
                lanes[column, lane] = 1 / norm if norm > tolerance else 0.0
            for i in range(size):
                store_vector(lanes, current + i, load_vector(lanes, current + i) * load_vector(lanes, column))
        for lane in range(lane_count):
            start, stop = np.uint64(indptr[first_segment + lane]), np.uint64(indptr[first_segment + lane + 1])
            for row in range(stop - start):
                for column in range(rank):
                    basis[start + row, column] = lanes[np.uint64(rank + column * size) + row, lane]
