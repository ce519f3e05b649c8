import math
from functools import cached_property

import numpy as np

import mlbench
from mlbench import Array, Positive
from mlbench_plugins.manifolds._flat import FlatManifold


@mlbench.manifold
class Circle(FlatManifold):
    """Sample the closed curve `radius` (cos θ, sin θ).

    The coordinate is θ. Geodesics take the shorter arc. The spectrum is (k/radius)², twice for each k.

    Cost: O(1) for each point and each geodesic.
    Reference: Coifman and Lafon 2006, for unevenly sampled closed curves.
    """

    radius: Positive = 1.0

    bounds = ((0, math.tau),)
    periodic = (True,)
    coordinate_names = ("theta",)

    @cached_property
    def scales(self) -> Array:
        return np.array([self.radius])

    def embed(self, coordinates: Array) -> Array:
        return self.radius * np.column_stack([np.cos(coordinates), np.sin(coordinates)])
