"""The Rayleigh-Ritz step that the iterations without a factorization share."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas

from mlbench.geometry.linalg.block_product import BLOCK_WIDTH, BlockProduct, allocate_block
from mlbench.validation import Array


class Subspace:
    """A block of Ritz pairs of the matrix in `product`.

    Vectors are columns, orthogonal to the unit vector `null_vector`. The block starts with the columns of
    `initial_vectors` (n x m), and has `width` columns in all, a multiple of 8; `rng` draws the others.

    Attributes:
        values: The Ritz values in ascending order.
        vectors: The Ritz vectors, n x width.
        residuals: Their residuals, n x width.
        residual_norms: The norm of each residual.
    """

    def __init__(
        self,
        product: BlockProduct,
        null_vector: Array,
        initial_vectors: Array,
        width: int,
        rng: np.random.Generator,
    ) -> None:
        self._product, self._null_vector, self._rng = product, null_vector, rng
        self._double_blocks = [allocate_block(len(null_vector), np.float64) for _ in range(2)]
        self.vectors = initial_vectors
        self.widen(width)

    def widen(self, width: int) -> None:
        """Append random vectors until the block has `width` columns."""
        n, old_width = self.vectors.shape
        self._basis, self.residuals, self._scratch = np.empty((3, n, width))
        self._basis[:, :old_width] = self.vectors
        np.subtract(self._rng.random((n, width - old_width)), 0.5, out=self._basis[:, old_width:])
        self.vectors = np.empty((n, width))
        self._set_ritz_pairs(self._basis)

    def correct_vectors(self, compute_corrections: Callable[[slice], Array]) -> bool:
        """Add `compute_corrections(group)` (n x 8) to each group of 8 vectors, and update the Ritz pairs.

        Return False, and change nothing, if a correction is not finite.
        """
        for start in range(0, len(self.values), BLOCK_WIDTH):
            group = slice(start, start + BLOCK_WIDTH)
            np.add(self.vectors[:, group], compute_corrections(group), out=self._basis[:, group])
        if is_finite := bool(np.isfinite(self._basis).all()):
            self._set_ritz_pairs(self._basis)
        return is_finite

    def undo_correction(self) -> None:
        """Restore the Ritz pairs from before the last call of `correct_vectors`."""
        self._basis[:] = self._scratch
        self._set_ritz_pairs(self._basis)

    def _set_ritz_pairs(self, basis: Array) -> None:
        """Set the Ritz pairs to those of the span of `basis` (n x width), which is overwritten.

        The previous vectors stay in `_scratch`. Buffers are reused, because page faults cost as much as the
        arithmetic.
        """
        transform = self._orthonormalize(basis)
        images = self._scratch
        self.multiply(basis, images)
        self.values, rotation = np.linalg.eigh(transform.T @ (basis.T @ images) @ transform)
        rotation = transform @ rotation
        np.matmul(images, rotation, out=self.residuals)
        self.residuals -= np.matmul(basis, rotation * self.values, out=images)
        self.residual_norms = np.sqrt((self.residuals.T @ self.residuals).diagonal())
        self.vectors, self._scratch = np.matmul(basis, rotation, out=images), self.vectors

    def _orthonormalize(self, basis: Array) -> Array:
        """Project and condition `basis` in place, and return the T that makes `basis` T orthonormal."""
        while True:
            blas.dger(-1.0, self._null_vector @ basis, self._null_vector, a=basis.T, overwrite_a=True)
            gram = basis.T @ basis
            scales = 1 / np.sqrt(gram.diagonal() + 1e-300)
            gram *= scales[:, None] * scales
            smallest_eigenvalue = np.linalg.eigvalsh(gram)[0]
            if smallest_eigenvalue < 1e-12:
                basis[:] = np.linalg.qr(np.column_stack([self._null_vector, basis])).Q[:, 1:]
                continue
            transform = scales[:, None] * np.linalg.inv(np.linalg.cholesky(gram)).T
            if smallest_eigenvalue > 1e-3:
                return transform
            basis[:] = np.matmul(basis, transform, out=self._scratch)

    def multiply(self, vectors: Array, images: Array) -> None:
        """Write the product of the matrix and `vectors` (n x width) to `images`, in double precision."""
        block, image = self._double_blocks
        weights = np.zeros((4, BLOCK_WIDTH))
        weights[0] = 1
        for start in range(0, vectors.shape[1], BLOCK_WIDTH):
            block[:] = vectors[:, start : start + BLOCK_WIDTH]
            self._product.accumulate(block, block, image, weights)
            images[:, start : start + BLOCK_WIDTH] = image
