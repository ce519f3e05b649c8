"""Group nearby queries into cells, and select the candidate neighbours of a whole cell by lower bounds."""

import numpy as np
lazy from scipy import linalg, spatial

from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.runtime.parallel import limit_blas_threads, map_blocks
from mlbench.validation import Array

_MEAN_CELL_SIZE, _MAX_CELL_SIZE = 128, 320
_BOUND_DIM, _SAMPLE_SIZE = 24, 512
_BALL_SIZE = 32  # in points
_FLOAT32_SLACK = 1e-6  # the rounding error of a squared distance of at most 1


def estimate_principal_axes(points: Array, rank: int) -> Array:
    """Estimate an orthonormal basis (D x at most `rank`) of the leading principal subspace of `points`."""
    loadings = np.random.default_rng(0).random((rank, len(points)), dtype=np.float32).astype(points.dtype)
    # Centred loadings centre the points, without a copy of them.
    loadings = ((loadings - loadings.mean(axis=1, keepdims=True)) @ points) @ points.T
    loadings = _orthonormalize((loadings - loadings.mean(axis=1, keepdims=True)).T).T
    return _orthonormalize(((loadings - loadings.mean(axis=1, keepdims=True)) @ points).T)


def _orthonormalize(columns: Array) -> Array:
    # Unlike NumPy's, SciPy's QR stays in float32.
    return np.asarray(linalg.qr(columns, mode="economic", check_finite=False)[0])


class BoundProjector:
    """Map points to a few coordinates whose distances are lower bounds of the points' distances.

    The coordinates are the leading principal components of `points` (n x D) and the norm of the remainder.
    """

    def __init__(self, points: Array) -> None:
        sample = points[make_fixed_permutation(len(points))[:_SAMPLE_SIZE]]
        self._center = np.median(sample, axis=0)
        with limit_blas_threads():
            self._axes = estimate_principal_axes(sample - self._center, _BOUND_DIM)

    def __call__(self, points: Array) -> Array:
        def project_block(start: int, stop: int) -> Array:
            offsets = points[start:stop] - self._center
            components = offsets @ self._axes
            remainders = np.vecdot(offsets, offsets) - np.vecdot(components, components)
            return np.column_stack([components, np.sqrt(remainders.clip(0))])

        return np.vstack(map_blocks(project_block, len(points), max(64, 2**16 // points.shape[1])))


def group_into_cells(coordinates: Array) -> list[Array]:
    """Return the row indices of each Voronoi cell of a fixed random subset of `coordinates` (m x p).

    Consecutive cells, and consecutive rows of a cell, tend to share neighbours.
    """
    seeds = coordinates[make_fixed_permutation(len(coordinates))[::_MEAN_CELL_SIZE]]
    tree = spatial.KDTree(seeds)
    nearest = map_blocks(lambda start, stop: tree.query(coordinates[start:stop])[1], len(coordinates), 4096)
    labels = np.argsort(tree.indices)[np.concatenate(nearest)]
    order = np.argsort(labels, kind="stable")
    cells = []
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        tree_order = spatial.KDTree(coordinates[rows], leafsize=2).indices
        cells += np.array_split(rows[tree_order], -(-len(rows) // _MAX_CELL_SIZE))
    return cells


class CandidateIndex:
    """Select among `rows` the points that can be neighbours of a cell's queries.

    `coordinates` (n x p) are those of all points under a `BoundProjector`.
    """

    def __init__(self, coordinates: Array, rows: Array) -> None:
        self.row_fraction = len(rows) / len(coordinates)
        self._rows = rows[spatial.KDTree(coordinates[rows], leafsize=_BALL_SIZE // 4).indices]
        self._coordinates = coordinates[self._rows]
        # Each run of _BALL_SIZE points in the tree's order is bounded by a ball.
        starts = np.arange(0, len(rows), _BALL_SIZE)
        sizes = np.diff(starts, append=len(rows))
        self._ball_centers = np.add.reduceat(self._coordinates, starts) / sizes[:, None]
        offsets = self._coordinates - self._ball_centers.repeat(sizes, axis=0)
        self._ball_radii = np.sqrt(np.maximum.reduceat(np.vecdot(offsets, offsets), starts))

    def select_nearest(self, center: Array, count: int) -> tuple[Array, float]:
        """Return up to `count` rows near `center` (p), nearest first, and the distance of the last."""
        nearest_balls = np.argsort(self._measure_balls(center))[: 2 * count // _BALL_SIZE + 4]
        rows, _, squares = self._project_balls(nearest_balls, center)
        nearest = np.argsort(squares)[:count]
        return rows[nearest], float(np.sqrt(squares[nearest[-1]]))

    def select_within(self, center: Array, offsets: Array, max_squares: Array, excluded_rows: Array) -> Array:
        """Return the rows, except `excluded_rows`, that can be near one of m queries.

        The queries are at `offsets` (m x p) from `center`, and `max_squares` (m) are their squared radii.
        """
        query_squares = np.vecdot(offsets, offsets)
        max_radius = (np.sqrt(query_squares) + np.sqrt(max_squares)).max()
        balls = np.flatnonzero(self._measure_balls(center) - self._ball_radii <= max_radius)
        rows, row_offsets, row_squares = self._project_balls(balls, center)
        is_candidate = (row_squares <= max_radius**2) & ~np.isin(rows, excluded_rows, kind="table")
        unit = max_radius or 1.0
        excesses = compute_squares(
            (offsets / unit).astype(np.float32),
            ((query_squares - max_squares) / unit**2).astype(np.float32),
            (row_offsets[is_candidate] / unit).astype(np.float32),
            (row_squares[is_candidate] / unit**2).astype(np.float32),
        )
        return np.asarray(rows[is_candidate][excesses.min(axis=0) <= _FLOAT32_SLACK])

    def _measure_balls(self, center: Array) -> Array:
        offsets = self._ball_centers - center
        return np.sqrt(np.vecdot(offsets, offsets))

    def _project_balls(self, balls: Array, center: Array) -> tuple[Array, Array, Array]:
        """Return the rows in `balls`, their offsets from `center`, and the squared norms."""
        indices = (balls[:, None] * _BALL_SIZE + np.arange(_BALL_SIZE)).ravel()
        indices = indices[indices < len(self._rows)]
        offsets = self._coordinates.take(indices, axis=0)
        offsets -= center
        return self._rows[indices], offsets, np.vecdot(offsets, offsets)


def compute_squares(first: Array, first_squares: Array, second: Array, second_squares: Array) -> Array:
    """Compute the squared distances between the rows of `first` and `second`, given their squared norms."""
    # Two extra columns add the norms within the product.
    left = np.column_stack([-2 * first, first_squares, np.ones_like(first_squares)])
    return np.asarray(left @ np.column_stack([second, np.ones_like(second_squares), second_squares]).T)
