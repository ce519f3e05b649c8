import numpy as np

import mlbench
from mlbench import Array, NonNegative


@mlbench.manifold
class TwinPeaks(mlbench.Surface):
    """Sample a square with two peaks and two troughs, z = height sin(πx) tanh(3y).

    Coordinates are (x, y) in [-1, 1]². It has no isometric chart. Geodesics are numerical, and
    `geodesic_error` is stored with the scores.

    Cost: O(1) for each point; a path shortening for each geodesic.
    Reference: Saul and Roweis 2003.
    """

    height: NonNegative = 1.0

    bounds = ((-1, 1), (-1, 1))
    coordinate_names = ("x", "y")

    def formula(self, x: Array, y: Array) -> list[Array]:
        return [x, y, self.height * np.sin(np.pi * x) * np.tanh(3 * y)]
