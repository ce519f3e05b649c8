"""The principal components of dense or sparse features."""

import numpy as np
lazy from scipy import sparse

from mlbench import Array, Distances
lazy from mlbench.geometry.distances.dispatch import require_features
lazy from mlbench.geometry.linalg.sparse_pca import fit_sparse_pca
lazy from mlbench.geometry.linalg.weighted_mds import compute_weighted_principal_axes


def fit_principal_axes(
    distances: Distances, multiplicities: Array, dim: int, label: str
) -> tuple[Array, Array]:
    """Return the coordinates (n x dim) and axes (D x dim) of the features, weighted by `multiplicities`."""
    points = require_features(distances, label)
    if not sparse.issparse(points):
        return compute_weighted_principal_axes(points, multiplicities, dim)
    if multiplicities.max() > 1:
        points = points[np.repeat(np.arange(distances.n), multiplicities)]
    coordinates, axes = fit_sparse_pca(points, dim, center_rows=distances.name == "correlation")
    return coordinates[np.cumsum(multiplicities) - 1], axes
