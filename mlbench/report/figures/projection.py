"""Projection of points of any dimension to the page."""

import numpy as np
from scipy import sparse

from mlbench.validation import Array, Matrix

MAX_POINTS = 3000
_AZIMUTH, _ELEVATION = np.radians(14), np.radians(24)
_RIGHT = np.array([np.cos(_AZIMUTH), np.sin(_AZIMUTH), 0])
_TOWARD = np.array(
    [np.sin(_AZIMUTH) * np.cos(_ELEVATION), -np.cos(_AZIMUTH) * np.cos(_ELEVATION), np.sin(_ELEVATION)]
)
_CAMERA = np.column_stack([_RIGHT, np.cross(_TOWARD, _RIGHT), _TOWARD])


def select_plotted_rows(count: int) -> Array:
    if count <= MAX_POINTS:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, MAX_POINTS, replace=False))


def build_camera_matrix(dim: int) -> Array:
    """Return the dim x 3 orthographic map of the first three coordinates to right, up and depth."""
    return np.eye(dim, 3) @ _CAMERA if dim >= 3 else np.eye(dim, 3)


def project_to_view(points: Array) -> Array:
    """Return `points` in camera coordinates, centered, with the longer side of the view scaled to 1."""
    view = (points - points.mean(axis=0)) @ build_camera_matrix(points.shape[1])
    view -= (view.min(axis=0) + view.max(axis=0)) / 2
    return view / (np.ptp(view[:, :2], axis=0).max() or 1)


def reduce_to_3d(points: Matrix) -> Array:
    """Return `points`, or their first three principal components if they have more than three columns."""
    if points.shape[1] <= 3:
        return points.toarray() if sparse.issparse(points) else points
    # Sparse points are centered after each product instead, so that they stay sparse.
    matrix = points if sparse.issparse(points) else points - points.mean(axis=0)

    def project(basis: Array) -> Array:
        projected = matrix @ basis
        return projected - projected.mean(axis=0)

    # A few block power steps: a full SVD of thousands of wide rows would take seconds.
    basis = np.random.default_rng(0).standard_normal((points.shape[1], min(points.shape[1], 12)))
    for _ in range(6):
        basis = np.linalg.qr(matrix.T @ project(basis)).Q
    left, singular_values, _ = np.linalg.svd(project(basis), full_matrices=False)
    return (left * singular_values)[:, :3]


def describe_projection(dim: int) -> str:
    return f"3 principal axes of {dim}" if dim > 3 else ""


def scale_to_unit_range(column: Array) -> Array:
    return (column - column.min()) / (np.ptp(column) or 1)
