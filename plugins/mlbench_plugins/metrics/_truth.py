"""Reference distances for the scores: geodesics of a known manifold, or else shortest paths in the data."""

import numpy as np
lazy from scipy import sparse

from mlbench import Array, Dataset, Distances, Graph
from mlbench_plugins.metrics._memory import MAX_ALL_PAIRS_POINTS
lazy from mlbench.geometry.distances.dispatch import compute_layout, get_euclidean_points
lazy from mlbench.geometry.distances.neighbor_cache import CACHED_K, query_cached_knn
lazy from mlbench.geometry.distances.precomputed import GraphDistances
lazy from mlbench.geometry.graphs.all_pairs import compute_all_squared_distances
lazy from mlbench.geometry.graphs.landmark_paths import compute_landmark_distances
lazy from mlbench.geometry.graphs.shortest_paths import select_landmarks
lazy from mlbench.geometry.linalg.pca import compute_principal_components
lazy from mlbench.geometry.neighbors.index import NeighborIndex
lazy from mlbench.geometry.neighbors.pair_sampling import sample_stratified_pairs
lazy from mlbench.geometry.neighbors.search import query_knn

_PAIR_COUNT = 1 << 17
_NUMERICAL_PAIR_COUNT = 1 << 16  # a numerical geodesic costs about 100 times more
_MIN_PAIRS_PER_POINT = 8
_MAX_LAYOUT_COLUMNS = 8
_BLOCK_SIZE = 1 << 18
_SEARCH_BUDGET = 50_000_000  # vertices visited, over all sources


def compute_manifold_distances(data: Dataset) -> dict[str, Array]:
    """Return sampled pairs and nearest pairs (each 2 x m) of a manifold, with their geodesic distances."""
    layout = data.clean if data.chart is None else data.chart
    assert layout is not None and data.manifold is not None
    pairs = _sample_pairs(layout, _NUMERICAL_PAIR_COUNT if data.manifold.geodesic_error else _PAIR_COUNT)
    near_pairs, near_distances = _find_geodesic_neighbors(data, layout)
    return {
        "pairs": pairs,
        "distances": _compute_geodesics(data, pairs),
        "near_pairs": near_pairs,
        "near": near_distances,
    }


def estimate_graph_distances(data_distances: Distances) -> dict[str, Array]:
    """Return sampled and nearest pairs of the data, with their shortest-path lengths in the k-NN graph."""
    n = data_distances.n
    if isinstance(data_distances, GraphDistances):
        graph = Graph(*data_distances.lists)
    else:
        graph = Graph.from_neighbors(*query_cached_knn(data_distances))
    if n <= MAX_ALL_PAIRS_POINTS:
        squared_distances, order = compute_all_squared_distances(graph.matrix)
        points = get_euclidean_points(data_distances)
        layout = compute_layout(data_distances, _MAX_LAYOUT_COLUMNS) if points is None else points
        pairs = _sample_pairs(layout, _PAIR_COUNT)
        distances = np.sqrt(squared_distances.get_entries(*np.argsort(order)[pairs]))
    else:
        pairs, distances = _compute_landmark_paths(graph.matrix)
    # Without the pairs between components, a map that superimposes the components would lose nothing.
    disconnected = ~np.isfinite(distances)
    if isinstance(data_distances, GraphDistances):  # it has no distance between components
        distances[disconnected] = distances[~disconnected].max(initial=0)
    else:
        distances[disconnected] = data_distances.measure_pairs(*pairs[:, disconnected])
    return {
        "pairs": pairs,
        "distances": distances,
        "near_pairs": np.array([graph.sources, graph.indices]),
        "near": graph.distances,
    }


def _sample_pairs(points: Array, count: int) -> Array:
    layout = (
        points
        if points.shape[1] <= _MAX_LAYOUT_COLUMNS
        else compute_principal_components(points, _MAX_LAYOUT_COLUMNS)
    )
    return sample_stratified_pairs(
        layout, max(_MIN_PAIRS_PER_POINT, 2 * count // len(points)), np.random.default_rng(0)
    )


def _compute_geodesics(data: Dataset, pairs: Array) -> Array:
    """Compute the geodesics of `pairs` in blocks, because a manifold may allocate much memory per pair."""
    blocks = np.array_split(pairs, 1 + pairs.shape[1] // _BLOCK_SIZE, axis=1)
    return np.concatenate([data.geodesic(*block) for block in blocks])


def _find_geodesic_neighbors(data: Dataset, layout: Array) -> tuple[Array, Array]:
    """Return each point's geodesically nearest neighbours as pairs (2 x nk), and their distances.

    A chord is a lower bound on its geodesic, so candidates are tested in chord order until it excludes them.
    """
    n = len(layout)
    k = min(CACHED_K, n - 1)
    index = NeighborIndex(layout)
    sources = np.repeat(np.arange(n, dtype=np.int32), k)
    candidates, chords = query_knn(index, min(k + 1, n - 1))
    nearest = candidates[:, :k].copy()
    lengths = _compute_geodesics(data, np.array([sources, nearest.ravel()])).reshape(n, k)
    rows = np.flatnonzero((lengths[:, 1:] < lengths[:, :-1]).any(axis=1))
    nearest[rows], lengths[rows] = _select_shortest(nearest[rows], lengths[rows], k)
    rows, searched_count = np.flatnonzero(chords[:, -1] < lengths[:, -1] * (1 - 1e-9)), k
    while len(rows) and searched_count < n - 1:
        count = min(2 * searched_count, n - 1)
        candidates, chords = (array[:, searched_count:] for array in query_knn(index, count, rows))
        geodesics = np.full(candidates.shape, np.inf)
        mask = chords < lengths[rows, -1:] * (1 - 1e-9)
        starts = np.broadcast_to(rows[:, None], candidates.shape)
        geodesics[mask] = _compute_geodesics(data, np.array([starts[mask], candidates[mask]]))
        nearest[rows], lengths[rows] = _select_shortest(
            np.hstack([nearest[rows], candidates]), np.hstack([lengths[rows], geodesics]), k
        )
        rows, searched_count = rows[chords[:, -1] < lengths[rows, -1] * (1 - 1e-9)], count
    return np.array([sources, nearest.ravel()]), lengths.ravel()


def _select_shortest(indices: Array, lengths: Array, k: int) -> tuple[Array, Array]:
    """Return the `k` entries of each row of `indices` and `lengths` with the smallest lengths, in order."""
    order = np.argsort(lengths, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(indices, order, 1), np.take_along_axis(lengths, order, 1)


def _compute_landmark_paths(matrix: sparse.csr_array) -> tuple[Array, Array]:
    """Pair every point with a few stratified landmarks, because a search from each point costs too much."""
    n, rng = matrix.shape[0], np.random.default_rng(0)
    stride = int(np.clip(_SEARCH_BUDGET // (n * _MIN_PAIRS_PER_POINT), 32, 128))
    path_graph, order, sources = select_landmarks(matrix, stride * _MIN_PAIRS_PER_POINT)
    offsets = rng.permuted(np.tile(np.arange(stride), (_MIN_PAIRS_PER_POINT, 1)), axis=1).ravel()
    targets = [np.arange(offset, n, stride) for offset in offsets]
    pairs = np.array([np.repeat(sources, [len(array) for array in targets]), np.concatenate(targets)])
    distances, is_distinct = compute_landmark_distances(path_graph, sources, targets), pairs[0] != pairs[1]
    return order.astype(np.int32)[pairs[:, is_distinct]], distances[is_distinct]
