"""The normalisations that divide the sampling density out of a kernel, for diffusion maps."""

import numpy as np
lazy from scipy import sparse

from mlbench import Array, Graph
from mlbench.core.weights import compute_kth_distances
from mlbench.runtime.parallel import map_blocks

_SAMPLED_EDGE_COUNT = 2000
_TRUNCATION_WEIGHT = 0.01  # relative to the largest weight
_MAX_TRUNCATED_FRACTION = 0.1

_MIN_DENSITY_NEIGHBORS = 12
_MAX_DENSITY_NEIGHBORS = 32
_MIN_EDGE_RADII = 0.1
_MAX_EDGE_RADII = 2.0
_MIN_RELATIVE_RADIUS = 0.01
_SMOOTHING_STEPS = 8
_CURVE_SMOOTHING_STEPS = 2  # a step covers far more of a curve than of a surface
# Bounds on a point's volume, relative to the mean. They admit a density that varies 100-fold.
_MAX_VOLUME = 5.0
_MIN_VOLUME = 0.05


def has_fixed_bandwidth(graph: Graph, kernel: sparse.csr_array) -> bool:
    """Test whether `kernel` is one decreasing function of distance, which the lists do not truncate."""
    can_truncate = graph.radius is None and kernel.nnz < graph.n * (graph.n - 1)
    if can_truncate and kernel.data.min() >= _TRUNCATION_WEIGHT * kernel.data.max():
        return False
    lengths = graph.matrix.data
    edges = np.arange(0, len(lengths), 1 + len(lengths) // _SAMPLED_EDGE_COUNT)
    if graph.bridges is not None:
        edges = edges[np.isin(lengths[edges], graph.distances[graph.bridges], invert=True)]
    edges = edges[np.argsort(lengths[edges])]
    weights = kernel.data[edges]
    if (np.diff(weights) > 1e-9 * weights.max(initial=0)).any():
        return False
    if not can_truncate:
        return True
    radius = np.quantile(compute_kth_distances(graph, graph.n), _MAX_TRUNCATED_FRACTION)
    return bool(np.interp(radius, lengths[edges], weights) < _TRUNCATION_WEIGHT * weights[0])


def normalize_fixed_bandwidth(
    kernel: sparse.csr_array, alpha: float
) -> tuple[sparse.csr_array, Array, Array]:
    """Return the weights K/(qᵢqⱼ)^`alpha`, for the row sums q of K, their row sums and q^-`alpha`."""
    densities = kernel.sum(axis=1)
    factors = (densities / np.median(densities)) ** -alpha
    weights = _scale_symmetrically(kernel, factors)
    return weights, weights.sum(axis=1), factors


def normalize_variable_bandwidth(
    graph: Graph, kernel: sparse.csr_array, alpha: float, intrinsic_dim: int
) -> tuple[sparse.csr_array, Array, Array]:
    """Return weights W and masses m for which (D - W) v = λ m v has Coifman and Lafon's limit at `alpha`.

    Let v be a point's volume (1/density), ρ² the kernel's mean squared step, and q its row sum. Then
    Wᵢⱼ = aᵢ Kᵢⱼ aⱼ with a² = v^(2 `alpha` - 1)/(q ρ²), and m = ρ² D, as in Berry and Harlim.
    The third result is a.
    """
    row_sums, squared_lengths = kernel.sum(axis=1), np.square(_clip_edge_lengths(graph))

    def estimate_log_squared_steps() -> Array:
        steps = graph.undirected(squared_lengths).data
        steps *= kernel.data
        return np.log(np.add.reduceat(steps, kernel.indptr[:-1]) / row_sums)

    def smooth_estimate(index: int, _: int) -> Array:
        if index == 0:
            values = estimate_log_squared_steps()
        else:
            values = _estimate_log_volumes(graph, squared_lengths, intrinsic_dim)
        for _ in range(_CURVE_SMOOTHING_STEPS if intrinsic_dim == 1 else _SMOOTHING_STEPS):
            values = kernel @ values / row_sums
        return values - np.median(values)

    log_squared_steps, log_volumes = map_blocks(smooth_estimate, 2, 1)
    clipped_log_volumes = _clip_log_volumes(log_volumes)
    log_squared_steps += 2 / intrinsic_dim * (clipped_log_volumes - log_volumes)

    squared_factors = np.exp((2 * alpha - 1) * clipped_log_volumes - log_squared_steps) / row_sums
    factors = np.sqrt(squared_factors)
    weights = _scale_symmetrically(kernel, factors)
    return weights, weights.sum(axis=1) * np.exp(log_squared_steps), factors


def _clip_edge_lengths(graph: Graph) -> Array:
    """Return edge lengths without units, bounded against outliers, bridges and near-duplicates."""
    radii = compute_kth_distances(graph, graph.n)
    median_radius = np.median(radii)
    radii = np.maximum(radii / median_radius, _MIN_RELATIVE_RADIUS)
    edge_radii = np.minimum(radii.repeat(np.diff(graph.indptr)), radii.take(graph.indices))
    lengths = graph.distances / median_radius
    np.maximum(lengths, _MIN_EDGE_RADII * np.minimum(edge_radii, 1), out=lengths)
    return np.minimum(lengths, _MAX_EDGE_RADII * edge_radii, out=lengths)


def _estimate_log_volumes(graph: Graph, squared_lengths: Array, intrinsic_dim: int) -> Array:
    """Estimate each point's volume, up to a constant, from its list, or the nearer half of a long list.

    The kernel is not used, because its truncated shape varies with the density. The farther half is not
    used, because a boundary lengthens it more.
    """
    sizes = np.diff(graph.indptr)
    counts = np.minimum(sizes, np.clip(sizes // 2, _MIN_DENSITY_NEIGHBORS, _MAX_DENSITY_NEIGHBORS))
    if (counts < sizes).any():
        is_near = np.arange(len(squared_lengths)) < (graph.indptr[:-1] + counts).repeat(sizes)
        squared_lengths = squared_lengths * is_near
    mean_squares = np.add.reduceat(squared_lengths, graph.indptr[:-1]) / counts
    return intrinsic_dim / 2 * np.log(mean_squares) - np.log(counts)


def _clip_log_volumes(log_volumes: Array) -> Array:
    """Bound the volumes relative to their mean after clipping, so that outliers hold little of the mass."""
    # A fixed-point iteration that rises from the median. It cannot reach e^100, and larger values overflow.
    volumes, mean_volume = np.exp(np.minimum(log_volumes, 100)), 1.0
    for _ in range(20):
        mean_volume = np.minimum(volumes, _MAX_VOLUME * mean_volume).mean()
    return np.clip(log_volumes, np.log(_MIN_VOLUME * mean_volume), np.log(_MAX_VOLUME * mean_volume))


def _scale_symmetrically(matrix: sparse.csr_array, factors: Array) -> sparse.csr_array:
    data = factors.take(matrix.indices)
    data *= factors.repeat(np.diff(matrix.indptr))
    data *= matrix.data
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
