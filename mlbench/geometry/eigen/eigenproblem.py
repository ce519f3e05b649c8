"""A scaled eigenproblem, and the tolerances and checks that every solver shares."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mlbench.errors import InputError
from mlbench.validation import Array

# The operator is scaled to a mean diagonal of 1, and absolute tolerances refer to that scale.
RESIDUAL_TOLERANCE = 1e-8  # of a residual, relative to its eigenvalue
TIE_TOLERANCE = 1e-6  # eigenvalues within this relative difference are equal
ROUNDING_ERROR = 2e-15  # in the eigenvalue of a vector supported on one point
NEGATIVITY_TOLERANCE = 1e-10  # an eigenvalue further below zero is not a rounding error
_AXIS_SAMPLE_SIZE = 256
_MAX_AXIS_COUNT = 32

type Eigenpairs = tuple[Array, Array]  # ascending eigenvalues (m), and eigenvectors as rows (m x n)


class UndeterminedEigenvectorsError(InputError):
    """Raised when the operator does not determine its eigenvectors. The caller appends a remedy."""


@dataclass(frozen=True)
class Eigenproblem:
    """The standard eigenproblem. Eigenvectors are rows, and extend past `count` to complete a tied group."""

    matrix: sparse.csr_array
    diagonal: Array
    constant: Array  # the unit eigenvector to exclude
    count: int
    nullity: int
    chart_points: Array | None = None  # n x D; if they are flat, their coordinates are likely null vectors
    root: sparse.csr_array | None = None  # a square R with `matrix` = RᵀR, if the mass is constant

    @cached_property
    def principal_coordinates(self) -> Array:
        """The leading principal coordinates of `chart_points`, along the axes of a sample; n x 0 for None."""
        if self.chart_points is None:
            return np.empty((len(self.constant), 0))
        n = len(self.constant)
        # Evenly spaced rows of a grid can miss a direction.
        sample = self.chart_points[
            np.random.default_rng(0).choice(n, min(n, _AXIS_SAMPLE_SIZE), replace=False)
        ]
        center = sample.mean(axis=0)
        _, singular_values, axes = np.linalg.svd(sample - center, full_matrices=False)
        count = min(_MAX_AXIS_COUNT, int((singular_values > 1e-8 * singular_values[0]).sum()))
        axes = axes[:count].T / singular_values[0]
        return np.asarray(self.chart_points @ axes - center @ axes)

    def estimate_null_vectors(self, max_count: int) -> Array:
        """Return up to `nullity` and `max_count` principal coordinates of `chart_points`, as columns."""
        return self.principal_coordinates[:, : min(self.nullity, max_count)] * self.constant[:, None]

    def find_ties(self, values: Array, rows: Array) -> list[slice]:
        """Return the slices of `values` that are equal within rounding error."""
        return group_equal_values(values, self._estimate_rounding_errors(rows))

    @cached_property
    def gershgorin_bound(self) -> float:
        """The Gershgorin upper bound on the largest eigenvalue."""
        starts = self.matrix.indptr[:-1][np.diff(self.matrix.indptr) > 0]
        return float(np.add.reduceat(abs(self.matrix.data), starts).max(initial=0))

    @property
    def min_residual(self) -> float:
        """The residual norm that products with the matrix reach despite rounding errors."""
        return 1e-14 * self.gershgorin_bound

    @cached_property
    def _systematic_error(self) -> float:
        """The rounding error common to all points: the Rayleigh quotient of the constant vector."""
        return abs(self.constant @ (self.matrix @ self.constant))

    def count_including_ties(self, values: Array, resolution: float) -> int:
        """Return `count`, increased to include all `values` that equal the last requested one."""
        ends = (group.stop for group in group_equal_values(values, resolution) if group.stop >= self.count)
        return next(ends, self.count)

    def validate_eigenpairs(self, rows: Array) -> Eigenpairs:
        """Validate the eigenvectors `rows` against the matrix, and return the eigenpairs, ascending."""
        images = (self.matrix @ rows.T).T
        values = np.einsum("ij,ij->i", rows, images)
        images -= values[:, None] * rows
        residual = np.sqrt(np.einsum("ij,ij->i", images, images).max())
        if not residual < 100 * RESIDUAL_TOLERANCE * self.diagonal.max() + ROUNDING_ERROR:
            raise UndeterminedEigenvectorsError(
                f"The eigensolver stopped at a residual of {residual:.1g}, above its tolerance."
            )
        if values.min() < -NEGATIVITY_TOLERANCE:
            raise make_indefinite_error()
        is_zero = values <= self._estimate_rounding_errors(rows)
        if is_zero.sum() > self.nullity:
            raise UndeterminedEigenvectorsError(
                f"The eigenvectors are arbitrary: {is_zero.sum()} or more eigenvalues are zero within "
                f"rounding, where at most {self.nullity} are expected, so parts of the data are "
                "not constrained relative to the rest."
            )
        values[is_zero] = 0
        order = np.argsort(values, kind="stable")
        values, rows = values[order], rows[order]
        if self.find_ties(values, rows)[0].stop > max(
            self.count, self.nullity, min(16, len(self.constant) - 2)
        ):
            raise UndeterminedEigenvectorsError(
                "The eigenvectors are arbitrary: the smallest eigenvalues are all equal, as they are when "
                "the graph is complete and its weights are equal."
            )
        return values, rows

    def _estimate_rounding_errors(self, rows: Array) -> Array:
        """Estimate the rounding error in the eigenvalue of each of `rows`.

        Independent errors average out over a vector's support. Errors common to all points, as on a grid,
        appear in the constant vector.
        """
        squares = rows * rows * self.diagonal
        return (
            ROUNDING_ERROR * np.sqrt(np.einsum("ij,ij->i", squares, squares))
            + 4 * self._systematic_error
            + 1e-20
        )


def make_indefinite_error() -> InputError:
    return InputError("The operator has a negative eigenvalue. Its matrix must be positive semi-definite.")


def group_equal_values(values: Array, resolution: Array | float) -> list[slice]:
    """Split the sorted `values` into slices of one or more values that are equal within tolerance."""
    is_distinct = np.diff(values) > (TIE_TOLERANCE * abs(values) + resolution)[1:]
    bounds = [0, *(np.flatnonzero(is_distinct) + 1).tolist(), len(values)]
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))
