"""Solve with an unsymmetric sparse matrix whose graph has too high a dimension for a sparse factorization.

The rows on which Gauss-Seidel iteration diverges or is slow form a core, typically a quarter of all.
Iteration eliminates the other rows, the interior, and the Schur complement on the core is factorized
as a dense matrix.
"""

import numpy as np
from scipy import linalg, sparse
lazy from scipy.sparse.csgraph import connected_components

from mlbench.geometry.linalg.block_product import BLOCK_WIDTH, allocate_block, run_gauss_seidel
from mlbench.geometry.linalg.ordering import traverse_breadth_first
from mlbench.runtime.memory import require_memory
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

_SWEEP_COUNT = 40
_SWEEP_TOLERANCE = (
    3e-7  # the factor by which these sweeps must reduce an error; single precision allows no less
)
_PROBE_SWEEP_COUNT = 5  # after these, an error is concentrated on many slow modes, and not yet on the slowest
_CORE_STEP = 0.01  # the fraction of the rows that joins the core at once
_MAX_CORE_FRACTION = 0.45
_BACKWARD_ERROR = 1e-13  # of a solution, relative to its norm
_MAX_REFINEMENTS = 12


class SchurFailureError(ArithmeticError):
    """Raised when the method does not apply to the matrix, or does not reach its accuracy."""


def estimate_schur_flops(matrix: sparse.csr_array) -> float:
    """Return the number of dense floating-point operations that take as long as a `GramPseudoinverse`."""
    n = matrix.shape[0]
    return 50.0 * n * matrix.nnz + 2 / 3 * (n / 4) ** 3


class GramPseudoinverse:
    """The pseudoinverse of RᵀR, for a square CSR matrix R whose null space is the constant vector.

    R's null vector is removed by a term of rank one on the core. Raises `SchurFailureError`, here or in
    `solve_rows`, if R has more null vectors or a zero on its diagonal, or if the core grows too large.
    """

    def __init__(self, root: sparse.csr_array) -> None:
        diagonal = root.diagonal()
        if not diagonal.all() or _count_closed_components(root) > 1:
            raise SchurFailureError
        n = len(diagonal)
        weights = sparse.eye_array(n, format="csr") - sparse.diags_array(1 / diagonal) @ root
        pattern = abs(weights) + abs(weights.T)
        order = traverse_breadth_first(pattern).order
        is_core = _select_core(weights[order][:, order], pattern[order][:, order])
        self.order = np.concatenate([order[~is_core], order[is_core]])
        weights = weights[self.order][:, self.order]
        self._diagonal = diagonal[self.order, None]
        self._interior_size = size = n - int(is_core.sum())
        self._sides = _Side(weights, size, False), _Side(weights.T.tocsr(), size, True)

        # The term of rank one is the first vector times the second's transpose.
        self._border = np.zeros((2, n, 1))
        self._border[0, size:, 0] = np.random.default_rng(0).standard_normal(n - size)
        self._border[1, size:] = 1
        self._border /= np.sqrt(n - size)
        self._factor = linalg.lu_factor(
            self._compute_complement(weights), overwrite_a=True, check_finite=False
        )
        left_null_vector = self._solve(self._border[1], True) / self._diagonal
        self._left_null_vector = left_null_vector / np.linalg.norm(left_null_vector)

    def solve_rows(self, rhs: Array) -> Array:
        """Apply the pseudoinverse to each row of `rhs` (m x n). Its columns are permuted by `order`."""
        halfway = self._solve((rhs - rhs.mean(axis=1, keepdims=True)).T, True) / self._diagonal
        halfway -= self._left_null_vector * (self._left_null_vector.T @ halfway)
        solution = self._solve(halfway / self._diagonal, False).T
        return solution - solution.mean(axis=1, keepdims=True)

    def _compute_complement(self, weights: sparse.csr_array) -> Array:
        """Return the Schur complement of the interior in I - `weights`, plus the term of rank one."""
        size, side = self._interior_size, self._sides[0]
        core_size = weights.shape[0] - size
        require_memory(
            8 * core_size**2,
            "The dense factor for these eigenvectors",
            "Use fewer points, or embedding=modified_lle.",
        )
        columns, left, right = weights.T.tocsr()[size:], self._border[0, size:], self._border[1, size:]
        complement = np.empty((core_size, core_size), order="F")

        def fill_columns(start: int, stop: int) -> None:
            block = columns[start:stop].toarray().T
            images = side.core_from_interior @ side.solve_interior(block[:size])
            complement[:, start:stop] = left * right[start:stop].T - block[size:] - images

        map_blocks(fill_columns, core_size, BLOCK_WIDTH)
        complement[np.diag_indices(core_size)] += 1
        return complement

    def _solve(self, rhs: Array, is_transposed: bool) -> Array:
        """Solve with I - W and the term of rank one for `rhs` (n x m), by iterative refinement."""
        side, size = self._sides[is_transposed], self._interior_size
        left, right = self._border[::-1] if is_transposed else self._border
        solution, residual = np.zeros(rhs.shape), rhs
        for _ in range(_MAX_REFINEMENTS):
            core_rhs = residual[size:] + side.core_from_interior @ side.solve_interior(residual[:size])
            core = linalg.lu_solve(self._factor, core_rhs, int(is_transposed), check_finite=False)
            solution[size:] += core
            solution[:size] += side.solve_interior(residual[:size] + side.interior_from_core @ core)
            residual = rhs - solution + side.weights @ solution - left * (right.T @ solution)
            if (np.linalg.norm(residual, axis=0) <= _BACKWARD_ERROR * np.linalg.norm(solution, axis=0)).all():
                return solution
        raise SchurFailureError


