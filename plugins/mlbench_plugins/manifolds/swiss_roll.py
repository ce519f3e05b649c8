import math
from functools import cached_property

import numpy as np

import mlbench
from mlbench import Array, NonNegative, Positive
from mlbench.core.manifold import Bounds
from mlbench_plugins.manifolds._archimedes import ArchimedeanSpiral
from mlbench_plugins.manifolds._flat import Hole, Rectangle


@mlbench.manifold
class SwissRoll(ArchimedeanSpiral, Rectangle):
    """Sample a rolled-up rectangle, (t cos t, y, t sin t).

    t runs from `start` through `turns` full turns, and y from 0 to `height`. Coordinates are (arc length
    from the inner edge, y); in that chart `hole` and the geodesics are the strip's. sampling=parameter is
    uniform in t, as scikit-learn's roll is, and so denser at the inner edge.

    Cost: O(1) for each point and each geodesic.
    Reference: Tenenbaum, de Silva and Langford 2000.
    """

    start: NonNegative = 1.5 * math.pi
    turns: Positive = 1.5
    height: Positive = 21.0
    hole: Hole = 0.0

    coordinate_names = ("arc_length", "y")

    @cached_property
    def bounds(self) -> Bounds:
        return (0, self.length), (0, self.height)

    def embed(self, coordinates: Array) -> Array:
        t = self.compute_angle(coordinates)
        return np.column_stack([t * np.cos(t), coordinates[:, 1], t * np.sin(t)])
