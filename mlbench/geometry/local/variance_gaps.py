"""Count the tangent directions of neighbourhoods from the gap in their principal variances.

The tests read only each neighbourhood's principal coordinates, which its pairwise distances determine.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from mlbench.geometry.local.local_pca import LocalPCA, fit_patch_pca
from mlbench.validation import Array

# Ratios of successive local variances; sampling alone gives up to about 2.5.
CLEAR_GAP_RATIO = 5.0
_WEAK_GAP_RATIO = 3.0
_MIN_KURTOSIS = -0.6  # excess kurtosis, between a Gaussian's 0 and a uniform distribution's -1.2
MIN_CURVE_PATCH_SIZE = 8  # twice the number of a cubic's coefficients
_MAX_CURVED_DIM = 3
_CURVED_PATCH_COUNT = 128


def iter_gaps(pca: LocalPCA, max_dim: int, is_finest: bool) -> Iterator[tuple[int, float]]:
    """Yield each dimension up to `max_dim` after which the variance drops, with the factor of the drop.

    The drop may appear only once curvature is subtracted: a sparse curve of images has many large principal
    components, but they are polynomials of the first. `pca` holds m neighbourhoods of k points.
    """
    ratios = pca.variances[:, 1 : max_dim + 1] / np.maximum(pca.variances[:, :max_dim], 1e-300)
    for dim, flat_ratio in enumerate(np.median(ratios, axis=0).tolist(), start=1):
        tangent, normal = pca.coordinates[:, :, :dim], pca.coordinates[:, :, dim : dim + 3]
        ratio = flat_ratio
        if ratio >= 1 / CLEAR_GAP_RATIO:
            ratio, normal = _subtract_curvature(pca.coordinates[:_CURVED_PATCH_COUNT], dim)
        # A gap that appears only at coarser scales is either noise or a short side of the manifold.
        if ratio >= 1 / _WEAK_GAP_RATIO or not (is_finest or is_bell_shaped(normal)):
            continue
        # A patch that spans two clusters would be mistaken for a line, and a cubic passes through any four.
        is_cubic = dim == 1 and flat_ratio >= 1 / CLEAR_GAP_RATIO
        if _compute_max_spacing(tangent) < 0.2 + (1.2 if is_cubic else 2.5) / tangent.shape[1]:
            yield dim, 1 / max(ratio, 1e-300)


def _subtract_curvature(coordinates: Array, dim: int) -> tuple[float, Array]:
    """Regress the later principal coordinates on polynomials of the first `dim`.

    Return the median ratio of the largest residual variance to the smallest tangent variance, and the
    residuals' leading principal coordinates. The ratio is infinite if the patches are too small for the fit,
    or if a lower bound on it already excludes a gap.
    """
    size = coordinates.shape[1]
    tangent, normal = coordinates[:, :, :dim], coordinates[:, :, dim:]
    degree = 3 if dim == 1 else 2
    if dim > _MAX_CURVED_DIM or 2 * math.comb(dim + degree, degree) > size:
        return math.inf, normal
    variances = np.maximum(np.mean(tangent**2, axis=1, keepdims=True), 1e-300)
    factors = np.insert(tangent / np.sqrt(variances), 0, 1, axis=2)
    monomials = np.array(list(itertools.combinations_with_replacement(range(dim + 1), degree)))
    basis = np.linalg.qr(math.prod(factors.take(columns, axis=2) for columns in monomials.T)).Q
    residuals = normal - basis @ (basis.mT @ normal)
    scales = (size - 1 - dim) / (size - len(monomials)) / variances[:, 0, -1]
    # The residuals are centred, and no column's variance exceeds that of their first principal component.
    if (
        np.median(np.einsum("ijk,ijk->ik", residuals, residuals).max(axis=1) / size * scales)
        > 1 / _WEAK_GAP_RATIO
    ):
        return math.inf, normal
    pca = fit_patch_pca(residuals, min(3, normal.shape[2]))
    return float(np.median(pca.variances[:, 0] * scales)), pca.coordinates


def _compute_max_spacing(tangent: Array) -> float:
    """Return the median patch's widest relative spacing along any axis of `tangent` (m x k x d)."""
    ordered = np.sort(tangent, axis=1)
    spacings = np.diff(ordered, axis=1).max(axis=1) / np.maximum(ordered[:, -1] - ordered[:, 0], 1e-300)
    return float(np.median(spacings.max(axis=1)))


def _compute_excess_kurtosis(normal: Array) -> float:
    """Return the pooled excess kurtosis of the patches' centred principal coordinates (m x k x r).

    It is computed from their norms, so that it is invariant to rotations.
    """
    size = normal.shape[1]
    squares = normal**2 / np.maximum(np.mean(normal[:, :, :1] ** 2, axis=1, keepdims=True), 1e-300)
    variances = squares.mean(axis=1)
    square_sums = np.sum(variances**2, axis=1)
    expected = (variances.sum(axis=1) ** 2 + 2 * square_sums) * (size - 1) / (size + 1)
    return float(
        np.sum(np.mean(squares.sum(axis=2) ** 2, axis=1) - expected) / max(square_sums.sum(), 1e-300)
    )


def is_bell_shaped(coordinates: Array) -> bool:
    """Return whether centred principal coordinates (m x k x r) resemble noise more than a uniform side."""
    return _compute_excess_kurtosis(coordinates) > _MIN_KURTOSIS
