"""The base class of manifold plugins, and the protocol of data sources."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from mlbench.errors import InputError
from mlbench.geometry.surfaces.sampling import sample_lattice_points, sample_random_points
from mlbench.validation import Array, validate_matrix

Sampling = Literal["uniform", "parameter", "grid", "skewed"]
Bounds = Sequence[tuple[float, float]]

SKEW_DENSITY_RATIO = 5
_DIFFERENCE_STEP = 1e-6


class Manifold:
    """A manifold with known geometry. Coordinates are n x d arrays; points are n x D.

    A subclass defines `bounds`, `embed` and `geodesic`; sampling, areas and tangents are derived from them.
    The constructor runs while a study is planned: it should only validate the parameters.
    """

    # An estimate of the largest relative error of `geodesic`, not a bound; 0 if it is exact.
    geodesic_error: float = 0.0

    @cached_property
    def bounds(self) -> Bounds:
        """The lowest and highest value of each coordinate."""
        raise self._make_not_implemented_error("`bounds`, a (low, high) pair for each coordinate")

    @cached_property
    def periodic(self) -> Sequence[bool]:
        """For each coordinate, whether its two bounds are identified."""
        return [False] * self.intrinsic_dim

    @cached_property
    def intrinsic_dim(self) -> int:
        return len(self.bounds)

    @cached_property
    def dim(self) -> int:
        """The default embedding dimension: `intrinsic_dim`, plus 1 if a coordinate is periodic."""
        return self.intrinsic_dim + any(self.periodic)

    @cached_property
    def native_dim(self) -> int:
        """The approximate number of columns of `embed`, for the memory estimate. Override it if large."""
        return self.intrinsic_dim + 1

    @cached_property
    def coordinate_names(self) -> Sequence[str]:
        return [f"u{axis + 1}" for axis in range(self.intrinsic_dim)]

    def embed(self, coordinates: Array) -> Array:
        """Return the points (n x D) at `coordinates` (n x d)."""
        raise self._make_not_implemented_error("`embed(self, coordinates)`")

    def geodesic(self, start: Array, end: Array) -> Array:
        """Return the geodesic distances (n) between corresponding rows of `start` and `end` (n x d)."""
        raise self._make_not_implemented_error(
            "`geodesic(self, start, end)`, or mlbench.Surface as its base class"
        )

    def geodesic_bound(self, start: Array, end: Array) -> Array:
        """Return an upper bound on `geodesic`, tight for near pairs. Override it if `geodesic` is slow."""
        return self.geodesic(start, end)

    def chart(self, coordinates: Array) -> Array | None:
        """Return isometric flat coordinates (n x d) for `coordinates`, or None if there are none."""
        return None

    def spectrum(self, count: int) -> Array | None:
        """Return the first `count` nonzero Laplace-Beltrami eigenvalues (Neumann), or None if unknown."""
        return None

    def eigenvectors_needed(self) -> int | None:
        """Return the index of the first eigenfunction along the last direction to appear, or None.

        An embedding by fewer leading eigenvectors collapses.
        """
        return None

    def contains(self, coordinates: Array) -> Array:
        """Return a mask (n) of the `coordinates` within `bounds` that belong to the manifold."""
        return np.ones(len(coordinates), dtype=bool)

    def confine(self, coordinates: Array) -> Array:
        """Return `coordinates` wrapped along periodic axes and clipped to `bounds` along the others."""
        low, high = self.box.T
        return np.where(self.periodic, low + (coordinates - low) % (high - low), coordinates.clip(low, high))

    def jacobian(self, coordinates: Array) -> Array:
        """Return the derivatives of `embed`, n x D x d, whose columns span the tangent space."""
        low, high = self.box.T
        columns = []
        for axis, step in enumerate(np.diag(_DIFFERENCE_STEP * (high - low))):
            upper, lower = np.minimum(coordinates + step, high), np.maximum(coordinates - step, low)
            columns.append((self.points_at(upper) - self.points_at(lower)) / (upper - lower)[:, [axis]])
        return np.stack(columns, axis=2)

    def area_element(self, coordinates: Array) -> Array:
        """Return the Riemannian volume element (n) at `coordinates`, up to a constant factor."""
        jacobian = self.jacobian(coordinates)
        return np.sqrt(np.linalg.det(jacobian.mT @ jacobian).clip(0))

    def parameter_density(self, coordinates: Array) -> Array:
        """Return the density (n) of sampling=parameter; override if its parameters are not coordinates."""
        return np.ones(len(coordinates))

    def noise_scales(self) -> Array | None:
        """Return the factor of `noise` along each axis of the native space, or None if all are 1."""
        return None

    def sample(self, n: int, sampling: Sampling, rng: np.random.Generator) -> Array:
        """Return the coordinates (n x d) of `n` points, distributed as `sampling` specifies."""
        if sampling == "grid":
            return self._sample_grid(n)
        low, high = self.box[0]

        def compute_density(coordinates: Array) -> Array:
            values = (self.parameter_density if sampling == "parameter" else self.area_element)(coordinates)
            if sampling == "skewed":
                values = values * (1 + (SKEW_DENSITY_RATIO - 1) * (coordinates[:, 0] - low) / (high - low))
            return values * self.contains(coordinates)

        return sample_random_points(n, self.box, compute_density, rng)

    def points_at(self, coordinates: Array) -> Array:
        """Return the validated output of `embed`."""
        return validate_matrix(
            self.embed(coordinates), f"The output of {type(self).__name__}", len(coordinates)
        )

    @cached_property
    def box(self) -> Array:
        """The validated `bounds`, as a d x 2 array."""
        name = type(self).__name__
        box = validate_matrix(self.bounds, f"{name}.bounds")
        if box.shape[1] != 2 or (box[:, 0] >= box[:, 1]).any():
            raise InputError(
                f"{name}.bounds is {self.bounds}. Give (low, high) for each coordinate, low < high."
            )
        if np.shape(self.periodic) != (len(box),):
            raise InputError(f"{name}.periodic is {self.periodic}. Give True or False for each coordinate.")
        return box

    @cached_property
    def side_lengths(self) -> Array:
        """The mean length, along the manifold, of the lines of each coordinate."""
        low, high = self.box.T
        probes = np.random.default_rng(0).uniform(low, high, (4096, len(low)))
        return np.linalg.norm(self.jacobian(probes), axis=1).mean(axis=0) * (high - low)

    def _sample_grid(self, n: int) -> Array:
        def is_inside(coordinates: Array) -> Array:
            # At a pole an entire line of the lattice is one point, and has no area.
            area = self.area_element(coordinates)
            return self.contains(coordinates) & (area > 1e-9 * area.max())

        return sample_lattice_points(
            n, self.box, self.side_lengths, np.array(self.periodic, dtype=bool), is_inside
        )

    def _make_not_implemented_error(self, requirement: str) -> InputError:
        return InputError(f"The manifold {type(self).__name__} needs {requirement}.")


@runtime_checkable
class Source(Protocol):
    """A manifold plugin that loads fixed data, such as a file. It has no ground-truth geometry."""

    def load(self) -> Any:
        """Return the data as a `Dataset`."""
