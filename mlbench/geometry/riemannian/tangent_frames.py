"""Express each point's edges in its tangent plane: the local geometry that an isometry preserves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
lazy from scipy.sparse import csgraph

from mlbench.geometry.local.batching import run_in_batches
from mlbench.geometry.local.local_pca import fit_local_pca
from mlbench.geometry.riemannian.edge_products import compute_edge_products
from mlbench.geometry.riemannian.frame_fitting import fit_frames
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array

# Flatness is the largest normal variance divided by the smallest tangent variance.
_FLATNESS_THRESHOLD = 0.01
_SMOOTHING_STEPS = (1, 1, 2, 4, 8, 16, 32)
_PROBE_COUNT = 256
_BLOCK_ENTRIES = 1 << 18


@dataclass(frozen=True, eq=False)
class TangentNeighborhoods:
    """Hold each point's edges in its tangent frame.

    Neighbourhood i is the edges indptr[i]:indptr[i + 1], from point i to `targets`. Every edge is in the
    neighbourhoods of both its endpoints.
    """

    indptr: Array
    targets: Array
    order: Array  # the points in an order in which neighbours are close, so that they stay in the CPU cache
    frames: Array  # n x D x d, orthonormal tangent vectors
    steps: Array  # edges x d: each edge vector in the frame of its source point
    weights: Array  # per edge: Σ weight · ‖step‖² is d in each neighbourhood, or less in a very small one
    smoothing_iterations: int  # the number of averaging iterations applied before estimating the tangents

    @classmethod
    def from_graph(
        cls, points: Array, adjacency: sparse.csr_array, intrinsic_dim: int
    ) -> TangentNeighborhoods:
        """Build the neighbourhoods of `points` (n x D) from a symmetric n x n matrix of edge lengths.

        Every point must have an edge in `adjacency`.
        """
        adjacency = adjacency.sorted_indices()
        indptr, targets = adjacency.indptr, adjacency.indices
        weights, order = np.empty(len(targets)), csgraph.reverse_cuthill_mckee(adjacency, symmetric_mode=True)

        def compute_weights(_: Array, edges: Array) -> None:
            # A long edge keeps a positive weight, because it may be the only link between two parts.
            lengths = adjacency.data[edges]
            median_lengths = np.median(lengths, axis=1, keepdims=True)
            median_lengths = np.where(
                median_lengths > 0, median_lengths, lengths.max(axis=1, keepdims=True, initial=1e-300)
            )
            weights[edges] = np.maximum(1 / (1 + (lengths / (0.7 * median_lengths)) ** 2) ** 2, 1e-8)

        run_in_batches(compute_weights, indptr)
        points = _center_points(points)
        kernel = sparse.csr_array((weights, targets, indptr), shape=adjacency.shape)
        kernel = kernel + sparse.eye_array(len(points))
        smoothed, smoothing, flatness = _smooth_until_flat(points, kernel, order, intrinsic_dim)
        frames = fit_frames(smoothed, kernel, intrinsic_dim, order, flatness)

        # Without this floor, a cluster of near-duplicates would make the Laplacian ill-conditioned.
        min_moment = (1e-3 * (np.median(adjacency.data) or adjacency.data.mean())) ** 2

        degrees = np.diff(indptr)
        steps = compute_edge_products(frames.mT, points[:, None], indptr, targets, order)[:, :, 0]
        rows = np.arange(len(points) + 1)
        own_coordinates = compute_edge_products(frames.mT, points[:, None], rows, rows[:-1], rows[:-1])
        steps -= own_coordinates[:, :, 0].repeat(degrees, axis=0)
        squares = weights * np.einsum("ea,ea->e", steps, steps)
        moments = np.bincount(rows[:-1].repeat(degrees), squares, len(points)) / intrinsic_dim
        weights /= np.maximum(moments, min_moment).repeat(degrees)
        return cls(indptr, targets, order, frames, steps, weights, smoothing)

    @property
    def n(self) -> int:
        return len(self.indptr) - 1

    @property
    def intrinsic_dim(self) -> int:
        return int(self.steps.shape[1])

    def build_edge_matrix(self, values: Array) -> sparse.csr_array:
        """Build the sparse n x n matrix of `values`, which has one entry per edge."""
        return sparse.csr_array((values, self.targets, self.indptr), shape=(self.n, self.n))

    def build_laplacian(self) -> sparse.csr_array:
        """Build the n x n matrix L such that yᵀ L y = Σ weight · (yⱼ - yᵢ)² over all directed edges."""
        symmetric = self.build_edge_matrix(self.weights) + self.build_edge_matrix(self.weights).T
        return (sparse.diags_array(symmetric.sum(axis=1)) - symmetric).tocsr()

    @cached_property
    def reverse_edges(self) -> Array:
        """Return the index of the edge (j, i) for each edge (i, j)."""
        return self.build_edge_matrix(np.arange(len(self.targets))).T.tocsr().data


def _center_points(points: Array) -> Array:
    """Compute `subtract_mean(points)` in C order, on all threads."""
    centered, block_size = np.empty(points.shape), max(64, _BLOCK_ENTRIES // points.shape[1])

    def subtract_row(source: Array, row: Array) -> None:
        map_blocks(
            lambda start, stop: np.subtract(source[start:stop], row, out=centered[start:stop]),
            len(source),
            block_size,
        )

    subtract_row(points, points[0])
    subtract_row(centered, np.einsum("ij->j", centered) / len(centered))
    return centered


def _smooth_until_flat(
    points: Array, kernel: sparse.csr_array, order: Array, intrinsic_dim: int
) -> tuple[Array, int, float]:
    """Average `points` over `kernel` until locally flat; return them, the iteration count and flatness."""
    if points.shape[1] == intrinsic_dim:
        return points, 0, 0.0
    probes = kernel[np.arange(0, len(points), 1 + len(points) // _PROBE_COUNT)]

    def measure_flatness(smoothed: Array) -> float:
        variances = fit_local_pca(
            smoothed, probes.indices, 0, indptr=probes.indptr, weights=probes.data
        ).variances
        tangent_variances, normal_variances = np.pad(variances, ((0, 0), (0, intrinsic_dim))).T[
            intrinsic_dim - 1 :
        ][:2]
        return float(np.median(normal_variances / np.maximum(tangent_variances, 1e-300)))

    transitions = sparse.diags_array(1 / kernel.sum(axis=1)) @ kernel
    indptr, indices, order = (
        array.astype(np.int64) for array in (transitions.indptr, transitions.indices, order)
    )
    buffers: list[Array] = []  # reused, because the page faults of a new array cost as much as an iteration

    def average_neighbors(source: Array, retained: Array) -> Array:
        averages = next((array for array in buffers if array is not source and array is not retained), None)
        if averages is None:
            buffers.append(averages := np.empty(source.shape))
        map_blocks(
            lambda start, stop: _fill_averages(
                indptr, indices, transitions.data, order[start:stop], source, averages
            ),
            len(points),
            max(64, _BLOCK_ENTRIES // points.shape[1]),
        )
        return averages

    best, smoothed, iteration_count, best_flatness = (points, 0), points, 0, measure_flatness(points)
    for step_count in _SMOOTHING_STEPS:
        if best_flatness < _FLATNESS_THRESHOLD:
            break
        for _ in range(step_count):
            smoothed = average_neighbors(smoothed, best[0])
        iteration_count += step_count
        # Averaging reduces noise but not curvature, so accept only an improvement by a factor of 2.
        if (current_flatness := measure_flatness(smoothed)) < best_flatness / 2:
            best, best_flatness = (smoothed, iteration_count), current_flatness
    return *best, best_flatness


@compile_kernel
def _fill_averages(
    indptr: Array, indices: Array, weights: Array, rows: Array, source: Array, averages: Array
) -> None:
    """Fill `averages` at `rows` with the product of a CSR matrix and `source` (n x D)."""
    for row in rows:
        for column in range(source.shape[1]):
            averages[row, column] = 0.0
        start, stop = indptr[row], indptr[row + 1]
        remainder_start = stop - (stop - start) % 4
        for entry in range(start, remainder_start, 4):  # four rows at once overlap their cache misses
            x0, x1 = source[indices[entry]], source[indices[entry + 1]]
            x2, x3 = source[indices[entry + 2]], source[indices[entry + 3]]
            w0, w1, w2, w3 = weights[entry], weights[entry + 1], weights[entry + 2], weights[entry + 3]
            for column in range(source.shape[1]):
                total = averages[row, column] + w0 * x0[column] + w1 * x1[column]
                averages[row, column] = total + w2 * x2[column] + w3 * x3[column]
        for entry in range(remainder_start, stop):
            neighbor, weight = indices[entry], weights[entry]
            for column in range(source.shape[1]):
                averages[row, column] += weight * source[neighbor, column]
