import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import kneighbors_graph
from threadpoolctl import threadpool_limits

import mlbench
from mlbench.geometry.neighbors.pair_sampling import sample_stratified_pairs
from mlbench_plugins.metrics import _truth


def compute_stress(embedded, true):
    return np.linalg.norm(embedded * (embedded @ true) / (embedded @ embedded) - true) / np.linalg.norm(true)


def minimize_affine_stress(true, coordinates):
    """Minimise over A with Levenberg-Marquardt on all pairs, from the whitened coordinates."""
    basis = np.linalg.qr(coordinates - coordinates.mean(axis=0)).Q
    dim, targets = basis.shape[1], true / np.linalg.norm(true)
    fit = optimize.least_squares(
        lambda entries: pdist(basis @ entries.reshape(dim, dim)) - targets,
        np.eye(dim).ravel() / len(basis) ** 0.5,
        method="lm",
        x_scale=1.0,
        ftol=1e-12,
    )
    return np.linalg.norm(fit.fun)


def score_by_definition(true, coordinates):
    """Compute the scores from a full matrix of true distances."""
    embedded = squareform(pdist(coordinates))
    nearest = np.arange(len(true))[:, None], np.argsort(true, axis=1)[:, 1:13]
    upper = np.triu_indices(len(true), 1)
    return {
        "geodesic_stress": compute_stress(embedded[upper], true[upper]),
        "affine_geodesic_stress": minimize_affine_stress(true[upper], coordinates),
        "local_stress": compute_stress(embedded[nearest].ravel(), true[nearest].ravel()),
        "geodesic_correlation": stats.spearmanr(embedded[upper], true[upper]).statistic,
        "residual_variance": 1 - stats.pearsonr(embedded[upper], true[upper]).statistic ** 2,
    }


def compute_geodesic_matrix(data):
    return squareform(data.geodesic(*np.triu_indices(len(data.points), 1)))


@pytest.mark.parametrize("n", [7, 150])
@pytest.mark.parametrize(
    "manifold",
    ["swiss_roll", "torus", "sphere", "flat_torus", "helix", {"name": "strip", "hole": [0.8, 0.05]}],
)
def test_small_samples_match_the_definitions(manifold, n):
    data = mlbench.sample(manifold, n=n, noise=0.05)
    coordinates = data.points[:, :2]
    expected = score_by_definition(compute_geodesic_matrix(data), coordinates)
    assert mlbench.score(data, coordinates, ["geodesic"]) == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def strip():
    data = mlbench.sample("strip", n=1500, aspect=8.5)
    return data, squareform(pdist(data.chart))


@pytest.mark.parametrize("error", ["one near outlier", "three far outliers", "heavy tails", "bend"])
def test_the_sample_of_pairs_is_within_two_per_cent(strip, error):
    data, true = strip
    coordinates, rng = data.chart.copy(), np.random.default_rng(0)
    if error == "one near outlier":
        coordinates[17, 1] += 0.2
    elif error == "three far outliers":
        coordinates[:3] += rng.normal(scale=20, size=(3, 2))
    elif error == "heavy tails":
        coordinates += 1e-5 * rng.standard_cauchy(coordinates.shape)
    else:
        coordinates[:, 1] += 0.01 * coordinates[:, 0] ** 2
    expected = score_by_definition(true, coordinates)
    assert mlbench.score(data, coordinates, ["geodesic"]) == pytest.approx(expected, rel=0.02, abs=0)


@given(n=st.integers(5, 60), partners=st.integers(2, 70))
def test_pairs_are_distinct_and_balanced(n, partners):
    pairs = sample_stratified_pairs(
        np.random.default_rng(n).random((n, 2)), partners, np.random.default_rng(0)
    )
    assert (pairs[0] != pairs[1]).all()
    assert np.unique(np.sort(pairs, axis=0), axis=1).shape == pairs.shape
    assert np.bincount(pairs.ravel()).max() <= partners + 1


def test_every_pair_is_equally_likely():
    points, counts = np.random.default_rng(0).random((11, 2)), np.zeros((11, 11))
    for seed in range(1200):
        counts[*np.sort(sample_stratified_pairs(points, 3, np.random.default_rng(seed)), axis=0)] += 1
    np.testing.assert_allclose(counts[np.triu_indices(11, 1)], 1200 / 4, rtol=0.2)


@pytest.mark.parametrize("sampling", ["uniform", "grid"])
@pytest.mark.parametrize("factor", [0.01, 1e-30, 1e30])
def test_a_perfect_embedding_scores_perfectly_at_any_scale(sampling, factor):
    data = mlbench.sample("swiss_roll", n=900, sampling=sampling)
    rotated = data.chart @ [[0.6, 0.8], [0.8, -0.6]] * factor
    scores = mlbench.score(data, rotated, ["geodesic", "chart"])
    assert scores.pop("geodesic_correlation") == pytest.approx(1, abs=1e-9)
    assert len(scores) == 6
    assert max(scores.values()) < 1e-13


def test_a_constant_embedding_scores_worst():
    data = mlbench.sample("strip", n=100)
    scores = mlbench.score(data, np.full((100, 2), 0.1), ["geodesic", "chart"])
    assert scores.pop("geodesic_correlation") == 0
    assert list(scores.values()) == [1] * 6


def compute_graph_distances(points):
    paths = dijkstra(kneighbors_graph(points, 12, mode="distance"), directed=False)
    return np.where(np.isfinite(paths), paths, squareform(pdist(points)))


def test_array_input_uses_graph_distances_within_components_and_euclidean_between(square):
    points = square + np.where(np.arange(300) < 120, 50, 0)[:, None]
    coordinates = square**2
    expected = score_by_definition(compute_graph_distances(points), coordinates) | {"geodesic_estimated": 1}
    assert mlbench.score(points, coordinates, ["geodesic", "chart"]) == pytest.approx(expected, abs=1e-6)


