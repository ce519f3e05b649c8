"""Compute geodesic distances on a surface given by its formula, and estimate their error."""

from functools import cached_property

import numpy as np

from mlbench.geometry.surfaces.curve_shortening import shorten_polylines
from mlbench.geometry.surfaces.mesh_routes import RoutingMesh
from mlbench.geometry.surfaces.spline import SurfacePatch
from mlbench.runtime.parallel import map_blocks
from mlbench.validation import Array

_SAMPLED_PAIRS = 3000
_SAFETY_FACTOR = 3
_MIN_ERROR = 2e-3  # a sample can miss the rare pairs near a conjugate point


class SurfaceDistance:
    """Compute geodesic distances between parameters in a patch's unit square.

    With `mirror`, the patch covers the surface twice: a shift by half a period along that axis, with the
    other axis reversed, gives the same point.
    """

    def __init__(
        self,
        patch: SurfacePatch,
        mirror: int | None,
        node_count: int,
        slack: float = 0.05,
        max_excess: float = 0.003,
    ) -> None:
        self.patch = patch
        self.mirror = mirror
        self.node_count = node_count
        self.slack = slack
        self.max_excess = max_excess
        self.mesh = RoutingMesh(patch, node_count)
        # In units of the mesh spacing, so that the tolerances are independent of the formula's scale.
        self.coefficients = patch.compute_coefficients() / self.mesh.spacing
        self.boundaries = patch.classify_boundaries()

    def __call__(self, start: Array, end: Array) -> Array:
        """Return the distances (m) between corresponding rows of `start` and `end` (m x 2)."""
        # A canonical order within each pair makes the result exactly symmetric.
        swap = np.where(start[:, :1] == end[:, :1], start[:, 1:] > end[:, 1:], start[:, :1] > end[:, :1])
        start, end = np.where(swap, end, start), np.where(swap, start, end)
        blocks = map_blocks(
            lambda low, high: self._compute_block(start[low:high], end[low:high]), len(start), 2048
        )
        return np.concatenate([np.zeros(0), *blocks])

    def _compute_block(self, start: Array, end: Array) -> Array:
        """Shorten every candidate route of a block of pairs, and return each pair's minimum length."""
        end_images = end[None]
        if self.mirror is not None:
            end_images = np.stack([end, np.where(np.arange(2) == self.mirror, (end + 0.5) % 1, 1 - end)])
        vertices, indptr, pairs = self.mesh.find_routes(start, end_images, self.slack)
        lengths, chords = shorten_polylines(
            self.coefficients, self.boundaries, vertices * self.patch.cells, indptr, self.max_excess
        )
        excess = np.full(len(start), np.inf)
        np.minimum.at(excess, pairs, lengths - chords)
        # Only the excess over the chord comes from the spline, so short distances keep full precision.
        exact_chords = np.linalg.norm(self.patch.formula(start) - self.patch.formula(end), axis=1)
        return exact_chords + self.mesh.spacing * excess.clip(0)

    @cached_property
    def error(self) -> float:
        """Estimate the maximum relative error of the distances. This is an estimate, not a bound.

        It is a multiple of the largest relative change on a sample of pairs when every approximation is
        refined, plus `_MIN_ERROR`.
        """
        refined = SurfaceDistance(
            self.patch.refine(), self.mirror, self.node_count * 3 // 2, 2 * self.slack, self.max_excess / 8
        )
        rng = np.random.default_rng(0)
        start, end = rng.random((2, _SAMPLED_PAIRS, 2))
        end[::3] = start[::3] + (end[::3] - start[::3]) * rng.random((len(end[::3]), 1)) ** 2
        distances, reference = self(start, end), refined(start, end)
        return _MIN_ERROR + _SAFETY_FACTOR * float(
            np.max(np.abs(distances - reference) / reference.clip(1e-300))
        )
