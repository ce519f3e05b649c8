import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA, KernelPCA
from sklearn.manifold import Isomap

import mlbench
from mlbench.errors import MemoryLimitError

METHODS = ["pca", "classical_mds", "kernel_pca", "random_projection", "isomap", "landmark_isomap"]


def assert_equal_up_to_sign(actual, reference, tolerance=1e-8):
    signs = np.sign(np.sum(actual * reference, axis=0))
    np.testing.assert_allclose(actual * signs, reference, atol=tolerance * np.abs(reference).max())


@pytest.mark.parametrize(
    ("manifold", "n", "dim"), [("swiss_roll", 1000, 2), ("flat_torus", 800, 3), ("sphere", 150, 3)]
)
def test_isomap_equals_scikit_learn(manifold, n, dim):
    points = mlbench.sample(manifold, n=n).points
    reference = Isomap(n_neighbors=12, n_components=dim).fit(points)
    actual = mlbench.embed(points, "isomap", dim)
    assert_equal_up_to_sign(actual.coordinates, reference.embedding_, 1e-7)
    np.testing.assert_allclose(actual.eigenvalues, reference.kernel_pca_.eigenvalues_, rtol=1e-11)


@pytest.mark.parametrize("seed", range(10))
def test_isomap_unrolls_the_swiss_roll_with_defaults(seed):
    data = mlbench.sample("swiss_roll", n=2000, seed=seed)
    assert mlbench.score(data, mlbench.embed(data, "isomap"), ["geodesic"])["geodesic_stress"] < 0.03


@pytest.mark.parametrize("aspect", [1.5, 2.5, 4.5, 8.5])
def test_isomap_does_not_collapse_a_strip(aspect):
    data = mlbench.sample("strip", n=2000, aspect=aspect)
    assert mlbench.score(data, mlbench.embed(data, "isomap"), ["rep"])["rep_collapsed"] == 0


def test_isomap_memory_error_suggests_landmark_isomap():
    with pytest.raises(MemoryLimitError, match=r"GB.*landmark_isomap"):
        mlbench.embed(np.random.default_rng(0).random((600_000, 2)), "isomap")


def test_landmark_isomap_with_every_point_is_isomap(square):
    exact = mlbench.embed(square * [2, 1], "isomap")
    actual = mlbench.embed(square * [2, 1], "landmark_isomap", landmarks=1000)
    np.testing.assert_allclose(actual.coordinates, exact.coordinates, atol=1e-8)
    np.testing.assert_allclose(actual.eigenvalues, exact.eigenvalues)


def test_landmark_isomap_unrolls_the_swiss_roll():
    data = mlbench.sample("swiss_roll", n=5000)
    assert mlbench.score(data, mlbench.embed(data, "landmark_isomap"), ["chart"])["chart_error"] < 0.02


def test_landmark_isomap_rejects_too_few_landmarks(square):
    with pytest.raises(mlbench.InputError, match=r"embedding\.landmarks"):
        mlbench.embed(square, "landmark_isomap", landmarks=2)


@pytest.mark.parametrize("shape", [(200, 6), (20, 90)])
def test_pca_equals_scikit_learn(shape):
    points = np.random.default_rng(0).normal(size=shape) * np.linspace(1, 3, shape[1]) + 5
    result = mlbench.embed(points, "pca", 3)
    assert_equal_up_to_sign(result.coordinates, PCA(3, svd_solver="full").fit_transform(points))
    np.testing.assert_allclose((points - points.mean(axis=0)) @ result.axes, result.coordinates, atol=1e-10)


def test_classical_mds_equals_its_definition():
    points = mlbench.sample("swiss_roll", n=200).points
    centering = np.eye(200) - 1 / 200
    values, vectors = np.linalg.eigh(-0.5 * centering @ squareform(pdist(points)) ** 2 @ centering)
    result = mlbench.embed(points, "classical_mds")
    assert_equal_up_to_sign(result.coordinates, (vectors * np.sqrt(np.abs(values)))[:, :-3:-1])
    np.testing.assert_allclose(result.eigenvalues, values[:-3:-1])


@pytest.mark.parametrize("bandwidth", ["auto", 2.0])
def test_kernel_pca_equals_scikit_learn(bandwidth):
    points = mlbench.sample("swiss_roll", n=600).points
    result = mlbench.embed(points, "kernel_pca", 3, bandwidth=bandwidth)
    if bandwidth == "auto":
        bandwidth = np.sqrt(np.mean(pdist(points) ** 2))
        assert result.chosen["embedding.bandwidth"] == pytest.approx(bandwidth)
    reference = KernelPCA(3, kernel="rbf", gamma=bandwidth**-2, eigen_solver="dense").fit_transform(points)
    assert_equal_up_to_sign(result.coordinates, reference, 1e-7)


