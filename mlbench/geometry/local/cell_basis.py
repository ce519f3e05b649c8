"""Gather the neighbours of a cell's queries, and measure distances in a basis of a few dimensions.

The part of a point outside the basis, its residual, is mostly noise, so residuals are treated as orthogonal
to each other. That never gives less than half of a squared distance.
"""

from dataclasses import dataclass, replace

import numpy as np

from mlbench.geometry.local.cells import CandidateIndex, compute_squares, estimate_principal_axes
from mlbench.geometry.local.planes import compute_min_patch_size, compute_widths
from mlbench.geometry.neighbors.index import to_float64
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

_EXTRA_RANKS = (8, 40)  # the sizes of the bases tried, above the intrinsic dimension
_SAMPLES_PER_AXIS = 16  # the least number of members from which a basis is estimated
_ORIGIN_SAMPLE_SIZE, _WIDTH_PROBE_COUNT = 32, 16
# The largest variance that a basis may omit, relative to the least tangent variance. The regression
# multiplies a plane's angle to the basis by about this ratio.
_MAX_OMITTED_VARIANCE = 0.1
_MAX_RESIDUAL_RATIO = 3  # of a squared residual to the cell's median; a larger one may not be noise
_RESIDUAL_RESOLUTION = 1e-5  # of float32, relative to the median squared norm


