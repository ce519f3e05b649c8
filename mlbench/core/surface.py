"""The base class of surfaces that are defined by a formula."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mlbench.core.manifold import Manifold, Sampling
from mlbench.errors import InputError
from mlbench.geometry.surfaces.spline import SurfacePatch
from mlbench.validation import Array
lazy from mlbench.geometry.surfaces.distance import SurfaceDistance

_SEAM_TOLERANCE = 1e-5


class Surface(Manifold):
    """A smooth map from a rectangle into R^D, with numerical geodesics.

    A subclass defines `bounds` and `formula`, and `periodic` or `flipped` if edges are identified.

    Attributes:
        flipped: For each coordinate, whether its ends join with the other reversed, as on a Möbius band.
        mesh_nodes: The size of the mesh that initializes shortest paths. Memory is quadratic in it.
    """

    flipped: Sequence[bool] = (False, False)
    mesh_nodes: int = 1024

    def formula(self, u: Array, v: Array, /) -> Sequence[Any]:
        """Return the D ambient coordinates, each an array (n) or a scalar, at parameters `u` and `v` (n)."""
        raise self._make_not_implemented_error(
            "`formula(self, u, v)`, which returns the ambient coordinates, such as `x, y, z`"
        )

    @cached_property
    def periodic(self) -> Sequence[bool]:
        return self.flipped

    def embed(self, coordinates: Array) -> Array:
        name = type(self).__name__
        if len(self.box) != 2:
            raise InputError(f"{name}.bounds has {len(self.box)} pairs. A Surface has two coordinates.")
        columns = self.formula(*coordinates.T)
        try:
            return np.column_stack([np.broadcast_to(column, len(coordinates)) for column in columns])
        except TypeError, ValueError:
            raise InputError(
                f"{name}.formula must return one array for each ambient coordinate, as in `return x, y, z`."
            ) from None

    def sample(self, n: int, sampling: Sampling, rng: np.random.Generator) -> Array:
        self._validate_seams()
        return super().sample(n, sampling, rng)

    def confine(self, coordinates: Array) -> Array:
        low, high = self.box.T
        return super().confine(self._apply_flip(coordinates, (coordinates - low) // (high - low)))

    def geodesic(self, start: Array, end: Array) -> Array:
        low = self.box[:, 0]
        return self._distance(
            (self.confine(start) - low) / self._extents, (self.confine(end) - low) / self._extents
        )

    def geodesic_bound(self, start: Array, end: Array) -> Array:
        """Return the length of the straight parameter path, with a margin for its four-chord estimate."""
        widths = np.ptp(self.box, axis=1)
        period_counts = np.rint((end - start) / widths) * self.periodic
        line = np.linspace(start, self._apply_flip(end, period_counts) - period_counts * widths, 5)
        points = self.embed(self.confine(line.reshape(-1, 2))).reshape(*line.shape[:2], -1)
        polyline_length = np.linalg.norm(np.diff(points, axis=0), axis=2).sum(axis=0)
        return 1.01 * (2 * polyline_length - np.linalg.norm(points[-1] - points[0], axis=1))

    @cached_property
    def geodesic_error(self) -> float:  # type: ignore[override]
        return self._distance.error

    def _apply_flip(self, coordinates: Array, period_counts: Array) -> Array:
        """Return `coordinates` with the other axis reversed after an odd number of flipped periods."""
        if self._flipped_axis is None:
            return coordinates
        reverse = (period_counts[:, [self._flipped_axis]] % 2 == 1) & (np.arange(2) != self._flipped_axis)
        return np.where(reverse, self.box.sum(axis=1) - coordinates, coordinates)

    def _validate_seams(self) -> None:
        """Validate `periodic` and `flipped`: a wrong declaration would give plausible, wrong distances."""
        name, line = type(self).__name__, np.linspace(self.box[:, 0], self.box[:, 1], 18)
        for axis in range(2):
            first, last = (
                self.points_at(np.where(np.arange(2) == axis, end, line)) for end in self.box[axis]
            )
            middle = self.points_at(np.where(np.arange(2) == axis, line[7], line))
            tolerance = _SEAM_TOLERANCE * np.abs(first - middle).max()
            joins_directly, joins_flipped = (
                np.abs(first - other).max() <= tolerance for other in (last, last[::-1])
            )
            is_flipped = axis == self._flipped_axis
            if self.periodic[axis] and not (joins_flipped if is_flipped else joins_directly):
                remedy = "Correct `bounds` or `periodic`."
                if joins_directly or joins_flipped:
                    remedy = f"They do with flipped[{axis}] = {not is_flipped}."
                raise InputError(
                    f"The two ends of coordinate {axis} of {name} do not join as declared. {remedy}"
                )
            # Ends that are single points, or a coordinate that moves nothing, make no seam.
            is_seam = (joins_directly or joins_flipped) and np.ptp(first, axis=0).max() > tolerance > 0
            if is_seam and not self.periodic[axis]:
                raise InputError(
                    f"The two ends of coordinate {axis} of {name} meet. Declare it in "
                    f"`{'periodic' if joins_directly else 'flipped'}`, or shorten `bounds` to leave a cut."
                )

    @cached_property
    def _flipped_axis(self) -> int | None:
        flips = np.flatnonzero(self.flipped)
        if np.shape(self.flipped) != (2,) or len(flips) > 1 or not np.array(self.periodic)[flips].all():
            raise InputError(
                f"{type(self).__name__}.flipped is {self.flipped}. Give two booleans, "
                "of which at most one is True, and that for a periodic coordinate."
            )
        return int(flips[0]) if len(flips) else None

    @cached_property
    def _extents(self) -> Array:
        """The extent of each coordinate, doubled for a flipped one, which is periodic over two periods."""
        return np.ptp(self.box, axis=1) * np.where(self.flipped, 2, 1)

    @cached_property
    def _distance(self) -> SurfaceDistance:
        first, second = self.periodic
        patch = SurfacePatch.from_formula(
            lambda parameters: self.points_at(self.confine(self.box[:, 0] + parameters * self._extents)),
            (bool(first), bool(second)),
        )
        return SurfaceDistance(patch, self._flipped_axis, self.mesh_nodes * (1 + any(self.flipped)))
