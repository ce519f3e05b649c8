import numpy as np

import mlbench
from mlbench import Distances, Embedding, Graph
from mlbench_plugins.embeddings._memory import estimate_scaling_memory
from mlbench_plugins.embeddings._out_of_sample import GeodesicScalingMap, NewRowEdges, compute_projection
lazy from mlbench.geometry.graphs.all_pairs import compute_all_squared_distances
lazy from mlbench.geometry.linalg.classical_mds import compute_classical_mds
lazy from mlbench.geometry.linalg.pca import normalize_signs


@mlbench.embedding(
    search_space={"neighbors.k": "tag(log,int(interval(5,50)))"},
    memory=estimate_scaling_memory,
    remedy="Use embedding=landmark_isomap, whose memory is linear in n.",
)
def isomap(distances: Distances, graph: Graph, dim: int) -> Embedding:
    """Embed by classical scaling of shortest-path distances in the neighbourhood graph (Isomap).

    With S the squared path lengths between all points and J the centring matrix, coordinate k is √λₖ vₖ
    for the k-th largest eigenpair of -½ J S J. Coordinates without a positive eigenvalue are zero. It
    recovers a manifold that unrolls onto a convex region. A hole is enlarged, and a single short-circuit edge
    distorts the entire embedding.

    Cost: O(n² k) time and 4 n² bytes.
    Reference: Tenenbaum, de Silva and Langford, 2000.
    """
    squared_distances, order = compute_all_squared_distances(graph.matrix)
    coordinates, eigenvalues = compute_classical_mds(squared_distances, dim)
    coordinates = normalize_signs(coordinates[np.argsort(order)])
    projection = compute_projection(coordinates, eigenvalues)
    transform = GeodesicScalingMap(NewRowEdges(distances, graph), coordinates, projection)
    return Embedding(coordinates, eigenvalues, transform=transform)
