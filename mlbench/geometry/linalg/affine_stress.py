"""The linear map of an embedding that minimises its stress."""

import numpy as np

from mlbench.geometry.linalg.lbfgs import iterate_lbfgs
from mlbench.runtime.parallel import compile_kernel, limit_blas_threads, map_blocks
from mlbench.validation import Array, make_read_only_view

_BLOCK_SIZE = 256  # pairs; one block stays in the L1 cache
_BLOCKS_PER_TASK = 1024
_GRADIENT_TOLERANCE = 1e-5  # of the gradient's norm, relative to the stress
_ZERO_STRESS = 1e-14
_MAX_ITERATIONS = 200
_HISTORY_LENGTH = 20
# Columns that the optimum does not need converge slowly, long after the stress has stopped changing.
_MIN_IMPROVEMENT = 1e-7
_IMPROVEMENT_WINDOW = 10  # iterations


def fit_linear_map(points: Array, pairs: Array, distances: Array, root_weights: Array | None = None) -> Array:
    """Return the m x m matrix A that minimises Σ(w‖A Δ‖ - g)², up to a positive factor.

    Each Δ is the difference between the rows of `points` (n x m) in a column of `pairs` (2 x p). The points
    should be about whitened, which preconditions the search. `distances` (p) holds each g, and
    `root_weights` (p) each w; by default 1.
    The loss is convex in AᵀA, so a local minimum over square matrices is the global one.
    """
    dim, pair_count = points.shape[1], len(distances)
    # Block b holds the Δ of its pairs in blocks[b, :dim], and their g in blocks[b, dim]. Zeros pad the last.
    blocks = np.empty((-(-pair_count // _BLOCK_SIZE), dim + 1, _BLOCK_SIZE))
    blocks[-1] = 0
    inputs = (np.ascontiguousarray(points), np.ascontiguousarray(pairs, np.int32), distances)
    _fill_blocks(*map(make_read_only_view, inputs), blocks)
    if root_weights is not None:
        blocks[:, :dim] *= np.pad(root_weights, (0, -pair_count % _BLOCK_SIZE)).reshape(-1, 1, _BLOCK_SIZE)
    squared_norms = np.einsum("bij,bij->i", blocks, blocks)
    # In this unit the Hessian of the quadratic term is about 2, whatever the scales of Δ and g.
    unit = (dim * squared_norms[dim] / squared_norms[:dim].sum()) ** 0.5

    def evaluate_loss(matrix: Array) -> tuple[float, Array]:
        def sum_task(start: int, stop: int) -> tuple[float, Array]:
            if dim <= 3:
                padded, moments = np.zeros((2, 3, 3))
                padded[:dim, :dim] = unit * matrix
                return _sum_in_three_columns(padded, blocks[start:stop], moments), moments[:dim, :dim]
            moments, scratch = np.zeros((dim, dim)), np.empty((2, _BLOCK_SIZE))
            return _sum_loss_and_moments(unit * matrix, blocks[start:stop], moments, scratch), moments

        is_small = len(blocks) <= _BLOCKS_PER_TASK  # `map_blocks` would cost more than the sum
        sums = [sum_task(0, len(blocks))] if is_small else map_blocks(sum_task, len(blocks), _BLOCKS_PER_TASK)
        loss, moments = (np.add.reduce(terms) for terms in zip(*sums, strict=True))
        return loss / squared_norms[dim], matrix @ moments * (2 * unit**2 / squared_norms[dim])

    stresses = []
    with limit_blas_threads():
        # One majorisation step from the identity gives each direction about its scale.
        start = np.eye(dim) - evaluate_loss(np.eye(dim))[1] / 2
        for matrix, loss, gradient, _ in iterate_lbfgs(evaluate_loss, start, None, _HISTORY_LENGTH):
            stresses.append(loss**0.5)
            window = stresses[-_IMPROVEMENT_WINDOW - 1 :]
            if (
                stresses[-1] < _ZERO_STRESS
                or np.linalg.norm(gradient) < _GRADIENT_TOLERANCE * stresses[-1]
                or (len(window) > _IMPROVEMENT_WINDOW and window[0] - window[-1] < _MIN_IMPROVEMENT)
                or len(stresses) > _MAX_ITERATIONS
            ):
                return matrix
    return matrix


@compile_kernel
def _fill_blocks(points: Array, pairs: Array, distances: Array, blocks: Array) -> None:
    dim = points.shape[1]
    for block in range(len(blocks)):
        start = block * _BLOCK_SIZE
        first, second, targets = pairs[0][start:], pairs[1][start:], distances[start:]
        size = min(_BLOCK_SIZE, len(targets))
        for column in range(dim):
            for i in range(size):
                blocks[block, column, i] = (
                    points[np.uint32(first[i]), column] - points[np.uint32(second[i]), column]
                )
        for i in range(size):
            blocks[block, dim, i] = targets[i]


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _sum_loss_and_moments(matrix: Array, blocks: Array, moments: Array, scratch: Array) -> float:
    """Return Σ(l - g)² with l = ‖A Δ‖, and add Σ(1 - g/l) ΔΔᵀ to `moments`. The gradient is 2A times that."""
    dim, loss = len(matrix), 0.0
    mapped, weights = scratch[0], scratch[1]
    for index in range(len(blocks)):
        block = blocks[index]
        for i in range(_BLOCK_SIZE):
            weights[i] = 0.0
        for row in range(dim):
            for i in range(_BLOCK_SIZE):
                mapped[i] = 0.0
            for column in range(dim - 1):
                entry = matrix[row, column]
                for i in range(_BLOCK_SIZE):
                    mapped[i] += entry * block[column, i]
            entry = matrix[row, dim - 1]
            for i in range(_BLOCK_SIZE):
                weights[i] += (mapped[i] + entry * block[dim - 1, i]) ** 2
        for i in range(_BLOCK_SIZE):
            length = np.sqrt(weights[i])
            residual = length - block[dim, i]
            loss += residual * residual
            weights[i] = residual / length if length > 0 else 0.0
        for row in range(dim):
            for column in range(row + 1):
                total = 0.0
                for i in range(_BLOCK_SIZE):
                    total += weights[i] * block[row, i] * block[column, i]
                moments[row, column] += total
                moments[column, row] = moments[row, column]
    return loss


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _sum_in_three_columns(matrix: Array, blocks: Array, moments: Array) -> float:
    """Compute `_sum_loss_and_moments` in one loop, for a `matrix` that is padded with zeros to 3 x 3."""
    dim = blocks.shape[1] - 1
    y_row, z_row = min(1, dim - 1), dim - 1
    loss = xx = xy = xz = yy = yz = zz = 0.0
    for block in range(len(blocks)):
        for i in range(_BLOCK_SIZE):
            x, y, z = blocks[block, 0, i], blocks[block, y_row, i], blocks[block, z_row, i]
            u = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z
            v = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z
            w = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z
            length = np.sqrt(u * u + v * v + w * w)
            residual = length - blocks[block, dim, i]
            loss += residual * residual
            weight = residual / length if length > 0 else 0.0
            xx, xy, xz = xx + weight * x * x, xy + weight * x * y, xz + weight * x * z
            yy, yz, zz = yy + weight * y * y, yz + weight * y * z, zz + weight * z * z
    moments[0, 0], moments[1, 1], moments[2, 2] = xx, yy, zz
    moments[0, 1] = moments[1, 0] = xy
    moments[0, 2] = moments[2, 0] = xz
    moments[1, 2] = moments[2, 1] = yz
    return loss
