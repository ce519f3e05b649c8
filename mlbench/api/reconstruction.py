"""The map from coordinates back to preprocessed features."""

import numpy as np
from scipy import sparse

from mlbench.geometry.neighbors.interpolation import choose_interpolation_size, compute_interpolation_weights
from mlbench.geometry.neighbors.search import query_knn_for_points
from mlbench.pipeline.out_of_sample import OutOfSampleMap
from mlbench.validation import Array, Matrix


def reconstruct_points(mapping: OutOfSampleMap, points: Matrix, coordinates: Array) -> Array:
    """Return dense features (q x D) for `coordinates` (q x dim), given the distinct training `points`.

    A linear map is inverted by its pseudoinverse. Otherwise `points` are interpolated over the embedding.
    """
    if mapping.axes is not None:
        return (coordinates - mapping.centers[1]) @ np.linalg.pinv(mapping.axes) + mapping.centers[0]
    n, k = points.shape[0], choose_interpolation_size(*mapping.coordinates.shape)
    indices, lengths = query_knn_for_points(mapping.coordinates, coordinates, k)
    weights, is_new = np.zeros(indices.shape), lengths[:, 0] > 0
    weights[~is_new, 0] = 1
    offsets = mapping.coordinates[indices[is_new]] - coordinates[is_new, None]
    weights[is_new] = compute_interpolation_weights(offsets / lengths[is_new, -1, None, None])
    indptr = np.arange(len(indices) + 1) * k
    features = sparse.csr_array((weights.ravel(), indices.ravel(), indptr), shape=(len(indices), n)) @ points
    return features.toarray() if sparse.issparse(features) else features
