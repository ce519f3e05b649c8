import math
from functools import cached_property

import numpy as np

import mlbench
from mlbench import Array, Positive
from mlbench.core.manifold import Bounds
from mlbench_plugins.manifolds._flat import FlatManifold


@mlbench.manifold
class Helix(FlatManifold):
    """Sample the open curve (radius cos t, radius sin t, pitch t/2π) in R³.

    It makes `turns` turns and rises by `pitch` in each. The coordinate is arc length, so a geodesic is a
    difference of coordinates, and the spectrum is an interval's, (πk/length)².

    Cost: O(1) for each point and each geodesic.
    Reference: do Carmo 1976.
    """

    radius: Positive = 1.0
    pitch: Positive = 1.0
    turns: Positive = 3.0

    coordinate_names = ("arc_length",)

    @cached_property
    def bounds(self) -> Bounds:
        return ((0, self.turns * math.hypot(math.tau * self.radius, self.pitch)),)

    def embed(self, coordinates: Array) -> Array:
        turn_count = self.turns * coordinates / self.bounds[0][1]
        t = math.tau * turn_count
        return np.column_stack([self.radius * np.cos(t), self.radius * np.sin(t), self.pitch * turn_count])
