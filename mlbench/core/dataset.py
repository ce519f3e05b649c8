"""A sample of points, with its ground truth if known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import sparse

from mlbench.core.classes import merge_classes
from mlbench.core.dataset_fields import (
    DistanceName,
    validate_periods,
    validate_points,
    validate_target,
    validate_true_coordinates,
)
from mlbench.core.lift import FourierLift, LiftName, sample_fourier_lift, sample_isometry
from mlbench.core.manifold import Manifold, Sampling
from mlbench.core.preprocessing import fit_preprocessor, parse_steps
from mlbench.core.tables.frames import resolve_columns
from mlbench.errors import InputError
from mlbench.validation import Array, Matrix, find_distinct_rows, make_read_only_view, validate_matrix
lazy from mlbench.geometry.distances.base import Distances
lazy from mlbench.geometry.distances.dispatch import compute_layout, create_distances


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Observed points and their ground truth. Create one with `sample` or `Dataset.of`.

    Attributes:
        points: The observed points after preprocessing, n x D, read-only, dense or CSR. Under the cosine
            and correlation distances the rows are normalized; under `precomputed` it is the n x n matrix.
        coordinates: The intrinsic coordinates, n x d, or None if unknown.
        coordinate_names: The name of each intrinsic coordinate.
        labels: Columns that are not features, by name, each of length n.
        manifold: The manifold that was sampled, or None.
        rotation: Orthonormal rows that map the manifold's native space into R^D, or None.
        first: The first row index of each distinct point, or None without duplicates.
        inverse: Each row's index in `first`, or None without duplicates.
        distance: The name of the distance between rows.
        preprocess: The steps that were applied to `points`.
        target: The class of each row, n, or None.
        periods: The period, or None, of each of `coordinates`; empty if none was given.
        rows: Each row's index in the data that this is a subset of, or None.
        lift: The nonlinear isometry from the native space into R^D under `lift=fourier`, or None.
        test_points: The rows that `test_fraction` held out, or their distances to these rows; or None.
        is_test: For each row of the sample before that split, whether it was held out; or None.
    """

    points: Matrix
    coordinates: Array | None = None
    coordinate_names: tuple[str, ...] = ()
    labels: Mapping[str, Array] = field(default_factory=dict)
    manifold: Manifold | None = None
    rotation: Array | None = None
    first: Array | None = None
    inverse: Array | None = None
    distance: DistanceName = "euclidean"
    preprocess: tuple[str, ...] = ()
    target: Array | None = None
    periods: tuple[float | None, ...] = ()
    rows: Array | None = None
    lift: FourierLift | None = None
    test_points: Matrix | None = None
    is_test: Array | None = None

    @classmethod
    def of(
        cls,
        points: Any,
        *,
        distance: DistanceName | None = None,
        preprocess: Sequence[str] | str | None = None,
        target: Any = None,
        coordinates: Any = None,
        periods: Any = None,
        **fields: Any,
    ) -> Dataset:
        """Validate and preprocess `points`, find duplicate rows and return a dataset.

        Args:
            points: An n x D array, DataFrame or sparse matrix. With `distance="precomputed"`, the
                n x n distances, or a sparse matrix of each row's distances to its neighbours.
            distance: "euclidean", "cosine", "correlation", "manhattan" or "precomputed". None is Euclidean,
                but raises an error for data that looks like a distance matrix.
            preprocess: Steps to apply in order: "standardize", "normalize_rows", "log1p", "pca:50".
            target: The class of each row, n, or the name or index of their column.
            coordinates: The true coordinates, n or n x d, or the names of their columns.
            periods: The period of each true coordinate, or None for one that is not periodic.
            **fields: Other attributes, such as `labels` or `coordinate_names`; and `columns` and `exclude`,
                which select columns as for a file. A DataFrame's features are chosen as a file's are, with a
                warning that names the columns left out.
        """
        points, fields = resolve_columns(
            points,
            fields | {"target": target, "coordinates": coordinates},
            distance == "precomputed",
            bool(preprocess),
        )
        target, coordinates = fields.pop("target"), fields.pop("coordinates")
        steps = parse_steps(preprocess)
        matrix, distance = validate_points(points, distance)
        n = matrix.shape[0]
        if getattr(coordinates, "columns", None) is not None:
            fields.setdefault("coordinate_names", tuple(map(str, coordinates.columns)))
        coordinates = validate_true_coordinates(coordinates, n)
        fields |= {"target": validate_target(target, n), "periods": validate_periods(periods, coordinates)}
        raw_matrix, matrix = matrix, fit_preprocessor(matrix, steps, distance)[0]
        if matrix is not raw_matrix and not sparse.issparse(matrix):
            matrix = validate_matrix(matrix, "The preprocessed data")
        return cls(matrix, coordinates, distance=distance, preprocess=steps, **fields)._find_duplicates()

    @property
    def n(self) -> int:
        """The number of rows."""
        return int(self.points.shape[0])

    @property
    def is_graph(self) -> bool:
        """Whether `points` is a precomputed neighbour graph."""
        return self.distance == "precomputed" and sparse.issparse(self.points)

    @cached_property
    def distances(self) -> Distances:
        """The neighbour, rank and pair queries under `distance`, on all n rows."""
        return create_distances(self.points, self.distance)

    @cached_property
    def plotted_points(self) -> Array:
        """Dense points for pictures: the features, or else three principal coordinates of the distances."""
        if self.distance == "precomputed" or sparse.issparse(self.points):
            return compute_layout(self.distances, 3)
        return self.points

    def select_rows(self, rows: Array) -> Dataset:
        """Return the dataset of the row indices `rows`, without preprocessing it again."""
        if self.is_graph:
            raise InputError(
                "A subset of a precomputed neighbour graph loses most of its edges. Use every row, or pass "
                "features or dense distances."
            )
        subset = self._take_rows(rows)
        return replace(subset, rows=np.asarray(rows) if self.rows is None else subset.rows)._find_duplicates()

    def _find_duplicates(self) -> Dataset:
        first, inverse = (None if self.is_graph else find_distinct_rows(self.points)) or (None, None)
        return replace(self, first=first, inverse=inverse)

    def _take_rows(self, rows: Array) -> Dataset:
        def take(values: Any) -> Any:
            return None if values is None else make_read_only_view(np.asarray(values)[rows])

        points = self.points[np.ix_(rows, rows) if self.distance == "precomputed" else rows]
        return replace(
            self,
            points=points if sparse.issparse(points) else make_read_only_view(points),
            coordinates=take(self.coordinates),
            labels={name: take(column) for name, column in self.labels.items()},
            target=take(self.target),
            rows=take(self.rows),
            first=None,
            inverse=None,
        )

    @cached_property
    def distinct(self) -> Dataset:
        """The dataset without duplicate rows, which is what every stage processes."""
        if self.first is None or self.inverse is None:
            return self
        distinct = self._take_rows(self.first)
        if self.target is None:
            return distinct
        target = merge_classes(self.target, self.first, self.inverse)
        return replace(distinct, target=make_read_only_view(target))

    def iterate_coordinates(self) -> Iterator[tuple[str, Array, float | None]]:
        """Yield the name, the values (n) and the period, or None, of each true coordinate."""
        if self.coordinates is None:
            return
        periods = self.periods or _compute_periods(self.manifold) or (None,) * self.coordinates.shape[1]
        names = self.coordinate_names
        if not len(names) == len(set(names)) == len(periods):
            names = tuple(f"u{axis + 1}" for axis in range(len(periods)))
        yield from zip(names, self.coordinates.T, periods, strict=True)

    @cached_property
    def multiplicities(self) -> Array:
        """For each distinct point, the number of rows that equal it."""
        return make_read_only_view(
            np.ones(self.n, int) if self.inverse is None else np.bincount(self.inverse)
        )

    @property
    def duplicate_count(self) -> int:
        """The number of rows that equal an earlier row, and are merged with it."""
        return 0 if self.first is None else self.n - len(self.first)

    def to_distinct(self, rows: Array) -> Array:
        """Select the entries of the distinct points from `rows`, which has one per row."""
        return rows if self.first is None else make_read_only_view(rows[self.first])

    def to_all_rows(self, rows: Array) -> Array:
        """Expand `rows`, which has one entry per distinct point, to one per row."""
        return rows if self.inverse is None else make_read_only_view(rows[self.inverse])

    @cached_property
    def clean(self) -> Array | None:
        """The points before noise and lifting, in the manifold's native space; None if unknown."""
        if self.manifold is None or self.coordinates is None:
            return None
        return self.manifold.points_at(self.coordinates)

    def lift_points(self, points: Array) -> Array:
        """Map `points` (m x p) from the manifold's native space, that of `clean`, into R^D (m x D)."""
        if self.lift is not None:
            return self.lift.map_points(points)
        return points if self.rotation is None else points @ self.rotation

    @cached_property
    def chart(self) -> Array | None:
        """Isometric flat coordinates, n x d; None if the manifold is unknown or has none."""
        if self.manifold is None or self.coordinates is None:
            return None
        return self.manifold.chart(self.coordinates)

    def geodesic(self, i: Any, j: Any) -> Array:
        """Return the true geodesic distances between rows `i` and `j`.

        `i` and `j` are row indices or integer arrays; the result has their broadcast shape.
        Raises `InputError` if the manifold is unknown.
        """
        if self.manifold is None or self.coordinates is None:
            raise InputError("This data has no known manifold, so it has no true geodesics.")
        i, j = np.broadcast_arrays(i, j)
        if i.size == 0:
            return np.zeros(i.shape)
        if i.dtype.kind not in "iu" or j.dtype.kind not in "iu":
            raise InputError("geodesic takes row indices: give integers, or arrays of them.")
        try:
            start, end = (self.coordinates.take(rows.ravel(), axis=0) for rows in (i, j))
        except IndexError as error:
            raise InputError(f"geodesic takes row indices below {self.n}: {error}.") from None
        distances = np.asarray(self.manifold.geodesic(start, end), dtype=float)
        if distances.size != i.size or not (np.isfinite(distances) & (distances >= 0)).all():
            raise InputError(
                f"{type(self.manifold).__name__}.geodesic must return one finite distance, 0 or more, "
                "for each pair of rows."
            )
        return distances.reshape(i.shape)[()]

    def __repr__(self) -> str:
        source = "" if self.manifold is None else f" on {self.manifold!r}"
        columns = "" if self.distance == "precomputed" else f" in {self.points.shape[1]} dimensions"
        distance = "" if self.distance == "euclidean" else f", distance={self.distance}"
        return f"Dataset({self.n} points{columns}{source}{distance})"


