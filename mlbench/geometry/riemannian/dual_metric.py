"""Estimate an embedding's dual Riemannian metric at each point, corrected for sampling noise."""

import numpy as np
from scipy import sparse

from mlbench.geometry.linalg.jacobi import compute_eigh_descending
from mlbench.geometry.local.batching import run_in_batches
from mlbench.geometry.neighbors.index import to_float64
from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array

_BLOCK_SIZE = 4096  # in points
_MIN_UNROLLED_EDGES, _MAX_UNROLLED_DIM = 100_000, 4
_Range = Array | tuple[int, ...]  # only its length is read


class DualMetric:
    """Compute Hᵢ = Σⱼ wᵢⱼ Δy Δyᵀ + J (I - C) Jᵀ for the steps Δy = yⱼ - yᵢ of any embedding y.

    The sum is the Laplacian estimator of Perrault-Joncas and Meilă. It assumes that C = Σⱼ wᵢⱼ Δx Δxᵀ, the
    same sum for the data, is the identity, from which a random neighbourhood deviates by tens of per cent.
    The second term, with J the least-squares Jacobian, removes that error: a linear map A gives exactly A Aᵀ.
    """

    def __init__(self, neighborhoods: TangentNeighborhoods) -> None:
        self.neighborhoods = neighborhoods
        self._targets = neighborhoods.targets.astype(np.uint32)  # unsigned: no negative-index check
        # In the eigenbasis of C, J = Σ Δy slopeᵀ, and I - C is the diagonal `_moment_deficits`.
        self._slopes = np.empty_like(neighborhoods.steps)
        self._moment_deficits = np.empty((neighborhoods.n, neighborhoods.intrinsic_dim))

        def fit_batch(rows: Array, edges: Array) -> None:
            steps = neighborhoods.steps[edges]
            weighted = steps * neighborhoods.weights[edges][:, :, None]
            moments, axes = compute_eigh_descending(weighted.mT @ steps)
            is_spanned = moments > 1e-10 * moments[:, :1]
            self._slopes[edges] = weighted @ axes / np.where(is_spanned, moments, np.inf)[:, None]
            self._moment_deficits[rows] = 1 - moments

        run_in_batches(fit_batch, neighborhoods.indptr)

    def compute_matrices(self, coordinates: Array) -> Array:
        """Compute H (n x m x m) for the embedding `coordinates` (n x m)."""
        return self.compute_matrices_and_steps(coordinates)[0]

    def compute_matrices_and_steps(self, coordinates: Array) -> tuple[Array, Array]:
        """Compute H (n x m x m) and the weighted steps (edges x m) that the gradient requires.

        The weighted steps include the correction term, so that Hᵢ = Σⱼ Δy (weighted step)ᵀ.
        """
        n, indptr, targets = self.neighborhoods.n, self.neighborhoods.indptr, self._targets
        coordinates, dim = to_float64(coordinates), coordinates.shape[1]
        dual, weighted_steps = np.empty((n, dim, dim)), np.empty((len(targets), dim))

        def compute_block(start: int, stop: int) -> None:
            edges, starts = slice(indptr[start], indptr[stop]), indptr[start : stop + 1] - indptr[start]
            dual[start:stop] = self._compute_dual(
                np.arange(start, stop),
                starts,
                (coordinates[start:stop], coordinates, targets[edges]),
                weighted_steps[edges],
                is_unrolled=self._is_unrolled(dim),
            )

        map_blocks(compute_block, n, _BLOCK_SIZE)
        return dual, weighted_steps

    def compute_gradient(self, weighted_steps: Array, factors: Array) -> Array:
        """Compute the gradient in y of ½ Σᵢ tr(factorsᵢ Hᵢ), for fixed symmetric `factors` (n x m x m)."""
        gradient, dim = np.zeros(factors.shape[:2]), factors.shape[1]
        indptr, columns = (
            self.neighborhoods.indptr.astype(np.uint64),
            _make_range(dim, self._is_unrolled(dim)),
        )
        _accumulate_gradient(indptr, self._targets, weighted_steps, factors, columns, gradient)
        return gradient

    def _is_unrolled(self, dim: int) -> bool:
        """Test whether kernels for exactly `dim` columns repay their compilation."""
        max_dim = max(dim, self.neighborhoods.intrinsic_dim)
        return len(self._targets) >= _MIN_UNROLLED_EDGES and max_dim <= _MAX_UNROLLED_DIM

    def _compute_dual(
        self,
        rows: Array,
        starts: Array,
        endpoints: tuple[Array, Array, Array],
        weighted_steps: Array,
        is_unrolled: bool = False,
    ) -> Array:
        """Compute H of the points `rows`, and fill their `weighted_steps`, which `starts` delimits.

        `endpoints` is (origins, ends, targets): step e of point p is ends[targets[e]] - origins[p].
        """
        neighborhoods, dim = self.neighborhoods, weighted_steps.shape[1]
        dual = np.zeros((len(rows), dim, dim))
        _accumulate_dual(
            starts.astype(np.uint64),
            *endpoints,
            neighborhoods.indptr[rows].astype(np.uint64),
            neighborhoods.weights,
            self._slopes,
            self._moment_deficits[rows],
            _make_range(dim, is_unrolled),
            _make_range(neighborhoods.intrinsic_dim, is_unrolled),
            np.empty((dim, neighborhoods.intrinsic_dim)),
            dual,
            weighted_steps,
        )
        return (dual + dual.mT) / 2

    def measure_embedding(self, coordinates: Array) -> tuple[Array, Array, sparse.csr_array]:
        """Return H's d leading eigenvalues (n x d), the others' sum of squares (n), and the edge lengths.

        The lengths are a sparse n x n matrix. An edge's length is √(Δyᵀ G Δy), averaged over its two
        endpoints, with G the rank-d pseudo-inverse of H.
        """
        neighborhoods, d = self.neighborhoods, self.neighborhoods.intrinsic_dim
        leading = np.zeros((neighborhoods.n, d))
        residuals = np.empty(neighborhoods.n)
        lengths = np.empty(len(neighborhoods.targets))

        def measure_batch(rows: Array, edges: Array) -> None:
            steps = coordinates.take(neighborhoods.targets[edges], axis=0) - coordinates[rows, None]
            if steps.shape[2] > steps.shape[1]:  # rotate into as many columns as the point has edges
                steps = np.asarray(np.linalg.qr(steps.mT, mode="r")).mT
            starts = np.arange(len(rows) + 1) * edges.shape[1]
            flat_steps = to_float64(steps.reshape(edges.size, -1))
            origins = to_float64(np.zeros((len(rows), steps.shape[2])))
            endpoints = origins, flat_steps, np.arange(edges.size, dtype=np.uint32)
            values, axes = compute_eigh_descending(
                self._compute_dual(rows, starts, endpoints, np.empty(flat_steps.shape))
            )
            residuals[rows], values = np.sum(values[:, d:] ** 2, axis=1), np.maximum(values[:, :d], 0)
            leading[rows, : values.shape[1]] = values
            squares = (steps @ axes[:, :, :d]) ** 2
            squares /= np.where(values > 1e-14 * values[:, :1], values, np.inf)[:, None]
            lengths[edges] = np.sqrt(squares.sum(axis=2))

        run_in_batches(measure_batch, neighborhoods.indptr, coordinates.shape[1])
        return (
            leading,
            residuals,
            neighborhoods.build_edge_matrix((lengths + lengths[neighborhoods.reverse_edges]) / 2),
        )


