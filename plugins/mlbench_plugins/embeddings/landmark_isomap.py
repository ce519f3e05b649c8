import numpy as np

import mlbench
from mlbench import Count, Distances, Embedding, Graph, InputError
from mlbench.runtime.memory import require_memory
from mlbench.runtime.parallel import limit_blas_threads, map_blocks
from mlbench_plugins.embeddings._memory import estimate_landmark_memory
from mlbench_plugins.embeddings._out_of_sample import GeodesicScalingMap, NewRowEdges, compute_projection
lazy from mlbench.geometry.graphs.shortest_paths import select_landmarks
lazy from mlbench.geometry.linalg.classical_mds import compute_classical_mds
lazy from mlbench.geometry.linalg.packed_symmetric import PackedSymmetricMatrix
lazy from mlbench.geometry.linalg.pca import fit_pca


@mlbench.embedding(
    search_space={"neighbors.k": "tag(log,int(interval(5,50)))"},
    departures=[
        "Landmarks are stratified, one from each of equal cells of the graph, and not drawn uniformly "
        "at random."
    ],
    memory=estimate_landmark_memory,
)
def landmark_isomap(distances: Distances, graph: Graph, dim: int, *, landmarks: Count = 128) -> Embedding:
    """Embed by Isomap from the shortest paths to a subset of landmarks, for large n.

    Classical scaling embeds the landmarks, with eigenpairs (λₖ, vₖ). A point whose squared path lengths to
    them are s then lies at -½ vₖ·(s - s̄) / √λₖ, and the result is rotated to its principal axes. The
    `landmarks` are stratified, one in each of as many equal cells of the graph; with n or more, the
    result is Isomap's. Coordinates without a positive eigenvalue are zero.

    Cost: O(landmarks · n k) time and 8 · landmarks · n bytes.
    Reference: de Silva and Tenenbaum, 2003.
    """
    landmark_count = min(landmarks, graph.n)
    if landmark_count <= dim:
        raise InputError(
            f"{landmark_count} landmarks cannot span dim={dim}. Raise embedding.landmarks above {dim}."
        )
    require_memory(
        8 * landmark_count * (graph.n + 2 * landmark_count),
        f"The distance matrix of {landmark_count:,} landmarks and {graph.n:,} points",
        "Lower embedding.landmarks.",
    )
    path_graph, order, landmark_indices = select_landmarks(graph.matrix, landmark_count)
    squared_distances = np.empty((landmark_count, graph.n))
    map_blocks(
        lambda row, _: np.square(
            path_graph.compute_distances_from(landmark_indices[row]), out=squared_distances[row]
        ),
        landmark_count,
        1,
    )

    landmark_block = squared_distances[:, landmark_indices]
    landmark_coordinates, eigenvalues = compute_classical_mds(
        PackedSymmetricMatrix.build_from_blocks(
            landmark_count, lambda rows, columns: landmark_block[rows, columns]
        ),
        dim,
    )
    squared_distances -= landmark_block.mean(axis=1, keepdims=True)
    coordinates = np.empty((graph.n, dim))
    projection = compute_projection(landmark_coordinates, eigenvalues)
    with limit_blas_threads():
        coordinates[order] = squared_distances.T @ (-0.5 * projection)
    coordinates, axes = fit_pca(coordinates, dim)
    edges = NewRowEdges(distances, graph)
    transform = GeodesicScalingMap(edges, coordinates, projection @ axes, order[landmark_indices])
    return Embedding(coordinates, np.sum(coordinates**2, axis=0), transform=transform)
