import math
from functools import cached_property

import numpy as np

import mlbench
from mlbench import Array, Positive
from mlbench.core.manifold import Bounds
from mlbench_plugins.manifolds._flat import FlatManifold


@mlbench.manifold
class Cylinder(FlatManifold):
    """Sample an open cylinder, (radius cos θ, radius sin θ, z) with z from 0 to `height`.

    Coordinates are (θ, z). Geodesics are helices along the shorter arc. The spectrum is
    (i/radius)² + (πj/height)² over all integers i and j ≥ 0. It does not unroll without a cut, so it has no
    chart scores.

    Cost: O(1) for each point and each geodesic.
    Reference: do Carmo 1976.
    """

    radius: Positive = 1.0
    height: Positive = 4.0

    periodic = (True, False)
    coordinate_names = ("theta", "z")

    @cached_property
    def bounds(self) -> Bounds:
        return (0, math.tau), (0, self.height)

    @cached_property
    def scales(self) -> Array:
        return np.array([self.radius, 1])

    def embed(self, coordinates: Array) -> Array:
        theta, z = coordinates.T
        return np.column_stack([self.radius * np.cos(theta), self.radius * np.sin(theta), z])
