"""Solve an eigenproblem by polynomial filtering, which needs no factorization."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mlbench.geometry.eigen.chebyshev import ChebyshevIteration
from mlbench.geometry.eigen.eigenproblem import (
    NEGATIVITY_TOLERANCE,
    RESIDUAL_TOLERANCE,
    Eigenpairs,
    Eigenproblem,
    make_indefinite_error,
)
from mlbench.geometry.linalg.block_product import BLOCK_WIDTH, BlockProduct, order_for_locality
from mlbench.runtime.memory import fits_in_memory, require_memory
from mlbench.runtime.parallel import get_thread_count
from mlbench.validation import Array

MIN_GUARD_COUNT = 3  # vectors beyond the requested ones, which stay random
_MAX_INITIAL_NULLITY = 21  # a larger null space widens the block only once it is found
_MAX_WIDENING = 8  # relative to the initial width
# Beyond either limit, the block probably ends inside a cluster of eigenvalues.
_MIN_RELATIVE_GAP = 0.02
_MAX_DEGREE_BEFORE_WIDENING = 3000
_MAX_CUTOFF_RATIO = 9.0  # between successive filters, where the spectrum has no gap
# An eigenvector whose overlap with every random vector is this factor below average is still found, even if
# the filters had damped nothing else. In practice they leave a few dozen of the n eigenvectors.
_COMPLETENESS_MARGIN = 30.0


def compute_block_width(count: int, nullity: int) -> int:
    """Return the initial number of vectors in the iteration for `count` eigenpairs."""
    min_width = max(count, min(nullity, _MAX_INITIAL_NULLITY)) + max(MIN_GUARD_COUNT, count // 2)
    return BLOCK_WIDTH * math.ceil(min_width / BLOCK_WIDTH)


def estimate_filtering_bytes(n: int, entry_count: int, width: int) -> int:
    """Return the peak memory of `solve_by_filtering` for a matrix of `entry_count` entries."""
    return 16 * entry_count + n * (48 * width + 256)


def solve_by_filtering(
    problem: Eigenproblem, traversal_order: Array, max_product_count: float
) -> Eigenpairs | None:
    """Return the eigenpairs, or None as soon as `max_product_count` further products are unlikely to suffice.

    `traversal_order` (n) is a breadth-first order of the rows.
    """
    n, width = len(problem.constant), compute_block_width(problem.count, problem.nullity)
    max_width = min(_MAX_WIDENING * width, n // 4)
    if width > max_width:
        return None
    require_memory(
        estimate_filtering_bytes(n, problem.matrix.nnz, width),
        f"The iteration for {problem.count} eigenvectors",
        "Use fewer points, or lower neighbors.k or dim.",
    )
    order = order_for_locality(problem.matrix, traversal_order)
    floor = problem.min_residual
    with ThreadPoolExecutor(get_thread_count()) as executor, np.errstate(over="ignore", invalid="ignore"):
        initial_vectors = problem.estimate_null_vectors(width - MIN_GUARD_COUNT)[order]
        iteration = ChebyshevIteration(
            BlockProduct(problem.matrix, order, executor), problem.constant[order], initial_vectors, width
        )
        previous_cutoff = 0.0
        while True:
            values = iteration.values
            if values[0] < -NEGATIVITY_TOLERANCE:
                raise make_indefinite_error()
            count = problem.count_including_ties(values, floor)
            # A Ritz value is an upper bound, so a large residual leaves room for a wider gap.
            lower_values = np.maximum(values - 4 * iteration.residual_norms, 0)
            log_gains = _compute_required_log_gains(iteration, count, floor)
            if log_gains.max() <= 0:
                break
            min_degree = _compute_degree(iteration, log_gains, lower_values)
            is_clustered = lower_values[count - 1] >= (1 - _MIN_RELATIVE_GAP) * values[-1]
            is_slow = min(min_degree, max_product_count * BLOCK_WIDTH / width) > _MAX_DEGREE_BEFORE_WIDENING
            if (
                (is_clustered or is_slow)
                and 2 * width <= max_width
                and fits_in_memory(estimate_filtering_bytes(n, problem.matrix.nnz, 2 * width))
            ):
                width *= 2
                iteration.widen(width)
                continue
            # A cutoff that is still falling will fall further, and the degree grows as its inverse root.
            cutoff_ratio = np.clip(previous_cutoff / max(values[-1], floor), 1, _MAX_CUTOFF_RATIO)
            remaining_count = min_degree * math.sqrt(cutoff_ratio) * width / BLOCK_WIDTH
            if max(remaining_count, iteration.product_count / 2) > max_product_count:
                return None
            previous_cutoff = values[-1]
            iteration.filter_block(_compute_degree(iteration, log_gains, values))
    rows = np.empty((count, n))
    rows[:, order] = iteration.vectors[:, :count].T
    return problem.validate_eigenpairs(rows)


def _compute_required_log_gains(iteration: ChebyshevIteration, count: int, floor: float) -> Array:
    """Return the logarithm of the gain that each of the first `count` vectors, and perhaps the next, needs.

    Small residuals are not enough, because an initial vector may be an eigenvector and not among the
    smallest. The random vectors must have had the gain at which a smaller or tied eigenvector would dominate
    one of them. Its Ritz value would then be near the last requested one, so such a value is resolved too.
    """
    values = iteration.values
    tolerances = RESIDUAL_TOLERANCE * abs(values[:count]) + floor
    gaps = values[count:] - values[count - 1]
    if len(gaps) and gaps[0] < gaps[-1] / 4:
        tolerances = np.append(tolerances, max(tolerances[-1], gaps[0] / 2))
    log_gains = np.log(iteration.residual_norms[: len(tolerances)] / tolerances + 1e-300)
    revealing_gain = math.log(_COMPLETENESS_MARGIN * math.sqrt(len(iteration.vectors)))
    missing_gain = revealing_gain - iteration.compute_log_gain(values[count - 1])
    log_gains[count - 1] = max(log_gains[count - 1], missing_gain)
    return log_gains


def _compute_degree(iteration: ChebyshevIteration, log_gains: Array, values: Array) -> float:
    """Return the degree of a filter that has at least `log_gains` at the leading `values`."""
    # A Chebyshev polynomial is half of its exponential asymptote; the rest is a margin.
    return max(
        (log_gain + 1.2) / iteration.compute_rate(value)
        for log_gain, value in zip(log_gains, values, strict=False)
        if log_gain > 0
    )