class _Side:
    """The blocks of W, or of its transpose, whose first `size` rows are the interior."""

    def __init__(self, weights: sparse.csr_array, size: int, is_transposed: bool) -> None:
        self.weights = weights
        self.core_from_interior, self.interior_from_core = weights[size:, :size], weights[:size, size:]
        # Backward sweeps on the transpose converge as fast as forward sweeps on W.
        self._direction = direction = slice(None, None, -1 if is_transposed else 1)
        # The core's entries stay as zeros, because rows of equal length make branches predictable.
        rows = weights[:size][direction]
        is_interior = rows.indices < size
        columns = np.arange(size, dtype=np.int32)[direction][rows.indices * is_interior]
        data = (rows.data * is_interior).astype(np.float32)
        self._interior = sparse.csr_array((data, columns, rows.indptr), (size, size))

    def solve_interior(self, rhs: Array) -> Array:
        """Solve with the interior block of I - W for `rhs` (interior size x m), in single precision."""
        solution = np.empty(rhs.shape)
        for start in range(0, rhs.shape[1], BLOCK_WIDTH):
            group = rhs[self._direction, start : start + BLOCK_WIDTH]
            block, addend = allocate_block(len(rhs), np.float32), allocate_block(len(rhs), np.float32)
            addend[:, : group.shape[1]] = group
            run_gauss_seidel(self._interior, block, addend, _SWEEP_COUNT)
            solution[self._direction, start : start + BLOCK_WIDTH] = block[:, : group.shape[1]]
        return solution


def _count_closed_components(matrix: sparse.csr_array) -> int:
    """Return the number of strongly connected components that no edge leaves. Each has a null vector."""
    component_count, labels = connected_components(matrix, connection="strong")
    source_labels = np.repeat(labels, np.diff(matrix.indptr))
    return int(component_count - len(np.unique(source_labels[source_labels != labels[matrix.indices]])))


def _select_core(weights: sparse.csr_array, pattern: sparse.csr_array) -> Array:
    """Return a mask (n) of the rows without which sweeps on I - `weights` converge fast.

    Sweeps concentrate a random error on the slowest modes. The rows where the errors of the matrix and of its
    transpose peak together join the core, in steps. `pattern` is the symmetric pattern of `weights`.
    """
    n, rng = weights.shape[0], np.random.default_rng(0)
    forward, backward = weights.astype(np.float32), weights.T.tocsr()[::-1][:, ::-1].astype(np.float32)
    is_core, step = np.zeros(n, bool), 1 + int(_CORE_STEP * n)
    while is_core.mean() < _MAX_CORE_FRACTION:
        initial_error = rng.standard_normal((n, BLOCK_WIDTH), np.float32)
        early, late = _measure_errors(forward, is_core, initial_error)
        if is_core.any() and late.mean() < _SWEEP_TOLERANCE**2:
            return is_core
        adjoint_early, adjoint_late = _measure_errors(backward, is_core[::-1], initial_error)
        for scores, count in (early * adjoint_early[::-1], step), (late * adjoint_late[::-1], 1 + step // 10):
            # One row of a localized mode suffices, so only local maxima are candidates.
            neighbor_maxima = np.maximum.reduceat(scores[pattern.indices], pattern.indptr[:-1])
            candidates = np.flatnonzero((scores >= neighbor_maxima) & ~is_core)
            is_core[candidates[np.argsort(-scores[candidates], kind="stable")[:count]]] = True
        if not np.isfinite(late).all() or not len(candidates):
            break
    raise SchurFailureError


def _measure_errors(weights: sparse.csr_array, is_core: Array, initial_error: Array) -> tuple[Array, Array]:
    """Return the mean squared error (n) after a few sweeps and after all, with the core held at zero.

    The sweeps stop early if they diverge. The core's rows of `weights` are set to zero.
    """
    weights.data[np.repeat(is_core, np.diff(weights.indptr))] = 0
    error, zeros = allocate_block(len(is_core), np.float32), allocate_block(len(is_core), np.float32)
    np.multiply(initial_error, ~is_core[:, None], out=error)
    run_gauss_seidel(weights, error, zeros, _PROBE_SWEEP_COUNT)
    early = np.einsum("ij,ij->i", error, error, dtype=np.float64) / BLOCK_WIDTH
    if early.mean() > 0.1:
        return early, early
    run_gauss_seidel(weights, error, zeros, _SWEEP_COUNT - _PROBE_SWEEP_COUNT)
    return early, np.einsum("ij,ij->i", error, error, dtype=np.float64) / BLOCK_WIDTH
