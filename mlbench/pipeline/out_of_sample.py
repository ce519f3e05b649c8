"""The map from new rows to coordinates, for `test_fraction` and for the estimator."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mlbench.core.dataset import Dataset
from mlbench.core.outputs import Embedding
from mlbench.core.transforms import INTERPOLATION, Transform, apply_transform, get_map_name
from mlbench.geometry.distances.features import to_dense_rows
from mlbench.geometry.distances.interpolation import interpolate_rows
from mlbench.geometry.distances.new_rows import query_new_rows
from mlbench.geometry.neighbors.interpolation import fit_affine_map, is_affine_map, project_centered
from mlbench.validation import Array, Matrix, hash_rows


class DenseInputTransform:
    """The transform of a plugin that was fitted to dense `points`, applied to sparse rows."""

    def __init__(self, transform: Transform, distance: str) -> None:
        self.transform, self.center_rows = transform, distance == "correlation"

    def __call__(self, queries: Matrix) -> Array:
        return self.transform(np.array(to_dense_rows(queries, self.center_rows)))


class OutOfSampleMap:
    """The method's own transform, or else its linear map, or else interpolation of its coordinates.

    Attributes:
        name: Which of them it is.
        axes: The matrix (D x dim) of the linear map, or None if the embedding is not linear.
    """

    def __init__(self, data: Dataset, embedding: Embedding) -> None:
        self._data, self._transform = data, embedding.transform
        self.coordinates = np.array(data.to_distinct(embedding.coordinates))
        self.axes = _find_axes(data.distinct, self.coordinates, embedding.axes)
        if self.axes is not None:
            self.centers = data.points.mean(axis=0), embedding.coordinates.mean(axis=0)
        if self._transform is not None:
            self.name = get_map_name(self._transform)
        else:
            self.name = INTERPOLATION if self.axes is None else "linear"

    def __call__(self, queries: Matrix) -> Array:
        """Map preprocessed rows (q x D), or under `precomputed` their distances to all rows (q x n)."""
        if self._transform is None and self.axes is not None:
            return project_centered(queries, self.centers[0], self.axes) + self.centers[1]
        queries, distances = select_distinct_columns(self._data, queries), self._data.distinct.distances
        if self._transform is None:
            return interpolate_rows(distances, self.coordinates, queries)
        values = apply_transform(self._transform, queries, self.coordinates.shape[1])
        # A transform would count a training point among its own neighbours, which the fit did not.
        indices, is_equal = self._find_training_rows(queries)
        return np.where(is_equal[:, None], self.coordinates[indices], values)

    @cached_property
    def _sorted_hashes(self) -> tuple[Array, Array]:
        return np.unique(hash_rows(self._data.distinct.points), return_index=True)

    def _find_training_rows(self, queries: Matrix) -> tuple[Array, Array]:
        """Return the index of a training point for each of `queries`, and whether the two coincide."""
        data = self._data.distinct
        if data.distance == "precomputed" or sparse.issparse(queries):
            indices, lengths = query_new_rows(data.distances, queries, 1)
            return indices[:, 0], lengths[:, 0] == 0
        hashes, rows = self._sorted_hashes
        query_hashes = hash_rows(queries)
        positions = np.searchsorted(hashes[:-1], query_hashes)
        indices, is_equal = rows[positions], hashes[positions] == query_hashes
        is_equal[is_equal] = (data.points[indices[is_equal]] == queries[is_equal]).all(axis=1)
        return indices, is_equal


def select_distinct_columns(data: Dataset, queries: Matrix) -> Matrix:
    """Return `queries` without the precomputed distances to duplicate rows of `data`."""
    return queries[:, data.first] if data.distance == "precomputed" and data.first is not None else queries


def map_test_rows(embedding: Embedding, data: Dataset) -> Embedding:
    """Return `embedding` with the coordinates of the test rows of `data`, and the name of their map."""
    if data.test_points is None:
        return embedding
    if embedding.test_coordinates is not None:
        return embedding
    mapping = OutOfSampleMap(data, embedding)
    return replace(embedding, test_coordinates=mapping(data.test_points), map_name=mapping.name)


def adapt_transform(
    transform: Transform | None, data: Dataset, inputs: tuple[str, ...], is_denoised: bool
) -> Transform | None:
    """Return a plugin's `transform` as a function of the rows of `data`, or None if it is not one."""
    if transform is None or is_denoised:  # it expects denoised rows, and a denoiser has no map for new ones
        return None
    if "points" in inputs and sparse.issparse(data.points):
        return DenseInputTransform(transform, data.distance)
    return transform


def _find_axes(data: Dataset, coordinates: Array, axes: Array | None) -> Array | None:
    if data.distance == "precomputed":
        return None
    # A denoiser or a refinement may have made a linear method's map nonlinear.
    if axes is not None and is_affine_map(data.points, coordinates, axes):
        return axes
    return None if sparse.issparse(data.points) else fit_affine_map(data.points, coordinates)
