from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, NonNegative, Positive, Range
from mlbench_plugins.manifolds._ring import TorusOfRevolution


@mlbench.manifold
class StretchedTorus(TorusOfRevolution, mlbench.Surface):
    """Sample a torus of revolution whose z is multiplied by `stretch`.

    Coordinates are (θ, φ), as on `torus`. `extra_dims` appends axes that contain only noise, of standard
    deviation `extra_noise_factor` times `noise`. With extra_dims=10, noise=0.1 and sampling=parameter the
    defaults are Chen and Meilă's high torus D7; major_radius=10 and stretch=2 give their wide torus D8.
    Geodesics are numerical, and `geodesic_error` is stored with the scores.

    Cost: O(1) for each point; a path shortening for each geodesic.
    Reference: Chen and Meilă 2019.
    """

    major_radius: Positive = 3.0
    minor_radius: Positive = 2.0
    stretch: Positive = 8.0
    extra_dims: Annotated[int, Range(at_least=0, at_most=100)] = 0
    extra_noise_factor: NonNegative = 5.0

    def formula(self, theta: Array, phi: Array) -> list[Array]:
        x, y, z = self.compute_positions(theta, phi)
        return [x, y, self.stretch * z, *[np.zeros_like(z)] * self.extra_dims]

    def noise_scales(self) -> Array:
        return np.array([1, 1, 1, *[self.extra_noise_factor] * self.extra_dims])
