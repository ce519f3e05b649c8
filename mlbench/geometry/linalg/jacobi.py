"""Decompose many small matrices by Jacobi rotations: eigendecompositions and polar factors."""

import numpy as np

from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array

_MAX_JACOBI_ORDER = 6  # above this order, LAPACK's overhead per matrix is negligible


def compute_eigh_descending(matrices: Array) -> tuple[Array, Array]:
    """Return descending eigenvalues (m x r) and column eigenvectors (m x r x r) of m symmetric matrices."""
    if matrices.shape[1] > _MAX_JACOBI_ORDER:
        values, vectors = np.linalg.eigh(matrices)
        return values[:, ::-1].copy(), vectors[:, :, ::-1].copy()
    values, vectors = np.empty(matrices.shape[:2]), np.zeros(matrices.shape)
    _diagonalize(np.array(matrices, dtype=np.float64, order="C"), values, vectors)
    return values, vectors


def compute_nearest_rotations(matrices: Array) -> Array:
    """Compute the nearest matrix with orthonormal rows to each of `matrices` (n x d x m).

    A direction whose singular value is numerically zero stays zero.
    """
    rotations, order = np.zeros(matrices.shape), matrices.shape[1]
    _fill_polar_factors(np.array(matrices, dtype=np.float64, order="C"), np.empty((order, order)), rotations)
    return rotations


@compile_kernel(error_model="numpy")
def _compute_rotation(first: float, second: float, off_diagonal: float) -> tuple[float, float]:
    """Return the tangent and cosine of the least angle that diagonalizes a symmetric 2 x 2 matrix."""
    ratio = (second - first) / (2 * off_diagonal)
    tan = (1.0 if ratio >= 0 else -1.0) / (abs(ratio) + np.sqrt(1 + ratio * ratio))
    return tan, 1 / np.sqrt(1 + tan * tan)


@compile_kernel(error_model="numpy")
def _fill_polar_factors(a: Array, v: Array, factors: Array) -> None:
    """Orthogonalize the rows of each matrix of `a` in place; fill the zeroed `factors`. `v` is scratch."""
    count, order, width = a.shape
    for index in range(count):
        total = 0.0
        for p in range(order):
            for q in range(order):
                v[p, q] = 1.0 if p == q else 0.0
            for r in range(width):
                total += a[index, p, r] * a[index, p, r]
        for _ in range(50):
            rotated = False
            for p in range(order):
                for q in range(p + 1, order):
                    first = second = product = 0.0
                    for r in range(width):
                        first += a[index, p, r] * a[index, p, r]
                        second += a[index, q, r] * a[index, q, r]
                        product += a[index, p, r] * a[index, q, r]
                    if abs(product) <= 5e-16 * total:
                        continue
                    rotated = True
                    tan, cos = _compute_rotation(first, second, product)
                    for r in range(width):
                        x, y = a[index, p, r], a[index, q, r]
                        a[index, p, r], a[index, q, r] = cos * (x - tan * y), cos * (tan * x + y)
                    for r in range(order):
                        v[r, p], v[r, q] = cos * (v[r, p] - tan * v[r, q]), cos * (tan * v[r, p] + v[r, q])
            if not rotated:
                break
        for p in range(order):
            square = 0.0
            for r in range(width):
                square += a[index, p, r] * a[index, p, r]
            if square > 1e-14 * total:
                scale = 1 / np.sqrt(square)
                for q in range(order):
                    for r in range(width):
                        factors[index, q, r] += scale * v[q, p] * a[index, p, r]


@compile_kernel(error_model="numpy")
def _diagonalize(matrices: Array, values: Array, vectors: Array) -> None:
    """Diagonalize `matrices` in place by cyclic Jacobi rotations; fill `values` and the zeroed `vectors`."""
    order = matrices.shape[1]
    for index in range(len(matrices)):
        a, v = matrices[index], vectors[index]
        tolerance = 0.0
        for p in range(order):
            v[p, p] = 1.0
            for q in range(order):
                tolerance += 1e-17 * abs(a[p, q])
        for _ in range(50):
            rotated = False
            for p in range(order):
                for q in range(p + 1, order):
                    if abs(a[p, q]) <= tolerance:
                        continue
                    rotated = True
                    tan, cos = _compute_rotation(a[p, p], a[q, q], a[p, q])
                    sin = tan * cos
                    a[p, p] -= tan * a[p, q]
                    a[q, q] += tan * a[p, q]
                    a[p, q] = a[q, p] = 0.0
                    for r in range(order):
                        if r != p and r != q:
                            a[r, p], a[r, q] = cos * a[r, p] - sin * a[r, q], sin * a[r, p] + cos * a[r, q]
                            a[p, r], a[q, r] = a[r, p], a[r, q]
                        v[r, p], v[r, q] = cos * v[r, p] - sin * v[r, q], sin * v[r, p] + cos * v[r, q]
            if not rotated:
                break
        for p in range(order):
            for q in range(p + 1, order):
                if a[q, q] > a[p, p]:
                    a[p, p], a[q, q] = a[q, q], a[p, p]
                    for r in range(order):
                        v[r, p], v[r, q] = v[r, q], v[r, p]
            values[index, p] = a[p, p]
