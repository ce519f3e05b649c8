from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, NonNegative, Range


@mlbench.manifold
class GaussianBump(mlbench.Surface):
    """Sample a square with a central Gaussian bump, z = height exp(-(x² + y²)/(2 width²)).

    Coordinates are (x, y) in [-1, 1]². It has no isometric chart. Geodesics are numerical, and
    `geodesic_error` is stored with the scores.

    Cost: O(1) for each point; a path shortening for each geodesic.
    Reference: Chen and Meilă 2019, whose D5 is a longer surface of this kind.
    """

    height: NonNegative = 1.0
    # The mesh that initialises the geodesics cannot resolve a narrower bump.
    width: Annotated[float, Range(at_least=0.1)] = 0.3

    bounds = ((-1, 1), (-1, 1))
    coordinate_names = ("x", "y")

    def formula(self, x: Array, y: Array) -> list[Array]:
        return [x, y, self.height * np.exp(-(x**2 + y**2) / (2 * self.width**2))]
