"""Estimate intrinsic dimension from a fixed sample of rows. The points (n x D) must be distinct."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components

from mlbench.geometry.local.local_pca import fit_local_pca, fit_patch_pca
from mlbench.geometry.local.multiscale import (
    iter_multiscale_neighbors,
    make_fixed_permutation,
    project_to_signal_components,
)
from mlbench.geometry.local.neighbor_dimension import (
    LIKELIHOOD_NEIGHBORS,
    QUERY_COUNT,
    compute_likelihood_dimension,
    compute_neighbor_distances,
    fills_span,
    get_max_dimension,
    is_undersampled,
)
from mlbench.geometry.local.variance_gaps import (
    CLEAR_GAP_RATIO,
    MIN_CURVE_PATCH_SIZE,
    is_bell_shaped,
    iter_gaps,
)
from mlbench.geometry.neighbors.search import query_knn
from mlbench.runtime.parallel import limit_blas_threads, map_lazily
from mlbench.validation import Array

MIN_POINTS = 3
_MIN_POINTS_FOR_PATCHES = 20  # with fewer points, the data set is the only neighbourhood
_PATCH_COUNT = 256
_PROBE_COUNT = 128  # neighbourhoods that are checked for sparse curves, near-duplicates and scan lines
_PATCH_SIZES = (MIN_CURVE_PATCH_SIZE, 12, 20, 40)
_SHARP_GAP_RATIO = 15.0
_MAX_QUARTILE_RADII = 3.0  # from the median, relative to the upper quartile of that distance
_MAX_COPIES = 20
_MIN_DISTANCE_JUMP = 4.0  # ratio of successive neighbour distances; a random sample of a curve has about 2.5
_MIN_NOISE_ROUGHNESS = 0.3
_MIN_ROUGHNESS_JUMP = 3.0
_MAX_RELATIVE_RADIUS = 2.0  # of a point's neighbourhood, relative to the 90th percentile; more is an outlier


@dataclass(frozen=True)
class DimensionEstimate:
    """An intrinsic dimension, and how far the sample supports it.

    `status` is "resolved" if local PCA separates the manifold from noise, or the data fills its span.
    Otherwise `value` comes from a weak gap, or from neighbour distances, which count noise as dimensions.
    It is then a "lower bound" if the sample is too small to show a higher dimension, or else "approximate".
    """

    value: int
    status: Literal["resolved", "approximate", "lower bound"] = "resolved"


class _Gap(NamedTuple):
    """A drop in local variance after `dim` components. Gaps sort by their strength as evidence."""

    is_curve_test: bool  # a sparse curve also resembles a curved surface, but a surface fails the curve test
    ratio: float
    dim: int
    is_finest: bool  # the remainder was not tested for its shape


def estimate_dimension(points: Array) -> int:
    """Return the intrinsic dimension that the pipeline uses for data whose manifold is unknown."""
    return compute_dimension_estimate(points).value


def compute_dimension_estimate(
    points: Array, get_known_distances: Callable[[], Array | None] = lambda: None
) -> DimensionEstimate:
    """Estimate the intrinsic dimension by local PCA or, if no scale shows a gap, by maximum likelihood.

    `get_known_distances` returns each point's distances to at least `LIKELIHOOD_NEIGHBORS` neighbours, if
    they are available without a search.
    """
    if len(points) < _MIN_POINTS_FOR_PATCHES:
        variances = np.linalg.svd(points - points.mean(axis=0), compute_uv=False) ** 2
        rank = max(1, int(np.sum(variances > variances[0] / CLEAR_GAP_RATIO**2)))
        if rank < points.shape[1] and 2 * rank >= len(points):
            return DimensionEstimate(rank, "lower bound")
        return DimensionEstimate(rank)
    n, (points, reduced) = len(points), _project_without_outliers(points)
    levels = _iter_patches(reduced)
    finest = next(levels)
    if (representatives := _find_representatives(points, reduced, finest)) is not None:
        return compute_dimension_estimate(points[representatives])
    coarser_levels, levels = itertools.tee(itertools.chain([finest], levels))
    gap = _search_scales(reduced, levels)
    if gap is not None and gap.status == "resolved":
        if _has_scan_lines(reduced, gap.value, coarser_levels):
            # A sparse random subsample is as dense across the lines as along them.
            for step in (4, 16):
                subsample = points[make_fixed_permutation(len(points))[::step]]
                if len(subsample) >= _MIN_POINTS_FOR_PATCHES:
                    estimate = compute_dimension_estimate(subsample)
                    if estimate.status == "resolved" and estimate.value > gap.value:
                        return estimate
        return gap
    # Both are nearly always needed, and the first is too small to occupy more than one thread.
    steps: list[Callable[[Array], Any]] = [
        _project_to_smooth_directions,
        partial(compute_neighbor_distances, k=LIKELIHOOD_NEIGHBORS),
    ]
    results = map_lazily(lambda step: step(reduced), steps)
    if (denoised := next(results)) is not None:
        denoised_gap = _search_scales(denoised, _iter_patches(denoised))
        if denoised_gap is not None and denoised_gap.status == "resolved":
            return denoised_gap
        if denoised_gap is None and fills_span(denoised, denoised.shape[1]):
            return DimensionEstimate(denoised.shape[1])
        gap = denoised_gap or gap
    span_dim, distances = reduced.shape[1], next(results)

    def measure_unreduced_distances() -> Array:
        known_distances = get_known_distances() if len(points) == n else None
        return compute_neighbor_distances(points, LIKELIHOOD_NEIGHBORS, known_distances)

    # Without the second test, the noise components that `reduced` keeps would count as its span.
    if fills_span(reduced, span_dim, distances) and (
        reduced is points or fills_span(points, span_dim, measure_unreduced_distances())
    ):
        return DimensionEstimate(span_dim)
    if gap is not None:
        return gap
    if span_dim <= 3:
        # Isotropic data has no component above the noise floor, and is reduced to three arbitrary ones.
        reduced, distances = points, measure_unreduced_distances()
    return estimate_dimension_from_distances(distances, len(points), get_max_dimension(reduced))


def estimate_dimension_from_distances(distances: Array, n: int, max_dim: int) -> DimensionEstimate:
    """Estimate a dimension of at most `max_dim` from neighbour distances alone, by maximum likelihood.

    `distances` (rows x k) holds the positive, ascending distances from some of n points to their neighbours.
    """
    value = int(np.clip(round(compute_likelihood_dimension(distances, max_dim)), 1, max_dim))
    return DimensionEstimate(value, "lower bound" if is_undersampled(value, n) else "approximate")


def estimate_gap_dimension(points: Array) -> int | None:
    """Return the dimension that local PCA resolves, or None if it resolves none."""
    estimate = compute_dimension_estimate(points)
    return estimate.value if estimate.status == "resolved" else None


def _project_without_outliers(points: Array) -> tuple[Array, Array]:
    """Return `points` without the far outliers, and their projection onto the signal components.

    A coarse neighbourhood that includes an outlier is elongated, and would show a false gap.
    """
    reduced = project_to_signal_components(points)
    offsets = reduced - np.median(reduced[make_fixed_permutation(len(points))[:QUERY_COUNT]], axis=0)
    radii = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    is_inlier = radii <= _MAX_QUARTILE_RADII * np.quantile(radii, 0.75)
    if is_inlier.all() or is_inlier.sum() < _MIN_POINTS_FOR_PATCHES:
        return points, reduced
    inliers = points[is_inlier]
    return inliers, project_to_signal_components(inliers)


def _iter_patches(points: Array) -> Iterator[Array]:
    return iter_multiscale_neighbors(points, _PATCH_SIZES[-1], _PATCH_COUNT)


def _search_scales(points: Array, levels: Iterator[Array]) -> DimensionEstimate | None:
    """Return the dimension at the finest scale with a clear gap, or else at the widest gap, or None.

    Anisotropic noise and curvature have gaps of their own, but these widen at no scale. A clear gap that
    never becomes sharp therefore yields to any gap at a lower dimension whose remainder is bell-shaped.
    `levels` holds the neighbour lists of `points` from `_iter_patches`.
    """
    clear_dim, gaps = None, []
    for gap in _iter_scale_gaps(points, levels):
        if clear_dim is None and gap.ratio > CLEAR_GAP_RATIO:
            clear_dim = gap.dim
        if gap.dim == clear_dim and (gap.dim == 1 or gap.ratio > _SHARP_GAP_RATIO):
            return DimensionEstimate(gap.dim)
        gaps.append(gap)
    if clear_dim is not None:
        dim = min([clear_dim, *(gap.dim for gap in gaps if not gap.is_finest)])
        return DimensionEstimate(dim, "resolved" if dim == clear_dim else "approximate")
    return DimensionEstimate(max(gaps).dim, "approximate") if gaps else None


def _iter_scale_gaps(points: Array, levels: Iterator[Array]) -> Iterator[_Gap]:
    """Yield the gaps in the local variances, from the finest scale to the coarsest."""

    def iter_scales() -> Iterator[tuple[int, Array, int]]:
        for level, members in enumerate(levels):
            smaller_sizes = [size for size in _PATCH_SIZES if level == 0 and size < members.shape[1]]
            yield from ((level, members, size) for size in [*smaller_sizes, members.shape[1]])

    return itertools.chain.from_iterable(map_lazily(lambda scale: _find_gaps(points, *scale), iter_scales()))


def _find_gaps(points: Array, level: int, members: Array, size: int) -> list[_Gap]:
    """Return the gaps in the variances of the first `size` points of each of the lists `members`."""
    # The smallest patches are for sparse curves, and too noisy for a higher dimension.
    is_curve_test = size == _PATCH_SIZES[0] < members.shape[1]
    max_dim = min(1 if is_curve_test else size // 4, points.shape[1] - 1)
    if max_dim < 1:
        return []
    patches = members[: _PROBE_COUNT if is_curve_test else None, :size]
    pca = fit_local_pca(points, patches, min(max_dim + 5, points.shape[1]))
    is_finest = level == 0 and size <= _PATCH_SIZES[1]
    return [_Gap(is_curve_test, ratio, dim, is_finest) for dim, ratio in iter_gaps(pca, max_dim, is_finest)]


def _find_representatives(points: Array, reduced: Array, members: Array) -> Array | None:
    """Return one row of each group of near-duplicates, or None unless most points have near-duplicates.

    `members` lists neighbours in `reduced`, the projection of `points`, each starting with its query point.
    """
    patches = points[members[:_PROBE_COUNT, : _MAX_COPIES + 1]]
    distances = np.maximum(np.sort(np.linalg.norm(patches[:, 1:] - patches[:, :1], axis=2), axis=1), 1e-150)
    jumps = distances[:, 1:] / distances[:, :-1]
    if np.median(jumps.max(axis=1)) < _MIN_DISTANCE_JUMP:
        return None
    rows, last_copies = np.arange(len(jumps)), jumps.argmax(axis=1)
    radius = np.median(distances[rows, last_copies] * np.sqrt(jumps[rows, last_copies]))
    neighbors, distances = query_knn(reduced, jumps.shape[1])
    is_copy = (distances < radius) & (neighbors < np.arange(len(points))[:, None])
    representatives = np.flatnonzero(~is_copy.any(axis=1))
    return representatives if _MIN_POINTS_FOR_PATCHES <= len(representatives) < 0.8 * len(points) else None


def _has_scan_lines(points: Array, dim: int, levels: Iterator[Array]) -> bool:
    """Return whether the points form many adjacent, disconnected pieces of dimension `dim`.

    The rows of an anisotropic grid do. The turns of a helix or a roll are adjacent too, but connected.
    """

    def is_flat(members: Array) -> bool:
        variances = fit_local_pca(points, members[:_PROBE_COUNT], 1).variances
        ratios = variances[:, dim] / np.maximum(variances[:, dim - 1], 1e-300)
        return bool(np.median(ratios) < 1 / CLEAR_GAP_RATIO)

    # A scan line can be much denser than the planes of a stack, so curves are probed at coarser scales.
    probed_levels = list(itertools.islice(levels, 3 if dim == 1 else 1))
    finest, members = probed_levels[0], probed_levels[-1][:_PROBE_COUNT]
    if is_flat(members):
        return False
    flat_sizes = [size for size in _PATCH_SIZES if 4 * dim <= size and is_flat(finest[:, :size])]
    if not flat_sizes:
        return False
    # Half of a patch, since the neighbours of a line's end all lie on one side, and reach twice as far.
    n, neighbors = len(points), query_knn(points, min(flat_sizes[-1], finest.shape[1]) // 2)[0]
    indptr = np.arange(n + 1) * neighbors.shape[1]
    graph = sparse.csr_array((np.ones(neighbors.size), neighbors.ravel(), indptr), (n, n))
    labels = np.sort(connected_components(graph, directed=False)[1][members], axis=1)
    return bool(np.median(1 + np.count_nonzero(np.diff(labels, axis=1), axis=1)) >= 3)


def _project_to_smooth_directions(points: Array) -> Array | None:
    """Project a sample of `points` onto the directions that vary little between neighbours.

    A direction's roughness is its variance between neighbours over its total variance. Noise of any
    covariance is rough, and more so once the neighbours are searched along the smooth directions. Return
    None unless the directions split into a smooth group and a rough, bell-shaped one.
    """
    sample = points[make_fixed_permutation(len(points))[:QUERY_COUNT]]
    # The direction of an outlier is rough and heavy-tailed, so it would be dropped as noise.
    radii = query_knn(sample, 10)[1][:, -1]
    sample = sample[radii <= _MAX_RELATIVE_RADIUS * np.quantile(radii, 0.9)]
    with limit_blas_threads():
        whitened, singular_values, _ = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
        whitened = whitened[:, singular_values > 1e-7 * singular_values[0]]
        if not 1 < whitened.shape[1] < len(sample) / 4:
            return None
        weighted = sample
        for _ in range(4):
            neighbors = query_knn(np.ascontiguousarray(weighted), 10)[0]
            differences = (whitened[neighbors] - whitened[:, None]).reshape(neighbors.size, -1)
            roughness, directions = np.linalg.eigh(differences.T @ differences / (2 * neighbors.shape[1]))
            roughness = np.clip(roughness, 1e-12, 1)
            if roughness[-1] < _MIN_NOISE_ROUGHNESS / 2:
                return None
            weighted = whitened @ directions * np.sqrt(1 / roughness - 1)
    jumps = np.where(roughness[1:] >= _MIN_NOISE_ROUGHNESS, roughness[1:] / roughness[:-1], 0)
    count = int(jumps.argmax()) + 1
    noise = fit_patch_pca((whitened @ directions[:, count : count + 3])[None], min(3, len(roughness) - count))
    if jumps.max() < _MIN_ROUGHNESS_JUMP or not is_bell_shaped(noise.coordinates):
        return None
    return np.ascontiguousarray(weighted[:, :count])
