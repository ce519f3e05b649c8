"""Interpolation of values at scattered points to new points."""

import numpy as np
from scipy import sparse

from mlbench.geometry.neighbors.search import query_knn_for_points
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array, Matrix

_AFFINE_TOLERANCE = 1e-9
_MAX_EXTRAPOLATION = 4.0  # in standard deviations of the neighbors along an axis
_BLOCK_ELEMENT_COUNT = 1 << 20


def project_centered(points: Matrix, mean: Array, axes: Array) -> Array:
    """Return (`points` - `mean`) @ `axes`, for dense or sparse `points` (n x D)."""
    if sparse.issparse(points):
        return points @ axes - mean @ axes
    # einsum sums each row alone, so equal rows stay equal; BLAS rounds by a row's position and the batch.
    return np.einsum("ij,jk->ik", points - mean, axes)


def is_affine_map(points: Matrix, values: Array, axes: Array) -> bool:
    """Return whether `values` (n x m) equal `points` (n x D) @ `axes` (D x m) plus a constant."""
    centered_values = values - values.mean(axis=0)
    error = np.linalg.norm(project_centered(points, points.mean(axis=0), axes) - centered_values)
    return bool(error <= _AFFINE_TOLERANCE * np.linalg.norm(centered_values))


def fit_affine_map(points: Array, values: Array) -> Array | None:
    """Fit the matrix (D x m) of an exact affine map from `points` (n x D) to `values` (n x m).

    Returns None if there is no such map, or if there are so few points that any values would fit.
    """
    n, column_count = points.shape
    if n <= column_count + 1:
        return None  # any values would fit
    # A subsample rejects most inputs cheaply. Only those that pass are fitted on all rows.
    for rows in (slice(None, None, max(1, n // (2 * column_count + 20))), slice(None)):
        sample_points, sample_values = points[rows], values[rows]
        axes = np.linalg.lstsq(
            sample_points - sample_points.mean(axis=0),
            sample_values - sample_values.mean(axis=0),
            rcond=1e-12,
        )[0]
        if not is_affine_map(sample_points, sample_values, axes):
            return None
        if is_affine_map(points, values, axes):
            break
    return axes


def choose_interpolation_size(n: int, column_count: int) -> int:
    """Return the number of neighbors among n points for a fit of values with `column_count` columns."""
    return min(n, max(12, 3 * column_count + 3))


def interpolate_values(points: Array, values: Array, queries: Array) -> Array:
    """Interpolate `values` (n x m) at distinct `points` (n x D) to `queries` (q x D) by moving least squares.

    Each of the q x m results is a weighted linear fit to the query's neighbors. Weights diverge at a known
    point and decay to zero at the boundary of the neighborhood, so the result passes through the known values
    and is continuous (Lancaster and Salkauskas 1981).
    """
    k = choose_interpolation_size(len(points), values.shape[1])
    indices, distances = query_knn_for_points(points, queries, k)
    result = values[indices[:, 0]]
    new_rows = np.flatnonzero(distances[:, 0] > 0)

    def interpolate_block(start: int, stop: int) -> None:
        rows = new_rows[start:stop]
        offsets = (points[indices[rows]] - queries[rows, None]) / distances[rows, -1, None, None]
        result[rows] = np.einsum("qk,qkm->qm", compute_interpolation_weights(offsets), values[indices[rows]])

    map_blocks(
        interpolate_block, len(new_rows), max(1, _BLOCK_ELEMENT_COUNT // (k * max(k, points.shape[1])))
    )
    return result


def compute_interpolation_weights(offsets: Array) -> Array:
    """Compute the neighbors' weights (q x k) in the fit at 0, from `offsets` (q x k x D) of norm ≤ 1."""
    lengths = np.maximum(np.linalg.norm(offsets, axis=2), 1e-100)
    weights = (1.001 / lengths - 1) ** 2
    weights /= weights.sum(axis=1, keepdims=True)
    centroid = np.einsum("qk,qkd->qd", weights, offsets)
    sqrt_weights = np.sqrt(weights)
    weighted_offsets = (offsets - centroid[:, None]) * sqrt_weights[:, :, None]
    variances, eigenvectors = np.linalg.eigh(weighted_offsets @ weighted_offsets.transpose(0, 2, 1))
    variances = np.where(variances > 1e-10 * variances[:, -1:], variances, np.inf)
    # The step from the centroid to the query along each principal axis, in standard deviations.
    steps = (
        -np.einsum("qkj,qk->qj", eigenvectors, np.einsum("qkd,qd->qk", weighted_offsets, centroid))
        / variances
    )
    # A long step leaves the data, normal to the manifold or past its boundary, where the slope is unknown.
    damped_steps = steps / (1 + (steps / _MAX_EXTRAPOLATION) ** 4)
    linear_terms = sqrt_weights * np.einsum("qkj,qj->qk", eigenvectors, damped_steps)
    return weights + linear_terms - weights * linear_terms.sum(axis=1, keepdims=True)
