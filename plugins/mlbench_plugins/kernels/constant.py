import numpy as np

import mlbench
from mlbench import Graph
from mlbench.core.weights import GaussianWeights


@mlbench.kernel
def constant(graph: Graph) -> GaussianWeights:
    """Assign a weight of 1 to every edge.

    Only the graph's structure counts, so the result depends on the neighbour search alone.

    Cost: O(edges).
    Reference: Belkin and Niyogi, 2003.
    """
    return GaussianWeights(np.ones(len(graph.distances)), np.ones(graph.n), floor=1.0)
