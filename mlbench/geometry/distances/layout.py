"""Euclidean coordinates from distances alone, for all points or for each patch."""

import numpy as np

from mlbench.geometry.distances.base import Distances
from mlbench.geometry.linalg.packed_symmetric import PackedSymmetricMatrix, estimate_packed_bytes
from mlbench.geometry.linalg.pca import normalize_signs
from mlbench.geometry.local.batching import run_in_batches
from mlbench.runtime.memory import require_memory
from mlbench.runtime.parallel import limit_blas_threads
from mlbench.validation import Array

_MIN_LANDMARK_COUNT = 64
_ZERO_EIGENVALUE = 1e-10  # relative to the largest


def compute_landmark_layout(distances: Distances, dim: int) -> Array:
    """Return coordinates (n x dim) by classical scaling from fixed landmarks; spare columns are zero."""
    count = min(distances.n, max(_MIN_LANDMARK_COUNT, 4 * dim))
    landmarks = np.random.default_rng(0).choice(distances.n, count, replace=False)
    squares = distances.measure_rows(landmarks) ** 2
    is_finite = np.isfinite(squares)
    squares[~is_finite] = 4 * squares[is_finite].max()  # between the components of a graph
    block = (squares[:, landmarks] + squares[:, landmarks].T) / 2
    with limit_blas_threads():
        values, vectors = compute_gram_eigenpairs(block)
        axes = vectors[:, :dim] / np.sqrt(np.where(values[:dim] > 0, values[:dim], np.inf))
        coordinates = -0.5 * (squares - block.mean(axis=1, keepdims=True)).T @ axes
    return normalize_signs(np.pad(coordinates, ((0, 0), (0, dim - coordinates.shape[1]))))


def compute_patch_layouts(distances: Distances, members: Array, indptr: Array) -> Array:
    """Return each member's coordinates within its patch, by classical scaling of the patch's distances.

    The result is len(members) x the largest patch size. Negative eigenvalues of a Gram matrix are dropped.
    """
    coordinates = np.zeros((len(members), int(np.diff(indptr).max())))

    def scale_batch(_: Array, positions: Array) -> None:
        indices, size = members[positions], positions.shape[1]
        i, j = np.triu_indices(size, 1)
        lengths = distances.measure_pairs(indices[:, i].ravel(), indices[:, j].ravel())
        squares = np.zeros((len(indices), size, size))
        squares[:, i, j] = squares[:, j, i] = lengths.reshape(len(indices), -1) ** 2
        values, vectors = compute_gram_eigenpairs(squares)
        coordinates[positions, :size] = vectors * np.sqrt(values)[:, None]

    run_in_batches(scale_batch, indptr, coordinates.shape[1])
    return coordinates


def compute_gram_eigenpairs(squares: Array) -> tuple[Array, Array]:
    """Return the descending eigenvalues, clipped at 0, and eigenvectors of -½ J `squares` J (… x m x m)."""
    centered = squares - squares.mean(axis=-1, keepdims=True)
    values, vectors = np.linalg.eigh(-0.5 * (centered - centered.mean(axis=-2, keepdims=True)))
    values = values[..., ::-1]
    return np.where(values > _ZERO_EIGENVALUE * values[..., :1], values, 0.0), vectors[..., ::-1]


def pack_squared_distances(distances: Distances) -> PackedSymmetricMatrix:
    """Return the squared distances between all pairs, which take 4 n² bytes."""
    require_memory(
        estimate_packed_bytes(distances.n),
        f"The distance matrix of {distances.n:,} points",
        "Use embedding=landmark_isomap, whose memory is linear in n.",
    )
    indices = np.arange(distances.n)
    return PackedSymmetricMatrix.build_from_blocks(
        distances.n, lambda rows, columns: distances.measure_rows(indices[columns]).T[rows] ** 2
    )
