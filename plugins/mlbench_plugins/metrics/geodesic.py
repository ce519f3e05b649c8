import math
from dataclasses import replace
from typing import Any

import numpy as np

import mlbench
from mlbench import Array, Dataset, Score
from mlbench_plugins.metrics._memory import estimate_geodesic_memory, estimate_truth_memory
from mlbench_plugins.metrics._truth import compute_manifold_distances, estimate_graph_distances
lazy from mlbench.geometry.linalg.affine_stress import fit_linear_map
lazy from mlbench.geometry.linalg.pca import compute_orthonormal_basis
lazy from mlbench.geometry.neighbors.pair_sampling import rank_distances, sum_squares_by_point
lazy from mlbench.geometry.neighbors.search import compute_edge_lengths
lazy from mlbench.runtime.parallel import limit_blas_threads

_ACCURACY_SCORES = ("geodesic_error", "geodesic_estimated")
_MAX_RANKED_PAIRS = 70_000
_MAX_OUTLIERS = 32
_MAX_PAIRS_PER_OUTLIER = 8192
_MAX_AFFINE_COLUMNS = 32


@mlbench.shared(memory=estimate_truth_memory)
def true_distances(data: Dataset) -> dict[str, Any] | None:
    if data.n < 2:
        return None
    truth: dict[str, Any]
    if data.manifold is None:
        truth, accuracy_scores = estimate_graph_distances(data.distances), {"geodesic_estimated": 1.0}
    else:
        truth, error = compute_manifold_distances(data), data.manifold.geodesic_error
        accuracy_scores = {"geodesic_error": float(error)} if error else {}
    return truth | accuracy_scores | {"ranks": _rank_subsample(truth["distances"])}


@mlbench.metric(
    scores={
        "geodesic_stress": Score(0, 1, "lower"),
        "affine_geodesic_stress": Score(0, 1, "lower"),
        "local_stress": Score(0, 1, "lower"),
        "geodesic_correlation": Score(-1, 1, "higher"),
        "residual_variance": Score(0, 1, "lower"),
        "geodesic_error": Score(0, np.inf, None),
        "geodesic_estimated": Score(0, 1, None),
    },
    departures=[
        "Stress fits one scale, or one linear map, to geodesic distances, not Kruskal's monotone regression.",
        "residual_variance uses the true geodesic distances where they are known, not the method's "
        "own graph distances.",
    ],
    memory=estimate_geodesic_memory,
)
def geodesic(
    data: Dataset, coordinates: Array, true_distances: dict[str, Any] | None, test_rows: Array | None = None
) -> dict[str, float]:
    """Measure how well the distances in the embedding, e, preserve the true geodesic distances, g.

    `geodesic_stress` is min over c of √(Σ(ce - g)² / Σg²) over all pairs: 0 is perfect at any scale, and
    random coordinates give about 0.6. `local_stress` is the same over each point's 12 true nearest
    neighbours. `geodesic_correlation` is Spearman's ρ, and `residual_variance` is 1 - r², with Pearson's r.
    Long distances dominate all but `local_stress`: a strip of aspect 8 that loses its short axis has stress
    0.04, so read them beside `rep_collapsed`. Around a hole or on a closed manifold, no embedding reaches 0.

    `affine_geodesic_stress` is min over matrices A of √(Σ(‖A Δy‖ - g)² / Σg²), with Δy a pair's difference
    in the embedding. It is never above `geodesic_stress`, and no invertible linear map changes it, so it
    does not penalise LLE, LTSA and eigenmaps for their unit-variance axes. It is absent above 32 columns.

    Above about 500 points, a fixed, stratified sample of pairs estimates the scores to within 2%; all pairs
    of an outlier that contributes much of the error are measured. `geodesic_error` is present if g is
    numerical, and estimates its largest relative error. Without a known manifold, g is the shortest path
    through each point's 12 nearest neighbours, or the data's distance where no path joins a pair, and
    `geodesic_estimated` is 1: such a g favours Isomap, and hides short circuits.

    Cost: O(n log n), after the true distances, which all trials on a sample share. The linear map takes
    about ten passes over the pairs at dim=2, and up to 200 with many spare columns, each O(pairs dim²).
    Reference: Kruskal, 1964; Tenenbaum, de Silva and Langford, 2000.
    """
    if true_distances is None:
        return {}
    if test_rows is not None:
        true_distances = _select_test_pairs(true_distances, test_rows)
        # Reweighting an outlier's pairs assumes a sample of all pairs.
        data = replace(data, manifold=None)
    with limit_blas_threads():  # a dot product rounds differently on more threads
        return _compute_scores(data, coordinates, true_distances)


def _compute_scores(data: Dataset, coordinates: Array, true_distances: dict[str, Any]) -> dict[str, float]:
    pairs, true = true_distances["pairs"], true_distances["distances"]
    embedded = compute_edge_lengths(coordinates, *pairs)
    near_lengths = compute_edge_lengths(coordinates, *true_distances["near_pairs"])
    scores = {"local_stress": _compute_stress(near_lengths, true_distances["near"])}
    ranks = true_distances["ranks"]
    if distances_vary := ranks.min() < ranks.max():
        scores["geodesic_correlation"] = _compute_rank_correlation(_rank_subsample(embedded), ranks)

    root_weights, residuals = None, _compute_residuals(embedded, true)
    if data.manifold is not None and len(outliers := _find_outliers(pairs, residuals, len(coordinates))):
        pairs, true, root_weights = _add_outlier_pairs(outliers, data, pairs, true)
        embedded = compute_edge_lengths(coordinates, *pairs) * root_weights
        residuals = _compute_residuals(embedded, true)
    stresses = {"geodesic_stress": _normalize_residuals(residuals, true)}
    if coordinates.shape[1] <= _MAX_AFFINE_COLUMNS:
        affine = _compute_affine_stress(
            data, coordinates, true_distances["pairs"], true_distances["distances"]
        )
        # A multiple of the identity is a candidate too; rounding or other outliers can make it lower.
        stresses["affine_geodesic_stress"] = min(affine, stresses["geodesic_stress"])
    scores = stresses | scores
    if distances_vary:
        # 1 - r² is the squared stress about the means; this avoids cancellation when r ≈ 1.
        centered = (_subtract_weighted_mean(lengths, root_weights) for lengths in (embedded, true))
        scores["residual_variance"] = _compute_stress(*centered) ** 2
    return scores | {name: true_distances[name] for name in _ACCURACY_SCORES if name in true_distances}


