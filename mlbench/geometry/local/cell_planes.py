"""Fit the planes of all queries of a cell in one basis of a few dimensions, for data with many columns.

A query's tangent coordinates come from a weighted PCA in the cell's basis. Its plane is the weighted
regression of all D columns on these coordinates, which equals one step of subspace iteration in R^D.
"""

from dataclasses import dataclass

import numpy as np

from mlbench.geometry.linalg.jacobi import compute_eigh_descending
from mlbench.geometry.local.cell_basis import (
    Cell,
    compute_principal_variances,
    select_median,
    select_smallest,
)
from mlbench.geometry.local.planes import SHIFT_TOLERANCE, Planes, compute_min_patch_size, compute_widths
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

# Relative to the least tangent variance: the largest variance of an axis that is dropped from the basis,
# and the largest mean squared residual of a patch, beyond the noise.
_NEGLIGIBLE_VARIANCE, _MAX_RESIDUAL_VARIANCE = 0.02, 0.2
_MIN_RELATIVE_VARIANCE = 1e-4  # of a patch's squared distance from the origin; float32 leaves 3 digits
_MAX_EXPONENT = 30  # lower weights would give subnormal numbers, which are slow


@dataclass(frozen=True, eq=False)
class CellPlanes:
    """Hold m planes that are fitted to c members of `cell`. Their tangents are computed on demand."""

    cell: Cell
    columns: Array  # c: the indices of the members
    coordinates: Array  # c x r: the members along their leading principal axes
    weights: Array  # m x c
    means: Array  # m x r
    slopes: Array  # m x d x r: they map an offset from the mean to tangent coordinates of unit variance
    projections: Array  # m x D, as offsets in `cell`; empty if not requested
    is_fitted: Array  # m: False where the basis does not span the patch, or float32 is too coarse

    def to_planes(self, residuals: bool) -> Planes:
        """Convert to the data's units. The result has no tangents, and residual variances only on request."""
        variances = self._compute_residual_variances() if residuals else np.empty(0)
        sizes = (1 / np.vecdot(self.weights, self.weights)).astype(float)
        return Planes(self.cell.to_points(self.projections), np.empty(0), variances, sizes)

    def write_tangents(self, tangents: Array, output_rows: Array) -> None:
        """Write the tangents of plane i to `tangents` (n x D x d) at `output_rows[i]`, unless negative."""
        if len(selection := np.flatnonzero(output_rows >= 0)):
            vectors = self._regress_members(selection)
            _write_orthonormal(vectors, np.empty(vectors.shape[1:]), output_rows[selection], tangents)

    def _regress_members(self, selection: Array | slice) -> Array:
        """Return the derivatives (m x d x D) of the selected planes by their tangent coordinates."""
        slopes = self.slopes[selection]
        count, dim, rank = slopes.shape
        loadings = (slopes.reshape(-1, rank) @ self.coordinates.T).reshape(count, dim, -1)
        loadings -= slopes @ self.means[selection, :, None]
        loadings *= self.weights[selection, None]
        vectors = sum_members(loadings.reshape(count * dim, -1), self.columns, self.cell.members)
        return vectors.reshape(count, dim, -1)

    def _compute_residual_variances(self) -> Array:
        centers = sum_members(self.weights, self.columns, self.cell.members)
        vectors = self._regress_members(slice(None))
        variances = self.weights @ self.cell.member_squares[self.columns] - np.vecdot(centers, centers)
        return (
            np.asarray(variances - np.vecdot(vectors, vectors).sum(axis=1, dtype=float)).clip(0)
            * self.cell.unit**2
        )


