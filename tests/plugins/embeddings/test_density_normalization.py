"""Diffusion maps on non-uniform samples, curves and outliers, against closed forms."""

import numpy as np
import pytest

import mlbench


def compute_linear_r2(points, coordinates):
    """Return the fraction of each coordinate's variance that an affine function of `points` explains."""
    design = np.column_stack([points, np.ones(len(points))])
    residuals = coordinates - design @ np.linalg.lstsq(design, coordinates)[0]
    return 1 - residuals.var(axis=0) / coordinates.var(axis=0)


@pytest.mark.parametrize(
    "stages",
    [
        {},
        {"kernel": "self_tuning"},
        {"kernel": "variable_bandwidth"},
        {"kernel": "variable_bandwidth", "neighbors": "radius"},
    ],
)
def test_alpha_one_gives_laplace_beltrami_on_a_skewed_strip(stages):
    data = mlbench.sample("strip", 8000, sampling="skewed", aspect=2.5)
    result = mlbench.embed(data, "diffusion_maps", 4, **stages)
    x = data.chart[:, 0] - data.chart[:, 0].min()
    correlation = np.corrcoef(result.coordinates[:, 0], np.cos(np.pi * x / 2.5))[0, 1]
    assert np.sqrt(1 - correlation**2) < 0.03
    assert result.eigenvalues == pytest.approx(np.pi**2 * np.array([0.16, 0.64, 1, 1.16]), rel=0.1)


@pytest.mark.parametrize("sampling", ["uniform", "skewed"])
def test_alpha_one_gives_the_spectrum_of_a_circle(sampling):
    for seed in range(10):
        result = mlbench.embed(mlbench.sample("circle", 2000, seed, sampling=sampling), "diffusion_maps", 4)
        assert result.eigenvalues == pytest.approx([1, 1, 4, 4], rel=0.1)


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_alpha_sets_the_drift_on_a_knn_graph(alpha):
    # With the density exp(3x) on [0, 1], the limit is f'' + 6 (1 - alpha) f', with Neumann conditions.
    x = np.log(np.linspace(1, np.exp(3), 1500)) / 3
    result = mlbench.embed(x[:, None], "diffusion_maps", 3, alpha=alpha, neighbors={"k": 12})
    expected = (np.pi * np.arange(1, 4)) ** 2 + (3 * (1 - alpha)) ** 2
    assert result.eigenvalues == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("method", ["diffusion_maps", "laplacian_eigenmaps"])
@pytest.mark.parametrize(("seed", "shape"), [(18, (5000, 4)), *((seed, (1000, 3)) for seed in range(4))])
def test_gaussian_tails_take_no_coordinate(method, seed, shape):
    points = np.random.default_rng(seed).standard_normal(shape)
    assert compute_linear_r2(points, mlbench.embed(points, method).coordinates).min() > 0.8


@pytest.mark.parametrize("method", ["diffusion_maps", "laplacian_eigenmaps"])
@pytest.mark.parametrize("distance", [0.3, 3, 3000])
def test_a_group_of_outliers_takes_no_coordinate(method, distance):
    rng = np.random.default_rng(0)
    rectangle = rng.random((1000, 2)) * [1.5, 1]
    points = np.vstack([rectangle, rng.normal(-distance, 0.01, (5, 2))])
    assert compute_linear_r2(rectangle, mlbench.embed(points, method).coordinates[:1000]).min() > 0.9


@pytest.mark.parametrize(
    ("neighbors", "kernel", "expected"),
    [
        ("knn", "gaussian", "variable"),
        ("knn", "constant", "variable"),
        ({"k": 299}, "gaussian", "fixed"),
        ({"k": 100}, {"bandwidth": 0.1}, "fixed"),
        ({"k": 100}, {"bandwidth": 0.5}, "variable"),
        ({"k": 299}, "self_tuning", "variable"),
        ("radius", "gaussian", "fixed"),
        ("radius", "variable_bandwidth", "variable"),
    ],
)
def test_auto_normalization_is_fixed_only_for_one_kernel_width(square, neighbors, kernel, expected):
    result = mlbench.embed(square, "diffusion_maps", neighbors=neighbors, kernel=kernel)
    assert result.chosen["embedding.normalization"] == expected


@pytest.mark.parametrize("copy_count", [8, 30])
def test_near_duplicates_do_not_distort_a_rectangle(copy_count):
    rng = np.random.default_rng(0)
    points = rng.random((1000, 2)) * [1.5, 1]
    points = np.vstack([points, np.repeat(points[:3], copy_count, axis=0)])
    points += 1e-9 * rng.normal(size=points.shape)
    assert compute_linear_r2(points, mlbench.embed(points, "diffusion_maps").coordinates).min() > 0.9
