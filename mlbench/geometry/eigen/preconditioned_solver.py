"""Solve the eigenproblem of a patch method by preconditioned conjugate gradients, with no factorization.

Each step solves the Jacobi-Davidson correction equations approximately, in single precision.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.linalg import blas

from mlbench.geometry.eigen.eigenproblem import RESIDUAL_TOLERANCE, TIE_TOLERANCE, Eigenpairs, Eigenproblem
from mlbench.geometry.eigen.filtered_solver import (
    MIN_GUARD_COUNT,
    compute_block_width,
    estimate_filtering_bytes,
)
from mlbench.geometry.eigen.subspace import Subspace
from mlbench.geometry.eigen.two_level import (
    MAX_SPLIT_FACTOR,
    TwoLevelPreconditioner,
    build_coarse_space,
    compute_coarse_size,
)
from mlbench.geometry.linalg.block_product import BLOCK_WIDTH, BlockProduct, allocate_block
from mlbench.runtime.memory import fits_in_memory
from mlbench.runtime.parallel import get_thread_count
from mlbench.validation import Array

_MIN_DIM = 4  # in fewer dimensions a cell is many patches wide, and a factorization is cheaper
_MAX_STEP_COUNT = 750
_TYPICAL_SOLVE_COUNT = 6  # for one eigenproblem
_STEP_COST = 2  # of one conjugate gradient step, in block products
_CORRECTION_TOLERANCE = 0.02  # of a correction equation's residual, relative to its right-hand side
_GUARD_TOLERANCE = 0.5  # the same, for the vectors beyond the requested ones
# Eight standard normal values are all below this in magnitude with a probability of 2e-6.
_COMPLETENESS_TOLERANCE = 0.25


class _ConjugateGradients:
    """A solver for 8 systems at once. It raises `LinAlgError` once `max_step_count` steps seem too few."""

    def __init__(
        self, product: BlockProduct, preconditioner: TwoLevelPreconditioner, max_step_count: float
    ) -> None:
        self._product, self._preconditioner = product, preconditioner
        self._remaining_step_count = max_step_count
        self._max_solve_step_count = max_step_count / _TYPICAL_SOLVE_COUNT

    def solve(self, rhs: Array, shifts: Array, excluded: Array, tolerances: Array) -> Array:
        """Solve (A - `shifts`) x = `rhs` (n x 8) on the complement of the orthonormal columns `excluded`.

        `shifts` and `tolerances`, of the residual's norm, have one value per column. Raises `LinAlgError` if
        a system is not positive definite.
        """
        excluded = excluded.astype(np.float32)
        solution, residual, direction, image = (allocate_block(len(rhs), np.float32) for _ in range(4))
        norms = np.sqrt(_dot_columns(rhs, rhs)) + 1e-300
        residual[:] = rhs / norms
        weights = np.zeros((4, BLOCK_WIDTH), np.float32)
        weights[0], weights[1] = 1, -shifts
        previous_energies = np.ones(BLOCK_WIDTH, np.float32)
        min_remaining_count = max(self._remaining_step_count - self._max_solve_step_count, 0)
        while True:
            _add_product(residual, excluded, -(excluded.T @ residual))
            squared_norms = _dot_columns(residual, residual)
            if (np.sqrt(squared_norms) * norms <= tolerances).all():
                return np.asarray(solution * norms)
            self._remaining_step_count -= 1
            update = self._preconditioner.apply(residual)
            _add_product(update, excluded, -(excluded.T @ update))
            # A column that is solved to rounding level stops, before it divides by zero.
            is_active = (squared_norms > 1e-12) | (np.sqrt(squared_norms) * norms > tolerances)
            energies = np.where(is_active, _dot_columns(residual, update), 1)
            _add_product(update, direction, np.diag(is_active * energies / previous_energies))
            direction[:], previous_energies = update, energies
            self._product.accumulate(direction, direction, image, weights)
            curvatures = np.where(is_active, _dot_columns(direction, image), np.inf)
            if self._remaining_step_count < min_remaining_count or not (curvatures > 0).all():
                raise np.linalg.LinAlgError("Conjugate gradients did not converge.")
            steps = np.diag(energies / curvatures)
            _add_product(solution, direction, steps)
            _add_product(residual, image, -steps)


def solve_by_preconditioning(
    problem: Eigenproblem, traversal_order: Array, max_product_count: float
) -> Eigenpairs | None:
    """Return the eigenpairs, or None if the method does not apply, fails or exceeds `max_product_count`.

    It needs the problem's `chart_points`, and a `count` of at most `nullity`: filtering finds higher
    eigenvalues as quickly. `traversal_order` (n) is a breadth-first order of the rows.
    """
    n, width = len(problem.constant), compute_block_width(problem.count, problem.nullity)
    coarse_size = compute_coarse_size(n, problem.matrix.nnz)
    byte_count = (
        estimate_filtering_bytes(n, problem.matrix.nnz, width) + 32 * (MAX_SPLIT_FACTOR * coarse_size) ** 2
    )
    points, dim = problem.principal_coordinates, problem.nullity
    if not max(problem.count, _MIN_DIM) <= dim <= min(points.shape[1], coarse_size // 4):
        return None
    if not fits_in_memory(byte_count):
        return None
    space = build_coarse_space(problem.matrix, points, dim, coarse_size, traversal_order)
    order, constant = space.order, problem.constant[space.order]
    with ThreadPoolExecutor(get_thread_count()) as executor, np.errstate(over="ignore", invalid="ignore"):
        product = BlockProduct(problem.matrix, order, executor)
        initial_vectors = problem.estimate_null_vectors(width - MIN_GUARD_COUNT)[order]
        subspace = Subspace(product, constant, initial_vectors, width, np.random.default_rng(0))
        try:
            preconditioner = TwoLevelPreconditioner(product.matrix, problem.diagonal[order], space.basis)
            solver = _ConjugateGradients(
                product, preconditioner, min(max_product_count / _STEP_COST, _MAX_STEP_COUNT)
            )
            count = _converge_subspace(problem, subspace, constant, solver)
            _verify_completeness(problem, subspace, count, constant, solver)
        except np.linalg.LinAlgError:
            return None
    rows = np.empty((count, n))
    rows[:, order] = subspace.vectors[:, :count].T
    return problem.validate_eigenpairs(rows)


def _converge_subspace(
    problem: Eigenproblem, subspace: Subspace, constant: Array, solver: _ConjugateGradients
) -> int:
    """Correct `subspace` until the requested pairs and their ties have converged, and return their count."""

    def compute_corrections(group: slice) -> Array:
        return -solver.solve(subspace.residuals[:, group], shifts[group], excluded, tolerances[group])

    while True:
        values, norms = subspace.values, subspace.residual_norms
        count = problem.count_including_ties(values, problem.min_residual)
        max_norms = RESIDUAL_TOLERANCE * abs(values) + problem.min_residual
        if (norms <= max_norms)[:count].all():
            return count
        # Lower bounds on the requested eigenvalues keep the equations positive definite.
        shifts = np.clip(values - 4 * norms, 0, values[count - 1])
        tolerances = np.maximum(_CORRECTION_TOLERANCE * norms, max_norms / 2)
        tolerances[count:] = _GUARD_TOLERANCE * norms[count:]
        excluded = np.column_stack([constant, subspace.vectors])
        if not subspace.correct_vectors(compute_corrections):
            raise np.linalg.LinAlgError("A correction is not finite.")


def _verify_completeness(
    problem: Eigenproblem, subspace: Subspace, count: int, constant: Array, solver: _ConjugateGradients
) -> None:
    """Raise `LinAlgError` unless all other eigenvalues exceed the first `count` Ritz values of `subspace`.

    Otherwise the shifted matrix has a direction of non-positive curvature. Until conjugate gradients detect
    one, they cannot reduce the residual along it, which starts as a standard normal value in each column.
    """
    bound = (1 + TIE_TOLERANCE) * subspace.values[count - 1] + problem.min_residual
    # Excluding further accurate pairs speeds up the solve. Their Schur complement raises the bound.
    gaps, norms = subspace.values[count:] - bound, subspace.residual_norms[count:]
    is_accurate = norms < 0.01 * gaps
    bound += (norms[is_accurate] ** 2 / gaps[is_accurate]).sum()
    excluded = np.column_stack([constant, subspace.vectors[:, np.append(np.full(count, True), is_accurate)]])
    residual = np.random.default_rng(1).standard_normal((len(excluded), BLOCK_WIDTH))
    image, tolerances = np.empty_like(residual), np.full(BLOCK_WIDTH, _COMPLETENESS_TOLERANCE)
    # Single precision can make a zero eigenvalue positive, so the residual is recomputed in double.
    while not (np.sqrt(_dot_columns(residual, residual)) <= tolerances).all():
        solution = solver.solve(residual, np.full(BLOCK_WIDTH, bound), excluded, 0.9 * tolerances)
        solution -= excluded @ (excluded.T @ solution)
        subspace.multiply(solution, image)
        residual -= image - bound * solution
        residual -= excluded @ (excluded.T @ residual)


def _dot_columns(left: Array, right: Array) -> Array:
    return np.asarray((left.T @ right).diagonal())


def _add_product(block: Array, left: Array, right: Array) -> None:
    """Add `left` @ `right` to the contiguous single-precision `block` in place."""
    blas.sgemm(1.0, right.T, left.T, 1.0, block.T, overwrite_c=True)
