"""Block Lanczos with full reorthogonalization and thick restarts (Wu and Simon 2000)."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from mlbench.validation import Array


class BlockLanczos:
    """An iteration that approximates the largest eigenpairs of a symmetric operator.

    Vectors are rows. The iteration starts from `initial_block` (block size x n), stays orthogonal to the
    orthonormal rows of `locked`, and resolves multiplicities up to the block size. It stores `capacity`
    vectors and one more block; together with `locked`, these must number well below n.
    """

    def __init__(
        self, apply_operator: Callable[[Array], Array], initial_block: Array, locked: Array, capacity: int
    ) -> None:
        self._apply_operator, self._block_size = apply_operator, len(initial_block)
        self._locked_count = len(locked)
        self._buffer = np.empty((len(locked) + capacity + len(initial_block), initial_block.shape[1]))
        self._buffer[: len(locked)] = locked
        self._basis = self._buffer[len(locked) :]
        self._projected = np.zeros((capacity + len(initial_block), capacity))  # the lower triangle is read
        self._ritz_coefficients = np.empty((0, 0))
        self.size = 0
        self._append_block(initial_block)

    def extend_basis(self) -> None:
        """Add one block to the Krylov basis, restarting first if the basis is full."""
        if self.size + self._block_size > self._projected.shape[1]:
            self._restart()
        begin, end = self.size, self.size + self._block_size
        images = np.ascontiguousarray(self._apply_operator(self._basis[begin:end]))
        # The image lies almost entirely in the last two blocks, so one pass over the others suffices.
        recent = self._basis[max(begin - self._block_size, 0) : end]
        overlaps = images @ recent.T
        images -= overlaps @ recent
        self._projected[begin:end, begin:end] = overlaps[:, -self._block_size :]
        self.size = end
        self._projected[end : end + self._block_size, begin:end] = self._append_block(images)

    def compute_ritz_values(self) -> tuple[Array, Array]:
        """Return the Ritz values in descending order, and the residual norm of each."""
        size = self.size
        values, eigenvectors = np.linalg.eigh(self._projected[:size, :size])
        self._ritz_coefficients = eigenvectors[:, ::-1].T.copy()
        residuals = self._ritz_coefficients @ self._projected[size : size + self._block_size, :size].T
        return values[::-1], np.linalg.norm(residuals, axis=1)

    def compute_ritz_vectors(self, count: int) -> Array:
        """Return the first `count` Ritz vectors (count x n) of the last call of `compute_ritz_values`."""
        return self._ritz_coefficients[:count] @ self._basis[: self.size]

    def _append_block(self, block: Array) -> Array:
        """Orthonormalize and append `block`. Return the triangular R with block = Rᵀ (new rows)."""
        previous_rows = self._buffer[: self._locked_count + self.size]
        block, r_factor = _orthonormalize_rows(block)
        for _ in range(4):
            block -= (block @ previous_rows.T) @ previous_rows
            gram = block @ block.T
            if np.linalg.eigvalsh(gram)[0] > 0.25:
                correction = np.linalg.cholesky(gram)
                np.matmul(np.linalg.inv(correction), block, out=self._basis[self.size :][: self._block_size])
                return correction.T @ r_factor
            # The block was almost in the basis's span, and the remainder has lost orthogonality to it.
            block, correction = _orthonormalize_rows(block)
            r_factor = correction @ r_factor
        raise ArithmeticError("The Lanczos basis cannot be extended.")

    def _restart(self) -> None:
        """Shrink the basis to the leading half of its Ritz vectors and the residual block."""
        size, block_size = self.size, self._block_size
        kept_count = size // 2
        values, _ = self.compute_ritz_values()
        couplings = self._projected[size : size + block_size, :size] @ self._ritz_coefficients[:kept_count].T
        self._basis[:kept_count] = self.compute_ritz_vectors(kept_count)
        self._basis[kept_count : kept_count + block_size] = self._basis[size : size + block_size]
        self._projected[:] = 0
        self._projected[:kept_count, :kept_count] = np.diag(values[:kept_count])
        self._projected[kept_count : kept_count + block_size, :kept_count] = couplings
        self.size = kept_count


def _orthonormalize_rows(rows: Array) -> tuple[Array, Array]:
    """Return orthonormal rows Q and an upper triangular R with `rows` = Rᵀ Q."""
    columns, r_factor = linalg.qr(rows.T, mode="economic", check_finite=False)
    return columns.T, r_factor
