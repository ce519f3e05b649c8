"""Solve an eigenproblem by block Lanczos on an inverse of its matrix, or by LAPACK if it is small."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from mlbench.geometry.eigen.eigenproblem import (
    NEGATIVITY_TOLERANCE,
    RESIDUAL_TOLERANCE,
    ROUNDING_ERROR,
    Eigenpairs,
    Eigenproblem,
    UndeterminedEigenvectorsError,
    make_indefinite_error,
)
from mlbench.geometry.eigen.lanczos import BlockLanczos
from mlbench.geometry.linalg.block_product import BLOCK_WIDTH
from mlbench.geometry.linalg.cholesky import Cholesky, NotPositiveDefiniteError
from mlbench.geometry.linalg.ordering import Elimination
from mlbench.geometry.linalg.schur import GramPseudoinverse, SchurFailureError
from mlbench.runtime.memory import require_memory
from mlbench.validation import Array

_SHIFTS = (1e-14, 1e-12, NEGATIVITY_TOLERANCE)  # tried in order, until the singular matrix can be factorized
_DYNAMIC_RANGE = 1e5  # Lanczos resolves eigenvalues of the inverse down to this factor below the largest
_MAX_STEPS = 3000


@dataclass(frozen=True)
class Inverse:
    """The operator (A + `shift` I)⁻¹ on the complement of the constant vector, for the matrix A."""

    apply: Callable[[Array], Array]  # acts on rows whose columns are permuted by `order`
    order: Array
    shift: float
    min_block_size: int = 1  # fewer rows cost as much


def is_dense_cheaper(problem: Eigenproblem, block_size: int | None = None) -> bool:
    """Return whether the Lanczos basis is too large, relative to n, to outperform a dense solver."""
    capacity = _compute_capacity(problem.count, block_size or _compute_block_size(problem.count))
    return 2 * (capacity + problem.count) >= len(problem.constant)


def solve_dense(problem: Eigenproblem) -> Eigenpairs:
    """Compute the eigenpairs with LAPACK."""
    require_memory(
        32 * len(problem.constant) ** 2,
        f"The dense solver for {problem.count} eigenvectors",
        "Use fewer points, or lower dim.",
    )
    # Shifting the constant vector above the spectrum excludes it, whatever the nullity.
    deflated = problem.matrix.toarray() + (2 * problem.gershgorin_bound + 1) * np.outer(
        problem.constant, problem.constant
    )
    values, vectors = linalg.eigh(deflated, driver="evd", overwrite_a=True, check_finite=False)
    count = problem.count_including_ties(values[:-1], 1e-13 * values[-1])
    return problem.validate_eigenpairs(vectors.T[:count])


def estimate_factor_bytes(problem: Eigenproblem, elimination: Elimination) -> int:
    """Return the peak memory of the Cholesky factor, its update matrices and the Lanczos basis."""
    capacity = _compute_capacity(problem.count, _compute_block_size(problem.count))
    basis_size = 3 * capacity // 2 * len(problem.constant)
    working_size = max(elimination.update_entry_count, basis_size)
    return 8 * (elimination.entry_count + working_size) + 28 * problem.matrix.nnz


def invert_by_cholesky(problem: Eigenproblem, elimination: Elimination) -> Inverse:
    """Factorize the matrix with the smallest shift that makes it positive definite."""
    require_memory(
        estimate_factor_bytes(problem, elimination),
        "The Cholesky factor for these eigenvectors",
        "Iteration alone would not converge on this graph. Use fewer points, or embedding=diffusion_maps.",
    )
    for shift in _SHIFTS:
        try:
            return Inverse(Cholesky(problem.matrix, shift, elimination).solve_rows, elimination.order, shift)
        except NotPositiveDefiniteError:
            continue
    raise make_indefinite_error()


def solve_by_schur_complement(problem: Eigenproblem) -> Eigenpairs | None:
    """Compute the eigenpairs from the root of the matrix, or return None if that method fails on it."""
    try:
        pseudoinverse = GramPseudoinverse(problem.root)
        return solve_by_inverse(
            problem, Inverse(pseudoinverse.solve_rows, pseudoinverse.order, 0.0, BLOCK_WIDTH)
        )
    except SchurFailureError:
        return None


def solve_by_inverse(problem: Eigenproblem, inverse: Inverse) -> Eigenpairs:
    """Compute the eigenpairs by block Lanczos on `inverse`.

    The block grows until it is larger than every tied group, so that no eigenvector of a group is missed.
    """
    block_size = max(_compute_block_size(problem.count), inverse.min_block_size)
    while not is_dense_cheaper(problem, block_size):
        values, rows = problem.validate_eigenpairs(_run_lanczos(problem, inverse, block_size))
        max_multiplicity = max(group.stop - group.start for group in problem.find_ties(values, rows))
        if max_multiplicity < block_size or block_size > problem.count + 16:
            return values, rows
        block_size *= 3
    return solve_dense(problem)


def _compute_block_size(count: int) -> int:
    """Return the initial block size for `count` eigenpairs."""
    return 4 * max(1, count // 40)


def _compute_capacity(count: int, block_size: int) -> int:
    """Return the number of Lanczos vectors to store before a restart."""
    return 3 * count + 16 * block_size


def _run_lanczos(problem: Eigenproblem, inverse: Inverse, block_size: int) -> Array:
    """Return the requested eigenvectors as rows."""
    n, rng = len(problem.constant), np.random.default_rng(0)
    locked, locked_values = problem.constant[None, inverse.order], np.empty(0)
    lanczos = None
    for step in range(_MAX_STEPS):
        if lanczos is None:
            start = rng.random((block_size, n)) - 0.5
            lanczos = BlockLanczos(inverse.apply, start, locked, _compute_capacity(problem.count, block_size))
        lanczos.extend_basis()
        # Ritz values cost O(size³), so a large basis is checked less often.
        if step % (1 + lanczos.size**2 // (block_size * n)):
            continue
        values, residuals = lanczos.compute_ritz_values()
        tolerances = RESIDUAL_TOLERANCE * values * (_DYNAMIC_RANGE * values > values[0])
        converged_count = int(np.argmin(np.append(residuals < tolerances, False)))
        estimates = np.concatenate([locked_values, 1 / np.maximum(values, 1e-300) - inverse.shift])
        required_count = min(
            problem.count_including_ties(estimates, ROUNDING_ERROR), problem.count + block_size
        ) - len(locked_values)
        if converged_count >= required_count:
            rows = np.empty((len(locked_values) + required_count, n))
            rows[:, inverse.order] = np.vstack([locked[1:], lanczos.compute_ritz_vectors(required_count)])
            return rows
        if 0 < converged_count < len(values) and tolerances[converged_count] == 0:
            # The rounding error of null vectors dominates the others. Lock them and restart.
            locked = np.vstack([locked, lanczos.compute_ritz_vectors(converged_count)])
            locked_values = estimates[: len(locked_values) + converged_count]
            lanczos = None
    raise UndeterminedEigenvectorsError(f"The eigensolver did not converge in {_MAX_STEPS} steps.")
