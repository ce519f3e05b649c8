import math

import numpy as np

import mlbench
from mlbench import Dataset, Distances, Graph, Score
lazy from mlbench.geometry.distances.dispatch import get_euclidean_points
lazy from mlbench.geometry.distances.precomputed import GraphDistances
lazy from mlbench.geometry.neighbors.index import estimate_rounding_errors
lazy from mlbench.geometry.neighbors.search import compute_edge_lengths, compute_tie_tolerance

SAMPLED_EDGES = 60_000
MIN_ROWS = 100
EDGE_BATCH_SIZE = 500_000
_BRUTE_FORCE_ERROR = 1e-9  # relative, of a distance from sparse matrix products


@mlbench.shared
def graph_health(data: Dataset, graph: Graph, graph_distances: Distances) -> dict[str, float]:
    scores = {"components": graph.components, **_compute_recall(graph.unbridged, graph_distances)}
    return (
        scores if data.manifold is None else scores | {"short_circuits": _count_short_circuits(graph, data)}
    )


@mlbench.metric(
    scores={
        "neighbor_recall": Score(0, 1, "higher"),
        "short_circuits": Score(0, math.inf, "lower"),
        "components": Score(1, math.inf, "lower"),
    }
)
def graph(graph_health: dict[str, float]) -> dict[str, float]:
    """Measure the quality of the trial's neighbour graph, independently of the embedding.

    `short_circuits` counts the edges, each pair once, whose true geodesic is over twice the chord between the
    clean points; a single one can fold Isomap. It needs a known manifold. `components` is the count before
    any bridge was added. `neighbor_recall` is the fraction of a point's m listed neighbours that are among
    its m nearest, in the points that were searched; beyond 60,000 edges it is taken on fixed rows. An exact
    search gives 1, or a little less once `symmetrize=mutual` has dropped edges.

    Cost: O(edges), once for all the trials that share the graph.
    Reference: Balasubramanian and Schwartz, 2002.
    """
    return graph_health


def _compute_recall(graph: Graph, distances: Distances) -> dict[str, float]:
    degrees = np.diff(graph.indptr)
    rows = np.flatnonzero(degrees)
    if len(rows) == 0 or isinstance(distances, GraphDistances):  # a given graph has no exact search to match
        return {}
    if len(rows) > (count := max(MIN_ROWS, SAMPLED_EDGES // degrees.max())):
        rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    chords, degrees, points = distances.chordal, degrees[rows], get_euclidean_points(distances)
    max_distances = chords.query_knn(int(degrees.max()), rows)[1][np.arange(len(rows)), degrees - 1]
    errors = _BRUTE_FORCE_ERROR * max_distances if points is None else estimate_rounding_errors(points)[rows]
    limits = np.full(graph.n, -1.0)
    limits[rows] = max_distances + 2 * compute_tie_tolerance(max_distances, errors)
    edges = np.flatnonzero(limits[graph.sources] >= 0)
    sources = graph.sources[edges]
    hits = chords.measure_pairs(sources, graph.indices[edges]) <= limits[sources]
    return {"neighbor_recall": float(hits.mean())}


def _count_short_circuits(graph: Graph, data: Dataset) -> int:
    assert data.manifold is not None and data.coordinates is not None and data.clean is not None
    # A rotation preserves chords, and a nonlinear lift shortens them.
    clean = data.clean if data.lift is None else data.lift_points(data.clean)
    candidate_keys = []
    for start in range(0, len(graph.indices), EDGE_BATCH_SIZE):
        i, j = graph.sources[start : start + EDGE_BATCH_SIZE], graph.indices[start : start + EDGE_BATCH_SIZE]
        bounds = data.manifold.geodesic_bound(
            data.coordinates.take(i, axis=0), data.coordinates.take(j, axis=0)
        )
        exceeds_bound = bounds > 2 * compute_edge_lengths(clean, i, j)
        candidate_keys.append(
            np.minimum(i, j)[exceeds_bound].astype(np.int64) * graph.n + np.maximum(i, j)[exceeds_bound]
        )
    i, j = np.divmod(np.unique(np.concatenate(candidate_keys)), graph.n)
    return int(np.count_nonzero(data.geodesic(i, j) > 2 * compute_edge_lengths(clean, i, j)))
