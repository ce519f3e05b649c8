"""Fit tangent frames; on wide data, from squared distances that overlapping neighbourhoods share."""

import numpy as np
from scipy import sparse

from mlbench.geometry.local.local_pca import fit_local_pca
from mlbench.geometry.neighbors.index import to_float64
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array

# Smaller inputs do not repay the kernels' compilation, and with a smaller gap the iteration converges slowly.
_MIN_COLUMNS, _MIN_ENTRIES, _MAX_FLATNESS = 64, 1 << 21, 0.2
_BLOCK_SIZE = 2048  # in points
_CACHE_SIZE = 1 << 14  # in pairs of points; a power of 2
_MAX_ITERATIONS = 64
_RESIDUAL_TOLERANCE = 1e-14  # relative to the total variance
_MAX_INVERSE_TRACE = 1e3  # a frame's orthonormality error is about this multiple of the rounding unit


def fit_frames(points: Array, kernel: sparse.csr_array, dim: int, order: Array, flatness: float) -> Array:
    """Fit orthonormal bases (n x D x `dim`) of the leading principal subspace of each neighbourhood.

    `points` is n x D, and row i of `kernel` (n x n) holds the weights of neighbourhood i. `flatness` is the
    typical ratio of variance `dim` + 1 to variance `dim`, and the rows are visited in `order`. Neither
    changes a subspace beyond rounding.
    """
    if points.shape[1] >= _MIN_COLUMNS and points.size >= _MIN_ENTRIES and flatness < _MAX_FLATNESS:
        return fit_frames_from_distances(points, kernel, dim, order)
    return _fit_frames_by_pca(points, kernel, dim, order)


def _fit_frames_by_pca(points: Array, lists: sparse.csr_array, dim: int, order: Array | None = None) -> Array:
    frames = fit_local_pca(
        points, lists.indices, dim, indptr=lists.indptr, weights=lists.data, frames=True, order=order
    ).tangents
    assert frames is not None
    return frames


def fit_frames_from_distances(points: Array, kernel: sparse.csr_array, dim: int, order: Array) -> Array:
    """Compute `fit_frames` by subspace iteration on Gram matrices, which come from squared distances.

    A neighbourhood that is thin, or has no gap after `dim` variances, is fitted by `fit_local_pca`.
    """
    frames, is_fitted = np.empty((len(points), dim, points.shape[1])), np.zeros(len(points), np.bool_)
    points = to_float64(points)
    indptr, indices, order = (array.astype(np.int64) for array in (kernel.indptr, kernel.indices, order))

    def fit_block(start: int, stop: int) -> None:
        rows = order[start:stop]
        size = int((indptr[rows + 1] - indptr[rows]).max())
        cache = np.full(_CACHE_SIZE, -1), np.empty(_CACHE_SIZE)
        scratch = np.empty((size, size)), np.empty((dim, size)), np.empty((dim, size)), np.empty(size)
        _fill_frames(points, indptr, indices, kernel.data, rows, cache, scratch, frames, is_fitted)

    map_blocks(fit_block, len(points), _BLOCK_SIZE)
    rows = order[~is_fitted[order]]
    frames.mT[rows] = _fit_frames_by_pca(points, kernel[rows], dim)
    return frames.mT


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _fill_frames(
    points: Array,
    indptr: Array,
    indices: Array,
    weights: Array,
    rows: Array,
    cache: tuple[Array, Array],
    scratch: tuple[Array, Array, Array, Array],
    frames: Array,
    is_fitted: Array,
) -> None:
    """Fill `frames` (n x d x D) and set `is_fitted` at those of `rows` whose subspace iteration converges.

    `cache` is a direct-mapped table of pair keys and squared distances.
    """
    (keys, squares), (gram, basis, images, residual) = cache, scratch
    for row in rows:
        start, size = indptr[row], indptr[row + 1] - indptr[row]
        origin, total_weight = 0, 0.0
        for p in range(size):
            total_weight += weights[start + p]
            if weights[start + p] > weights[start + origin]:
                origin = p
            gram[p, p] = 0.0
            for q in range(p):
                first, second = indices[start + p], indices[start + q]
                key, slot = first * len(points) + second, (first * 40_503 + second) & (_CACHE_SIZE - 1)
                if keys[slot] != key:
                    square = 0.0
                    for column in range(points.shape[1]):
                        difference = points[first, column] - points[second, column]
                        square += difference * difference
                    keys[slot], squares[slot] = key, square
                gram[p, q] = gram[q, p] = squares[slot]

        # Double centring turns the squared distances into the Gram matrix about the weighted mean.
        grand_mean = 0.0
        for p in range(size):
            mean = 0.0
            for q in range(size):
                mean += weights[start + q] * gram[p, q]
            images[0, p], basis[0, p] = mean / total_weight, np.sqrt(weights[start + p])
            grand_mean += weights[start + p] * images[0, p] / total_weight
        # The scale gives a trace of 1.
        trace = total_weight * grand_mean / 2
        for p in range(size):
            scale = basis[0, p] / (2 * trace)
            for q in range(size):
                gram[p, q] = (images[0, p] + images[0, q] - grand_mean - gram[p, q]) * basis[0, q] * scale
        if not _find_leading_subspace(gram, size, basis, images, residual):
            continue

        # Each frame vector combines the offsets from the heaviest member, with coefficients that sum to zero.
        is_fitted[row] = True
        center = indices[start + origin]
        for axis in range(len(basis)):
            mean = 0.0
            for p in range(size):
                basis[axis, p] *= np.sqrt(weights[start + p] / trace)
                mean += basis[axis, p] / total_weight
            for p in range(size):
                basis[axis, p] -= mean * weights[start + p]
            for column in range(points.shape[1]):
                frames[row, axis, column] = 0.0
        for p in range(0, size, 2):  # two members at once halve the stores
            q = min(p + 1, size - 1)
            first, second = indices[start + p], indices[start + q]
            for axis in range(len(basis)):
                first_factor, second_factor = basis[axis, p], basis[axis, q] * (q > p)
                for column in range(points.shape[1]):
                    first_term = first_factor * (points[first, column] - points[center, column])
                    second_term = second_factor * (points[second, column] - points[center, column])
                    frames[row, axis, column] += first_term + second_term


