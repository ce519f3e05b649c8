"""Approximate a surface's formula by a bicubic spline, which compiled code can differentiate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlbench.validation import Array

OPEN, PERIODIC, POLE = 0, 1, 2
_MIN_CELLS, _MAX_CELLS = 64, 1024
_ROUGHNESS_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class SurfacePatch:
    """Hold a map from the unit square into R^D, with its values on a regular grid."""

    formula: Callable[[Array], Array]
    periodic: tuple[bool, bool]
    values: Array  # (u cells + 1) x (v cells + 1) x D, at the grid's vertices

    @classmethod
    def from_formula(cls, formula: Callable[[Array], Array], periodic: tuple[bool, bool]) -> SurfacePatch:
        """Evaluate `formula` (m x 2 to m x D) on a grid that is fine enough for cubic interpolation."""
        cells = np.full(2, _MIN_CELLS)
        while True:
            values = _evaluate_on_grid(formula, cells)
            is_rough = [
                _compute_difference_norms(values, 4, axis).max()
                > _ROUGHNESS_TOLERANCE * _compute_difference_norms(values, 1, axis).mean()
                for axis in (0, 1)
            ]
            refined_counts = np.minimum(np.where(is_rough, 2 * cells, cells), _MAX_CELLS)
            if (refined_counts == cells).all():
                return cls(formula, periodic, values)
            cells = refined_counts

    def refine(self) -> SurfacePatch:
        """Return the same map on a grid with about 1.5 times as many cells per axis."""
        return SurfacePatch(
            self.formula, self.periodic, _evaluate_on_grid(self.formula, self.cells * 3 // 2 + 1)
        )

    @property
    def cells(self) -> Array:
        return np.array(self.values.shape[:2]) - 1

    @property
    def side_lengths(self) -> Array:
        """Return the mean length in R^D of the grid lines along each axis."""
        return np.array(
            [_compute_difference_norms(self.values, 1, axis).sum(axis=axis).mean() for axis in (0, 1)]
        )

    def classify_boundaries(self) -> Array:
        """Classify each boundary as OPEN, PERIODIC or POLE, in a 2 x 2 array of axis by (low, high) end."""
        boundaries = np.full((2, 2), OPEN)
        for axis in (0, 1):
            if self.periodic[axis]:
                boundaries[axis] = PERIODIC
            elif self.periodic[1 - axis]:
                extents = np.ptp(self.values.take([0, -1], axis=axis), axis=1 - axis).max(axis=1)
                boundaries[axis, extents < 1e-9 * self.side_lengths.max()] = POLE
        return boundaries

    def compute_coefficients(self) -> Array:
        """Compute the uniform cubic B-spline that matches the formula to fourth order, up to a translation.

        The coefficients are (u cells + 3) x (v cells + 3) x the number of non-constant ambient axes.
        """
        table = self.values - self.values[0, 0]
        table = table[..., table.any(axis=(0, 1))]
        for is_periodic in self.periodic:
            if is_periodic:
                table = np.concatenate([table[-3:-1], table, table[1:3]])
            else:
                for _ in range(4):
                    extrapolated = 4 * table[-1] - 6 * table[-2] + 4 * table[-3] - table[-4]
                    table = np.concatenate([table, extrapolated[None]])[::-1]
            table = (table[1:-1] - np.diff(table, 2, axis=0) / 6).swapaxes(0, 1)
        return np.ascontiguousarray(table)


def _evaluate_on_grid(formula: Callable[[Array], Array], cells: Array) -> Array:
    grid = np.stack(np.meshgrid(*(np.linspace(0, 1, count + 1) for count in cells), indexing="ij"), axis=2)
    return formula(grid.reshape(-1, 2)).reshape(*grid.shape[:2], -1)


def _compute_difference_norms(values: Array, order: int, axis: int) -> Array:
    return np.linalg.norm(np.diff(values, order, axis=axis), axis=2)
