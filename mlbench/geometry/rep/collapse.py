"""The collapse test: whether an embedding is locally thin, and merges points that the data separates."""

from dataclasses import dataclass
from math import comb

import numpy as np

from mlbench.geometry.linalg.jacobi import compute_eigh_descending
from mlbench.geometry.neighbors.search import query_knn
from mlbench.geometry.rep.neighborhoods import Neighborhoods
from mlbench.geometry.rep.whitening import orthonormalize_coordinates, remove_noise_directions, whiten_locally
from mlbench.runtime.parallel import limit_blas_threads
from mlbench.validation import Array

_EMBEDDING_NEIGHBORS = 40
_MAX_MERGE_RATIO = 1.75  # an isometry has 0.5, and noise in the data raises it
_MAX_NEIGHBOR_POSITION = 2.75  # an isometry has 1.5
_MIN_RESOLVED_THICKNESS = 0.045  # a thinner direction is within the sampling error of an eigenvector
_MAX_STRETCH = 4.0
_MAX_QUADRATIC_RANK = 4
_MAX_RANK = 15  # a neighbourhood of 64 points shows no more directions


@dataclass(frozen=True, eq=False)
class Ranks:
    """A score from 0 to 1 at each query, which is below `threshold` where a direction is lost."""

    local: Array
    threshold: float

    @property
    def median(self) -> float:
        return float(np.median(self.local))

    @property
    def collapsed(self) -> bool:
        return self.median < self.threshold


def compute_local_ranks(neighborhoods: Neighborhoods, coordinates: Array, intrinsic_dim: int) -> Ranks:
    """Score how well the n x dim `coordinates` keep r = min(dim, `intrinsic_dim`) directions.

    Either of two measures clears an embedding: its neighbourhoods extend in r directions, or its nearest
    neighbours are as near in the data as the data's own. The score is the one with the higher median.
    """
    rank = min(intrinsic_dim, coordinates.shape[1], _MAX_RANK)
    threshold = 0.4 / max(2, rank)  # one cosine per direction gives a ratio of about 1.1/r
    neighbors, query_count = neighborhoods.neighbors, len(neighborhoods.query_neighbors)
    queries = np.arange(query_count)
    with limit_blas_threads():
        vectors = remove_noise_directions(
            orthonormalize_coordinates(coordinates[neighborhoods.rows]), neighbors
        )
        if not vectors.shape[1]:
            return Ranks(np.zeros(query_count), threshold)
        vectors = whiten_locally(vectors, neighbors[:query_count])
        size = max(neighbors.shape[1], 4 * rank)
        data_patches = neighborhoods.query_neighbors[:, :size]
        embedding_size = min(max(_EMBEDDING_NEIGHBORS, size), len(vectors) // 4)
        embedding_patches = query_knn(vectors, embedding_size, queries)[0]
        data_offsets, embedding_offsets = (
            vectors.take(patches, axis=0) - vectors[:query_count, None]
            for patches in (data_patches, embedding_patches)
        )
        # The data's neighbourhoods show thinness on dense samples, and the embedding's on sparse ones.
        thickness = min(
            (_compute_thickness(offsets, rank) for offsets in (data_offsets, embedding_offsets)),
            key=np.median,
        )
        is_resolved = np.median(thickness) >= _MIN_RESOLVED_THICKNESS
        if is_resolved:
            order = _sort_by_local_metric(embedding_offsets, data_offsets)
            embedding_patches = np.take_along_axis(embedding_patches, order, axis=1)
        ratios = _compute_merge_ratios(neighborhoods, embedding_patches[:, : neighbors.shape[1] // 2])
    if not is_resolved and neighborhoods.local_dim < rank + 0.5:
        # The data has no noise to discard, so a side narrower than a neighbourhood must be kept too.
        ratios = np.maximum(ratios, _compute_order_ratios(neighborhoods, embedding_patches[:, :2]))
    separation = np.maximum(1 - (1 - threshold) * ratios, 0)
    if is_resolved:  # where a part is exactly thin, separation at a point is chance
        separation = np.where(thickness < _MIN_RESOLVED_THICKNESS / 4, thickness, separation)
    return Ranks(max(thickness, separation, key=np.median), threshold)


def _compute_thickness(offsets: Array, rank: int) -> Array:
    """Return σ_r/σ₁ of each q x k x dim patch, less what the curvature of r - 1 directions explains."""
    query_count, size, column_count = offsets.shape
    if column_count < rank:
        return np.zeros(query_count)
    centered = offsets - np.full((1, size), 1 / size) @ offsets
    variances, axes = compute_eigh_descending(centered.mT @ centered)
    smallest, largest = variances[:, rank - 1], variances[:, 0]
    term_count = comb(rank + 1, 2)
    if 1 < rank <= _MAX_QUADRATIC_RANK and size > term_count + 1:
        scores = centered @ axes / np.sqrt(np.maximum(largest, 1e-300))[:, None, None]
        tangent, normal = scores[:, :, : rank - 1], scores[:, :, rank - 1 :]
        first, second = np.triu_indices(rank - 1)
        terms = np.dstack([np.ones((query_count, size)), tangent, tangent[..., first] * tangent[..., second]])
        normal = normal - terms @ np.linalg.solve(
            terms.mT @ terms + 1e-10 * np.eye(term_count), terms.mT @ normal
        )
        unexplained = compute_eigh_descending(normal.mT @ normal)[0][:, 0]
        smallest = largest * unexplained * (size - rank) / (size - term_count)
    return np.sqrt(np.divide(smallest, largest, out=np.zeros(query_count), where=largest > 0).clip(0, 1))


def _sort_by_local_metric(embedding_offsets: Array, data_offsets: Array) -> Array:
    """Order each query's embedding neighbours after undoing the local shear or stretch of the map."""
    variances, axes = compute_eigh_descending(data_offsets.mT @ data_offsets)
    variances = variances / np.maximum(variances[:, :1], 1e-300)
    weights = 1 / np.maximum(variances, _MAX_STRETCH**-2)
    return np.argsort(((embedding_offsets @ axes) ** 2 @ weights[:, :, None])[:, :, 0], axis=1, kind="stable")


def _compute_merge_ratios(neighborhoods: Neighborhoods, merged: Array) -> Array:
    """Return each query's mean squared diffusion distance to `merged`, over the limit for that query."""
    signatures, query_count = neighborhoods.signatures, len(merged)

    def compute_mean_square(targets: Array) -> Array:
        # The signatures have unit length. The offset bounds the ratio within a clique.
        cosines = signatures.take(targets, axis=0) @ signatures[:query_count, :, None]
        return 1.001 - cosines.mean(axis=(1, 2), dtype=float)

    limits = _MAX_MERGE_RATIO * compute_mean_square(neighborhoods.neighbors[:query_count])
    return compute_mean_square(merged) / limits


def _compute_order_ratios(neighborhoods: Neighborhoods, merged: Array) -> Array:
    """Return the mean position of `merged` among each query's neighbours in the data, over its limit."""
    matches = merged[:, :, None] == neighborhoods.query_neighbors[:, None]
    positions = np.where(matches.any(axis=2), matches.argmax(axis=2), matches.shape[2]) + 1
    return positions.mean(axis=1) / _MAX_NEIGHBOR_POSITION
