"""Select a Gaussian kernel's bandwidth by geometric consistency (Joncas, Meilă and McQueen 2017)."""

from functools import cache, partial

import numpy as np
from scipy import sparse

from mlbench.geometry.local.local_pca import fit_local_pca, prepend_self_indices
from mlbench.validation import Array

SAMPLED_EDGES = 40_000
MIN_SAMPLED_ROWS = 50
GRID_SIZE = 9


def select_consistent_bandwidth(points: Array, distances: sparse.csr_array, dim: int) -> float:
    """Return the bandwidth that minimizes `_compute_distortion`, by three nested grid searches.

    `points` is n x D, and `distances` is the graph's symmetric n x n matrix of edge lengths.
    """
    n = len(points)
    row_count = min(n, max(MIN_SAMPLED_ROWS, SAMPLED_EDGES * n // distances.nnz))
    rows = np.sort(np.random.default_rng(0).choice(n, row_count, replace=False))
    starts = distances.indptr[:-1]
    high = 2 * np.median(np.maximum.reduceat(distances.data, starts)) or 1.0
    low = max(np.median(np.minimum.reduceat(distances.data, starts)) / 2, high / 1000)
    patches = _extract_patches(points, distances, rows, dim)
    measure_distortion = cache(partial(_compute_distortion, *patches, distances, rows, dim))
    for _ in range(3):
        candidates = np.geomspace(low, high, GRID_SIZE)
        best_index = int(np.argmin([measure_distortion(bandwidth) for bandwidth in candidates]))
        low, high = candidates[max(best_index - 1, 0)], candidates[min(best_index + 1, GRID_SIZE - 1)]
    return float(candidates[best_index])


def _extract_patches(
    points: Array, distances: sparse.csr_array, rows: Array, dim: int
) -> tuple[Array, Array, Array]:
    """Return coordinates, and the CSR (members, indptr) of each of `rows` followed by its neighbours.

    A patch of wide data gets coordinates in its own span, which every bandwidth then shares.
    """
    lists = distances[rows]
    members, indptr = prepend_self_indices(lists.indices, lists.indptr)
    members[indptr[:-1]] = rows
    if points.shape[1] <= 2 * (max_size := max(dim, int(np.diff(indptr).max()))):
        return points, members, indptr
    coordinates = fit_local_pca(points, members, max_size, indptr=indptr).coordinates
    return coordinates, np.arange(len(members)), indptr


def _compute_distortion(
    points: Array,
    members: Array,
    indptr: Array,
    distances: sparse.csr_array,
    rows: Array,
    dim: int,
    bandwidth: float,
) -> float:
    """Return the mean spectral norm of H - I over `rows`, whose patches are those of `_extract_patches`.

    H is the data's dual metric in local PCA coordinates, estimated with a kernel of this `bandwidth`.
    """
    kernel = distances.copy()
    kernel.data = np.exp(-((kernel.data / bandwidth) ** 2))
    transitions = _compute_transition_rows(kernel, rows)
    probabilities = np.insert(transitions.data, transitions.indptr[:-1], 0.0)
    local_coordinates = (
        fit_local_pca(points, members, dim, indptr=indptr, weights=probabilities).coordinates / bandwidth
    )
    offsets = local_coordinates - np.repeat(local_coordinates[indptr[:-1]], np.diff(indptr), axis=0)
    dual = 2 * np.add.reduceat(
        probabilities[:, None, None] * offsets[:, :, None] * offsets[:, None, :], indptr[:-1]
    )
    return float(np.abs(np.linalg.eigvalsh(dual) - 1).max(axis=1).mean())


def _compute_transition_rows(kernel: sparse.csr_array, rows: Array) -> sparse.csr_array:
    """Return `rows` of the random walk matrix P of a symmetric `kernel`, normalized for sampling density."""
    kernel = sparse.csr_array(kernel)
    transitions = kernel[rows].astype(float)
    transitions.data = _divide_or_zero(transitions.data, kernel.sum(axis=1)[transitions.indices])
    transitions.data = _divide_or_zero(
        transitions.data, np.repeat(transitions.sum(axis=1), np.diff(transitions.indptr))
    )
    return transitions


def _divide_or_zero(weights: Array, totals: Array) -> Array:
    return np.divide(weights, totals, out=np.zeros(totals.shape), where=totals > 0)
