import math
from functools import cached_property
from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, Positive, Range
from mlbench.core.manifold import Bounds, Sampling
from mlbench.geometry.surfaces.angles import compute_circular_distance

GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


@mlbench.manifold
class Sphere(mlbench.Manifold):
    """Sample a sphere, or the cap within `cap_degrees` of its north pole; 90 is the hemisphere.

    `radius` (sin θ cos φ, sin θ sin φ, cos θ), with coordinates (θ, φ). Geodesics are great circles; on a
    cap larger than a hemisphere, one that would leave the cap follows the boundary instead. sampling=grid is
    the Fibonacci lattice, as no square one fits. The spectrum is l(l + 1)/radius², 2l + 1 times on the sphere
    and l + 1 times on the hemisphere; other caps give none.

    Cost: O(1) for each point and each geodesic.
    Reference: Perrault-Joncas and Meilă 2013, for the hemisphere as a test of metric learning.
    """

    radius: Positive = 1.0
    cap_degrees: Annotated[float, Range(above=0, at_most=180)] = 180.0

    periodic = (False, True)
    coordinate_names = ("theta", "phi")

    @cached_property
    def bounds(self) -> Bounds:
        return (0, math.radians(self.cap_degrees)), (0, math.tau)

    @cached_property
    def dim(self) -> int:
        return 3 if self.cap_degrees == 180 else 2

    def embed(self, coordinates: Array) -> Array:
        theta, phi = coordinates.T
        sin_theta = np.sin(theta)
        return self.radius * np.column_stack(
            [sin_theta * np.cos(phi), sin_theta * np.sin(phi), np.cos(theta)]
        )

    def area_element(self, coordinates: Array) -> Array:
        return np.sin(coordinates[:, 0])

    def sample(self, n: int, sampling: Sampling, rng: np.random.Generator) -> Array:
        if sampling != "grid":
            return super().sample(n, sampling, rng)
        indices = np.arange(n)
        theta = 2 * np.arcsin(np.sqrt((indices + 0.5) / n) * math.sin(self.bounds[0][1] / 2))
        return np.column_stack([theta, indices * GOLDEN_ANGLE % math.tau])

    def geodesic(self, start: Array, end: Array) -> Array:
        a, b = self.embed(start), self.embed(end)
        angle = 2 * np.arctan2(np.linalg.norm(a - b, axis=1), np.linalg.norm(a + b, axis=1))
        if 90 < self.cap_degrees < 180:
            (leg_a, sweep_a), (leg_b, sweep_b) = (
                self._compute_tangent_arc(start[:, 0]),
                self._compute_tangent_arc(end[:, 0]),
            )
            sweep = compute_circular_distance(start[:, 1] - end[:, 1])
            boundary_sweep = sweep - (sweep_a + sweep_b)
            angle = np.where(
                boundary_sweep > 0, leg_a + leg_b + math.sin(self.bounds[0][1]) * boundary_sweep, angle
            )
        return self.radius * angle

    def _compute_tangent_arc(self, theta: Array) -> tuple[Array, Array]:
        """Return the angle and longitude spanned by the great circle from θ tangent to the boundary."""
        boundary_theta = self.bounds[0][1]
        tangent_term = np.sqrt((np.sin(theta - boundary_theta) * np.sin(theta + boundary_theta)).clip(0))
        return np.arctan2(tangent_term, -np.cos(theta)), np.arctan2(
            tangent_term, -math.sin(boundary_theta) * np.cos(theta)
        )

    def spectrum(self, count: int) -> Array | None:
        if self.cap_degrees not in (90, 180):
            return None
        degrees = np.arange(1, count + 1)
        multiplicities = degrees + 1 if self.cap_degrees == 90 else 2 * degrees + 1
        return np.repeat(degrees * (degrees + 1), multiplicities)[:count] / self.radius**2
