import numpy as np

import mlbench
from mlbench import Auto, Distances, Graph, Positive
lazy from mlbench.geometry.distances.dispatch import require_all_pairs
lazy from mlbench.geometry.graphs.connectivity import compute_connecting_lengths, label_components
lazy from mlbench.geometry.neighbors.search import validate_neighbor_count

DEFAULT_NEIGHBOR_COUNT = 30
MAX_NEIGHBOR_COUNT = 200
MAX_GAP = 4.0  # in median radii; a wider gap separates two clusters


@mlbench.neighbors
def radius(distances: Distances, *, radius: Positive | Auto = "auto") -> Graph:
    """Find all neighbours within a fixed distance of each point.

    The automatic `radius` is the median distance to the 30th neighbour, or one and a half times the widest
    gap that the graph must cross to be connected, if that is more. A gap of over four such medians is assumed
    to separate two clusters, and is not bridged.

    Cost: as `knn`, plus the edges. A radius whose edges would not fit in memory raises an error.
    Reference: Tenenbaum, de Silva and Langford, 2000.
    """
    require_all_pairs(distances, "neighbors radius")
    if radius == "auto":
        radius = float(distances.convert_chords(np.array(_choose_radius(distances.chordal))))
        mlbench.record(radius=radius)
    return Graph(*distances.query_radius(radius), radius=radius)


def _choose_radius(chords: Distances) -> float:
    n = chords.n
    validate_neighbor_count(1, n)
    indices, distances = chords.query_knn(min(DEFAULT_NEIGHBOR_COUNT, n - 1))
    median_radius = float(np.median(distances[:, -1])) or float(distances.max())
    knn_graph = Graph.from_neighbors(indices, distances)
    short_edges = knn_graph.filter_edges(knn_graph.distances <= median_radius / 1.5)
    labels = label_components(short_edges.indptr, short_edges.indices)
    gaps = compute_connecting_lengths(labels, knn_graph.sources, knn_graph.indices, knn_graph.distances)
    gap = float(gaps[gaps <= MAX_GAP * median_radius].max(initial=0.0))
    # Where distances concentrate, a factor of 1.5 would include every point.
    sample = np.linspace(0, n - 1, min(n, 200)).astype(int)
    max_radius = float(np.median(chords.query_knn(min(MAX_NEIGHBOR_COUNT, n - 1), sample)[1][:, -1]))
    return max(median_radius, gap, min(1.5 * gap, max_radius)) or 1.0
