"""Squared Euclidean distances by matrix products, for kernel PCA's fit and its map."""

from typing import Self

import numpy as np

from mlbench import Array, Distances
lazy from mlbench.geometry.distances.dispatch import get_euclidean_points


class CenteredPoints:
    """Dense points as `offsets` (n x D) from a `center` near their mean, which limits cancellation."""

    def __init__(self, points: Array) -> None:
        self.center = points[0] + (points - points[0]).mean(axis=0)
        self.offsets = points - self.center
        self._squared_norms = np.vecdot(self.offsets, self.offsets)

    @classmethod
    def from_distances(cls, distances: Distances) -> Self | None:
        """Return the centered points of `distances`, or None unless they are dense and Euclidean."""
        points = get_euclidean_points(distances) if distances.name == "euclidean" else None
        return None if points is None else cls(points)

    def compute_squares(self, query_offsets: Array, columns: slice = slice(None)) -> Array:
        """Return the squared distances (q x m) from `query_offsets` (q x D) to the points `columns`."""
        squares = query_offsets @ self.offsets[columns].T
        squares *= -2
        squares += np.vecdot(query_offsets, query_offsets)[:, None]
        squares += self._squared_norms[columns]
        return np.maximum(squares, 0, out=squares)
