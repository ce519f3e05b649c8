"""Centering, principal components and the sign convention of eigenvectors."""

import operator
from functools import reduce

import numpy as np
from scipy import linalg

from mlbench.runtime.parallel import limit_blas_threads, map_blocks
from mlbench.validation import Array, Matrix

# A standard deviation below this fraction of the largest is rounding error.
_RELATIVE_STD_TOLERANCE = 1e-12
# A pivot is an entry with at least this fraction of the maximum magnitude. The value is arbitrary, but not
# a simple ratio such as 1/2, which entries on a regular grid could equal.
_PIVOT_FRACTION = 0.37
# A third moment below this fraction of the third absolute moment may be an eigensolver's error.
_MIN_SKEWNESS = 1e-5
_BLOCK_ELEMENTS = 1 << 18


def select_pivot_row(magnitudes: Array, points: Matrix | None) -> int:
    """Select a row of large `magnitudes` (n): the extreme one of `points` (n x D), or else the first."""
    # The largest is unstable: on a symmetric sample, rounding picks among several.
    rows = np.flatnonzero(~(magnitudes < _PIVOT_FRACTION * magnitudes.max()))
    if points is None:
        return int(rows[0])
    direction = np.sqrt(np.arange(points.shape[1]) + np.pi)  # irrational ratios, so that a grid has no ties
    return int(rows[np.argmin((points @ direction)[rows])])


def compute_skewness_signs(columns: Array) -> Array:
    """Return the sign (m) of the third moment of each of `columns` (n x m), or 0 if it is symmetric."""
    scaled = columns / np.maximum(np.abs(columns).max(axis=0), np.finfo(float).tiny)
    cubes = scaled * scaled * scaled
    moments = cubes.sum(axis=0)
    return np.sign(moments) * (np.abs(moments) > _MIN_SKEWNESS * np.abs(cubes).sum(axis=0))


def compute_signs(columns: Array, points: Matrix | None = None) -> Array:
    """Return the signs (m) that orient `columns` (n x m), whatever the order of their rows.

    A column gets a positive third moment. A symmetric one gets a positive entry at its pivot row, which
    depends on the row order only if `points` (n x D) is None.
    """
    signs = compute_skewness_signs(columns)
    for index in np.flatnonzero(signs == 0):
        column = columns[:, index]
        signs[index] = -1.0 if column[select_pivot_row(np.abs(column), points)] < 0 else 1.0
    return signs


def normalize_signs(columns: Array) -> Array:
    """Flip the signs of `columns` (n x m) so that they do not depend on the eigensolver."""
    return columns * compute_signs(columns)


def subtract_mean(points: Array) -> Array:
    """Subtract the mean from `points` (n x D), after the first row, to keep precision far from the origin."""
    offsets = points - points[0]
    offsets -= np.einsum("ij->j", offsets) / len(offsets)
    return offsets


def normalize_to_float32(points: Array) -> Array:
    """Center `points` (n x D), scale them into [-1, 1] and convert them to float32.

    Normalizing first keeps the units and the position of the data from costing precision.
    """
    offsets = subtract_mean(points)
    scale = max(offsets.max(), -offsets.min()) or 1.0
    return np.divide(offsets, scale, out=np.empty(points.shape, np.float32), casting="same_kind")


def compute_principal_components(points: Array, dim: int) -> Array:
    """Return the coordinates (n x dim) of `points` (n x D) along their leading principal axes."""
    return fit_pca(points, dim)[0]


def fit_pca(points: Array, dim: int) -> tuple[Array, Array]:
    """Compute the PCA coordinates (n x dim) and principal axes (D x dim) of `points` (n x D).

    Columns beyond the numerical rank of the centered points are zero in both.
    """
    n, column_count = points.shape
    with limit_blas_threads():
        if column_count <= n:
            axes = _compute_leading_eigenvectors(_compute_scatter_matrix(points), dim)
        else:
            offsets = subtract_mean(points)
            axes = np.linalg.qr(offsets.T @ _compute_leading_eigenvectors(offsets @ offsets.T, dim)).Q
    axes = np.pad(axes, ((0, 0), (0, dim - axes.shape[1])))
    coordinates = project_about_mean(points, axes)
    stds = np.sqrt(np.einsum("ij,ij->j", coordinates, coordinates) / n)
    resolution = 2 * np.finfo(float).eps * np.abs(points[0]) @ np.abs(axes)
    factors = compute_signs(coordinates) * (stds > _RELATIVE_STD_TOLERANCE * stds[0] + resolution)
    return coordinates * factors, axes * factors


def _compute_leading_eigenvectors(matrix: Array, max_count: int) -> Array:
    size = len(matrix)
    return linalg.eigh(matrix, subset_by_index=(max(size - max_count, 0), size - 1))[1][:, ::-1]


def _compute_scatter_matrix(points: Array) -> Array:
    """Compute XᵀX (D x D) of the centered `points` (n x D) in blocks, without a centered copy."""

    def summarize_block(start: int, stop: int) -> tuple[int, Array, Array]:
        offsets = points[start:stop] - points[0]
        offsets -= (mean := np.einsum("ij->j", offsets) / len(offsets))
        return len(offsets), mean, offsets.T @ offsets

    # With at least 4 D rows in a block, the blocks' matrices together are smaller than `points`.
    block_size = max(4 * points.shape[1], _BLOCK_ELEMENTS // points.shape[1])
    counts, means, scatters = zip(*map_blocks(summarize_block, len(points), block_size), strict=True)
    deviations = (means - np.average(means, axis=0, weights=counts)) * np.sqrt(counts)[:, None]
    return reduce(operator.iadd, scatters, deviations.T @ deviations)


def project_about_mean(points: Array, axes: Array) -> Array:
    """Return the centered `points` (n x D) times `axes` (D x m), without a centered copy."""
    block_size = max(256, _BLOCK_ELEMENTS // points.shape[1])
    blocks = map_blocks(lambda start, stop: (points[start:stop] - points[0]) @ axes, len(points), block_size)
    return subtract_mean(np.vstack(blocks))


def compute_orthonormal_basis(columns: Array) -> Array:
    """Compute an orthonormal basis (n x rank) of the centered `columns` (n x m), ignoring rounding error."""
    offsets = subtract_mean(columns)
    max_offsets = np.abs(offsets).max(axis=0)
    is_varying = max_offsets > 0
    basis, singular_values, right_vectors = np.linalg.svd(
        offsets[:, is_varying] / max_offsets[is_varying], full_matrices=False
    )
    rounding_errors = np.finfo(float).eps * (1 + np.abs(columns[0, is_varying]) / max_offsets[is_varying])
    return basis[:, singular_values > 16 * np.sqrt(len(columns)) * (np.abs(right_vectors) @ rounding_errors)]