class CellQueries:
    """Hold `queries` (m x D) with their distances to the members of `cell`, for fits with k up to `max_k`."""

    def __init__(self, cell: Cell, queries: Array, dim: int, max_k: int) -> None:
        self._cell, self._dim, self._offsets = cell, dim, cell.to_offsets(queries)
        self._coordinates, self._squares = cell.measure(self._offsets)
        self._sorted_squares = select_smallest(self._squares, max_k)

    def fit_planes(
        self,
        bandwidth: float,
        k: int,
        rows: Array | slice = slice(None),
        steps: int = 1,
        project: bool = True,
    ) -> CellPlanes:
        """Fit a plane to the `k` nearest members of each query in `rows`, and `project` the query onto it.

        With `steps` > 1, refit around the projection until it converges, up to `steps` times in total.
        """
        cell, dim, bandwidth = self._cell, self._dim, self._cell.scale_bandwidth(bandwidth)
        nearest_squares = self._sorted_squares[rows, : compute_min_patch_size(dim)]
        widths = np.maximum(compute_widths(nearest_squares.astype(float), bandwidth), 1e-20).astype(
            np.float32
        )
        squares, second_squares = self._squares[rows], nearest_squares[:, 1:2]
        max_squares = self._sorted_squares[rows, k - 1 : k]
        columns = np.flatnonzero((squares <= max_squares).any(axis=0))
        squares = squares.take(columns, axis=1)
        is_neighbor = squares <= max_squares
        regression = _Regression(cell, columns, dim, select_median(widths) / 2)
        weights = _compute_weights(squares, second_squares, widths, is_neighbor)
        means, slopes, is_fitted = regression.fit_slopes(weights, widths)
        projections = np.empty((0, len(cell.origin)), np.float32)
        if project or steps > 1:
            projections = regression.project(self._coordinates[rows], weights, means, slopes)
        planes = CellPlanes(
            cell, columns, regression.coordinates, weights, means, slopes, projections, is_fitted
        )
        if steps == 1:
            return planes
        active, previous = np.arange(len(widths)), self._offsets[rows]
        for _ in range(steps - 1):
            current = projections[active]
            shifts = current - previous
            is_moving = np.sqrt(np.vecdot(shifts, shifts)) > np.float64(SHIFT_TOLERANCE * bandwidth)
            is_moving &= is_fitted[active]
            active, previous = active[is_moving], current[is_moving]
            if not len(active):
                break
            coordinates, squares = cell.measure(previous, columns)
            second_squares = np.partition(squares, 1, axis=1)[:, 1:2]
            weight = _compute_weights(squares, second_squares, widths[active], is_neighbor[active])
            mean, slope, is_fitted[active] = regression.fit_slopes(weight, widths[active])
            weights[active], means[active], slopes[active] = weight, mean, slope
            projections[active] = regression.project(coordinates, weight, mean, slope)
        return planes


def _compute_weights(squares: Array, second_squares: Array, widths: Array, is_neighbor: Array) -> Array:
    """Overwrite `squares` (m x c) with Gaussian weights that sum to 1, capped at the second nearest's."""
    weights = np.subtract(second_squares, squares, out=squares)
    weights /= widths[:, None]
    np.exp(weights.clip(-_MAX_EXPONENT, 0, out=weights), out=weights)
    weights *= is_neighbor
    weights /= (weights @ np.ones(weights.shape[1], np.float32))[:, None]
    return np.asarray(weights)


class _Regression:
    """Regress the members of `cell` at `columns` (c) on `dim` weighted principal components in its basis."""

    def __init__(self, cell: Cell, columns: Array, dim: int, kernel_variance: float) -> None:
        self._cell, self._columns, self._dim = cell, columns, dim
        coordinates, member_squares = cell.coordinates[columns], cell.member_squares[columns]
        variances, axes = compute_principal_variances(coordinates)
        min_variance = _NEGLIGIBLE_VARIANCE * min(variances[dim - 1], kernel_variance)
        self._axes = axes[:, : max(dim + 2, np.count_nonzero(variances > min_variance))].astype(np.float32)
        self.coordinates = coordinates @ self._axes
        products = (self.coordinates[:, :, None] * self.coordinates[:, None]).reshape(len(columns), -1)
        residual_squares = member_squares - np.vecdot(coordinates, coordinates)
        self._features = np.column_stack([member_squares, residual_squares, self.coordinates, products])

    def fit_slopes(self, weights: Array, widths: Array) -> tuple[Array, Array, Array]:
        """Return the `means`, `slopes` and `is_fitted` of `CellPlanes` for `weights` (m x c)."""
        dim, rank, averages = self._dim, self._axes.shape[1], weights @ self._features
        squares, residual_squares, means = averages[:, 0], averages[:, 1], averages[:, 2 : 2 + rank]
        moments = averages[:, 2 + rank :].reshape(-1, rank, rank).astype(float)
        variances, axes = compute_eigh_descending(moments - means[:, :, None] * means[:, None])
        min_variances = np.maximum(_MIN_RELATIVE_VARIANCE * squares, 1e-20)
        is_fitted = np.minimum(variances[:, dim - 1], widths) > min_variances
        is_fitted &= (
            residual_squares
            <= self._cell.max_residual_square + _MAX_RESIDUAL_VARIANCE * variances[:, dim - 1]
        )
        deviations = np.sqrt(np.maximum(variances[:, :dim], min_variances[:, None]))
        return means, (axes[:, :, :dim] / deviations[:, None]).mT.astype(np.float32, order="C"), is_fitted

    def project(self, coordinates: Array, weights: Array, means: Array, slopes: Array) -> Array:
        """Return the projections (m x D) of the queries that have `coordinates` in the cell's basis."""
        gradients = np.vecmat(np.matvec(slopes, coordinates @ self._axes - means), slopes)
        coefficients = gradients @ self.coordinates.T
        coefficients += 1 - np.vecdot(gradients, means)[:, None]
        coefficients *= weights
        return sum_members(coefficients, self._columns, self._cell.members)


