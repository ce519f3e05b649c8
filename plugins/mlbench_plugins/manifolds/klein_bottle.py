import math

import numpy as np

import mlbench
from mlbench import Array, InputError, Positive


@mlbench.manifold
class KleinBottle(mlbench.Surface):
    """Sample the Klein bottle in R⁴, where it does not intersect itself.

    ((R + r cos v) cos u, (R + r cos v) sin u, r sin v cos u/2, r sin v sin u/2), with R = `major_radius`
    above r = `minor_radius`. Coordinates are (u, v), and the ends of u join with v reversed. It is closed and
    not orientable, so it has no embedding in R³. Geodesics are numerical, and `geodesic_error` is stored with
    the scores.

    Cost: O(1) for each point; a path shortening for each geodesic.
    Reference: do Carmo 1976.
    """

    major_radius: Positive = 2.0
    minor_radius: Positive = 1.0

    bounds = ((0, math.tau), (0, math.tau))
    periodic = (True, True)
    flipped = (True, False)
    coordinate_names = ("u", "v")
    dim = 4

    def __post_init__(self) -> None:
        if self.minor_radius >= self.major_radius:
            raise InputError(
                f"A tube with manifold.minor_radius={self.minor_radius:g} reaches the axis of "
                f"manifold.major_radius={self.major_radius:g}. Keep the minor radius below the major one."
            )

    def formula(self, u: Array, v: Array) -> list[Array]:
        axis_distance = self.major_radius + self.minor_radius * np.cos(v)
        height = self.minor_radius * np.sin(v)
        return [
            axis_distance * np.cos(u),
            axis_distance * np.sin(u),
            height * np.cos(u / 2),
            height * np.sin(u / 2),
        ]
