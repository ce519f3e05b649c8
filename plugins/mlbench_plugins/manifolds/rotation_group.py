import math

import numpy as np

import mlbench
from mlbench import Array


@mlbench.manifold
class RotationGroup(mlbench.Manifold):
    """Sample SO(3), the 3 x 3 rotation matrices, flattened by rows into R⁹.

    Coordinates are the Euler angles (θ, φ, ψ) of Rz(φ) Ry(θ) Rz(ψ), and sampling=uniform is the Haar measure.
    A geodesic distance is √2 times the angle of the relative rotation. The spectrum is l(l + 1)/2, (2l + 1)²
    times, so the first eigenspace is that of the nine entries, and `dim` defaults to 9.

    Cost: O(1) for each point and each geodesic.
    Reference: do Carmo 1992, for bi-invariant metrics.
    """

    bounds = ((0, math.pi), (0, math.tau), (0, math.tau))
    periodic = (False, True, True)
    coordinate_names = ("theta", "phi", "psi")
    dim = 9

    def embed(self, coordinates: Array) -> Array:
        w, x, y, z = _compute_quaternions(coordinates)
        halved_entries = [
            [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
            [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
            [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
        ]
        return 2 * np.column_stack([entry for row in halved_entries for entry in row])

    def area_element(self, coordinates: Array) -> Array:
        return np.sin(coordinates[:, 0])

    def geodesic(self, start: Array, end: Array) -> Array:
        a, b = _compute_quaternions(start), _compute_quaternions(end)
        # The quaternions b and -b are the same rotation, and the shorter chord leads to the nearer one.
        chords = np.linalg.norm([a - b, a + b], axis=1)
        return 4 * math.sqrt(2) * np.arctan2(chords.min(axis=0), chords.max(axis=0))

    def spectrum(self, count: int) -> Array:
        degrees = np.arange(1, math.ceil(count ** (1 / 3)) + 1)
        return np.repeat(degrees * (degrees + 1) / 2, (2 * degrees + 1) ** 2)[:count]


def _compute_quaternions(coordinates: Array) -> Array:
    """Return the unit quaternions (4 x n, scalar first) of the Euler angles `coordinates` (n x 3)."""
    theta, phi, psi = coordinates.T / 2
    cos, sin, total, difference = np.cos(theta), np.sin(theta), phi + psi, psi - phi
    return np.array(
        [cos * np.cos(total), sin * np.sin(difference), sin * np.cos(difference), cos * np.sin(total)]
    )
