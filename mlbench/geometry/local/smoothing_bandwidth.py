"""Select the bandwidth of the Gaussian kernel under which the denoisers fit their planes."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from mlbench.geometry.local.local_pca import fit_local_pca
from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.geometry.local.planes import compute_min_patch_size
from mlbench.geometry.neighbors.search import query_knn_for_points
from mlbench.validation import Array

_FLAT_VARIANCE_RATIO = 0.2  # a patch with a lower ratio of normal to tangent variance is wider than the noise


def select_smoothing_bandwidth(points: Array, dim: int, indices: Array, distances: Array) -> float:
    """Select a bandwidth that exceeds the noise scale and balances the plane's variance against its bias.

    Patches are flattest at the size k where curvature and noise contribute equal normal variance. There the
    plane's bias is about the noise level. The bias scales as size^(2/d) and the variance as 1/size, so the
    optimal size is near k^(4/(d + 4)).

    `indices` and `distances` (probes x any count) list the nearest `points` to each probe. The probes are
    the first rows of `make_fixed_permutation`.
    """
    sizes: list[float] = []
    thicknesses: list[float] = []
    tangent_variances: list[float] = []
    flattest_level = None
    scales = _iterate_scales(points, compute_min_patch_size(dim), indices, distances)
    for level, (size, members) in enumerate(scales):
        variances = fit_local_pca(points, members, 0).variances
        normal_variances = variances[:, dim] if dim < variances.shape[1] else 0
        thickness = float(np.median(normal_variances / np.maximum(variances[:, dim - 1], 1e-300)))
        sizes.append(size)
        thicknesses.append(thickness)
        tangent_variances.append(float(np.median(variances[:, :dim].mean(axis=1))))
        if flattest_level is None:
            # Below the noise scale, small patches are flat by chance and thickness grows with size.
            if thickness < _FLAT_VARIANCE_RATIO or thickness < 0.8 * max(thicknesses):
                flattest_level = level
        elif thickness < thicknesses[flattest_level]:
            flattest_level = level
        elif thickness > 1.3 * thicknesses[flattest_level]:
            break  # later minima reflect the global shape: at a coarse scale a helix is a line
        if thickness < 1e-12:
            break
    flattest_level = flattest_level or 0
    first_flat = _find_first_flat_level(thicknesses[: flattest_level + 1])
    size = max(sizes[first_flat], sizes[flattest_level] ** (4 / (dim + 4)))
    size = min(size, 0.7**dim * sizes[flattest_level])  # keeps the bias below half the noise
    return float(np.sqrt(2 * np.interp(size, sizes, tangent_variances)))


def _find_first_flat_level(thicknesses: list[float]) -> int:
    """Return the first level from which all patches are flat, or nearly as flat as at the last level."""
    thick_levels = np.flatnonzero(np.array(thicknesses) > max(_FLAT_VARIANCE_RATIO, 1.1 * thicknesses[-1]))
    return int(thick_levels[-1]) + 1 if len(thick_levels) else 0


def _iterate_scales(
    points: Array, min_size: int, indices: Array, distances: Array
) -> Iterator[tuple[float, Array]]:
    """Yield (size in the full data, probes x k neighbour indices) for geometrically growing patches.

    Large patches are drawn from a subsample, so that k stays small.
    """
    n, order = len(points), make_fixed_permutation(len(points))
    size, neighbor_count = min_size, min(max(64, min_size), n)
    # A search of a subsample breaks ties by the position in `order`.
    positions, has_ties = np.argsort(order)[indices], (distances[:, 1:] == distances[:, :-1]).any(axis=1)
    tie_order = np.lexsort((positions[has_ties], distances[has_ties]))
    positions[has_ties] = np.take_along_axis(positions[has_ties], tie_order, axis=1)
    is_certain = (distances < distances[:, -1:]) | (indices.shape[1] == n)  # the last may tie with others

    @cache
    def find_nearest(count: int) -> Array:
        """Return the positions in `order` of each probe's neighbours among the first `count`."""
        is_sampled = is_certain & (positions < count)
        ranks = is_sampled.cumsum(axis=1, dtype=np.int32)
        if ranks[:, -1].min() >= neighbor_count:
            return np.asarray(positions[is_sampled & (ranks <= neighbor_count)]).reshape(len(positions), -1)
        return query_knn_for_points(points[order[:count]], points[order[: len(indices)]], neighbor_count)[0]

    while size <= max(n // 4, min_size):
        yield size, order[find_nearest(min(n, n * neighbor_count // size))[:, :size]]
        size = size * 3 // 2
