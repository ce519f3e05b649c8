"""Choose the cheapest solver for an eigenproblem, from estimates of their costs.

Costs are in block products: multiplications of the matrix by 8 vectors.
"""

import math

from mlbench.geometry.eigen.eigenproblem import Eigenpairs, Eigenproblem
from mlbench.geometry.eigen.filtered_solver import compute_block_width, solve_by_filtering
from mlbench.geometry.eigen.inverse_solver import (
    estimate_factor_bytes,
    invert_by_cholesky,
    is_dense_cheaper,
    solve_by_inverse,
    solve_by_schur_complement,
    solve_dense,
)
from mlbench.geometry.eigen.preconditioned_solver import solve_by_preconditioning
from mlbench.geometry.eigen.solver_memory import LANCZOS_COST, MIN_ESTIMATED_COST
from mlbench.geometry.linalg.block_product import BLOCK_WIDTH
from mlbench.geometry.linalg.ordering import order_by_minimum_degree, traverse_breadth_first
from mlbench.geometry.linalg.schur import estimate_schur_flops
from mlbench.runtime.memory import fits_in_memory
from mlbench.validation import Array

_FLOPS_PER_ENTRY = 30  # of dense BLAS, in the time that a block product spends on one entry
_MIN_HUB_DIAGONAL = 8.0  # relative to the mean
# Filtering is slow on curves and surfaces, whose factorizations cost less than this.
_MIN_EXACT_COST = 600
_MIN_PRECONDITIONING_BUDGET = 1000  # on a smaller graph, filtering or a factorization is as fast
# For each 8 vectors:
_MAX_COST = 20_000  # of filtering
_MAX_FIRST_COST = 2500  # of filtering before an ordering
_MAX_FIRST_COST_WITH_HUBS = 500  # hubs slow filtering, and make a factor far cheaper than its estimate


def solve_eigenproblem(problem: Eigenproblem) -> Eigenpairs:
    """Return the eigenpairs. Iteration is tried first where a factorization would be expensive."""
    if is_dense_cheaper(problem):
        return solve_dense(problem)
    traversal = traverse_breadth_first(problem.matrix)
    schur_flops = math.inf if problem.root is None else estimate_schur_flops(problem.root)

    # An ordering gives the exact cost, but in a high dimension it takes longer than filtering.
    flops = traversal.max_level_width**3 / 3
    max_cost = _MAX_FIRST_COST if problem.diagonal.max() < _MIN_HUB_DIAGONAL else _MAX_FIRST_COST_WITH_HUBS
    first_budget = _compute_filtering_budget(problem, min(flops, schur_flops), MIN_ESTIMATED_COST, max_cost)
    if first_budget and (eigenpairs := _solve_iteratively(problem, traversal.order, first_budget, 0)):
        return eigenpairs
    if schur_flops < flops and _has_unstable_root(problem):
        if eigenpairs := solve_by_schur_complement(problem):
            return eigenpairs
        schur_flops = math.inf

    elimination = order_by_minimum_degree(problem.matrix, traversal)
    flops = (
        elimination.flop_count if fits_in_memory(estimate_factor_bytes(problem, elimination)) else math.inf
    )
    budget = _compute_filtering_budget(problem, min(flops, schur_flops), _MIN_EXACT_COST, _MAX_COST)
    if budget > 1.5 * first_budget and (
        eigenpairs := _solve_iteratively(problem, traversal.order, budget, first_budget)
    ):
        return eigenpairs
    if schur_flops < flops and (eigenpairs := solve_by_schur_complement(problem)):
        return eigenpairs
    return solve_by_inverse(problem, invert_by_cholesky(problem, elimination))


def _solve_iteratively(
    problem: Eigenproblem, traversal_order: Array, budget: float, previous_budget: float
) -> Eigenpairs | None:
    """Try preconditioning, unless `previous_budget` sufficed to try it, and then filtering."""
    if previous_budget < _MIN_PRECONDITIONING_BUDGET <= budget and (
        eigenpairs := solve_by_preconditioning(problem, traversal_order, budget)
    ):
        return eigenpairs
    return solve_by_filtering(problem, traversal_order, budget)


def _compute_filtering_budget(
    problem: Eigenproblem, flop_count: float, min_cost: float, max_cost: float
) -> float:
    """Return the cost of solving with a factorization of `flop_count`, or 0 if filtering cannot beat it.

    That is so if the factorization costs less than `min_cost`. The limit `max_cost` is for each 8 vectors.
    """
    factorization_cost = flop_count / (_FLOPS_PER_ENTRY * max(problem.matrix.nnz, len(problem.constant)))
    if factorization_cost < min_cost or _has_unstable_root(problem):
        return 0
    group_count = compute_block_width(problem.count, problem.nullity) / BLOCK_WIDTH
    return min(factorization_cost + group_count * LANCZOS_COST, group_count * max_cost)


def _has_unstable_root(problem: Eigenproblem) -> bool:
    """Return whether the root is I - W with a mean squared row norm of W above 1, up to scale.

    The eigenvalues of such a W surround 1, so those of the matrix have no gap near zero.
    """
    return problem.root is not None and bool(
        problem.diagonal.sum() > 2 * (problem.root.diagonal() ** 2).sum()
    )
