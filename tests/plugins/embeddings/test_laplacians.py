import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.manifold import spectral_embedding

import mlbench

RADIUS = {"neighbors": {"name": "radius", "radius": 0.3}, "kernel": {"bandwidth": 0.15}}


def compute_dense_kernel(points):
    distances = cdist(points, points)
    return np.exp(-((distances / 0.15) ** 2)) * (distances <= 0.3) * (distances > 0)


def assert_same_axes(actual, expected):
    actual, expected = (array / np.linalg.norm(array, axis=0) for array in (actual, expected))
    assert abs(actual * np.sign((actual * expected).sum(axis=0)) - expected).max() < 1e-7


def compute_strip_errors(aspect, seed, **stages):
    data = mlbench.sample("strip", 8000, seed, aspect=aspect)
    result = mlbench.embed(data, "diffusion_maps", 10, **stages)
    assert result.laplace_beltrami
    modes = sorted((np.pi * i / aspect) ** 2 + (np.pi * j) ** 2 for i in range(11) for j in range(11))
    return result.eigenvalues / modes[1:11] - 1


@pytest.mark.parametrize("aspect", [1.5, 2.5, 4.5, 8.5])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_strip_eigenvalues_are_within_ten_percent(aspect, seed):
    assert abs(compute_strip_errors(aspect, seed)).max() < 0.1


@pytest.mark.parametrize(
    "stages",
    [
        {"kernel": "constant"},
        {"kernel": "self_tuning"},
        {"neighbors": {"k": 30}},
        {"neighbors": {"name": "radius", "radius": 0.12}},
    ],
)
def test_strip_eigenvalues_are_accurate_on_other_graphs_and_kernels(stages):
    assert abs(compute_strip_errors(4.5, 0, **stages)).max() < 0.1


@pytest.mark.parametrize(
    ("manifold", "expected"), [("sphere", [2, 2, 2, 6]), ("flat_torus", [1 / 9, 1 / 9, 4 / 9, 4 / 9])]
)
def test_diffusion_maps_estimates_closed_manifold_eigenvalues(manifold, expected):
    result = mlbench.embed(mlbench.sample(manifold, 4000), "diffusion_maps", 4)
    assert result.eigenvalues == pytest.approx(expected, rel=0.1)


def test_gradients_are_not_taken_across_the_layers_of_a_roll():
    data = mlbench.sample("swiss_roll", 1000)
    result = mlbench.embed(data, "diffusion_maps", neighbors={"k": 8})
    assert result.eigenvalues[0] == pytest.approx((np.pi / np.ptp(data.coordinates[:, 0])) ** 2, rel=0.2)


@pytest.mark.parametrize(("aspect", "collapsed"), [(1.5, 0), (2.5, 1), (4.5, 1), (8.5, 1)])
def test_the_first_two_vectors_collapse_beyond_aspect_two(aspect, collapsed):
    data = mlbench.sample("strip", 2000, aspect=aspect)
    assert mlbench.score(data, mlbench.embed(data, "diffusion_maps"), ["rep"])["rep_collapsed"] == collapsed


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_diffusion_maps_follows_its_definition(square, alpha):
    kernel = compute_dense_kernel(square)
    weights = kernel / np.outer(kernel.sum(axis=1), kernel.sum(axis=1)) ** alpha
    mass = weights.sum(axis=1)
    steps, vectors = linalg.eigh(weights, np.diag(mass / mass.sum()))
    steps, vectors = steps[-2:-5:-1] / mass.sum(), abs(vectors[:, -2:-5:-1])

    def embed(**parameters):
        return mlbench.embed(square, "diffusion_maps", 3, alpha=alpha, **RADIUS, **parameters)

    values = embed().eigenvalues
    assert values / values[0] == pytest.approx((1 - steps) / (1 - steps[0]))
    assert abs(embed().coordinates) == pytest.approx(vectors / np.sqrt(values), abs=1e-6)
    assert abs(embed(scaling="none").coordinates) == pytest.approx(vectors, abs=1e-6)
    assert abs(embed(scaling="time").coordinates) == pytest.approx(vectors * steps, abs=1e-6)
    assert abs(embed(time=7.5).coordinates) == pytest.approx(vectors * steps**7.5, abs=1e-6)


def test_the_default_scaling_keeps_a_rectangles_proportions():
    data = mlbench.sample("strip", 3000, aspect=1.5)
    stds = mlbench.embed(data, "diffusion_maps").coordinates.std(axis=0)
    assert stds == pytest.approx(np.array([1.5, 1]) / np.pi, rel=0.07)


@pytest.mark.parametrize("parameters", [{"time": 3, "scaling": "none"}, {"time": 1e9}])
def test_diffusion_maps_rejects_invalid_time(square, parameters):
    with pytest.raises(mlbench.InputError, match=r"embedding\.time"):
        mlbench.embed(square, "diffusion_maps", **parameters)


def test_only_alpha_one_makes_a_circle_of_an_uneven_sample():
    even = 2 * np.pi * np.arange(800) / 800
    angles = even + 0.6 * np.sin(even)
    points = np.column_stack([np.cos(angles), np.sin(angles)])

    def embed(alpha):
        return mlbench.embed(
            points, "diffusion_maps", alpha=alpha, neighbors={"name": "radius", "radius": 0.3}
        )

    assert np.linalg.norm(embed(1).coordinates, axis=1) == pytest.approx(np.sqrt(2), rel=0.05)
    assert np.ptp(np.log(np.linalg.norm(embed(0).coordinates, axis=1))) > 0.3


@pytest.mark.parametrize(("laplacian", "normed"), [("random_walk", True), ("unnormalized", False)])
def test_eigenmaps_matches_scikit_learn(square, laplacian, normed):
    actual = mlbench.embed(square, "laplacian_eigenmaps", 3, laplacian=laplacian, **RADIUS)
    expected = spectral_embedding(
        compute_dense_kernel(square), n_components=3, norm_laplacian=normed, random_state=0
    )
    assert_same_axes(actual.coordinates, expected)
    assert not actual.laplace_beltrami


def test_the_symmetric_laplacian_follows_its_definition(square):
    kernel = compute_dense_kernel(square)
    roots = np.sqrt(kernel.sum(axis=1))
    values, vectors = np.linalg.eigh(np.eye(300) - kernel / np.outer(roots, roots))
    actual = mlbench.embed(square, "laplacian_eigenmaps", 3, laplacian="symmetric", **RADIUS)
    assert actual.eigenvalues == pytest.approx(values[1:4])
    assert_same_axes(actual.coordinates, vectors[:, 1:4])


@pytest.mark.parametrize("method", ["diffusion_maps", "laplacian_eigenmaps"])
def test_laplacian_methods_reject_tiny_bandwidth(square, method):
    with pytest.raises(mlbench.InputError, match="bandwidth"):
        mlbench.embed(square, method, kernel={"bandwidth": 1e-3})


@pytest.mark.parametrize("dimension", [5, 8])
def test_first_eigenvalue_of_a_high_dimensional_box_is_laplace_beltramis(dimension):
    data = mlbench.sample("box", 3000, sides=[3] + [1] * (dimension - 1))
    assert mlbench.embed(data, "diffusion_maps", 1).eigenvalues[0] == pytest.approx(
        (np.pi / 3) ** 2, rel=0.15
    )
