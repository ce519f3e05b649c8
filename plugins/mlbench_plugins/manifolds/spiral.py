import math
from functools import cached_property

import numpy as np

import mlbench
from mlbench import Array, NonNegative, Positive
from mlbench.core.manifold import Bounds
from mlbench_plugins.manifolds._archimedes import ArchimedeanSpiral


@mlbench.manifold
class Spiral(ArchimedeanSpiral):
    """Sample the plane curve (t cos t, t sin t), whose arms lie 2π apart.

    t runs from `start` through `turns` full turns. The coordinate is arc length from the inner end, so a
    geodesic is a difference of coordinates, and the spectrum is an interval's, (πk/length)².
    sampling=parameter is uniform in t.

    Cost: O(1) for each point and each geodesic.
    Reference: Ozertem and Erdogmus 2011, for the noisy spiral as a test of principal curves.
    """

    start: NonNegative = 1.5 * math.pi
    turns: Positive = 1.5

    coordinate_names = ("arc_length",)

    @cached_property
    def bounds(self) -> Bounds:
        return ((0, self.length),)

    def embed(self, coordinates: Array) -> Array:
        t = self.compute_angle(coordinates)
        return np.column_stack([t * np.cos(t), t * np.sin(t)])
