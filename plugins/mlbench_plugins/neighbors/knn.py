from functools import partial

import numpy as np

import mlbench
from mlbench import Auto, Count, Distances, Graph, NeighborRequirements
from mlbench_plugins.neighbors._auto_k import build_knn_graph
lazy from mlbench.geometry.distances.neighbor_cache import query_and_cache_knn
lazy from mlbench.geometry.distances.precomputed import GraphDistances


@mlbench.neighbors
def knn(distances: Distances, requirements: NeighborRequirements, *, k: Count | Auto = "auto") -> Graph:
    """Find the exact k nearest neighbours of each point.

    `k` does not count the point itself. Distances equal within rounding are ties, broken by the lower index.
    `auto` is 12, or up to 40 on a curve, and is lowered to the last k before an edge short-circuits the
    manifold. It is at least what the method's local fits need. t-SNE and UMAP get their libraries' k.
    Of a precomputed graph it keeps the first `k` neighbours of each point, and `auto` keeps them all.

    Cost: O(n log n) near a manifold of low dimension, in any ambient dimension; otherwise O(n²D) in
    matrix products. Memory is O(n(k + D)).
    Reference: Friedman, Bentley and Finkel, 1977.
    """
    if isinstance(distances, GraphDistances):
        return _truncate_lists(Graph(*distances.lists), k)
    graph = build_knn_graph(partial(query_and_cache_knn, distances), distances.n, k, requirements)
    return graph.convert_lengths(distances.convert_chords)


def _truncate_lists(graph: Graph, k: int | str) -> Graph:
    """Return the first `k` edges of each list of a precomputed graph; `auto` keeps them all."""
    sizes = np.diff(graph.indptr)
    if not sizes.all():
        raise mlbench.InputError(
            f"The precomputed graph lists no neighbour for row {sizes.argmin()} (counting from 0). Give "
            "every row its neighbours; if only one triangle of the matrix is stored, add its transpose."
        )
    if not isinstance(k, int):
        mlbench.record(k=int(sizes.max()))
        return graph
    if k > sizes.max():
        raise mlbench.InputError(
            f"neighbors.k={k} exceeds the {sizes.max()} neighbours that the precomputed graph lists for a "
            "point. Lower it, or omit it to use the whole graph."
        )
    return graph.filter_edges(np.arange(len(graph.indices)) - graph.indptr[graph.sources] < k)
