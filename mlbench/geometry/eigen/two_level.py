"""A two-level preconditioner for a matrix that nearly annihilates the locally affine functions of points.

It is the sum of the inverse diagonal and the exact inverse on a coarse space: the functions that are affine
in the tangent coordinates of each Voronoi cell. In a high dimension a cell of hundreds of points is only a
few patches wide, so a small coarse space leaves a small condition number.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
lazy from scipy.sparse import csgraph

from mlbench.geometry.linalg.block_product import BLOCK_WIDTH
from mlbench.geometry.local.patches import Patches
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

_COARSE_SIZE_PER_ROOT_ENTRY = 0.4  # the dense coarse solve then costs a fixed fraction of a product
_MIN_POINTS_PER_COARSE_VECTOR = 8
MAX_SPLIT_FACTOR = 2  # by which splitting the cells may enlarge the coarse space
_SHIFT = 1e-7  # makes the singular diagonal and coarse matrices invertible, for a mean diagonal of 1
_BLOCK_SIZE = 2048  # rows


@dataclass(frozen=True, eq=False)
class CoarseSpace:
    """The affine functions on each cell. Its rows are the points in `order`, which groups them by cell."""

    order: Array  # n
    basis: (
        sparse.csr_array
    )  # n x (cells x (dim + 1)); a column is zero where its cell spans too few dimensions


def compute_coarse_size(n: int, entry_count: float) -> int:
    """Return the approximate dimension of the coarse space for an n x n matrix of `entry_count` entries."""
    return int(min(_COARSE_SIZE_PER_ROOT_ENTRY * math.sqrt(entry_count), n / _MIN_POINTS_PER_COARSE_VECTOR))


def build_coarse_space(
    matrix: sparse.csr_array, points: Array, dim: int, size: int, traversal_order: Array
) -> CoarseSpace:
    """Build a space of about `size` functions on centred `points` (n x D) of intrinsic dimension `dim`.

    The cells follow the breadth-first `traversal_order` (n) of the graph of `matrix`, so that neighbouring
    rows stay in the cache.
    """
    n, cell_count = len(points), max(1, size // (dim + 1))
    seeds = points[traversal_order[np.sort(np.random.default_rng(0).choice(n, cell_count, replace=False))]]
    half_squares = np.vecdot(seeds, seeds) / 2

    def find_nearest_seeds(start: int, stop: int) -> Array:
        return (points[start:stop] @ seeds.T - half_squares).argmax(axis=1)

    labels = np.concatenate(map_blocks(find_nearest_seeds, n, _BLOCK_SIZE))
    # A cell that spans two folds of the manifold needs separate functions on each.
    component_count, components = _split_cells(matrix, labels)
    if component_count <= MAX_SPLIT_FACTOR * cell_count:
        labels = labels * component_count + components
    order = traversal_order[np.argsort(labels[traversal_order], kind="stable")]
    cells = Patches(order, np.append(0, np.unique_counts(labels).counts.cumsum()))
    values = cells.compute_polynomial_basis(cells.fit_pca(points, dim), is_quadratic=False)
    columns = cells.repeat_per_member(
        np.arange(len(cells.sizes) * (dim + 1), dtype=np.int32).reshape(-1, dim + 1)
    )
    indptr = np.arange(n + 1, dtype=np.int32) * (dim + 1)
    return CoarseSpace(order, sparse.csr_array((values.ravel(), columns.ravel(), indptr)))


def _split_cells(matrix: sparse.csr_array, labels: Array) -> tuple[int, Array]:
    """Return the count and labels (n) of the components that the edges within each cell connect."""
    labels = labels.astype(np.int32)

    def select_edges(start: int, stop: int) -> sparse.csr_array:
        indptr = matrix.indptr[start : stop + 1]
        columns = matrix.indices[indptr[0] : indptr[-1]]
        kept = np.flatnonzero(labels.take(columns) == labels[start:stop].repeat(np.diff(indptr)))
        arrays = np.ones(len(kept)), columns.take(kept), np.searchsorted(kept, indptr - indptr[0])
        return sparse.csr_array(arrays, (stop - start, len(labels)))

    edges = sparse.vstack(map_blocks(select_edges, len(labels), _BLOCK_SIZE), format="csr")
    # The pattern is symmetric, and strong components need no transpose.
    count, components = csgraph.connected_components(edges, connection="strong")
    return count, components


class TwoLevelPreconditioner:
    """An approximate inverse of the n x n `matrix`, with the given `diagonal` (n) and coarse `basis`.

    Raises `LinAlgError` if the matrix has a negative eigenvalue on the coarse space.
    """

    def __init__(self, matrix: sparse.csr_array, diagonal: Array, basis: sparse.csr_array) -> None:
        def multiply_rows(start: int, stop: int) -> sparse.csr_array:
            return basis[start:stop].T.tocsr() @ (matrix[start:stop] @ basis)

        coarse = _SHIFT * np.eye(basis.shape[1])
        for term in map_blocks(multiply_rows, len(diagonal), _BLOCK_SIZE):
            entries = term.tocoo()
            coarse[entries.coords] += entries.data
        # In single precision, the inverse itself would not be positive definite.
        self._inverse_factor = lapack.dtrtri(np.linalg.cholesky(coarse).T)[0].astype(np.float32)
        self._basis = basis.astype(np.float32)
        self._inverse_diagonal = np.repeat(1 / (diagonal + _SHIFT), BLOCK_WIDTH).astype(np.float32)

    def apply(self, block: Array) -> Array:
        """Return the product with `block` (n x 8, single precision)."""
        coefficients = self._inverse_factor.T @ (self._basis.T @ block)
        result = self._basis @ (self._inverse_factor @ coefficients)
        result += self._inverse_diagonal.reshape(block.shape) * block
        return np.asarray(result)