def test_kernel_pca_rejects_bandwidth_below_spacing(square):
    with pytest.raises(mlbench.InputError, match=r"embedding\.bandwidth=0\.0001.*Give 0\.0\d+ or more"):
        mlbench.embed(square, "kernel_pca", bandwidth=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_random_projection_is_orthogonal_and_meets_its_bound(seed):
    n, ambient, error = 50, 1500, 0.4
    dim = int(np.ceil(6 * np.log(n) / (error**2 / 2 - error**3 / 3)))
    points = np.eye(ambient)[: dim + 1] * np.arange(1, dim + 2)[:, None]
    result = mlbench.embed(points, "random_projection", dim, seed=seed)
    np.testing.assert_allclose(result.axes.T @ result.axes, np.eye(dim) * ambient / dim, atol=1e-12)
    ratios = pdist(result.coordinates[:n], "sqeuclidean") / pdist(points[:n], "sqeuclidean")
    assert np.abs(ratios - 1).max() < error
    assert ratios.mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("columns", [2, 5, 400])
def test_pca_coordinates_beyond_rank_are_zero(square, columns, offset):
    lift = np.linalg.qr(np.random.default_rng(1).normal(size=(columns, 2))).Q.T
    coordinates = mlbench.embed(square @ lift + offset, "pca", 4).coordinates
    np.testing.assert_allclose(pdist(coordinates), pdist(square), atol=1e-6)
    assert not coordinates[:, 2:].any()


@pytest.mark.parametrize("n", [5, 100, 600])
@pytest.mark.parametrize("method", ["isomap", "landmark_isomap"])
def test_isomap_embeds_line_in_one_coordinate(method, n):
    line = np.linspace(0, 1, n)[:, None] ** 1.5
    coordinates = mlbench.embed(line * [0.6, 0.8], method, 3, neighbors={"k": 3}).coordinates
    np.testing.assert_allclose(pdist(coordinates), pdist(line), atol=1e-9)
    assert not coordinates[:, 1:].any()


@pytest.mark.parametrize("sampling", ["uniform", "grid"])
@pytest.mark.parametrize("method", METHODS)
def test_embedding_and_signs_are_invariant_to_scale_and_translation(method, sampling):
    points = mlbench.sample("strip", n=400, aspect=2.5, sampling=sampling).points
    expected = mlbench.embed(points, method).coordinates
    for moved in (points * 1e-6, points * 1e6, points * 1e-60, points + 1e8):
        actual = mlbench.embed(moved, method).coordinates
        np.testing.assert_allclose(actual / actual.std(), expected / expected.std(), atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_regular_polygon_embeds_as_circle_deterministically(method):
    angles = np.linspace(0, 2 * np.pi, 384, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    first, second = (mlbench.embed(ring, method).coordinates for _ in range(2))
    assert np.array_equal(first, second)
    radii = np.linalg.norm(first, axis=1)
    assert radii.std() < 0.01 * radii.mean()


def test_controls_bracket_the_scores():
    data = mlbench.sample("swiss_roll", n=400, ambient_dim=5)
    results = {name: mlbench.embed(data, name).coordinates for name in ("true_chart", "identity", "random")}
    assert np.array_equal(results["identity"], data.points)
    stress = [
        mlbench.score(data, coordinates, ["geodesic"])["geodesic_stress"] for coordinates in results.values()
    ]
    assert stress[0] < 1e-12 < 0.3 < stress[1] < stress[2]


def test_true_chart_raises_without_chart(square):
    with pytest.raises(mlbench.InputError, match="does not unroll"):
        mlbench.embed(mlbench.sample("torus", n=100), "true_chart")
    with pytest.raises(mlbench.InputError, match="no known manifold"):
        mlbench.embed(square, "true_chart")


def test_pca_in_several_blocks_equals_the_svd_far_from_the_origin():
    points = np.random.default_rng(0).normal(size=(15_000, 40)) * np.linspace(1, 2, 40)
    points = points[points.sum(axis=1).argsort()] + 1e6  # sorted, so that the blocks' means differ
    vectors, values, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    expected = vectors[:, :3] * values[:3]
    assert np.allclose(abs(mlbench.embed(points, "pca", 3).coordinates), abs(expected), atol=1e-6)
