from typing import Any

import numpy as np
lazy import numba
lazy from scipy import sparse

import mlbench
from mlbench import Array, Auto, Count, Distances, Graph, NeighborRequirements
from mlbench_plugins.neighbors._auto_k import build_knn_graph
lazy from mlbench.geometry.distances.dispatch import get_euclidean_points
lazy from mlbench.geometry.linalg.pca import normalize_to_float32
lazy from mlbench.geometry.neighbors.index import NeighborIndex
lazy from mlbench.geometry.neighbors.search import refine_candidates, validate_neighbor_count


@mlbench.neighbors(
    requires=("pynndescent",), notice="pynndescent compiles on its first use, which can take a minute."
)
def nndescent(
    distances: Distances,
    rng: np.random.Generator,
    requirements: NeighborRequirements,
    *,
    k: Count | Auto = "auto",
    trees: Count | Auto = "auto",
    iterations: Count | Auto = "auto",
    threads: Count = 1,
) -> Graph:
    """Find approximate k nearest neighbours with pynndescent, which searches the neighbours of neighbours.

    Random projection `trees` give the initial lists, and up to `iterations` rounds improve them; fewer of
    either is faster and lowers `neighbor_recall`. The lists depend on `threads`, so `jobs` never changes it.
    Distances to the neighbours found are exact. It is faster than `knn` only for many points of high
    intrinsic dimension.
    `k` is as in `knn`.

    Cost: about O(n^1.14) distances, as its authors measured.
    Reference: Dong, Charikar and Li, 2011.
    """
    from pynndescent import NNDescent

    if threads > (max_threads := numba.config.NUMBA_NUM_THREADS):
        raise mlbench.InputError(
            f"neighbors.threads={threads} exceeds numba's limit of {max_threads} threads. "
            f"Lower it, or set NUMBA_NUM_THREADS={threads} in the environment."
        )
    if distances.name == "precomputed":
        raise mlbench.InputError(
            "neighbors=nndescent searches features, and distance=precomputed has none. Use neighbors=knn."
        )

    def find_candidates(points: Any, neighbor_count: int, metric: str = "euclidean") -> Array:
        validate_neighbor_count(neighbor_count, distances.n)
        model = NNDescent(
            points,
            metric=metric,
            n_neighbors=neighbor_count + 1,
            n_trees=None if trees == "auto" else trees,
            n_iters=None if iterations == "auto" else iterations,
            n_jobs=threads,
            random_state=int(rng.integers(2**31)),
        )
        mlbench.record(trees=model.n_trees, iterations=model.n_iters)
        return model.neighbor_graph[0]

    def search(neighbor_count: int) -> tuple[Array, Array]:
        if (points := get_euclidean_points(distances)) is not None:
            index = NeighborIndex(points)
            order = index.tree.order  # neighbours then lie close in memory, which speeds up large searches
            candidates = find_candidates(normalize_to_float32(points)[order], neighbor_count)
            candidates = candidates[index.tree_positions[:-1]]
            return refine_candidates(index, np.where(candidates < 0, -1, order[candidates]), neighbor_count)
        features = distances.matrix
        features = (
            sparse.csr_matrix(features / abs(features).max(), dtype=np.float32, copy=True)
            if sparse.issparse(features)
            else normalize_to_float32(features)
        )
        candidates = find_candidates(features, neighbor_count, distances.name)
        return _sort_candidates(distances.chordal, candidates, neighbor_count)

    return build_knn_graph(search, distances.n, k, requirements).convert_lengths(distances.convert_chords)


def _sort_candidates(distances: Distances, candidates: Array, k: int) -> tuple[Array, Array]:
    """Return the `k` nearest of `candidates` (n x (k + 1)). A row with too few is searched exactly."""
    sources = np.broadcast_to(np.arange(distances.n)[:, None], candidates.shape)
    is_valid, lengths = (candidates >= 0) & (candidates != sources), np.full(candidates.shape, np.inf)
    lengths[is_valid] = distances.measure_pairs(sources[is_valid], candidates[is_valid])
    order = np.lexsort((candidates, lengths))[:, :k]
    indices, lengths = np.take_along_axis(candidates, order, 1), np.take_along_axis(lengths, order, 1)
    if len(rows := np.flatnonzero(is_valid.sum(axis=1) < k)):
        indices[rows], lengths[rows] = distances.query_knn(k, rows)
    return indices, lengths
