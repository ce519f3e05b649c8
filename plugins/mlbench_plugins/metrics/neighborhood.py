from functools import cache

import numpy as np

import mlbench
from mlbench import Array, Count, Distances, Score
from mlbench_plugins.metrics._memory import estimate_neighborhood_memory
lazy from mlbench.geometry.distances.features import EuclideanDistances
lazy from mlbench.geometry.distances.neighbor_cache import CACHED_K, query_cached_knn, share_index
lazy from mlbench.geometry.distances.precomputed import GraphDistances
lazy from mlbench.geometry.neighbors.search import find_missing_neighbors
lazy from mlbench.runtime.parallel import run_in_background

DEFAULT_K = 12
MAX_EXACT_POINTS = 20_000
SAMPLED_ROWS = 10_000
MAX_GRAPH_ROWS = 2_000  # each costs a shortest-path search
_MIN_CONCURRENT_POINTS = 5_000  # fewer mostly hold the GIL


@mlbench.shared
def data_neighbors(distances: Distances) -> dict[str, Array] | None:
    return {"indices": query_cached_knn(distances, _sample_rows(distances))[0]} if distances.n > 1 else None


@mlbench.metric(
    scores={"trustworthiness": Score(0, 1, "higher"), "continuity": Score(0, 1, "higher")},
    memory=estimate_neighborhood_memory,
)
def neighborhood(
    distances: Distances,
    coordinates: Array,
    data_neighbors: dict[str, Array],
    test_rows: Array | None = None,
    *,
    k: Count = DEFAULT_K,
) -> dict[str, float]:
    """Measure how well the embedding preserves each point's k nearest neighbours.

    `trustworthiness` is 1 - 2 Σ(r - k) / (nk(2n - 3k - 1)), summed over the embedding's neighbours that are
    not the data's, with r their rank in the data: it falls when far points are brought together.
    `continuity` swaps the two spaces, and falls at tears. 1 is perfect and a random map gives about 0.5.
    Both are insensitive to a lost short axis: a strip flattened to a curve can score 0.96. Both rise with n
    at a fixed k. Ties go to the lower index. Beyond 20,000 points they are means over 10,000 fixed rows.
    In a precomputed graph, shortest paths rank the unlisted points, from at most 2,000 fixed rows.

    Cost: O(n log n) for a good embedding of a manifold of low dimension; at worst O(nD) for each row.
    Reference: Venna and Kaski, 2001.
    """
    n = distances.n
    if 2 * k >= n:
        raise mlbench.InputError(
            f"Trustworthiness at k={k} needs more than {2 * k} distinct points, and there are {n}. "
            "Lower neighborhood.k to under half their number, or omit the metric `neighborhood`."
        )
    share_index(distances)
    rows, embedded = _sample_rows(distances), EuclideanDistances(coordinates)
    if test_rows is not None:
        rows = test_rows[:: 1 + (len(test_rows) - 1) // SAMPLED_ROWS]
    is_shared = k <= CACHED_K and test_rows is None
    true_neighbors = data_neighbors["indices"][:, :k] if is_shared else distances.query_knn(k, rows)[0]
    embedded_neighbors = embedded.query_knn(k, rows)[0]
    max_penalty = len(true_neighbors) * k * (2 * n - 3 * k - 1) / 2

    def score_ranks(space: Distances, reference: Array, candidates: Array) -> float:
        excess = space.compute_ranks(candidates, find_missing_neighbors(reference, candidates, n), rows) - k
        return 1 - np.maximum(excess, 0).sum() / max_penalty

    get_continuity = cache(lambda: score_ranks(embedded, embedded_neighbors, true_neighbors))
    with run_in_background(get_continuity if n >= _MIN_CONCURRENT_POINTS else None):
        trustworthiness = score_ranks(distances, true_neighbors, embedded_neighbors)
    return {"trustworthiness": trustworthiness, "continuity": get_continuity()}


def _sample_rows(distances: Distances) -> Array | None:
    is_graph = isinstance(distances, GraphDistances)
    if distances.n <= (MAX_GRAPH_ROWS if is_graph else MAX_EXACT_POINTS):
        return None
    row_count = MAX_GRAPH_ROWS if is_graph else SAMPLED_ROWS
    return np.random.default_rng(0).choice(distances.n, row_count, replace=False)
