"""A nonlinear isometry from a manifold's native space into a larger dimension."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mlbench.errors import InputError
from mlbench.validation import Array, make_read_only_view

LiftName = Literal["rotation", "fourier"]


@dataclass(frozen=True, eq=False)
class FourierLift:
    """An injective map from R^p into R^D that preserves the length of every curve.

    A point is mapped to m linear coordinates by an isometry. Each of the first q is then the arc length along
    a plane curve, and the others stay straight, so D = m + q.

    Attributes:
        center: The origin of the linear coordinates, p.
        directions: Orthonormal rows, p x m.
        phases: The offset along each curve, q.
        frequency: The curvature of a circle, or the largest of a catenary.
    """

    center: Array
    directions: Array
    phases: Array
    frequency: float

    def map_points(self, points: Array) -> Array:
        """Return the images (n x D) of `points` (n x p)."""
        linear = (points - self.center) @ self.directions
        angles = self.frequency * linear[:, : len(self.phases)] + self.phases
        curves = (
            [np.cos(angles), np.sin(angles)]
            if self._uses_circles
            else [np.arcsinh(angles), np.hypot(1, angles)]
        )
        return np.hstack([np.hstack(curves) / self.frequency, linear[:, len(self.phases) :]])

    def push_forward(self, points: Array, vectors: Array) -> Array:
        """Return the images (n x D) of `vectors` (n x p) under the derivative at `points` (n x p)."""
        curved, straight = np.hsplit(vectors @ self.directions, [len(self.phases)])
        first, second = self._compute_tangents(points)
        return np.hstack([first * curved, second * curved, straight])

    def pull_back(self, points: Array, vectors: Array) -> Array:
        """Apply the transpose of the derivative at `points` (n x p) to `vectors` (n x D); return n x p."""
        first, second, straight = np.hsplit(vectors, [len(self.phases), 2 * len(self.phases)])
        tangents = self._compute_tangents(points)
        return np.hstack([tangents[0] * first + tangents[1] * second, straight]) @ self.directions.T

    @property
    def _uses_circles(self) -> bool:
        # At most p circles have a common period, and would map distant points to the same image.
        return len(self.phases) > len(self.center)

    def _compute_tangents(self, points: Array) -> tuple[Array, Array]:
        """Return the two components (each n x q) of the curves' unit tangents."""
        linear = (points - self.center) @ self.directions[:, : len(self.phases)]
        angles = self.frequency * linear + self.phases
        if self._uses_circles:
            return -np.sin(angles), np.cos(angles)
        return 1 / np.hypot(1, angles), angles / np.hypot(1, angles)


def sample_isometry(source_dim: int, target_dim: int, rng: np.random.Generator) -> Array:
    """Return uniformly distributed orthonormal rows, `source_dim` x `target_dim`."""
    basis, triangular = np.linalg.qr(rng.standard_normal((target_dim, source_dim)))
    return make_read_only_view((basis * np.sign(np.diag(triangular))).T)


def sample_fourier_lift(
    points: Array, ambient_dim: int, scale: float, rng: np.random.Generator
) -> FourierLift:
    """Return a random lift that bends over `scale` times the root-mean-square radius of `points` (n x p)."""
    native_dim = points.shape[1]
    if ambient_dim <= native_dim:
        raise InputError(
            f"lift=fourier needs more dimensions than the {native_dim} that this manifold lies in, and "
            f"ambient_dim={ambient_dim}. Give at least {native_dim + 1}, or use lift=rotation."
        )
    curve_count = min(ambient_dim // 2, ambient_dim - native_dim)
    linear_dim, center = ambient_dim - curve_count, points.mean(axis=0)
    radius = np.sqrt(np.mean(np.sum((points - center) ** 2, axis=1))) or 1.0
    directions = sample_isometry(native_dim, linear_dim, rng)
    # A catenary bends only near its vertex, which therefore stays at the centre.
    phases = rng.uniform(0, 2 * np.pi, curve_count) * (curve_count > native_dim)
    return FourierLift(center, directions, phases, float(np.sqrt(linear_dim) / (scale * radius)))