def test_landmark_paths_approximate_all_pairs_scores(monkeypatch):
    points = mlbench.sample("swiss_roll", n=2500).points
    exact = mlbench.score(points, points[:, ::2], ["geodesic"])
    monkeypatch.setattr(_truth, "MAX_ALL_PAIRS_POINTS", 0)
    assert mlbench.score(points, points[:, ::2], ["geodesic"]) == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("all_paths_limit", [0, 10_000])
def test_superimposed_clusters_score_worse_than_pca(monkeypatch, all_paths_limit):
    monkeypatch.setattr(_truth, "MAX_ALL_PAIRS_POINTS", all_paths_limit)
    rng = np.random.default_rng(0)
    offsets = rng.normal(size=(1100, 2))
    points = np.pad(offsets, ((0, 0), (0, 8))) + np.repeat(rng.normal(scale=10, size=(5, 10)), 220, axis=0)
    superimposed = mlbench.score(points, offsets, ["geodesic"])
    pca = mlbench.score(points, mlbench.embed(points, "pca"), ["geodesic"])
    for name in ("geodesic_stress", "affine_geodesic_stress", "residual_variance"):
        assert superimposed[name] > 1.5 * pca[name]


def test_corrected_geodesic_error_is_absent_if_pairs_have_no_path():
    strip = mlbench.sample("strip", n=600, aspect=8.5)
    rows = np.abs(strip.coordinates[:, 0] - 4.25) > 2
    data = mlbench.Dataset.of(
        strip.points[rows], coordinates=strip.coordinates[rows], manifold=strip.manifold
    )
    assert set(mlbench.score(data, data.chart, ["riemannian"])) == {"metric_distortion"}


def get_affine_stress(data, coordinates):
    scores = mlbench.score(data, coordinates, ["geodesic"])
    assert scores["affine_geodesic_stress"] <= scores["geodesic_stress"]
    return scores["affine_geodesic_stress"]


@pytest.mark.parametrize("seed", range(12))
def test_affine_stress_is_the_minimum_and_invariant_under_linear_maps(seed):
    rng, dim = np.random.default_rng(seed), 1 + seed % 4
    data = mlbench.sample(["swiss_roll", "torus", "strip"][seed % 3], n=80, seed=seed)
    coordinates = np.sin(data.points @ rng.normal(scale=0.2, size=(data.points.shape[1], dim)))
    coordinates[: seed // 4] *= 1e5  # up to two outliers
    expected = minimize_affine_stress(squareform(compute_geodesic_matrix(data)), coordinates)
    left, right = np.linalg.qr(rng.normal(size=(2, dim, dim))).Q
    for matrix in (np.eye(dim), left * np.logspace(0, -5, dim) @ right, np.diag(np.logspace(-30, 30, dim))):
        assert get_affine_stress(data, coordinates @ matrix) == pytest.approx(expected, abs=1e-5)


def test_affine_stress_ignores_redundant_columns(strip):
    data, true = strip
    x, y = data.chart.T
    assert get_affine_stress(data, np.column_stack([x + y, x + (1 + 1e-6) * y, x**2])) < 1e-7
    rank_one = np.column_stack([x, 3 * x + 1e6, np.full_like(x, 0.1)])
    assert get_affine_stress(data, rank_one) == pytest.approx(
        compute_stress(pdist(x[:, None]), squareform(true)), rel=0.02
    )


def test_affine_stress_ignores_unit_variance_scaling_of_ltsa():
    data = mlbench.sample("swiss_roll", n=2000)
    scores = mlbench.score(data, mlbench.embed(data, "ltsa"), ["geodesic"])
    assert scores["geodesic_stress"] > 0.3
    assert scores["affine_geodesic_stress"] < 0.015


def test_geodesic_scores_do_not_depend_on_the_blas_thread_count():
    data, scores = mlbench.sample("swiss_roll", n=600), []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            scores.append(mlbench.score(data, data.points, ["geodesic"]))
    assert scores[0] == scores[1]


def test_numerical_geodesics_state_their_error():
    data = mlbench.sample("gaussian_bump", n=30)
    assert (
        0 < mlbench.score(data, data.points, ["geodesic"])["geodesic_error"] == data.manifold.geodesic_error
    )


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_chart_errors_match_procrustes_and_least_squares(columns):
    data = mlbench.sample("swiss_roll", n=300)
    coordinates, chart = data.points[:, :columns], data.chart - data.chart.mean(axis=0)
    padded = [np.pad(array, ((0, 0), (0, 3 - array.shape[1]))) for array in (chart, coordinates)]
    residuals = np.linalg.lstsq(np.column_stack([coordinates, np.ones(300)]), chart)[1]
    assert mlbench.score(data, coordinates, ["chart"]) == pytest.approx(
        {
            "chart_error": np.sqrt(procrustes(*padded)[2]),
            "affine_chart_error": np.sqrt(residuals.sum()) / np.linalg.norm(chart),
        }
    )


def test_the_affine_fit_uses_a_tiny_axis_but_not_rounding():
    data = mlbench.sample("strip", n=200, aspect=2.5)
    x, y = data.chart.T
    assert mlbench.score(data, np.column_stack([x, 1e-20 * y]), ["chart"])["affine_chart_error"] < 1e-12
    expected = mlbench.score(data, x[:, None], ["chart"])
    assert mlbench.score(data, np.column_stack([x, 3 * x + 1e6]), ["chart"]) == pytest.approx(
        expected, rel=1e-6
    )


def test_a_curved_manifold_has_no_chart_scores():
    data = mlbench.sample("sphere", n=50)
    assert mlbench.score(data, data.points, ["chart"]) == {}
