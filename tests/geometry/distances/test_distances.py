"""Searches, methods and scores under each distance, against SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist
from sklearn.manifold import ClassicalMDS, Isomap, trustworthiness
from sklearn.neighbors import kneighbors_graph

import mlbench
from mlbench import Dataset, InputError
from mlbench.geometry.distances.dispatch import select_points

SCIPY_NAMES = {
    "euclidean": "euclidean",
    "cosine": "cosine",
    "correlation": "correlation",
    "manhattan": "cityblock",
}
N = 200


@pytest.fixture(scope="module")
def points():
    return np.column_stack([mlbench.sample("s_curve", N).points, np.full(N, 6.0), np.zeros((N, 3))])


@pytest.fixture(scope="module")
def matrix(points):
    return cdist(points, points)


@pytest.fixture(scope="module")
def graph(points):
    return Dataset.of(kneighbors_graph(points, 12, mode="distance"), distance="precomputed")


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("distance", SCIPY_NAMES)
@pytest.mark.parametrize("seed", range(2))
def test_queries_equal_scipys(seed, distance, convert):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(60, 30)) * (rng.random((60, 30)) < 0.7)
    expected = cdist(features, features, SCIPY_NAMES[distance])
    distances = Dataset.of(convert(features), distance=distance).distances
    order = np.argsort(expected, axis=1)[:, 1:]
    indices, lengths = distances.query_knn(5)
    assert np.array_equal(indices, order[:, :5])
    assert np.allclose(lengths, np.take_along_axis(expected, indices, 1))
    assert np.allclose(distances.measure_rows(np.arange(60)), expected)
    sources, targets = rng.integers(60, size=(2, 100))
    assert np.allclose(distances.measure_pairs(sources, targets), expected[sources, targets])
    assert np.array_equal(distances.compute_ranks(order[:, [40, 3]]), np.tile([41, 4], 60))
    radius = 1.0001 * np.median(lengths)
    assert np.array_equal(np.diff(distances.query_radius(radius)[0]), (expected <= radius).sum(axis=1) - 1)


def assert_queries_match(distances, expected, k):
    """Compare searches and ranks with a stable sort of the n x n `expected`."""
    n = len(expected)
    order = np.argsort(np.where(np.eye(n, dtype=bool), -1, expected), axis=1, kind="stable")
    indices, lengths = distances.query_knn(k)
    assert np.array_equal(indices, order[:, 1 : k + 1])
    np.testing.assert_allclose(lengths, np.take_along_axis(expected, indices, 1), rtol=1e-12)
    rng = np.random.default_rng(0)
    rows = rng.permutation(n)[:50]
    assert np.array_equal(distances.query_knn(k, rows)[0], indices[rows])
    ranks, mask = np.geomspace(1, n - 1, 200).astype(int).reshape(50, 4), rng.random((50, 4)) < 0.8
    targets = np.take_along_axis(order[rows], ranks, 1)
    assert np.array_equal(distances.compute_ranks(targets, mask, rows), ranks[mask])


def to_int64_csr(features):
    matrix = sparse.csr_array(features)
    return sparse.csr_array(
        (matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)), matrix.shape
    )


@pytest.mark.parametrize("convert", [np.asarray, to_int64_csr])
@pytest.mark.parametrize(("column_count", "value_count"), [(3, 5), (3, 1000), (11, 2)])
def test_manhattan_queries_break_ties_by_index(convert, column_count, value_count):
    features = np.random.default_rng(0).integers(-value_count, value_count, (1100, column_count)) * 1.0
    distances = Dataset.of(convert(features), distance="manhattan").distances
    assert_queries_match(distances, cdist(features, features, "cityblock"), 6)


def test_sparse_manhattan_distances_survive_cancellation():
    features = np.column_stack([np.full(20, 1e12), np.random.default_rng(0).random(20)])
    distances = Dataset.of(sparse.csr_array(features), distance="manhattan").distances
    np.testing.assert_allclose(distances.measure_rows(np.arange(20)), cdist(features, features, "cityblock"))


@pytest.mark.parametrize("seed", range(3))
def test_graph_queries_equal_full_path_searches(seed):
    rng = np.random.default_rng(seed)
    matrix = sparse.csr_array(kneighbors_graph(rng.random((300, 1 + seed)), 4))
    matrix.data = rng.integers(1, 10 ** (1 + 2 * seed), matrix.nnz) * 1.0  # asymmetric, and summed exactly
    listed = matrix.toarray()
    paths = np.maximum(dijkstra(matrix, directed=False), np.nextafter(listed.max(1), np.inf)[:, None])
    expected = np.where(listed > 0, listed, paths)
    distances = Dataset.of(matrix, distance="precomputed").distances
    assert_queries_match(distances, expected, 9)
    rows = rng.permutation(300)[:80]
    expected_subset = np.minimum(expected[np.ix_(rows, rows)], 2 * matrix.sum())
    assert_queries_match(select_points(distances, rows), expected_subset, 9)


def test_ties_go_to_the_lower_index():
    distances = Dataset.of(1 - np.eye(5), distance="precomputed").distances
    assert distances.query_knn(2, [1, 4])[0].tolist() == [[0, 2], [0, 1]]
    assert distances.compute_ranks(np.array([[0, 4]]), rows=np.array([1])).tolist() == [1, 4]


@pytest.mark.parametrize("distance", ["cosine", "correlation", "manhattan", "precomputed"])
def test_isomap_mds_and_trustworthiness_equal_scikit_learns(points, distance):
    values = (
        cdist(points, points, "chebyshev") + cdist(points, points) if distance == "precomputed" else points
    )
    data = Dataset.of(values, distance=distance)
    actual = mlbench.embed(data, "isomap", neighbors={"k": 10}).coordinates
    expected = Isomap(n_neighbors=10, metric=distance).fit_transform(values)
    assert np.allclose(np.abs(actual), np.abs(expected), atol=1e-6 * np.abs(expected).max())
    assert mlbench.score(data, points[:, :2], ["neighborhood"])["trustworthiness"] == pytest.approx(
        trustworthiness(values, points[:, :2], n_neighbors=12, metric=distance), abs=1e-12
    )
    scaled = mlbench.embed(data, "classical_mds").coordinates
    assert np.allclose(np.abs(scaled), np.abs(ClassicalMDS(metric=distance).fit_transform(values)), atol=1e-6)


@pytest.mark.parametrize(
    "method",
    ["landmark_isomap", "kernel_pca", "diffusion_maps", "lle", "modified_lle", "ltsa", "hessian_lle"],
)
def test_euclidean_distances_and_sparse_features_give_the_dense_embedding(points, matrix, method):
    expected = mlbench.embed(points, method, intrinsic_dim=2).coordinates
    for data in (Dataset.of(matrix, distance="precomputed"), sparse.csr_array(points)):
        actual = mlbench.embed(data, method, intrinsic_dim=2).coordinates
        assert np.allclose(np.abs(actual), np.abs(expected), atol=1e-4 * np.abs(expected).max())


def test_euclidean_distances_give_the_scores_and_diagnosis_of_the_features(points, matrix):
    data, metrics = Dataset.of(matrix, distance="precomputed"), ["geodesic", "rnx", "rep", "injectivity"]
    assert mlbench.score(data, points[:, :2], metrics) == pytest.approx(
        mlbench.score(points, points[:, :2], metrics), abs=1e-6
    )
    assert mlbench.diagnose(data, points[:, [1, 1]] ** [1, 2]).collapsed


@pytest.mark.parametrize("method", ["isomap", "laplacian_eigenmaps", "diffusion_maps"])
def test_a_graph_gives_the_embedding_of_its_features(points, graph, method):
    expected = mlbench.embed(points, method, intrinsic_dim=2, neighbors={"k": 12}).coordinates
    assert procrustes(expected, mlbench.embed(graph, method, intrinsic_dim=2).coordinates)[2] < 1e-10


def test_a_graph_is_scored_and_diagnosed(points, graph):
    coordinates = mlbench.embed(graph).coordinates
    actual, expected = (mlbench.score(data, coordinates) for data in (graph, points))
    for name in ("continuity", "geodesic_stress", "rep_collapsed"):
        assert actual[name] == pytest.approx(expected[name])
    assert mlbench.diagnose(graph, coordinates).intrinsic_dim == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embedding": "pca"}, "needs the points' features"),
        ({"denoise": "local_pca"}, "needs the points' features"),
        ({"embedding": "lle"}, "graph does not list"),
        ({"embedding": "classical_mds"}, "graph does not list"),
        ({"neighbors": "radius"}, "graph does not list"),
        ({"neighbors": {"k": 13}}, "exceeds the 12 neighbours"),
    ],
)
def test_a_stage_says_why_a_graph_is_not_enough(graph, options, message):
    with pytest.raises(InputError, match=message):
        mlbench.embed(graph, **options)


def test_a_plugin_that_ignores_the_manhattan_distance_is_reported(points):
    @mlbench.embedding
    def first_columns(points, dim):
        return points[:, :dim]

    for method in ("first_columns", "pca"):
        with pytest.warns(UserWarning, match="not on their Manhattan distances"):
            mlbench.embed(Dataset.of(points, distance="manhattan"), method)


@pytest.mark.parametrize("distance", ["cosine", "manhattan"])
def test_a_bridge_is_the_shortest_edge_under_the_distance(distance):
    clusters = np.random.default_rng(0).normal(size=(2, 20, 3)) + 30 * np.eye(3)[:2, None]
    data = Dataset.of(np.vstack(clusters), distance=distance)
    chosen = mlbench.embed(data, neighbors={"k": 8, "connect": True}).chosen
    assert chosen["neighbors.longest_bridge"] == pytest.approx(cdist(*clusters, SCIPY_NAMES[distance]).min())


def test_the_lengths_of_directions_change_nothing_under_the_cosine_distance(points):
    scaled = points * np.random.default_rng(0).lognormal(size=(N, 1))
    data, unscaled = (Dataset.of(values, distance="cosine") for values in (scaled, points))
    good, bad = mlbench.embed(data, "diffusion_maps", selection="ies"), mlbench.embed(scaled, "pca")
    assert mlbench.score(data, good) == pytest.approx(mlbench.score(unscaled, good), abs=1e-6)
    assert mlbench.intrinsic_dimension(data) == 2
    assert mlbench.score(data, good)["trustworthiness"] > mlbench.score(data, bad)["trustworthiness"]
    assert mlbench.score(scaled, good)["trustworthiness"] < mlbench.score(scaled, bad)["trustworthiness"]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("distance", ["euclidean", "cosine", "correlation", "manhattan"])
def test_the_estimator_maps_new_rows_under_its_distance(points, distance, convert):
    model = mlbench.ManifoldEmbedding(distance=distance, neighbors={"k": 10}).fit(convert(points))
    assert np.allclose(model.transform(convert(points)), model.embedding_)
    nearest = cdist(points, points, SCIPY_NAMES[distance]).argsort()[:, 1]
    expected = (model.embedding_ + model.embedding_[nearest]) / 2
    error = np.linalg.norm(model.transform(convert((points + points[nearest]) / 2)) - expected)
    assert error < np.linalg.norm(model.embedding_ - expected)  # the error of copying the nearest point


def test_the_estimator_maps_precomputed_distances_as_it_maps_features(points, matrix):
    expected = mlbench.ManifoldEmbedding().fit(points[:180]).transform(points[180:])
    model = mlbench.ManifoldEmbedding(distance="precomputed").fit(matrix[:180, :180])
    assert np.allclose(np.abs(model.transform(matrix[180:, :180])), np.abs(expected), atol=1e-5)
    model.fit(kneighbors_graph(points[:180], 12, mode="distance"))
    lists = matrix[180:, :180] * (matrix[180:, :180].argsort().argsort() < 5)
    assert procrustes(expected, model.transform(sparse.csr_array(lists)))[2] < 0.02