@compile_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _find_leading_subspace(gram: Array, size: int, basis: Array, images: Array, residual: Array) -> bool:
    """Fill the d rows of `basis`, B, so that they span the leading eigenvectors of G, and B G Bᵀ = I.

    G is the leading `size` x `size` block of `gram`, positive semidefinite with trace 1.
    `images` and `residual` are scratch.
    Return False if the subspace iteration does not converge, or the subspace is thin or may not be leading.
    """
    dim, total_square = len(basis), 0.0
    for p in range(size):
        for q in range(size):
            total_square += gram[p, q] * gram[p, q]
        for axis in range(dim):
            images[axis, p] = np.sin((p + 1.0) * (axis + 1.0))
    for _ in range(_MAX_ITERATIONS):
        inverse_trace = 0.0
        for axis in range(dim):
            for p in range(size):
                basis[axis, p] = images[axis, p]
            for other in range(axis):
                product = _compute_row_product(basis, axis, images, other, size)
                for p in range(size):
                    basis[axis, p] -= product * basis[other, p]
            for p in range(size):
                images[axis, p] = _compute_row_product(gram, p, basis, axis, size)
            scale = 1 / np.sqrt(_compute_row_product(basis, axis, images, axis, size))
            for p in range(size):
                basis[axis, p] *= scale
                images[axis, p] *= scale
                inverse_trace += basis[axis, p] * basis[axis, p]
        # In an invariant subspace, B G = H B for H = (B G)(B G)ᵀ, whose inverse has the trace ‖B‖².
        residual_square, remainder_square = 0.0, total_square
        for axis in range(dim):
            for p in range(size):
                residual[p] = images[axis, p]
            for other in range(dim):
                product = _compute_row_product(images, axis, images, other, size)
                remainder_square -= product * product
                for p in range(size):
                    residual[p] -= product * basis[other, p]
            for p in range(size):
                residual_square += residual[p] * residual[p]
        if not residual_square > _RESIDUAL_TOLERANCE**2 * inverse_trace:  # also if it is NaN
            # 1 / inverse_trace is at most H's least eigenvalue; the remainder's norm is at least G's next.
            return inverse_trace < _MAX_INVERSE_TRACE and remainder_square * inverse_trace**2 < 0.9
    return False


@compile_kernel(fastmath={"reassoc", "contract"})
def _compute_row_product(first: Array, first_row: int, second: Array, second_row: int, size: int) -> float:
    product = 0.0
    for column in range(size):
        product += first[first_row, column] * second[second_row, column]
    return product
