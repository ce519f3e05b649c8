from typing import Annotated

import numpy as np

import mlbench
from mlbench import Auto, Distances, Graph, Positive, Range
from mlbench.core.weights import (
    GaussianWeights,
    compute_default_bandwidth,
    compute_gaussian_weights,
    compute_kth_distances,
    validate_bandwidth,
    widen_until_connected,
)


@mlbench.kernel(
    search_space={"kernel.bandwidth_factor": "tag(log,interval(0.3,3))", "kernel.beta": "interval(-1,0)"},
    departures=[
        "Only the graph's edges have weights, and the bandwidth is not tuned by the paper's rule. The "
        "paper's normalisation is applied by diffusion_maps, and by no other method.",
    ],
)
def variable_bandwidth(
    distances: Distances,
    graph: Graph,
    intrinsic_dim: int,
    *,
    bandwidth: Positive | Auto = "auto",
    bandwidth_factor: Positive = 1.0,
    beta: Annotated[float, Range(at_least=-1, at_most=0)] = -0.5,
) -> GaussianWeights:
    """Weight each edge by a Gaussian whose bandwidth increases where the sample is sparse.

    The weight is exp(-d²/(h² ρᵢρⱼ)), with ρ = (q / median q)^`beta` and q a kernel estimate of the density
    whose pilot width is the distance to the 8th neighbour. h = `bandwidth` is the width at the median
    density, and its automatic value is that of `gaussian`. At `beta`=0 this is the plain Gaussian.

    `bandwidth_factor` multiplies an automatic bandwidth, so that it can be tuned in any units.

    Cost: O(edges).
    Reference: Berry and Harlim, 2016.
    """
    pilot, matrix = compute_kth_distances(graph, 8), graph.matrix
    rows = np.repeat(np.arange(graph.n), np.diff(matrix.indptr))
    pilot_weights = compute_gaussian_weights(
        matrix.data / np.sqrt(pilot[rows]) / np.sqrt(pilot[matrix.indices]), 1.0
    )
    log_volumes = intrinsic_dim * np.log(distances.convert_to_chords(pilot))
    log_density = np.log1p(np.bincount(rows, pilot_weights)) - log_volumes
    sqrt_scales = np.exp(beta * (log_density - np.median(log_density)) / 2)
    lengths = graph.distances / (sqrt_scales[graph.sources] * sqrt_scales[graph.indices])
    if bandwidth == "auto":
        bandwidth = widen_until_connected(graph, lengths, bandwidth_factor * compute_default_bandwidth(graph))
    else:
        validate_bandwidth(graph, lengths, bandwidth)
    mlbench.record(bandwidth=bandwidth)
    return GaussianWeights(compute_gaussian_weights(lengths, bandwidth), bandwidth * sqrt_scales**2)
