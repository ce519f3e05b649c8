"""Overlaps, where an embedding superimposes distant points, and tears, where it separates neighbours."""

from dataclasses import dataclass

import numpy as np

from mlbench.geometry.neighbors.search import query_knn
from mlbench.geometry.rep.neighborhoods import Neighborhoods
from mlbench.geometry.rep.whitening import orthonormalize_coordinates, whiten_locally
from mlbench.runtime.parallel import limit_blas_threads
from mlbench.validation import Array

_TEAR_LENGTH = 5.0  # in median edge lengths: between three and four neighbourhood radii


@dataclass(frozen=True, eq=False)
class Injectivity:
    local_overlap: Array  # per query, the fraction of its embedding neighbours that are distant in the data
    tear_mask: Array  # per sampled point, whether a neighbour in the data is distant in the embedding

    @property
    def overlap_fraction(self) -> float:
        return float(self.local_overlap.mean())

    @property
    def tear_fraction(self) -> float:
        return float(self.tear_mask.mean())


def measure_injectivity(neighborhoods: Neighborhoods, coordinates: Array) -> Injectivity:
    """Find the overlaps and tears of the n x dim `coordinates`. No invertible linear map changes them."""
    neighbors, queries = neighborhoods.neighbors, np.arange(len(neighborhoods.near_bits))
    with limit_blas_threads():
        vectors = orthonormalize_coordinates(coordinates[neighborhoods.rows])
        if not vectors.shape[1]:
            return Injectivity(np.ones(len(queries)), np.zeros(len(vectors), bool))
        vectors = whiten_locally(vectors, neighbors[queries])
    merged = query_knn(vectors, neighbors.shape[1] // 2, queries)[0]
    is_near = neighborhoods.near_bits[queries[:, None], merged >> 3] >> (7 - (merged & 7)) & 1
    return Injectivity(1 - is_near.mean(axis=1), _find_tears(vectors, neighbors))


def _find_tears(vectors: Array, neighbors: Array) -> Array:
    """Mark the points with an edge that is far longer than both their other edges and the median edge."""
    offsets = vectors.take(neighbors, axis=0) - vectors[:, None]
    squares = np.einsum("mkd,mkd->mk", offsets, offsets)
    local_medians = np.sort(squares, axis=1)[:, (neighbors.shape[1] - 1) // 2]
    limits = _TEAR_LENGTH**2 * np.maximum(local_medians, np.median(local_medians))
    # If most edges are torn, as in a random embedding, their median is no reference. Rows are shuffled.
    random_pair_square = np.median(np.sum(np.diff(vectors, axis=0) ** 2, axis=1))
    # Only the nearest neighbours count: in a sparse sample the others may be short circuits.
    longest = squares[:, : np.clip(len(vectors) // 100, 2, neighbors.shape[1] // 2)].max(axis=1)
    return longest > np.minimum(limits, 1.5**2 * random_pair_square) + 1e-20 * np.mean(vectors**2)
