"""Estimate the constant that converts a random walk's eigenvalues to the data's units."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlbench.geometry.local.local_pca import fit_local_pca
from mlbench.geometry.neighbors.search import compute_edge_lengths, query_knn
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array, make_read_only_view

_MAX_PATCHES = 512
_POINTS_PER_DIMENSION = 32  # smaller patches miss the sampling gaps, where a function is steepest
_INTERIOR_FRACTION = 0.7  # of the patches: those whose mean is closest to their query point


class InteriorPatches(NamedTuple):
    """The part of `estimate_laplacian_scale` that needs no function: m patches of k points."""

    members: Array  # m x k, starting with the query point
    reached: Array  # m x k: the mask of the members that are connected to it within the patch
    regressors: Array  # m x k x dim: from a function's values to its gradient in tangent coordinates
    masses: Array  # m: the summed degrees of the reached members
    lower_bound: float  # on the scale


def estimate_laplacian_scale(patches: InteriorPatches, weights: sparse.csr_array, smooth: Array) -> float:
    """Estimate the c for which c (I - P) approximates the Laplace-Beltrami operator.

    P is the random walk on `weights` (n x n). An untruncated Gaussian kernel on a dense sample has c = 4/h²,
    which is twice the dimension over the mean squared step. On a sparse graph the walk diffuses more slowly
    than its steps imply, so that value is only a lower bound. Therefore c is measured on a smooth function f
    (`smooth`, n values), as the ratio of ‖∇f‖² to ½ Σⱼ Pᵢⱼ (fⱼ - fᵢ)² over `patches`.
    """
    values = smooth[patches.members]
    gradients = np.einsum("ijk,ij->ik", patches.regressors, values - values[:, :1])
    energy = _sum_energy(weights, smooth, patches.members[patches.reached])
    measured = (patches.masses * (gradients**2).sum(axis=1)).sum() / energy if energy > 0 else 0.0
    return float(max(measured, patches.lower_bound))


def fit_interior_patches(
    points: Array, weights: sparse.csr_array, degrees: Array, dim: int
) -> InteriorPatches:
    """Fit `dim` tangent coordinates to a fixed sample of patches of `points` (n x D).

    `degrees` are the row sums of `weights` (n x n). Patches near a boundary are excluded, because a gradient
    and the walk's steps disagree there.
    """
    n = len(points)
    rows = np.sort(np.random.default_rng(0).choice(n, min(n, _MAX_PATCHES, max(n // 8, 64)), replace=False))
    edges = weights[rows].tocoo()
    squares = compute_edge_lengths(points, rows[edges.row], edges.col) ** 2
    mean_squares = np.bincount(edges.row, edges.data * squares) / degrees[rows]
    lower_bound = 2 * dim / np.median(mean_squares)

    neighbor_count = min(_POINTS_PER_DIMENSION * min(max(dim, 2), 4), max(n // 12, 4 * dim), n - 1)
    members = np.column_stack([rows, query_knn(points, neighbor_count, rows)[0]]).astype(np.int32)
    reached = _find_reachable_members(weights, members)
    masses = degrees[members] * reached
    totals = masses.sum(axis=1)
    fractions = masses / totals[:, None]

    pca = fit_local_pca(points, members, dim, weights=fractions)
    variances = pca.variances[:, :dim]
    tangent = pca.coordinates[:, :, : variances.shape[1]]
    # A direction of negligible variance would only amplify noise.
    variances = np.where(variances > 1e-2 * variances[:, :1], variances, np.inf)
    traces = pca.variances.sum(axis=1)
    offsets = (tangent[:, 0] ** 2).sum(axis=1) / np.maximum(traces, 1e-300)
    interior = offsets <= np.quantile(offsets, _INTERIOR_FRACTION) + 1e-6
    # At scales far below the step length, as among near-duplicates, f is not smooth.
    interior &= traces > 0.05 * np.maximum(mean_squares, np.median(mean_squares))
    regressors = tangent * fractions[:, :, None] / variances[:, None]
    return InteriorPatches(
        members[interior], reached[interior], regressors[interior], totals[interior], lower_bound
    )


def _sum_energy(weights: sparse.csr_array, f: Array, rows: Array) -> float:
    """Return the sum of ½ Wᵢⱼ (fⱼ - fᵢ)² over the edges of `rows`, in which a row may repeat."""
    counts = np.bincount(rows, minlength=len(f))
    rows = np.flatnonzero(counts)
    edges = weights[rows]
    edges.data *= np.square(f.take(edges.indices) - f[rows].repeat(np.diff(edges.indptr)))
    return float(np.sum(edges.sum(axis=1) * counts[rows]) / 2)


def _find_reachable_members(weights: sparse.csr_array, members: Array) -> Array:
    """Return the mask of the `members` (m x k) that are connected to their patch's first point within it.

    The other members are across a fold.
    """
    reached = np.empty(members.shape, np.bool_)
    arrays = weights.indptr.astype(np.int64), weights.indices.astype(np.int32, copy=False)
    indptr, indices = map(make_read_only_view, arrays)
    scratch = np.zeros(weights.shape[0], np.bool_), np.empty(members.shape[1], np.int32)
    _mark_reachable(indptr, indices, members, *scratch, reached)
    return reached


@compile_kernel
def _mark_reachable(
    indptr: Array, indices: Array, members: Array, is_pending: Array, queue: Array, reached: Array
) -> None:
    """Fill `reached` by a breadth-first search of each patch. `is_pending` (n) must be all False."""
    size = members.shape[1]
    for patch in range(len(members)):
        for member in range(1, size):
            is_pending[members[patch, member]] = True
        queue[0], queue_start, queue_end = members[patch, 0], 0, 1
        while queue_start < queue_end < size:
            point = queue[queue_start]
            queue_start += 1
            for edge in range(np.uint64(indptr[point]), np.uint64(indptr[point + 1])):
                neighbor = np.uint32(indices[edge])
                if is_pending[neighbor]:
                    queue[queue_end], is_pending[neighbor] = neighbor, False
                    queue_end += 1
        for member in range(size):
            reached[patch, member] = not is_pending[members[patch, member]]
            is_pending[members[patch, member]] = False
