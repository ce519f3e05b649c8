"""Subspace iteration with a Chebyshev filter (Zhou, Saad, Tiago and Chelikowsky 2006).

The filter is applied to the residuals and gives a correction to each vector. Its rounding error therefore
shrinks with the residuals, and single precision suffices for eigenvectors of double precision.
"""

import math

import numpy as np
from scipy import linalg, sparse

from mlbench.geometry.eigen.subspace import Subspace
from mlbench.geometry.linalg.block_product import BLOCK_WIDTH, BlockProduct, allocate_block
from mlbench.validation import Array

_BOUND_STEP_COUNT = 10  # Lanczos steps that estimate the largest eigenvalue
_MAX_LOG_GAIN = 9.0  # of one filter, within the block; a higher gain makes its vectors nearly dependent
_MAX_LOG_GAIN_AT_ZERO = 18.0  # a higher gain amplifies rounding errors along the null vector too much


class ChebyshevIteration(Subspace):
    """A subspace that converges to the smallest eigenpairs of a positive semi-definite matrix.

    The filter damps the spectrum above the last Ritz value.

    Attributes:
        product_count: The number of products with 8 vectors so far.
    """

    def __init__(self, product: BlockProduct, null_vector: Array, initial_vectors: Array, width: int) -> None:
        rng = np.random.default_rng(0)
        self._upper_bound = _estimate_largest_eigenvalue(product.matrix, rng.random(len(null_vector)) - 0.5)
        self._single_blocks = [allocate_block(len(null_vector), np.float32) for _ in range(3)]
        self.product_count = 0
        super().__init__(product, null_vector, initial_vectors, width, rng)

    def widen(self, width: int) -> None:
        super().widen(width)
        self._filters: list[tuple[float, float, int]] = []  # cutoff, upper bound and degree
        self._upper_bound = max(self._upper_bound, 1.1 * self.values[-1])

    def compute_rate(self, value: float) -> float:
        """Return the logarithm of the gain per degree that the next filter has at the eigenvalue `value`."""
        return _compute_rate(value, self.values[-1], self._upper_bound)

    def compute_log_gain(self, value: float) -> float:
        """Return the logarithm of the random vectors' total gain at `value`, relative to the cutoff."""
        return sum(
            math.log(math.cosh(degree * _compute_rate(value, cutoff, upper_bound)))
            - math.log(math.cosh(degree * _compute_rate(self.values[-1], cutoff, upper_bound)))
            for cutoff, upper_bound, degree in self._filters
        )

    def filter_block(self, max_degree: float) -> None:
        """Apply one filter, of at most `max_degree`, and update the Ritz pairs."""
        cutoff = self.values[-1]
        lowest_value = max(self.values[0] - 4 * self.residual_norms[0], 0)
        degree = math.ceil(
            min(
                max_degree,
                _MAX_LOG_GAIN / self.compute_rate(lowest_value),
                _MAX_LOG_GAIN_AT_ZERO / self.compute_rate(0),
            )
        )
        self.product_count += degree * len(self.values) // BLOCK_WIDTH
        if self.correct_vectors(lambda group: self._compute_corrections(group, degree)):
            if self.values[-1] <= 1.01 * cutoff:
                self._filters.append((cutoff, self._upper_bound, degree))
                return
            self.undo_correction()
        # Only an eigenvalue above the upper bound can overflow or raise the cutoff.
        self._upper_bound *= 1.2

    def _compute_corrections(self, group: slice, degree: int) -> Array:
        """Return p(A) x / p(θ) - x for the 8 Ritz pairs (θ, x) in `group` and the filter p of `degree`."""
        center = (self._upper_bound + self.values[-1]) / 2
        radius = self._upper_bound - center
        rates = np.arccosh(np.maximum((center - self.values[group]) / radius, 1))
        polynomials = np.cosh(np.arange(degree + 1)[:, None] * rates)
        ratios = polynomials[:-1] / polynomials[1:]
        factors = -2 * ratios[1:] / radius
        weights = np.stack([factors, -center * factors, factors, -ratios[1:] * ratios[:-1]], axis=1)

        residuals, previous, current = self._single_blocks
        residuals[:] = self.residuals[:, group]
        previous[:] = 0
        np.matmul(residuals, np.diag(-ratios[0] / radius).astype(np.float32), out=current)
        for step_weights in weights.astype(np.float32):
            self._product.accumulate(current, residuals, previous, step_weights)
            previous, current = current, previous
        return current


def _compute_rate(value: float, cutoff: float, upper_bound: float) -> float:
    """Return the logarithmic growth per degree, at `value`, of a filter for [`cutoff`, `upper_bound`]."""
    return math.acosh(1 + max(2 * (cutoff - value) / (upper_bound - cutoff), 1e-15))


def _estimate_largest_eigenvalue(matrix: sparse.csr_array, start: Array) -> float:
    """Return a probable upper bound on the eigenvalues of `matrix`, by a few Lanczos steps from `start`."""
    vector, previous = start / np.linalg.norm(start), np.zeros(len(start))
    diagonal: list[float] = []
    off_diagonal = [0.0]
    while len(diagonal) < _BOUND_STEP_COUNT:
        image = matrix @ vector - off_diagonal[-1] * previous
        diagonal.append(image @ vector)
        image -= diagonal[-1] * vector
        off_diagonal.append(float(np.linalg.norm(image)))
        if off_diagonal[-1] < 1e-8:  # the Krylov space is invariant
            break
        vector, previous = image / off_diagonal[-1], vector
    values, vectors = linalg.eigh_tridiagonal(diagonal, off_diagonal[1:-1])
    return float(1.02 * values[-1] + abs(vectors[-1, -1]) * off_diagonal[-1])
