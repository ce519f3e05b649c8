"""The spiral (t cos t, t sin t) by arc length."""

import math
from functools import cached_property

import numpy as np

from mlbench import Array
from mlbench_plugins.manifolds._flat import FlatManifold


class ArchimedeanSpiral(FlatManifold):
    """A manifold whose first coordinate is the arc length of that spiral from t = `start`."""

    start: float
    turns: float

    @cached_property
    def length(self) -> float:
        return float(
            _compute_arc_length(self.start + math.tau * self.turns) - _compute_arc_length(self.start)
        )

    def compute_angle(self, coordinates: Array) -> Array:
        """Return the parameter t at the arc lengths in column 0 of `coordinates`."""
        target = coordinates[:, 0] + _compute_arc_length(self.start)
        # Arc length is convex and exceeds t²/2, so Newton's method converges monotonically from here.
        t = np.sqrt(2 * np.abs(target))
        for _ in range(6):
            t -= (_compute_arc_length(t) - target) / np.sqrt(1 + t * t)
        return t

    def parameter_density(self, coordinates: Array) -> Array:
        return 1 / np.sqrt(1 + self.compute_angle(coordinates) ** 2)


def _compute_arc_length(t: Array | float) -> Array:
    return (t * np.sqrt(1 + t * t) + np.arcsinh(t)) / 2