def _select_test_pairs(truth: dict[str, Any], test_rows: Array) -> dict[str, Any]:
    """Return the pairs of `truth` that contain a test row, and the test rows' nearest pairs."""
    has_test_row = np.isin(truth["pairs"], test_rows).any(axis=0)
    is_near_test_row = np.isin(truth["near_pairs"][0], test_rows)
    distances = truth["distances"][has_test_row]
    return {
        "pairs": np.ascontiguousarray(truth["pairs"][:, has_test_row]),
        "distances": distances,
        "near_pairs": np.ascontiguousarray(truth["near_pairs"][:, is_near_test_row]),
        "near": truth["near"][is_near_test_row],
        "ranks": _rank_subsample(distances),
    }


def _compute_affine_stress(data: Dataset, coordinates: Array, pairs: Array, true: Array) -> float:
    """Return the stress after the best linear map. It and its outliers depend only on the column span."""
    basis = compute_orthonormal_basis(coordinates)
    if basis.shape[1] == 0:
        return 1.0
    residuals = _compute_residuals(_fit_pair_lengths(basis, pairs, true), true)
    if data.manifold is not None and len(outliers := _find_outliers(pairs, residuals, len(basis))):
        pairs, true, root_weights = _add_outlier_pairs(outliers, data, pairs, true)
        return _compute_stress(_fit_pair_lengths(basis, pairs, true, root_weights), true)
    return _normalize_residuals(residuals, true)


def _fit_pair_lengths(basis: Array, pairs: Array, true: Array, root_weights: Array | None = None) -> Array:
    """Return the weighted length of each pair under the linear map of `basis` that best fits `true`."""
    matrix = fit_linear_map(basis, pairs, true, root_weights)
    lengths = compute_edge_lengths(basis @ matrix.T, *pairs)
    return lengths if root_weights is None else lengths * root_weights


def _subtract_weighted_mean(lengths: Array, root_weights: Array | None) -> Array:
    """Center `lengths`, which are already multiplied by `root_weights`."""
    if root_weights is None:
        return lengths - lengths.mean()
    mean = lengths @ root_weights / (root_weights @ root_weights)
    return lengths - root_weights * mean


def _compute_residuals(embedded: Array, true: Array) -> Array:
    residuals = embedded * (embedded @ true / (embedded @ embedded or 1.0))
    residuals -= true
    return residuals


def _compute_stress(embedded: Array, true: Array) -> float:
    return _normalize_residuals(_compute_residuals(embedded, true), true)


def _normalize_residuals(residuals: Array, true: Array) -> float:
    return min(1.0, (float(residuals @ residuals) / float(true @ true)) ** 0.5)


def _rank_subsample(distances: Array) -> Array:
    """Rank a subsample of `distances`: ranks are bounded, so fewer pairs suffice, and sorting is costly."""
    return rank_distances(distances[:: 1 + len(distances) // _MAX_RANKED_PAIRS])


def _compute_rank_correlation(first: Array, second: Array) -> float:
    first, second = (np.subtract(ranks, (len(ranks) - 1) / 2, dtype=float) for ranks in (first, second))
    norm_product = float((first @ first) * (second @ second)) ** 0.5
    return float(first @ second) / norm_product if norm_product else 0.0


def _find_outliers(pairs: Array, residuals: Array, n: int) -> Array:
    """Return the points that contribute so much of the error that their sampled pairs are unreliable."""
    point_errors = sum_squares_by_point(pairs, residuals, n)
    outliers = np.flatnonzero(point_errors > max(0.01, 20 / n) * point_errors.sum() / 2)
    return outliers[np.argsort(-point_errors[outliers])[:_MAX_OUTLIERS]]


def _add_outlier_pairs(
    outliers: Array, data: Dataset, pairs: Array, true: Array
) -> tuple[Array, Array, Array]:
    """Return the pairs, their true distances times the square roots of their weights, and those roots."""
    n = data.n
    inliers = np.setdiff1d(np.arange(n), outliers)
    partners = inliers[:: 1 + len(inliers) // _MAX_PAIRS_PER_OUTLIER]
    outlier_pairs = outliers[np.array(np.triu_indices(len(outliers), 1))]
    added = np.hstack([outlier_pairs, [np.repeat(outliers, len(partners)), np.tile(partners, len(outliers))]])
    inlier_mask = ~np.isin(pairs, outliers).any(axis=0)
    counts = [int(inlier_mask.sum()), outlier_pairs.shape[1], len(outliers) * len(partners)]
    root_weights = np.repeat(
        np.sqrt([math.comb(len(inliers), 2) / counts[0], 1, len(inliers) / len(partners)]), counts
    )
    return (
        np.hstack([pairs[:, inlier_mask], added]),
        np.concatenate([true[inlier_mask], data.geodesic(*added)]) * root_weights,
        root_weights,
    )