def _make_range(length: int, is_unrolled: bool) -> _Range:
    """Make a sequence of `length`. numba compiles a tuple's length as a constant, and unrolls its loops."""
    return tuple(range(length)) if is_unrolled else np.arange(length)


@compile_kernel
def _accumulate_dual(
    starts: Array,
    origins: Array,
    coordinates: Array,
    targets: Array,
    first_edges: Array,
    weights: Array,
    slopes: Array,
    moment_deficits: Array,
    columns: _Range,
    axes: _Range,
    jacobian: Array,
    dual: Array,
    weighted_steps: Array,
) -> None:
    """Fill `weighted_steps`, and add stepsᵀ weighted_steps to the zeroed `dual`. `jacobian` is scratch."""
    for point in range(len(dual)):
        start, stop, edge_offset = starts[point], starts[point + 1], first_edges[point] - starts[point]
        for column in range(len(columns)):
            for axis in range(len(axes)):
                jacobian[column, axis] = 0.0
        for edge in range(start, stop):
            target = targets[edge]
            for column in range(len(columns)):
                step = coordinates[target, column] - origins[point, column]
                for axis in range(len(axes)):
                    jacobian[column, axis] += slopes[edge + edge_offset, axis] * step
        for column in range(len(columns)):
            for axis in range(len(axes)):
                jacobian[column, axis] *= moment_deficits[point, axis]
        for edge in range(start, stop):
            target = targets[edge]
            for column in range(len(columns)):
                term = weights[edge + edge_offset] * (coordinates[target, column] - origins[point, column])
                for axis in range(len(axes)):
                    term += slopes[edge + edge_offset, axis] * jacobian[column, axis]
                weighted_steps[edge, column] = term
            for row in range(len(columns)):
                step = coordinates[target, row] - origins[point, row]
                for column in range(len(columns)):
                    dual[point, row, column] += step * weighted_steps[edge, column]


@compile_kernel
def _accumulate_gradient(
    indptr: Array, targets: Array, weighted_steps: Array, factors: Array, columns: _Range, gradient: Array
) -> None:
    """Add factorsᵢ times the weighted step of each edge (i, j) to `gradient` at j; subtract it at i."""
    for point in range(len(gradient)):
        for edge in range(indptr[point], indptr[point + 1]):
            for row in range(len(columns)):
                term = 0.0
                for column in range(len(columns)):
                    term += factors[point, row, column] * weighted_steps[edge, column]
                gradient[targets[edge], row] += term
                gradient[point, row] -= term


def choose_neighbor_count(intrinsic_dim: int, n: int) -> int:
    """Choose the neighbour count for which graph paths on a surface are straight to about 1%."""
    return min(10 * max(intrinsic_dim, 2), n - 1)


def fit_isometry_scale(leading: Array, residuals: Array) -> tuple[float, float]:
    """Return the c that brings cH closest to a rank-d identity, and the remaining RMS distance over √d.

    `leading` (n x d) and `residuals` (n) are the leading eigenvalues of H and the sum of squares of the
    others.
    """
    if not leading.any():
        return 1.0, 1.0
    scale = leading.sum() / (np.sum(leading**2) + residuals.sum())
    mean_squared_error = (np.sum((scale * leading - 1) ** 2) + scale**2 * residuals.sum()) / leading.size
    return float(scale), float(min(1.0, np.sqrt(mean_squared_error)))


def compute_pseudo_inverse(dual: Array, rank: int) -> Array:
    """Compute the metric G, the rank-`rank` pseudo-inverse of each H in `dual` (n x m x m).

    A direction whose eigenvalue is numerically zero gets length 0.
    """
    values, vectors = np.linalg.eigh(dual)
    values, vectors = values[:, -rank:], vectors[:, :, -rank:]
    inverse = np.divide(1, values, out=np.zeros(values.shape), where=values > 1e-14 * np.abs(values[:, -1:]))
    return (vectors * inverse[:, None, :]) @ vectors.transpose(0, 2, 1)
