import numpy as np
lazy from scipy import sparse

import mlbench
from mlbench import Array, Count, Dataset, Score
from mlbench.core.classes import MISSING, encode_classes
from mlbench.validation import Matrix
from mlbench_plugins.metrics._memory import estimate_labels_memory
lazy from mlbench.geometry.neighbors.leave_one_out import average_neighbor_values, average_values_at

MAX_QUERIES = 10_000
_TOLERANCE = 1e-9


@mlbench.metric(
    scores={
        "knn_accuracy": Score(0, 1, "higher"),
        "balanced_knn_accuracy": Score(0, 1, "higher"),
        "coordinate_r2": Score(-np.inf, 1, "higher"),
        "coordinate_r2_*": Score(-np.inf, 1, "higher"),
    },
    memory=estimate_labels_memory,
)
def labels(
    data: Dataset, coordinates: Array, test_rows: Array | None = None, *, k: Count = 10
) -> dict[str, float]:
    """Measure how well each point's k nearest other points in the embedding predict its known values.

    `knn_accuracy` is the leave-one-out accuracy of their majority vote on the data's `target`. A random map
    scores up to the share of the largest class, so `balanced_knn_accuracy` averages over classes instead.
    A tie between t classes earns 1/t. A point without a label neither votes nor is scored. A point whose
    class has only m other members uses min(k, 2m - 1) neighbours, so that an isolated small class wins its
    vote, and is not scored if m is 0. Both are absent if fewer than two classes, or under half of the
    labelled points, can be scored.

    `coordinate_r2_NAME` is the leave-one-out R² of the neighbours' mean for the true coordinate NAME, and
    `coordinate_r2` is the mean over coordinates. A periodic coordinate is predicted as its (cos, sin), and
    a constant one is omitted. 1 is perfect, and a random map gives about -1/k. The fit is not linear: it
    measures whether a coordinate can be read from the embedding, not whether it is an axis. A
    coordinate that reverses at a seam, as on a Möbius band, is predicted in a form that is continuous there.

    Points that tie for the k-th distance share their weight. All scores are absent with 2k points or fewer.
    Beyond 10,000 points they are means over 10,000 fixed rows, with neighbours among all points.

    Cost: O(n log n) at a low `dim`.
    """
    is_test = None if test_rows is None else np.isin(np.arange(data.n), test_rows)
    scores = {} if data.target is None else _score_classes(data.target, coordinates, k, is_test)
    return scores if data.coordinates is None else scores | _score_coordinates(data, coordinates, k, is_test)


def _score_classes(target: Array, coordinates: Array, k: int, is_test: Array | None) -> dict[str, float]:
    codes = encode_classes(target)[1]
    is_test = None if is_test is None else is_test[codes != MISSING]
    coordinates, codes = coordinates[codes != MISSING], codes[codes != MISSING]
    n, class_sizes = len(codes), np.bincount(codes)
    rows = np.flatnonzero(class_sizes[codes] > 1)
    if n <= 2 * k or 2 * len(rows) < n or np.count_nonzero(class_sizes > 1) < 2:
        return {}
    voter_counts = class_sizes - 1
    if is_test is not None:
        voter_counts = np.bincount(codes[~is_test], minlength=len(class_sizes))
        rows = np.flatnonzero(is_test & (voter_counts[codes] > 0))
        if len(rows) == 0 or voter_counts.sum() <= 2 * k:
            return {}
    rows = _sample_queries(rows)
    true_codes = codes[rows]
    one_hot = sparse.csr_array((np.ones(n), codes, np.arange(n + 1)))
    neighbor_counts = np.minimum(k, 2 * voter_counts[true_codes] - 1)
    votes = sparse.csr_array(_predict_values(coordinates, one_hot, rows, neighbor_counts, is_test))
    starts, entry_counts = votes.indptr[:-1], np.diff(votes.indptr)
    is_winner = votes.data >= np.repeat(np.maximum.reduceat(votes.data, starts), entry_counts) - _TOLERANCE
    is_correct = is_winner & (votes.indices == np.repeat(true_codes, entry_counts))
    credits = np.add.reduceat(is_correct, starts, dtype=int) / np.add.reduceat(is_winner, starts, dtype=int)
    query_counts = np.bincount(true_codes)
    recalls = np.bincount(true_codes, credits)[query_counts > 0] / query_counts[query_counts > 0]
    return {"knn_accuracy": credits.mean(), "balanced_knn_accuracy": recalls.mean()}


def _score_coordinates(data: Dataset, coordinates: Array, k: int, is_test: Array | None) -> dict[str, float]:
    if (len(coordinates) if is_test is None else np.count_nonzero(~is_test)) <= 2 * k:
        return {}
    rows = _sample_queries(np.arange(len(coordinates)) if is_test is None else np.flatnonzero(is_test))
    columns = {}
    for axis, (name, column, period) in enumerate(data.iterate_coordinates()):
        # As a complex number, an angle's squared error is that of its cosine plus that of its sine.
        values = np.exp(2j * np.pi * column / period) if period else column / (np.abs(column).max() or 1)
        values = _encode_across_seam(data, axis, values)
        if np.abs(values[rows] - values[rows[0]]).max() > 1e-12:
            columns[f"coordinate_r2_{name}"] = values - values[rows].mean(axis=0)
    if not columns:
        return {}
    truth = np.column_stack(list(columns.values()))
    errors = _predict_values(coordinates, truth, rows, np.full(len(rows), k), is_test) - truth[rows]
    starts = np.cumsum([0, *(values.shape[1] for values in columns.values())])[:-1]
    residual, total = (
        np.add.reduceat(np.square(np.abs(values)).sum(axis=0), starts) for values in (errors, truth[rows])
    )
    r2 = 1 - residual / total
    return {"coordinate_r2": r2.mean()} | dict(zip(columns, r2, strict=True))


def _encode_across_seam(data: Dataset, axis: int, values: Array) -> Array:
    """Return the `values` (n) of coordinate `axis` as columns that are continuous at a flipped seam."""
    surface = data.manifold
    if data.coordinates is None or not isinstance(surface, mlbench.Surface) or not surface.flipped[1 - axis]:
        return values[:, None]
    fractions = (data.coordinates - surface.box.mean(axis=1)) / np.ptp(surface.box, axis=1)
    # The odd part of the coordinate changes sign at the seam, and so does this half turn along the other.
    phase, offsets = np.exp(1j * np.pi * fractions[:, 1 - axis]), fractions[:, axis]
    if surface.periodic[axis]:
        return np.column_stack([np.cos(2 * np.pi * offsets), np.sin(2 * np.pi * offsets) * phase])
    return (offsets * phase)[:, None]


def _predict_values(
    coordinates: Array, values: Matrix, rows: Array, neighbor_counts: Array, is_test: Array | None
) -> Matrix:
    """Average `values` over the nearest other points of `rows`; with `is_test`, over training points only."""
    if is_test is None:
        return average_neighbor_values(coordinates, values, rows, neighbor_counts)
    training_rows = np.flatnonzero(~is_test)
    return average_values_at(
        coordinates[training_rows], values[training_rows], coordinates[rows], neighbor_counts
    )


def _sample_queries(rows: Array) -> Array:
    if len(rows) <= MAX_QUERIES:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, MAX_QUERIES, replace=False))
