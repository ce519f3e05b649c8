"""Minimise the weighted stress of coordinates against a dense matrix of distances."""

import numpy as np
lazy from scipy import optimize

from mlbench.runtime.parallel import compile_kernel, limit_blas_threads, map_blocks
from mlbench.validation import Array

_BLOCK_ELEMENTS = 1 << 20
_MAX_BLOCK_COUNT = 32  # each block has its own gradient
_TOLERANCE = 1e-12  # of one step's decrease in the squared stress, which is between 0 and 1


def minimize_stress(
    targets: Array, weights: Array, initial: Array, max_iterations: int
) -> tuple[Array, float, bool]:
    """Minimise √(Σ w (‖Δy‖ - d)² / Σ w d²) by L-BFGS, from the coordinates `initial` (n x dim).

    `targets` (d) and `weights` (w) are symmetric, n x n, with zero diagonals. Returns the coordinates, their
    stress, and whether they converged within `max_iterations`.
    """
    n, dim = initial.shape
    total = float(np.einsum("ij,ij,ij", weights, targets, targets))
    if total == 0:
        return np.zeros((n, dim)), 0.0, True
    # In these units the Hessian's diagonal is of order 1, whatever the data's scale and the weights.
    degrees = weights.sum(axis=1)
    scales = np.sqrt(total / np.where(degrees > 0, degrees, degrees.max()))

    block_count = min(1 + n * n // _BLOCK_ELEMENTS, _MAX_BLOCK_COUNT)

    def evaluate_stress(variables: Array) -> tuple[float, Array]:
        columns, gradients = variables.reshape(dim, n) * scales, np.zeros((block_count, dim, n))
        sums = map_blocks(
            lambda block, _: _accumulate_stress(
                targets, weights, columns, block, block_count, gradients[block]
            ),
            block_count,
            1,
        )
        return 2 * sum(sums) / total, (gradients.sum(axis=0) * (4 * scales / total)).ravel()

    with limit_blas_threads():
        result = optimize.minimize(
            evaluate_stress,
            (initial.T / scales).ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": max_iterations, "maxfun": 20 * max_iterations, "ftol": _TOLERANCE, "gtol": 0},
        )
    return (result.x.reshape(dim, n) * scales).T, float(np.sqrt(result.fun)), result.status != 1


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _accumulate_stress(
    targets: Array, weights: Array, columns: Array, start: int, step: int, gradient: Array
) -> float:
    """Return Σ w (‖Δy‖ - d)² over the pairs j < i of the rows i in `start::step`.

    Half of its derivative is added to `gradient` (dim x n).
    """
    dim, n = columns.shape
    buffer, total = np.empty(n), 0.0
    for i in range(start, n, step):
        for j in range(i):
            buffer[j] = 0
        for axis in range(dim):
            column, origin = columns[axis], columns[axis, i]
            for j in range(i):
                buffer[j] += (origin - column[j]) ** 2
        row_targets, row_weights = targets[i], weights[i]
        for j in range(i):
            length = np.sqrt(buffer[j])
            residual = length - row_targets[j]
            total += row_weights[j] * residual * residual
            buffer[j] = row_weights[j] * residual / length if length > 0 else 0.0
        for axis in range(dim):
            column, origin, derivatives, derivative = columns[axis], columns[axis, i], gradient[axis], 0.0
            for j in range(i):
                term = buffer[j] * (origin - column[j])
                derivative += term
                derivatives[j] -= term
            derivatives[i] += derivative
    return total
