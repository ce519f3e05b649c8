"""Orientation of eigenvector coordinates on symmetric data, where only the points can break the tie."""

from dataclasses import replace

import numpy as np

from mlbench.core.dataset import Dataset
from mlbench.core.outputs import Embedding
from mlbench.core.spectral import Operator
from mlbench.core.transforms import ColumnTransform
from mlbench.geometry.linalg.pca import compute_signs, compute_skewness_signs


def orient_symmetric_axes(embedding: Embedding, data: Dataset) -> Embedding:
    """Set the sign of each symmetric coordinate of a method that returns eigenvalues or linear axes."""
    if data.distance == "precomputed" or (embedding.eigenvalues is None and embedding.axes is None):
        return embedding
    coordinates = data.to_distinct(embedding.coordinates)
    is_symmetric = compute_skewness_signs(coordinates) == 0
    if not is_symmetric.any():
        return embedding
    signs = np.where(is_symmetric, compute_signs(coordinates, data.distinct.points), 1.0)
    axes = None if embedding.axes is None else embedding.axes * signs
    transform = embedding.transform and ColumnTransform(
        embedding.transform, len(signs), range(len(signs)), signs
    )
    return replace(embedding, coordinates=embedding.coordinates * signs, axes=axes, transform=transform)


def add_default_guide(operator: Operator, data: Dataset) -> Operator:
    """Return `operator` with the points as its guide, if it has none and they are dense features."""
    points = data.distinct.points
    if operator.guide is not None or data.distance == "precomputed" or not isinstance(points, np.ndarray):
        return operator
    return replace(operator, guide=points)
