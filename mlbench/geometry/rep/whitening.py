"""Linear maps of an embedding that make the tests independent of its axes."""

import numpy as np

from mlbench.geometry.rep.residuals import standardize_columns
from mlbench.validation import Array

MAX_COORDINATES = 32


def orthonormalize_coordinates(coordinates: Array) -> Array:
    """Return centred, orthonormal columns with the same span, less what is constant within rounding.

    Some linear map of very many coordinates fits anything, so only the leading 32 components are kept.
    """
    if coordinates.shape[1] > MAX_COORDINATES:
        sample = coordinates[:500] - coordinates[:500].mean(axis=0)
        coordinates = coordinates @ np.linalg.svd(sample, full_matrices=False).Vh[:MAX_COORDINATES].T
    basis, singular_values, _ = np.linalg.svd(standardize_columns(coordinates), full_matrices=False)
    return basis[:, singular_values > 1e-12 * singular_values[0]]


def _get_edge_weights(neighbors: Array) -> Array:
    """Return a weight for each position in a neighbour list: the last ones may be short circuits."""
    return 1 / np.arange(1, neighbors.shape[1] + 1)


def compute_edge_moments(vectors: Array, neighbors: Array) -> tuple[Array, Array]:
    """Return the weighted sums over edges (i, j) of the products vᵢvⱼᵀ + vⱼvᵢᵀ, and of vᵢvᵢᵀ + vⱼvⱼᵀ."""
    m, weights = len(vectors), _get_edge_weights(neighbors)
    cross = vectors.T @ (weights @ vectors.take(neighbors, axis=0))
    degrees = weights.sum() + np.bincount(neighbors.ravel(), np.tile(weights, m), m)
    return cross + cross.T, (vectors.T * degrees) @ vectors


def get_min_correlation(neighbors: Array, column_count: int) -> float:
    """Return a correlation across edges that the best mixture of `column_count` noise columns stays below."""
    weights = _get_edge_weights(neighbors)
    # Most edges are listed twice, which the factor allows for.
    standard_error = 1.3 * np.linalg.norm(weights) / weights.sum() / np.sqrt(len(neighbors))
    return float(max(0.05, (2.5 + np.sqrt(2 * column_count)) * standard_error))


def remove_noise_directions(basis: Array, neighbors: Array) -> Array:
    """Return the directions of an orthonormal `basis` in which graph neighbours are correlated."""
    cross, total = compute_edge_moments(basis, neighbors)
    whitener = np.linalg.inv(np.linalg.cholesky(total)).T
    correlations, directions = np.linalg.eigh(whitener.T @ cross @ whitener)
    return basis @ (whitener @ directions[:, correlations > get_min_correlation(neighbors, basis.shape[1])])


def whiten_locally(vectors: Array, query_neighbors: Array) -> Array:
    """Apply the linear map that makes the images of the queries' neighbourhoods roundest.

    Tyler's reweighting gives each neighbourhood equal weight, so a tear or a spike cannot set the scale.
    """
    offsets = vectors.take(query_neighbors, axis=0) - vectors[: len(query_neighbors), None]
    scatters, whitener = offsets.mT @ offsets, np.eye(vectors.shape[1])
    if not scatters.any():
        return vectors
    for _ in range(5):
        sizes = np.tensordot(scatters, whitener @ whitener.T)
        weights = 1 / np.maximum(sizes, max(np.median(sizes) / 4, 1e-12 * sizes.max()))
        variances, axes = np.linalg.eigh(np.tensordot(weights, scatters, 1))
        whitener = axes / np.sqrt(np.maximum(variances / variances[-1], 1e-12))
    return vectors @ whitener
