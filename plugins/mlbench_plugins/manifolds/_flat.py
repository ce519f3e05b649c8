"""Intrinsically flat manifolds, whose scaled coordinates are arc lengths."""

from functools import cached_property
from typing import Annotated

import numpy as np

from mlbench import Array, InputError, Manifold, Range
from mlbench.geometry.surfaces.angles import compute_circular_distance

SideFraction = Annotated[float, Range(at_least=0, below=1)]
Hole = SideFraction | list[SideFraction]

_CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


class FlatManifold(Manifold):
    """A product of intervals and circles, in any isometric embedding."""

    @cached_property
    def scales(self) -> Array:
        """Return the length of one unit of each coordinate."""
        return np.ones(self.intrinsic_dim)

    @cached_property
    def side_lengths(self) -> Array:
        return np.ptp(self.box, axis=1) * self.scales

    def area_element(self, coordinates: Array) -> Array:
        return np.ones(len(coordinates))

    def chart(self, coordinates: Array) -> Array | None:
        return None if any(self.periodic) else coordinates * self.scales

    def geodesic(self, start: Array, end: Array) -> Array:
        differences = np.subtract(start, end, dtype=float)
        for axis in np.flatnonzero(self.periodic):
            differences[:, axis] = compute_circular_distance(differences[:, axis], np.ptp(self.box[axis]))
        return _compute_norms(differences * self.scales)

    def spectrum(self, count: int) -> Array | None:
        return self._compute_eigenvalues(np.arange(self.intrinsic_dim), count)

    def eigenvectors_needed(self) -> int | None:
        first_eigenvalues = [
            self._compute_eigenvalues(np.array([axis]), 1)[0] for axis in range(self.intrinsic_dim)
        ]
        other_axes, count = np.argsort(first_eigenvalues)[:-1], 16
        while (
            preceding_count := int(
                (self._compute_eigenvalues(other_axes, count) <= max(first_eigenvalues)).sum()
            )
        ) == count:
            count *= 2
        return preceding_count + 1

    def _compute_eigenvalues(self, axes: Array, count: int) -> Array:
        """Return the first `count` nonzero eigenvalues among the functions that depend only on `axes`."""
        sums, modes = np.zeros(1), np.arange(count + 1)
        for axis in axes:
            half_periods = 2 * ((modes + 1) // 2) if self.periodic[axis] else modes
            axis_eigenvalues = (np.pi * half_periods / self.side_lengths[axis]) ** 2
            sums = np.sort(np.add.outer(sums, axis_eigenvalues), axis=None)[: count + 1]
        return sums[1:]


class Rectangle(FlatManifold):
    """A rectangle, from which the parameter `hole` may remove a centred one."""

    hole: Hole

    def __post_init__(self) -> None:
        fractions = np.atleast_1d(self.hole)
        if np.shape(self.hole) not in ((), (2,)) or fractions.any() != fractions.all():
            raise InputError(
                f"manifold.hole={self.hole} is not a rectangle. Give one fraction for both sides, "
                "two fractions above 0, or 0 for no hole."
            )

    @cached_property
    def _hole_half_sides(self) -> Array:
        return np.asarray(self.hole) * self.side_lengths / 2

    @cached_property
    def _hole_boundary(self) -> Array:
        # A point that rounding puts just inside the hole counts as on its boundary.
        return self._hole_half_sides - 1e-14 * self.side_lengths

    def contains(self, coordinates: Array) -> Array:
        outside = np.abs(coordinates - self.box.mean(axis=1)) >= self._hole_boundary
        return outside[:, 0] | outside[:, 1]

    def confine(self, coordinates: Array) -> Array:
        confined, center = super().confine(coordinates), self.box.mean(axis=1)
        rows = np.flatnonzero(~self.contains(confined))
        axes = (self._hole_half_sides - np.abs(confined[rows] - center)).argmin(axis=1)
        sides = confined[rows, axes] - center[axes]
        confined[rows, axes] = center[axes] + np.copysign(self._hole_half_sides[axes], sides)
        return confined

    def geodesic(self, start: Array, end: Array) -> Array:
        distances = super().geodesic(start, end)
        if not self._hole_half_sides.any():
            return distances
        a, b = start - self.box.mean(axis=1), end - self.box.mean(axis=1)
        # A segment misses the hole if an axis, or its own line, separates the two.
        axis_separates = (
            (np.minimum(a, b) >= self._hole_boundary) | (np.maximum(a, b) <= -self._hole_boundary)
        ).any(axis=1)
        line_separates = (
            np.abs(a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) >= np.abs(a - b) @ self._hole_boundary[::-1]
        )
        blocked = ~(axis_separates | line_separates)
        corners = _CORNERS * self._hole_half_sides
        boundary_lengths = np.abs(corners[:, None] - corners).sum(axis=2)
        legs = self._compute_corner_distances(a[blocked])[:, None] + self._compute_corner_distances(
            b[blocked]
        )
        distances[blocked] = (legs + boundary_lengths[..., None]).min(axis=(0, 1))
        return distances

    def _compute_corner_distances(self, centered: Array) -> Array:
        """Return the 4 x n distances to the hole's corners; infinite where the hole occludes a corner."""
        visible = (_CORNERS[:, None] * centered >= self._hole_boundary).any(axis=2)
        return np.where(
            visible, _compute_norms(centered - (_CORNERS * self._hole_half_sides)[:, None]), np.inf
        )

    def spectrum(self, count: int) -> Array | None:
        return None if self._hole_half_sides.any() else super().spectrum(count)

    def eigenvectors_needed(self) -> int | None:
        return None if self._hole_half_sides.any() else super().eigenvectors_needed()


def _compute_norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))
