"""The `Distances` of a matrix, and the conversions that a stage needs under each distance."""

import warnings

import numpy as np
from scipy import sparse

from mlbench.errors import InputError
from mlbench.geometry.distances.base import Distances
from mlbench.geometry.distances.features import (
    AngularDistances,
    EuclideanDistances,
    ManhattanDistances,
    SparseDistances,
    to_dense_rows,
)
from mlbench.geometry.distances.layout import compute_landmark_layout
from mlbench.geometry.distances.precomputed import GraphDistances, GraphSubsetDistances, MatrixDistances
from mlbench.geometry.linalg.pca import compute_principal_components
from mlbench.runtime.memory import require_memory
from mlbench.validation import Array, Matrix


def create_distances(points: Matrix, name: str) -> Distances:
    """Return the distances `name` between the rows of `points`, as a `Dataset` holds them."""
    is_sparse = sparse.issparse(points)
    if name == "precomputed":
        return GraphDistances(points) if is_sparse else MatrixDistances(points)
    if name == "manhattan":
        return SparseDistances(points, name) if is_sparse else ManhattanDistances(points)
    chords = (
        SparseDistances(points, "euclidean", name == "correlation")
        if is_sparse
        else EuclideanDistances(points)
    )
    return chords if name == "euclidean" else AngularDistances(chords, name)


def get_euclidean_points(distances: Distances) -> Array | None:
    """Return dense points whose Euclidean distances are `distances.chordal`, or None."""
    return distances.matrix if isinstance(distances.chordal, EuclideanDistances) else None


def compute_layout(distances: Distances, dim: int) -> Array:
    """Return a coarse picture of the data (n x dim): principal components, or else classical scaling."""
    if (points := get_euclidean_points(distances)) is not None:
        return compute_principal_components(points, dim)
    return compute_landmark_layout(distances.chordal, dim)


def require_features(distances: Distances, label: str, warn: bool = True) -> Matrix:
    """Return the dense or sparse features for the stage `label`, which works in Euclidean geometry."""
    if distances.name == "precomputed":
        raise InputError(
            f"{label} needs the points' features, and distance=precomputed has only their distances. Pass "
            "the features, or use a method that needs only distances, such as isomap, classical_mds or "
            "diffusion_maps. A plugin gets them from the input `distances`, in place of `points`."
        )
    if warn and distances.name == "manhattan":
        warnings.warn(
            f"{label} works on the features, and not on their Manhattan distances (distance=manhattan).",
            stacklevel=2,
        )
    return distances.matrix


def require_dense_points(distances: Distances, label: str, warn: bool = True) -> Array:
    """Return the features of `require_features` as a dense array, if it fits in memory."""
    points = require_features(distances, label, warn)
    if not sparse.issparse(points):
        return points
    n, column_count = points.shape
    subject = f"{label}, with a dense copy of this sparse {n:,} x {column_count:,} matrix,"
    require_memory(3 * 8 * n * column_count, subject, "Add pca:50 to preprocess.")
    return to_dense_rows(points, distances.name == "correlation")


def require_all_pairs(distances: Distances, label: str) -> None:
    """Raise `InputError` if `distances` is a neighbour graph, which `label` cannot use."""
    if isinstance(distances, GraphDistances):
        raise InputError(
            f"{label} needs distances that a precomputed neighbour graph does not list. Pass the dense "
            "distances or the features, or use a graph method such as isomap, diffusion_maps, tsne or umap."
        )


def select_points(distances: Distances, rows: Array) -> Distances:
    """Return the distances among the points `rows`."""
    if isinstance(distances, GraphDistances):
        return GraphSubsetDistances(distances, rows)
    index = np.ix_(rows, rows) if distances.name == "precomputed" else rows
    return create_distances(distances.matrix[index], distances.name)


def get_tangent_points(distances: Distances) -> Array | None:
    """Return dense points whose Euclidean distances between neighbours are `distances.chordal`, or None."""
    return None if distances.name == "manhattan" else distances.local_points
