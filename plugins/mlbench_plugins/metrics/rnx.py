import numpy as np

import mlbench
from mlbench import Array, Distances, Score
lazy from mlbench.geometry.distances.dispatch import get_euclidean_points
lazy from mlbench.geometry.distances.precomputed import GraphDistances
lazy from mlbench.geometry.neighbors.coranking import count_shared_neighbors

MAX_EXACT_POINTS = 5_000
MIN_ROWS = 250


@mlbench.metric(scores={"rnx_auc": Score(-1, 1, "higher")})
def rnx(distances: Distances, coordinates: Array) -> dict[str, float]:
    """Measure neighbourhood preservation at every size, with the largest weights on small sizes.

    Q(K) is the fraction of K nearest neighbours that data and embedding have in common, and
    R(K) = ((n - 1) Q(K) - K) / (n - 1 - K). `rnx_auc` is Σ(R(K)/K) / Σ(1/K) over K = 1 … n - 2: 1 if every
    rank is kept, about 0 for a random map. Ranks are ambient, so at large K a correctly unrolled manifold
    scores below a map that keeps the folds. Ties go to the lower index. Beyond 5,000 points it is a mean over
    fixed rows: 25 million / n of them, and at least 250. It is absent for a precomputed graph, which has
    no ranks beyond its lists.

    Cost: O(n(D + log n)) for each row, in O(n) memory.
    Reference: Lee, Peluffo-Ordóñez and Verleysen, 2015.
    """
    if isinstance(distances, GraphDistances):
        return {}
    n = distances.n
    if n < 4:
        raise mlbench.InputError(
            f"The metric `rnx` needs 4 distinct points, and there are {n}. Use more points."
        )
    row_count = min(n, max(MIN_ROWS, MAX_EXACT_POINTS**2 // n))
    rows = np.random.default_rng(0).choice(n, row_count, replace=False)
    sizes = np.arange(1, n - 1)
    points = get_euclidean_points(distances)
    overlaps = (
        count_shared_neighbors(distances.measure_rows if points is None else points, coordinates, rows)[:-1]
        / sizes
    )
    rescaled = ((n - 1) * overlaps - sizes) / (n - 1 - sizes)
    return {"rnx_auc": (rescaled / sizes).sum() / (1 / sizes).sum()}
