import numpy as np

import mlbench
from mlbench import Count, Graph
from mlbench.core.weights import (
    GaussianWeights,
    compute_gaussian_weights,
    compute_kth_distances,
    widen_until_connected,
)


@mlbench.kernel(
    search_space={"kernel.k": "tag(log,int(interval(2,20)))"},
    departures=[
        "Only the graph's edges have weights, not all pairs, and every scale is increased if outliers "
        "would be disconnected."
    ],
)
def self_tuning(graph: Graph, *, k: Count = 7) -> GaussianWeights:
    """Weight each edge by a Gaussian whose bandwidth follows the local spacing.

    The weight is exp(-d²/(σᵢσⱼ)), where σᵢ is the distance from point i to its `k`-th neighbour, or to its
    last if the graph lists fewer. If that would disconnect outliers, every σ grows by the recorded
    `widening`.

    Cost: O(edges).
    Reference: Zelnik-Manor and Perona, 2004.
    """
    sqrt_scales = np.sqrt(compute_kth_distances(graph, k))
    lengths = graph.distances / (sqrt_scales[graph.sources] * sqrt_scales[graph.indices])
    widening = widen_until_connected(graph, lengths, 1.0)
    mlbench.record(widening=widening)
    return GaussianWeights(compute_gaussian_weights(lengths, widening), widening * sqrt_scales**2)
