import math
from functools import cached_property

import numpy as np

import mlbench
from mlbench import Array, InputError, Positive
from mlbench.core.manifold import Bounds


@mlbench.manifold
class Mobius(mlbench.Surface):
    """Sample the Möbius band, ((R + v cos u/2) cos u, (R + v cos u/2) sin u, v sin u/2).

    R is `radius`. Coordinates are (u, v), with u from 0 to 2π and v across the `width`, which must stay
    below 2R. It is not orientable, so it has no embedding in the plane. Geodesics are numerical, and
    `geodesic_error` is stored with the scores.

    Cost: O(1) for each point; a path shortening for each geodesic.
    Reference: do Carmo 1976.
    """

    radius: Positive = 1.0
    width: Positive = 1.0

    flipped = (True, False)
    coordinate_names = ("u", "v")

    def __post_init__(self) -> None:
        if self.width >= 2 * self.radius:
            raise InputError(
                f"A band with manifold.width={self.width:g} reaches the axis of manifold.radius="
                f"{self.radius:g}. Keep the width below twice the radius."
            )

    @cached_property
    def bounds(self) -> Bounds:
        return (0, math.tau), (-self.width / 2, self.width / 2)

    def formula(self, u: Array, v: Array) -> list[Array]:
        axis_distance = self.radius + v * np.cos(u / 2)
        return [axis_distance * np.cos(u), axis_distance * np.sin(u), v * np.sin(u / 2)]
