import math
from functools import cached_property

import numpy as np

import mlbench
from mlbench import Array, Positive
from mlbench.core.manifold import Bounds
from mlbench_plugins.manifolds._flat import Hole, Rectangle


@mlbench.manifold
class SCurve(Rectangle):
    """Sample a rectangle bent into an S, (sin t, y, sign(t) (cos t - 1)).

    t runs from -3π/2 to 3π/2 and y from 0 to `height`, as in scikit-learn. Coordinates are
    (arc length = t + 3π/2, y); in that chart `hole` and the geodesics are the strip's.

    Cost: O(1) for each point and each geodesic.
    Reference: Saul and Roweis 2003.
    """

    height: Positive = 2.0
    hole: Hole = 0.0

    coordinate_names = ("arc_length", "y")

    @cached_property
    def bounds(self) -> Bounds:
        return (0, 3 * math.pi), (0, self.height)

    def embed(self, coordinates: Array) -> Array:
        t = coordinates[:, 0] - 1.5 * math.pi
        return np.column_stack([np.sin(t), coordinates[:, 1], np.sign(t) * (np.cos(t) - 1)])