@dataclass(frozen=True, eq=False)
class Cell:
    """Hold u points with the neighbours of a cell's queries, in float32 as (x - `origin`) / `unit`."""

    origin: Array  # D
    unit: float
    members: Array  # u x D
    member_squares: Array  # u: the squared norms of `members`
    basis: Array  # D x r, orthonormal
    coordinates: Array  # u x r: `members` in `basis`
    max_residual_square: float  # the largest squared residual that counts as noise
    has_exact_distances: bool

    def to_offsets(self, points: Array) -> Array:
        """Convert `points` (m x D) to the cell's origin, unit and data type."""
        return _gather_offsets(points, np.arange(len(points)), self.origin, self.unit)

    def to_points(self, offsets: Array) -> Array:
        """Invert `to_offsets`."""
        points = offsets.astype(float)
        points *= self.unit
        points += self.origin
        return points

    def scale_bandwidth(self, bandwidth: float) -> float:
        """Convert `bandwidth` to the cell's unit, capped so that its square fits in float32."""
        return min(bandwidth / self.unit, 1e10)

    def measure(self, offsets: Array, columns: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Return the coordinates (m x r) of `offsets` (m x D), and their squared distances to the members.

        `columns` selects the members. An offset with a large residual always gets exact distances.
        """
        coordinates, offset_squares = offsets @ self.basis, np.vecdot(offsets, offsets)
        member_squares = self.member_squares[columns]
        squares = compute_squares(coordinates, offset_squares, self.coordinates[columns], member_squares)
        is_exact = offset_squares - np.vecdot(coordinates, coordinates) > self.max_residual_square
        is_exact |= self.has_exact_distances
        if is_exact.any():
            products = (offsets[is_exact] @ self.members.T)[:, columns]
            squares[is_exact] = offset_squares[is_exact, None] + member_squares - 2 * products
        return coordinates, squares


def build_cell(
    points: Array,
    index: CandidateIndex,
    queries: Array,
    bound_coordinates: Array,
    dim: int,
    k: int,
    bandwidth: float,
) -> Cell | None:
    """Build the cell that holds the `k` nearest of the `points` in `index` to each of `queries` (m x D).

    `bound_coordinates` are those of `queries` under the projector of `index`. Return None if every basis
    omits a direction whose variance is substantial for planes of `dim` dimensions at `bandwidth`.
    """
    center = np.sort(bound_coordinates, axis=0)[len(queries) // 2]
    bound_offsets, covered_count = bound_coordinates - center, len(queries) * index.row_fraction
    expected_count = (k ** (1 / dim) + covered_count ** (1 / dim)) ** dim
    rows, radius = index.select_nearest(center, max(k, int(min(expected_count, 4 * k + 2 * covered_count))))
    # A single point as the origin would add its noise to every residual.
    origin = points[rows[:_ORIGIN_SAMPLE_SIZE]].mean(axis=0)
    unit = max(radius, float(np.linalg.norm(bound_offsets, axis=1).max())) or 1.0
    buffer = np.empty((2 * len(rows), points.shape[1]), np.float32)  # has room for most other members
    members = _gather_offsets(points, rows, origin, unit, buffer[: len(rows)])
    offsets = _gather_offsets(queries, np.arange(len(queries)), origin, unit)
    if (cell := _fit_basis(origin, unit, members, offsets, dim, bandwidth)) is None:
        return None
    # No neighbour is farther than the k-th nearest member so far.
    max_squares = (
        np.partition(cell.measure(offsets)[1], k - 1, axis=1)[:, k - 1].clip(0).astype(float) * unit**2
    )
    other_rows = index.select_within(center, bound_offsets, max_squares, rows)
    if (member_count := len(rows) + len(other_rows)) > len(buffer):
        buffer = np.empty((member_count, points.shape[1]), np.float32)
        buffer[: len(rows)] = members
    others = _gather_offsets(points, other_rows, origin, unit, buffer[len(rows) : member_count])
    cell = replace(
        cell,
        members=buffer[:member_count],
        member_squares=np.concatenate([cell.member_squares, np.vecdot(others, others)]),
        coordinates=np.vstack([cell.coordinates, others @ cell.basis]),
    )
    if len(other_rows) <= len(rows):
        return cell
    # The first members do not represent the neighbours, as when the queries are far apart.
    squares = cell.measure(offsets)[1]
    is_member = (squares <= np.partition(squares, k - 1, axis=1)[:, k - 1 : k]).any(axis=0)
    return _fit_basis(origin, unit, cell.members[is_member], offsets, dim, bandwidth)


def _fit_basis(
    origin: Array, unit: float, members: Array, offsets: Array, dim: int, bandwidth: float
) -> Cell | None:
    """Return the cell of `members` with the smallest basis that suits the queries at `offsets`, if any."""
    member_squares = np.vecdot(members, members)
    for extra_rank in _EXTRA_RANKS:
        rank = dim + extra_rank
        basis = estimate_principal_axes(members[:: max(1, len(members) // (_SAMPLES_PER_AXIS * rank))], rank)
        coordinates = members @ basis
        max_residual_square = max(
            _MAX_RESIDUAL_RATIO * select_median(member_squares - np.vecdot(coordinates, coordinates)),
            _RESIDUAL_RESOLUTION * select_median(member_squares),
        )
        # A large basis indicates a slowly decaying spectrum, whose residuals are more than noise.
        is_large = extra_rank > _EXTRA_RANKS[0]
        cell = Cell(origin, unit, members, member_squares, basis, coordinates, max_residual_square, is_large)
        probe_squares = cell.measure(offsets[:: max(1, len(offsets) // _WIDTH_PROBE_COUNT)])[1]
        nearest_squares = select_smallest(probe_squares, compute_min_patch_size(dim)).astype(float)
        kernel_variance = select_median(compute_widths(nearest_squares, cell.scale_bandwidth(bandwidth))) / 2
        variances = compute_principal_variances(coordinates)[0]
        # The last directions of a randomized basis underestimate the variance that it omits.
        max_variance = _MAX_OMITTED_VARIANCE * min(variances[dim - 1], kernel_variance)
        if variances[-3] <= max_variance or basis.shape[1] == members.shape[1]:
            return cell
    return None


def compute_principal_variances(coordinates: Array) -> tuple[Array, Array]:
    """Return the descending principal variances (r) and the axes (r x r) of `coordinates` (u x r)."""
    centered = coordinates.astype(float)
    centered -= np.full(len(centered), 1 / len(centered)) @ centered
    variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
    return variances[::-1], axes[:, ::-1]


def select_smallest(values: Array, k: int) -> Array:
    """Return the `k` smallest entries of each row of `values`, in ascending order."""
    return np.sort(np.partition(values, k - 1, axis=1)[:, :k], axis=1)


def select_median(values: Array) -> float:
    """Return the upper median of `values`, several times faster than `np.median` for a short array."""
    return float(np.sort(values)[len(values) // 2])


def _gather_offsets(
    points: Array, rows: Array, origin: Array, unit: float, out: Array | None = None
) -> Array:
    """Return (points[rows] - origin) / unit in float32, written to `out` if it is given."""
    offsets = np.empty((len(rows), points.shape[1]), np.float32) if out is None else out
    _fill_offsets(to_float64(points), rows.astype(np.int64), origin, 1 / unit, offsets)
    return offsets


@compile_kernel
def _fill_offsets(points: Array, rows: Array, origin: Array, scale: float, offsets: Array) -> None:
    for index, row in enumerate(rows):
        for column in range(len(origin)):
            offsets[index, column] = (points[row, column] - origin[column]) * scale
