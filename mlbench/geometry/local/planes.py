"""Fit a plane to each query's neighbours by a PCA with Gaussian weights."""

from dataclasses import dataclass

import numpy as np

from mlbench.geometry.linalg.jacobi import compute_eigh_descending
from mlbench.geometry.neighbors.index import to_float64
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

SHIFT_TOLERANCE = 1e-3  # in bandwidths: a projection that moves less has converged
_OVERSAMPLING, _POWER_STEPS = 4, 5
_MAX_GRAM_SIZE = 160  # in points per patch, or in columns


@dataclass(frozen=True, eq=False)
class Planes:
    """Hold one fitted plane for each of m query points. An array that was not requested is empty."""

    projections: Array  # m x D: each query projected onto its plane
    tangents: Array  # m x D x d
    residual_variances: Array  # m: the weighted variance of the points normal to the plane
    effective_sizes: Array  # m: the effective sample size of the weights


def compute_min_patch_size(dim: int) -> int:
    """Return the least number of points to which a plane of `dim` dimensions is fitted."""
    return 2 * dim + 4


def compute_widths(nearest_squares: Array, bandwidth: float) -> Array:
    """Return each query's squared bandwidth (m), increased where it covers too few points to fit a plane.

    `nearest_squares` (m x `compute_min_patch_size`) are the squared distances to its nearest points.
    """
    required_squares = nearest_squares[:, -1] - nearest_squares[:, 1]
    return np.maximum(bandwidth**2, required_squares / 2) + np.finfo(float).tiny


def project_onto_tangents(tangents: Array, vectors: Array) -> Array:
    """Project each of `vectors` (m x D) onto the span of its orthonormal `tangents` (m x D x d)."""
    return (tangents @ (tangents.mT @ vectors[..., None]))[..., 0]


def fit_patch_planes(
    points: Array, members: Array, queries: Array, widths: Array, dim: int, steps: int, tolerance: float
) -> Planes:
    """Fit a plane to `points[members[i]]` around each query i, with squared bandwidths `widths` (m).

    A query is projected and refitted until it shifts by at most `tolerance`, up to `steps` times in total.
    """
    points, queries = to_float64(points), to_float64(queries)
    count, ambient_dim = queries.shape
    buffer = np.empty((*members.shape, ambient_dim))
    offsets, tangents = np.zeros((count, ambient_dim)), np.empty((count, ambient_dim, dim))
    residual_variances, effective_sizes, rows = np.empty(count), np.empty(count), np.arange(count)
    for _ in range(steps):
        patches, centers = buffer[: len(rows)], np.zeros((len(rows), ambient_dim))
        _gather_weighted_patches(
            points, members, queries, offsets, widths, rows, patches, centers, effective_sizes
        )
        axes, residual_variances[rows] = _fit_principal_axes(patches, dim)
        shifts, tangents[rows] = centers - project_onto_tangents(axes, centers), axes
        offsets[rows] += shifts
        rows = rows[np.linalg.norm(shifts, axis=1) > tolerance]
        if not len(rows):
            break
    return Planes(queries + offsets, tangents, residual_variances, effective_sizes)


@compile_kernel(fastmath={"reassoc", "contract"})
def _gather_weighted_patches(
    points: Array,
    members: Array,
    queries: Array,
    offsets: Array,
    widths: Array,
    rows: Array,
    patches: Array,
    centers: Array,
    effective_sizes: Array,
) -> None:
    """Fill `patches` with the centred neighbours of each of `rows`, times the square roots of the weights.

    The weights sum to 1. `widths` are squared bandwidths. `offsets` are relative to `queries`, and the output
    `centers` to `queries + offsets`. `effective_sizes` is an output too.
    """
    size, ambient_dim = patches.shape[1:]
    sqrt_weights = np.empty(size)
    for item, row in enumerate(rows):
        smallest = second = np.inf
        for member in range(size):
            point, square = members[row, member], 0.0
            for column in range(ambient_dim):
                patches[item, member, column] = points[point, column] - queries[row, column]
                square += (patches[item, member, column] - offsets[row, column]) ** 2
            sqrt_weights[member], smallest, second = (
                square,
                min(smallest, square),
                min(second, max(smallest, square)),
            )
        weight_sum = squared_weight_sum = 0.0
        for member in range(size):
            # With high-dimensional noise all other points are distant, so the nearest point's weight
            # is capped at that of the second nearest.
            sqrt_weights[member] = np.exp(-max(sqrt_weights[member] - second, 0.0) / (2 * widths[row]))
            weight = sqrt_weights[member] ** 2
            weight_sum, squared_weight_sum = weight_sum + weight, squared_weight_sum + weight**2
            for column in range(ambient_dim):
                centers[item, column] += weight * patches[item, member, column]
        effective_sizes[row], scale = weight_sum**2 / squared_weight_sum, 1 / np.sqrt(weight_sum)
        for column in range(ambient_dim):
            centers[item, column] /= weight_sum
        for member in range(size):
            factor = sqrt_weights[member] * scale
            for column in range(ambient_dim):
                patches[item, member, column] = (
                    patches[item, member, column] - centers[item, column]
                ) * factor
        for column in range(ambient_dim):
            centers[item, column] -= offsets[row, column]


def _fit_principal_axes(patches: Array, dim: int) -> tuple[Array, Array]:
    """Return the leading axes (m x D x dim) and residual variances (m) of weighted, centred `patches`."""
    (size, ambient_dim), subspace_dim = patches.shape[1:], dim + _OVERSAMPLING
    if ambient_dim <= min(size, 3 * subspace_dim):
        variances, axes = compute_eigh_descending(patches.mT @ patches)
        return axes[:, :, :dim], variances[:, dim:].clip(0).sum(axis=1)
    if size <= 3 * subspace_dim:
        variances, loadings = compute_eigh_descending(patches @ patches.mT)
        return np.linalg.qr(patches.mT @ loadings[:, :, :dim]).Q, variances[:, dim:].clip(0).sum(axis=1)
    # For high-dimensional data, subspace iteration is about 100 times faster than a full decomposition.
    loadings = np.random.default_rng(0).standard_normal((size, subspace_dim))
    if ambient_dim <= min(size // 2, _MAX_GRAM_SIZE):
        covariances, basis = patches.mT @ patches, np.linalg.qr((loadings.T @ patches).mT).Q
        for _ in range(_POWER_STEPS - 1):
            basis = np.linalg.qr(covariances @ basis).Q
        reduced, total_variances = basis.mT @ (covariances @ basis), np.linalg.trace(covariances)
    else:
        gram = patches @ patches.mT if size <= min(ambient_dim, _MAX_GRAM_SIZE) else None
        for _ in range(_POWER_STEPS - 1):
            loadings = np.linalg.qr(
                patches @ (loadings.mT @ patches).mT if gram is None else gram @ loadings
            ).Q
        basis = np.linalg.qr((loadings.mT @ patches).mT).Q
        loadings = patches @ basis
        reduced = loadings.mT @ loadings
        total_variances = np.einsum("mkd,mkd->m", patches, patches) if gram is None else np.linalg.trace(gram)
    variances, axes = compute_eigh_descending(reduced)
    return basis @ axes[:, :, :dim], (total_variances - variances[:, :dim].sum(axis=1)).clip(0)
