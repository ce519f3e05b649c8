"""Regress vectors on other vectors by leave-one-out local linear regression (Dsilva et al. 2018)."""

import numpy as np
lazy from scipy.spatial.distance import cdist

from mlbench.geometry.linalg.jacobi import compute_eigh_descending
from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.geometry.neighbors.search import query_knn
from mlbench.runtime.parallel import limit_blas_threads
from mlbench.validation import Array

REPEAT_THRESHOLD = 0.25
REGRESSION_NEIGHBOR_COUNT = 40
_QUERY_COUNT = 400
_MAX_PREDICTORS = 20
_RIDGE = 1e-4


def compute_dsilva_residuals(vectors: Array, width: float | None = None) -> Array:
    """Return r_k = ‖φ_k - its prediction from earlier columns‖/‖φ_k‖, in [0, 1], per column of `vectors`.

    A harmonic or a constant scores near 0. The regression weights the nearest points or, with `width`, all
    points by exp(-d²/ε²), where ε is `width` times the median distance.
    """
    vectors = standardize_columns(
        vectors[make_fixed_permutation(len(vectors))[: 20_000 if width is None else 4000]]
    )
    rows = np.arange(min(len(vectors), _QUERY_COUNT))
    errors = vectors[rows]
    norms = np.linalg.norm(errors, axis=0)
    residuals = np.zeros(vectors.shape[1])
    predictors: list[int] = []
    for k in np.flatnonzero(norms).tolist():
        residuals[k] = min(1.0, np.linalg.norm(errors[:, k]) / norms[k])
        # A function of the predictors adds no information, and would distort the neighbourhoods.
        is_independent = width is not None or residuals[k] >= REPEAT_THRESHOLD
        if is_independent and len(predictors) < _MAX_PREDICTORS and k + 1 < len(norms):
            predictors.append(k)
            errors = compute_prediction_errors(vectors[:, predictors], vectors, rows, width=width)
    return residuals


def standardize_columns(vectors: Array) -> Array:
    """Scale the columns of `vectors` to mean 0 and variance 1; set numerically constant columns to 0."""
    columns = np.array(vectors.T, order="C")
    magnitudes = np.abs(columns).max(axis=1, keepdims=True)
    columns /= np.where(magnitudes > 0, magnitudes, 1)
    columns -= columns.mean(axis=1, keepdims=True)
    stds = columns.std(axis=1, keepdims=True)
    return np.ascontiguousarray((columns / np.where(stds > 1e-14, stds, np.inf)).T)


def compute_prediction_errors(
    predictors: Array,
    targets: Array,
    rows: Array,
    neighbors: int = REGRESSION_NEIGHBOR_COUNT,
    width: float | None = None,
) -> Array:
    """Return `targets[rows]` minus their leave-one-out predictions from `predictors` (n x p).

    `targets` is n x t. The regression uses at least `neighbors` nearest points or, with `width`, all points,
    as in `compute_dsilva_residuals`.
    """
    if width is not None:
        with limit_blas_threads():
            return targets[rows] - _compute_global_weights(predictors, rows, width) @ targets
    return regress_on_neighbors(predictors, targets, rows, neighbors)[0]


def regress_on_neighbors(
    predictors: Array, targets: Array, rows: Array, neighbors: int
) -> tuple[Array, Array]:
    """Return `compute_prediction_errors` without `width`, and the neighbour lists of `rows` that it used."""
    neighbor_count = min(max(neighbors, 4 * predictors.shape[1]), len(predictors) - 1)
    members, distances = query_knn(np.ascontiguousarray(predictors), neighbor_count, rows)
    bandwidth = np.where(distances[:, -1:] > 0, distances[:, -1:], 1)
    offsets = (predictors[members] - predictors[rows, None]) / bandwidth[:, :, None]
    with limit_blas_threads():
        weights = _compute_intercept_weights(offsets, np.exp(-((distances / bandwidth) ** 2)), damped=True)
        return targets[rows] - (weights[:, None] @ targets.take(members, axis=0))[:, 0], members


def _compute_global_weights(predictors: Array, rows: Array, width: float) -> Array:
    """Return the regression weights (rows x n) for a bandwidth of `width` times the median distance."""
    distances = cdist(predictors[rows], predictors)
    bandwidth = width * (np.median(distances) or distances.max())
    distances[np.arange(len(rows)), rows] = np.inf
    # Subtracting the smallest squared distance prevents all weights from underflowing.
    kernel = np.exp((distances.min(axis=1, keepdims=True) ** 2 - distances**2) / bandwidth**2)
    blocks = [slice(start, start + 16) for start in range(0, len(rows), 16)]
    return np.vstack(
        [
            _compute_intercept_weights(
                (predictors - predictors[rows[block], None]) / bandwidth, kernel[block]
            )
            for block in blocks
        ]
    )


def _compute_intercept_weights(offsets: Array, kernel: Array, damped: bool = False) -> Array:
    """Return the neighbour weights (m x k) that evaluate a weighted linear fit at offset 0.

    `offsets` is m x k x p and `kernel` is m x k. `damped` suppresses slopes along directions of low variance.
    A torus's first two eigenvectors form a thin ring, whose width would otherwise predict the eigenvectors
    that vary around the tube.
    """
    weights = kernel / kernel.sum(axis=1, keepdims=True)
    mean = weights[:, None] @ offsets
    centered = offsets - mean
    variances, axes = compute_eigh_descending((centered * weights[:, :, None]).mT @ centered)
    variances += _RIDGE
    if damped:
        variances += variances[:, :1] * (1 - variances / variances[:, :1]) ** 3
    return weights * (1 - (centered @ (axes @ (axes.mT @ mean.mT / variances[:, :, None])))[:, :, 0])
