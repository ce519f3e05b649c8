import warnings
from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, Auto, Count, Distances, Graph, Range
from mlbench_plugins.embeddings._memory import estimate_umap_memory
lazy from mlbench.geometry.distances.dispatch import compute_layout, get_euclidean_points
lazy from mlbench.geometry.linalg.pca import normalize_to_float32


@mlbench.embedding(
    search_space={"neighbors.k": "tag(log,int(interval(5,100)))", "embedding.min_dist": "interval(0,1)"},
    requires=("umap",),
    extra="umap",
    default_k=14,
    allow_disconnected=True,
    notice="umap-learn compiles on its first use, which can take a minute.",
    departures=[
        "The neighbours are those of the trial's graph, not of umap-learn's own search; its default "
        "of 15 is neighbors.k=14, which auto gives."
    ],
    memory=estimate_umap_memory,
)
def umap(
    distances: Distances,
    graph: Graph,
    dim: int,
    rng: np.random.Generator,
    *,
    min_dist: Annotated[float, Range(at_least=0, at_most=1)] = 0.1,
    epochs: Count | Auto = "auto",
) -> Array:
    """Embed by umap-learn's UMAP on the shared graph.

    An edge has the weight exp(-(d - ρᵢ)/σᵢ), with ρᵢ the distance to the nearest neighbour and σᵢ such that
    a point's weights sum to log₂(k + 1). The layout attracts along edges and repels random pairs for
    `epochs` passes (automatic: the library's choice). `min_dist` is the minimum spacing of embedded points.
    The library counts a point among its own neighbours, so its default is 14, which `neighbors.k=auto`
    gives. The graph may be disconnected. It keeps neighbours, not distances.

    Cost: O(edges) per epoch.
    Reference: McInnes, Healy and Melville, 2018.
    """
    from umap import UMAP

    indices, lengths = graph.padded()
    if graph.n <= max(indices.shape[1], dim) + 1:
        raise mlbench.InputError(
            f"umap-learn needs two points more than `dim` and than a point's {indices.shape[1]} neighbours, "
            f"and there are {graph.n}. Use more points, or lower `dim` or the number of neighbours."
        )
    lengths /= np.median(graph.distances) or 1.0
    with_self = np.insert(indices, 0, np.arange(graph.n), axis=1), np.insert(lengths, 0, 0, axis=1)
    # The library reads the points only to position the components of a disconnected graph.
    points = get_euclidean_points(distances)
    points = compute_layout(distances, dim) if points is None else points
    model = UMAP(
        n_neighbors=indices.shape[1] + 1,
        n_components=dim,
        min_dist=min_dist,
        n_epochs=None if epochs == "auto" else epochs,
        precomputed_knn=(with_self[0], with_self[1].astype(np.float32)),
        force_approximation_algorithm=True,  # without it, small data would not use the graph given
        random_state=int(rng.integers(2**31)),
        compatibility_layout=True,  # the published algorithm, reproducible only on one thread
        n_jobs=1,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r"precomputed_knn\[2\]")
        return model.fit_transform(normalize_to_float32(points))
