import bisect
import functools
import math
from collections.abc import Callable

import numpy as np
lazy from scipy.linalg import eigh

import mlbench
from mlbench import Array, Positive
from mlbench.geometry.surfaces.angles import compute_circular_distance
from mlbench_plugins.manifolds._ring import TorusOfRevolution
lazy from mlbench.geometry.surfaces.torus import compute_torus_distance


@mlbench.manifold
class Torus(TorusOfRevolution):
    """Sample the torus of revolution, with exact geodesics.

    ((R + r cos θ) cos φ, (R + r cos θ) sin φ, r sin θ), with R = `major_radius` above r = `minor_radius`.
    Coordinates are (θ, φ). Geodesics solve Clairaut's relation in elliptic integrals, to 1e-9. The spectrum
    comes from separating the variables.

    Cost: O(1) for each point; a short root search for each geodesic.
    Reference: do Carmo 1976, for Clairaut's relation; Carlson 1995, for the integrals.
    """

    major_radius: Positive = 3.0
    minor_radius: Positive = 1.0

    def embed(self, coordinates: Array) -> Array:
        return np.column_stack(self.compute_positions(*coordinates.T))

    def area_element(self, coordinates: Array) -> Array:
        return self.compute_axis_distance(coordinates[:, 0])

    def geodesic(self, start: Array, end: Array) -> Array:
        return compute_torus_distance(start, end, self.major_radius, self.minor_radius)

    def geodesic_bound(self, start: Array, end: Array) -> Array:
        theta_step, phi_step = compute_circular_distance(start - end).T
        max_radius = np.maximum(
            self.compute_axis_distance(start[:, 0]), self.compute_axis_distance(end[:, 0])
        )
        radius_margin = self.minor_radius * theta_step**2 / 8
        return np.hypot(self.minor_radius * theta_step, (max_radius + radius_margin) * phi_step)

    def spectrum(self, count: int) -> Array:
        solve_mode = self._build_separated_solver(32 + 2 * math.isqrt(count))
        values, m = solve_mode(0)[1:], 1
        while len(values) < count or solve_mode(m)[0] < values[count - 1]:
            values, m = np.sort(np.concatenate([values, solve_mode(m).repeat(2)])), m + 1
        return values[:count]

    def eigenvectors_needed(self) -> int:
        solve_mode = self._build_separated_solver(16)
        poloidal_eigenvalue = solve_mode(0)[1]
        frequencies = range(
            1, 2 + math.ceil((self.major_radius + self.minor_radius) * math.sqrt(poloidal_eigenvalue))
        )
        return 1 + 2 * bisect.bisect(frequencies, poloidal_eigenvalue, key=lambda m: solve_mode(m)[0])

    def _build_separated_solver(self, max_frequency: int) -> Callable[[int], Array]:
        """Return a function from m to the eigenvalues of the functions u(θ) exp(imφ).

        With ρ = R + r cos θ they solve -(ρu')'/r² + m²u/ρ = λρu, here in a Fourier basis up to
        `max_frequency`.
        """
        frequencies, theta = (
            np.arange(-max_frequency, max_frequency + 1),
            np.linspace(0, math.tau, 4096, endpoint=False),
        )
        radius, lags = self.compute_axis_distance(theta), np.abs(np.subtract.outer(frequencies, frequencies))
        mass, potential = np.fft.rfft(radius).real[lags], np.fft.rfft(1 / radius).real[lags]
        stiffness = np.outer(frequencies, frequencies) * mass / self.minor_radius**2
        return functools.cache(lambda m: eigh(stiffness + m**2 * potential, mass, eigvals_only=True))
