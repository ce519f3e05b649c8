"""Find the neighbourhoods of a fixed sample of rows at multiple scales, from fine to coarse."""

from collections.abc import Iterator

import numpy as np

from mlbench.geometry.linalg.partial_eigh import compute_partial_eigh
from mlbench.geometry.neighbors.search import query_knn_for_points
from mlbench.runtime.parallel import limit_blas_threads, map_lazily
from mlbench.validation import Array

MAX_COMPONENTS = 48
_SUBSAMPLING_FACTOR = 3
_MIN_PATCH_COUNT = 4  # a neighbourhood contains at most a quarter of its subsample


def make_fixed_permutation(n: int) -> Array:
    """Return a fixed random permutation of n row indices, whose prefixes serve as nested subsamples."""
    return np.random.default_rng(0).permutation(n).astype(np.int32)


def iter_multiscale_neighbors(points: Array, size: int, row_count: int) -> Iterator[Array]:
    """Yield the neighbour indices of `row_count` sampled rows, nearest first, in ever smaller subsamples.

    Each array has one row per sampled row and `size` columns, or fewer if the data is too small for that.
    """
    order = make_fixed_permutation(len(points))
    queries, counts = points[order[:row_count]], [len(points)]
    size = min(size, len(points) // _MIN_PATCH_COUNT)
    if not size:
        return
    min_count = _MIN_PATCH_COUNT * size
    while counts[-1] >= 1.5 * min_count:
        counts.append(max(counts[-1] // _SUBSAMPLING_FACTOR, min_count))

    def search_subsample(count: int) -> Array:
        return order[query_knn_for_points(points[order[:count]], queries, size)[0]]

    yield search_subsample(counts[0])  # often the only level needed, and large enough for all threads
    yield from map_lazily(search_subsample, counts[1:])


def project_to_signal_components(points: Array, min_components: int = 1) -> Array:
    """Project `points` (n x D) onto the leading principal components, dropping those of isotropic noise.

    Two noise components are kept, so that a neighbourhood smaller than the noise scale can be detected.
    Points with at most `min_components` + 3 columns are returned unchanged.
    """
    if points.shape[1] <= min_components + 3:
        return points
    sample = points[make_fixed_permutation(len(points))[:2000]]
    center = np.median(sample, axis=0)
    sample = sample - center
    norms = np.linalg.norm(sample, axis=1)
    sample = sample[norms <= 10 * np.quantile(norms, 0.95)]  # outliers would dominate the PCA
    sample -= sample.mean(axis=0)
    with limit_blas_threads():
        is_tall = len(sample) >= sample.shape[1]
        max_count = MAX_COMPONENTS + min_components
        eigenvalues, vectors = compute_partial_eigh(
            sample.T @ sample if is_tall else sample @ sample.T, max_count
        )
        rank = max(1, int(np.sum(eigenvalues > 1e-13 * eigenvalues[0])))
        singular_values, vectors = np.sqrt(np.abs(eigenvalues[:rank])), vectors[:, :rank]
        scores = sample @ vectors if is_tall else vectors * singular_values[:max_count]
        count = min(
            max(_count_signal_components(singular_values, scores, sample), min_components) + 2, max_count
        )
        axes = vectors[:, :count] if is_tall else np.linalg.qr(sample.T @ vectors[:, :count]).Q
        return np.vstack([(points[i : i + 8192] - center) @ axes for i in range(0, len(points), 8192)])


def _count_signal_components(singular_values: Array, scores: Array, sample: Array) -> int:
    """Count the components above a Gaussian noise floor; count all if the others are not Gaussian noise.

    `scores` holds the leading principal coordinates of the centred `sample`. A count beyond its columns
    is only a lower bound.
    """
    shape = sample.shape
    # The upper edge of the Marchenko-Pastur distribution, with a margin of 25%.
    noise_edge = 1.25 * (1 + np.sqrt(min(shape) / max(shape))) * np.median(singular_values)
    signal_count = int(np.sum(singular_values > noise_edge))
    if signal_count >= scores.shape[1]:
        return signal_count
    noise_count = len(singular_values) - signal_count
    if (
        noise_count < 3
        or singular_values[signal_count:][-(noise_count // 4) - 1]
        < np.median(singular_values) ** 2 / noise_edge
    ):
        return len(singular_values)
    # Circles and boxes have flat spectra too, but their squared norms vary less than a Gaussian's.
    squared_norms = np.einsum("ij,ij->i", sample, sample) - np.sum(scores[:, :signal_count] ** 2, axis=1)
    gaussian_variance = 2 * squared_norms.mean() ** 2 / (shape[1] - signal_count)
    return signal_count if squared_norms.var() > 0.6 * gaussian_variance else len(singular_values)
