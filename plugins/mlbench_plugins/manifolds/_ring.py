"""The base class of the tori of revolution."""

import math

import numpy as np

from mlbench import Array, InputError, Manifold


class TorusOfRevolution(Manifold):
    """A circle of radius `minor_radius`, swept around an axis at the distance `major_radius`."""

    major_radius: float
    minor_radius: float

    bounds = ((0, math.tau), (0, math.tau))
    periodic = (True, True)
    coordinate_names = ("theta", "phi")

    def __post_init__(self) -> None:
        if self.major_radius <= self.minor_radius:
            raise InputError(
                f"A torus with manifold.major_radius={self.major_radius:g} and "
                f"manifold.minor_radius={self.minor_radius:g} intersects itself. Increase major_radius."
            )

    def compute_axis_distance(self, theta: Array) -> Array:
        return self.major_radius + self.minor_radius * np.cos(theta)

    def compute_positions(self, theta: Array, phi: Array) -> list[Array]:
        radius = self.compute_axis_distance(theta)
        return [radius * np.cos(phi), radius * np.sin(phi), self.minor_radius * np.sin(theta)]