def sum_members(coefficients: Array, columns: Array, members: Array) -> Array:
    """Compute `coefficients @ members[columns]` in float32, fast if consecutive rows share their zeros."""
    row_count, column_count = coefficients.shape
    sums = np.zeros((row_count + -row_count % 4, members.shape[1]), np.float32)
    factors, indices = np.empty((column_count + 2, 4), np.float32), np.empty(column_count + 2, np.int64)
    _add_products(coefficients, columns, members, factors, indices, sums)
    return sums[:row_count]


@compile_kernel(fastmath={"contract"})
def _add_products(
    coefficients: Array, columns: Array, members: Array, factors: Array, indices: Array, sums: Array
) -> None:
    """Add the product of `sum_members` to `sums`, 4 rows by 3 members at a time, which fills 16 registers.

    `factors` and `indices` are scratch, for the columns in which any of the 4 rows is nonzero.
    """
    for start in range(0, len(sums), 4):
        count = 0
        for column in range(len(columns)):
            is_needed = False
            for row in range(4):
                factors[count, row] = coefficients[min(start + row, len(coefficients) - 1), column]
                is_needed |= factors[count, row] != 0
            indices[count] = columns[column]
            count += is_needed
        for item in range(count, count + 2):
            indices[item] = indices[0]
            for row in range(4):
                factors[item, row] = 0
        for item in range(0, count, 3):
            first, second, third = indices[item], indices[item + 1], indices[item + 2]
            a0, a1, a2, a3 = factors[item, 0], factors[item, 1], factors[item, 2], factors[item, 3]
            b0, b1, b2, b3 = (
                factors[item + 1, 0],
                factors[item + 1, 1],
                factors[item + 1, 2],
                factors[item + 1, 3],
            )
            c0, c1, c2, c3 = (
                factors[item + 2, 0],
                factors[item + 2, 1],
                factors[item + 2, 2],
                factors[item + 2, 3],
            )
            for axis in range(members.shape[1]):
                a, b, c = members[first, axis], members[second, axis], members[third, axis]
                sums[start, axis] = sums[start, axis] + a0 * a + b0 * b + c0 * c
                sums[start + 1, axis] = sums[start + 1, axis] + a1 * a + b1 * b + c1 * c
                sums[start + 2, axis] = sums[start + 2, axis] + a2 * a + b2 * b + c2 * c
                sums[start + 3, axis] = sums[start + 3, axis] + a3 * a + b3 * b + c3 * c


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _write_orthonormal(vectors: Array, frame: Array, rows: Array, tangents: Array) -> None:
    """Orthonormalize each of `vectors` (m x d x D) into `tangents` at `rows`. `frame` (d x D) is scratch."""
    dim, ambient_dim = frame.shape
    for index, row in enumerate(rows):
        for axis in range(dim):
            for column in range(ambient_dim):
                frame[axis, column] = vectors[index, axis, column]
            for previous in range(axis):
                product = 0.0
                for column in range(ambient_dim):
                    product += frame[axis, column] * frame[previous, column]
                for column in range(ambient_dim):
                    frame[axis, column] -= product * frame[previous, column]
            square = 0.0
            for column in range(ambient_dim):
                square += frame[axis, column] ** 2
            scale = 1 / np.sqrt(square)
            for column in range(ambient_dim):
                frame[axis, column] *= scale
                tangents[row, column, axis] = frame[axis, column]