def _compute_periods(manifold: Manifold | None) -> tuple[float | None, ...]:
    """Return the period, or None, of each coordinate of `manifold`; () if none is periodic."""
    if manifold is None or not any(manifold.periodic):
        return ()
    return tuple(float(width) or None for width in np.ptp(manifold.box, axis=1) * manifold.periodic)


def sample_dataset(
    manifold: Manifold,
    n: int,
    sampling: Sampling,
    noise: float,
    ambient_dim: int | None,
    rng: np.random.Generator,
    lift: LiftName = "rotation",
    lift_scale: float = 1.0,
) -> Dataset:
    """Sample `manifold`, lift it into `ambient_dim` dimensions and add noise.

    Each step has a separate random stream, so that one setting does not affect the other steps.
    """
    sample_rng, shuffle_rng, lift_rng, noise_rng = rng.spawn(4)
    coordinates = validate_matrix(manifold.sample(n, sampling, sample_rng), "The manifold's `sample`")
    coordinates = make_read_only_view(shuffle_rng.permutation(coordinates))
    points = clean = manifold.points_at(coordinates)
    rotation = fourier_lift = None
    if ambient_dim is not None and lift == "fourier":
        fourier_lift = sample_fourier_lift(clean, ambient_dim, lift_scale, lift_rng)
        points = fourier_lift.map_points(clean)
    elif ambient_dim is not None:
        if ambient_dim < points.shape[1]:
            raise InputError(
                f"ambient_dim={ambient_dim} is below the {points.shape[1]} dimensions that this manifold "
                f"lies in. Give at least {points.shape[1]}, or omit it."
            )
        rotation = sample_isometry(points.shape[1], ambient_dim, lift_rng)
        points = points @ rotation
    if noise:
        offsets, scales = noise_rng.normal(scale=noise, size=points.shape), manifold.noise_scales()
        if scales is not None and fourier_lift is not None:
            offsets += fourier_lift.push_forward(clean, fourier_lift.pull_back(clean, offsets) * (scales - 1))
        elif scales is not None:
            offsets = (
                offsets * scales
                if rotation is None
                else offsets + (offsets @ rotation.T * (scales - 1)) @ rotation
            )
        points = points + offsets
    return Dataset.of(
        points,
        distance="euclidean",
        coordinates=coordinates,
        coordinate_names=tuple(manifold.coordinate_names),
        periods=_compute_periods(manifold),
        manifold=manifold,
        rotation=rotation,
        lift=fourier_lift,
    )
