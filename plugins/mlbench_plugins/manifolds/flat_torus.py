import math
from functools import cached_property

import numpy as np

import mlbench
from mlbench import Array, Positive
from mlbench_plugins.manifolds._flat import FlatManifold


@mlbench.manifold
class FlatTorus(FlatManifold):
    """Sample the product of two circles in R⁴, a closed surface with zero curvature.

    (R cos φ, R sin φ, r cos θ, r sin θ), with R = `major_radius` and r = `minor_radius`. Coordinates are
    (θ, φ). Geodesics are straight in (rθ, Rφ), along the shorter arc of each circle. The spectrum is
    (i/r)² + (j/R)² over all integers i and j.

    Cost: O(1) for each point and each geodesic.
    Reference: do Carmo 1976.
    """

    major_radius: Positive = 3.0
    minor_radius: Positive = 1.0

    bounds = ((0, math.tau), (0, math.tau))
    periodic = (True, True)
    coordinate_names = ("theta", "phi")
    dim = 4

    @cached_property
    def scales(self) -> Array:
        return np.array([self.minor_radius, self.major_radius])

    def embed(self, coordinates: Array) -> Array:
        (theta, phi), (minor, major) = coordinates.T, self.scales
        return np.column_stack(
            [major * np.cos(phi), major * np.sin(phi), minor * np.cos(theta), minor * np.sin(theta)]
        )
