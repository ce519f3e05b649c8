"""Degenerate inputs, given to every embedding."""

import numpy as np
import pytest
from scipy.spatial import KDTree, procrustes
from scipy.spatial.distance import pdist

import mlbench
from mlbench.core.plugins import registry
from mlbench.runtime.parallel import limit_threads


@pytest.fixture(autouse=True)
def one_thread():
    with limit_threads(1):
        yield


def parametrize_embeddings(predicate=lambda plugin: True):
    return pytest.mark.parametrize(
        "method",
        [
            pytest.param(plugin.name, marks=[pytest.mark.xdist_group("compiles")] if plugin.notice else [])
            for plugin in registry.load_plugins("embedding")
            if not plugin.control and predicate(plugin)
        ],
    )


def needs_graph(plugin):
    return plugin.installed and bool({"graph", "affinity"} & {*plugin.bind({}).inputs})


def assert_two_dimensional(coordinates):
    singular_values = np.linalg.svd(coordinates - coordinates.mean(axis=0), compute_uv=False)
    assert singular_values[1] > 0.05 * singular_values[0]


@parametrize_embeddings(lambda plugin: plugin.allow_disconnected)
def test_disconnected_clusters_are_separated_where_allowed(method, square):
    square[150:] += 50
    result = mlbench.embed(square, method)
    assert result.chosen["neighbors.k"] == {"tsne": 90, "umap": 14}[method]
    nearest = KDTree(result.coordinates).query(result.coordinates, 6)[1]
    assert ((nearest < 150) == (np.arange(300) < 150)[:, None]).all()
    with pytest.raises(mlbench.InputError, match="disconnected"):
        mlbench.embed(square, method, refinement="isometric")


@parametrize_embeddings(lambda plugin: needs_graph(plugin) and not plugin.allow_disconnected)
def test_disconnected_graph_raises_unless_connected(method, square):
    square[150:] += 50
    with pytest.raises(mlbench.InputError, match=r"150.*neighbors\.connect=true"):
        mlbench.embed(square, method)
    result = mlbench.embed(square, method, neighbors={"connect": True})
    assert result.chosen["neighbors.bridges"] == 1
    assert result.coordinates.shape == (300, 2)


@parametrize_embeddings()
def test_equal_rows_get_equal_coordinates(method, square):
    points = np.vstack([square, square[:50]])
    coordinates = mlbench.embed(points, method).coordinates
    assert np.array_equal(coordinates[300:], coordinates[:50])
    assert mlbench.score(points, coordinates, "rep", intrinsic_dim=2)["rep_collapsed"] == 0


@parametrize_embeddings()
def test_outlier_does_not_dominate_a_coordinate(method, square):
    points = np.vstack([square * [1.5, 1], [3, 3]])
    coordinates = mlbench.embed(points, method).coordinates
    assert_two_dimensional(coordinates[:300])
    if method in ("ltsa", "hessian_lle"):
        design = np.column_stack([points, np.ones(301)])
        fit = design @ np.linalg.lstsq(design, coordinates)[0]
        assert abs(fit - coordinates).max() < 1e-5 * coordinates.std()


@pytest.mark.parametrize("method", ["ltsa", "hessian_lle"])
def test_a_flat_strip_gives_its_chart(method):
    data = mlbench.sample("strip", n=500)
    assert mlbench.score(data, mlbench.embed(data, method), "chart")["affine_chart_error"] < 1e-3


@parametrize_embeddings(
    lambda plugin: not plugin.extra
)  # the others are compared by score in the conformance suite
def test_embedding_is_invariant_to_large_offset(method, square):
    points = np.sin(square @ np.random.default_rng(1).normal(size=(2, 20)))
    near, far = (mlbench.embed(points + offset, method).coordinates for offset in (0, 1e8))
    assert procrustes(near, far)[2] < 1e-8


@parametrize_embeddings(lambda plugin: "affinity" in plugin.inputs)
def test_narrow_bandwidth_error_suggests_a_value(method, square):
    with pytest.raises(mlbench.InputError, match=r"bandwidth.*0\.0001.*bandwidth.*\d"):
        mlbench.embed(square, method, kernel={"bandwidth": 1e-4})


@parametrize_embeddings()
def test_embedding_is_deterministic_with_repeated_eigenvalues(method):
    angles = np.arange(120) * 2 * np.pi / 120
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    first, second = (mlbench.embed(ring, method).coordinates for _ in range(2))
    assert np.array_equal(first, second)
    assert pdist(first).max() > 0


@parametrize_embeddings()
def test_embedding_rejects_too_few_points(method, square):
    with pytest.raises(mlbench.InputError, match=r"dim=30"):
        mlbench.embed(square[:30], method, dim=30)
    if needs_graph(registry.find_plugin("embedding", method)):
        with pytest.raises(mlbench.InputError, match=r"k=30"):
            mlbench.embed(square[:30], method, neighbors={"k": 30})


@parametrize_embeddings()
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_embedding_reports_row_of_nonfinite_value(method, square, value):
    square[[17, 40], 1] = value
    with pytest.raises(mlbench.InputError, match="row 17"):
        mlbench.embed(square, method)


@parametrize_embeddings(lambda plugin: plugin.name in ("isomap", "kernel_pca", "metric_mds"))
def test_quadratic_method_checks_memory_before_running(method):
    with pytest.raises(mlbench.InputError, match=r"GB.*(landmark_isomap|pca|diffusion_maps)"):
        mlbench.embed(np.arange(3e6)[:, None], method, dim=1)


@parametrize_embeddings()
def test_transform_of_a_row_ignores_the_other_rows(method, square):
    model = mlbench.ManifoldEmbedding(method).fit(square[:240])
    assert np.array_equal(model.transform(square[240:245]), model.transform(square[240:])[:5])
    assert np.allclose(model.transform(square[:240]), model.embedding_, rtol=0, atol=1e-8)
