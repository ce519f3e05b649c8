import numpy as np
import pytest
from scipy.spatial.distance import cdist

import mlbench
from mlbench.geometry.local.dimension import compute_dimension_estimate

METHODS = ["auto", "local_pca", "likelihood", "correlation"]
CLEAN = {"circle": 1, "helix": 1, "strip": 2, "swiss_roll": 2, "torus": 2, "flat_torus": 2, "box": 3}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("manifold", "truth"), CLEAN.items())
def test_dimension_estimates_are_correct_on_clean_manifolds(manifold, truth):
    data = mlbench.sample(manifold, n=1500)
    assert [round(mlbench.intrinsic_dimension(data, method)) for method in METHODS] == [truth] * 4
    assert [round(value) for value in mlbench.score(data, data.points, ["dimension"]).values()] == [truth] * 3


def test_likelihood_is_levina_and_bickels_formula(square):
    distances = np.sort(np.linalg.norm(square[:, None] - square, axis=2), axis=1)[:, 1:11]
    local = 9 / np.log(distances[:, 9:] / distances[:, :9]).sum(axis=1)
    assert mlbench.intrinsic_dimension(square, "likelihood") == pytest.approx(1 / np.mean(1 / local))


@pytest.mark.parametrize(
    ("manifold", "options", "truth"),
    [
        ("circle", {"noise": 0.05}, 1),
        ("swiss_roll", {"noise": 0.5}, 2),
        ("torus", {"noise": 0.05, "ambient_dim": 50}, 2),
        ("box", {"sides": [8, 1, 1], "noise": 0.03, "ambient_dim": 50}, 3),
        ("strip", {"aspect": 60}, 2),
        ("box", {"sides": [12, 1, 1, 1]}, 4),
    ],
)
def test_dimension_ignores_noise_and_counts_short_sides(manifold, options, truth):
    assert mlbench.intrinsic_dimension(mlbench.sample(manifold, n=4000, **options).points) == truth


@pytest.mark.parametrize(("n", "dim"), [(100, 2), (300, 3), (500, 5)])
@pytest.mark.parametrize(("outlier_count", "offset"), [(1, 3), (3, 50), (1, 1e6)])
def test_outliers_remove_no_dimension_from_data_that_fills_its_span(rng, n, dim, outlier_count, offset):
    points = rng.random((n, dim))
    points[:outlier_count] += offset
    assert mlbench.intrinsic_dimension(points) == dim


@pytest.mark.parametrize(("n", "dim"), [(100, 2), (100, 3), (300, 5), (1000, 8)])
def test_cluster_of_outliers_removes_no_dimension(rng, n, dim):
    points = rng.random((n, dim))
    points[:7] += 50
    assert mlbench.intrinsic_dimension(points) == dim


def test_dimension_is_robust_to_outliers_clusters_and_duplicates(rng):
    roll = mlbench.sample("swiss_roll", n=1000, ambient_dim=20).points
    assert mlbench.intrinsic_dimension(np.vstack([roll, 1e9 * rng.normal(size=(20, 20))])) == 2
    assert mlbench.intrinsic_dimension(np.repeat(roll, 15, axis=0)) == 2
    blobs = rng.normal(size=(300, 3)) + np.repeat(100 * rng.normal(size=(10, 3)), 30, axis=0)
    assert mlbench.intrinsic_dimension(blobs) == 3


def test_dimension_distinguishes_harmonics_from_noise(rng):
    angles = rng.uniform(0, 2 * np.pi, (2000, 1)) * np.arange(1, 11)
    assert mlbench.intrinsic_dimension(np.hstack([np.cos(angles), np.sin(angles)])) == 1


@pytest.mark.filterwarnings("ignore:The estimated dimension")
@pytest.mark.parametrize("n", [3, 5, 12, 19, 20, 45])
def test_dimension_handles_small_samples(rng, n):
    assert mlbench.intrinsic_dimension(rng.random((n, 1)) * [1, 2, 3]) == 1
    assert 1 < mlbench.intrinsic_dimension(rng.normal(size=(n, 100))) < n
    assert all(np.isfinite(mlbench.intrinsic_dimension(np.eye(n), method)) for method in METHODS[2:])


@pytest.mark.parametrize("method", METHODS)
def test_dimension_is_invariant_to_scale_and_translation(square, method):
    expected = mlbench.intrinsic_dimension(square, method)
    for moved in (square * 1e-6, square * 1e6, square + 1e8):
        assert mlbench.intrinsic_dimension(moved, method) == pytest.approx(expected, rel=1e-3)


def test_dimension_rejects_invalid_input(square, rng):
    with pytest.raises(mlbench.InputError, match="Did you mean likelihood"):
        mlbench.intrinsic_dimension(square, "likelyhood")
    with pytest.raises(mlbench.InputError, match="3 distinct points"):
        mlbench.intrinsic_dimension(np.ones((10, 2)))
    with pytest.raises(mlbench.InputError, match="no clear gap"):
        mlbench.intrinsic_dimension(rng.normal(size=(100, 60)), "local_pca")


def render_blobs(x, y, width):
    """Return 24 x 24 images of a Gaussian blob at the positions (x, y) in the unit square."""
    columns, rows = np.indices((24, 24)).reshape(2, -1) / 23
    return np.exp(-((columns - x[:, None]) ** 2 + (rows - y[:, None]) ** 2) / (2 * width**2))


def render_ring(n, width):
    angles = 2 * np.pi * np.arange(n) / n
    return render_blobs(0.5 + 0.3 * np.cos(angles), 0.5 + 0.3 * np.sin(angles), width)


@pytest.mark.parametrize(("n", "width"), [(50, 0.05), (72, 0.04), (100, 0.025)])
def test_sparse_image_ring_has_dimension_one(n, width):
    assert compute_dimension_estimate(render_ring(n, width)).value == 1


def test_ring_too_sparse_for_a_cubic_is_not_reported_as_resolved():
    assert compute_dimension_estimate(render_ring(60, 0.035)).status == "approximate"


def test_sparse_image_surface_has_dimension_two(rng):
    assert mlbench.intrinsic_dimension(render_blobs(*rng.uniform(0.2, 0.8, (2, 300)), 0.05)) == 2


@pytest.mark.parametrize("seed", range(3))
def test_dimension_ignores_strong_anisotropic_noise(seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, (1000, 2))
    noise = (
        rng.normal(size=(1000, 30)) * np.linspace(0.3, 0.03, 30) @ np.linalg.qr(rng.normal(size=(30, 30))).Q
    )
    assert (
        mlbench.intrinsic_dimension(np.hstack([np.cos(angles), np.sin(angles)]) @ np.eye(4, 30) + noise) == 2
    )


def sample_count_components(rng, sides):
    """Return 30 principal components of Poisson counts, in which each column peaks at one point of a box."""
    positions, peaks = (rng.random((count, len(sides))) * sides for count in (1500, 400))
    rates = np.exp(-cdist(positions, peaks, "sqeuclidean") / (2 * 0.15**2))
    counts = rng.poisson(40 * rates / rates.sum(axis=1, keepdims=True))
    return mlbench.Dataset.of(counts, preprocess=["log1p", "pca:30"])


@pytest.mark.parametrize("sides", [[1], [1.5], [1, 1], [2, 1]])
def test_dimension_ignores_count_noise_within_the_signal_components(rng, sides):
    assert compute_dimension_estimate(sample_count_components(rng, sides).points).value == len(sides)


def test_curve_under_count_noise_is_not_called_collapsed(rng):
    data = sample_count_components(rng, [1])
    assert not mlbench.diagnose(data, mlbench.embed(data, "diffusion_maps")).collapsed


@pytest.mark.parametrize("aspect", [1.5, 3.5, 6])
def test_anisotropic_grid_has_dimension_two(aspect):
    grid = np.indices((300, 12)).reshape(2, -1).T / [299 / aspect, 11]
    assert mlbench.intrinsic_dimension(grid) == 2


@pytest.mark.parametrize("copy_count", [2, 3, 10])
@pytest.mark.parametrize(("manifold", "expected"), [("circle", 1), ("strip", 2), ("box", 3)])
def test_near_duplicates_do_not_change_the_dimension(rng, manifold, expected, copy_count):
    points = np.repeat(mlbench.sample(manifold, n=300).points, copy_count, axis=0)
    assert mlbench.intrinsic_dimension(points + 1e-3 * rng.normal(size=points.shape)) == expected


@pytest.mark.parametrize("true_dim", [20, 50])
def test_high_dimensional_ball_is_estimated_closely_or_as_a_lower_bound(rng, true_dim):
    directions = rng.normal(size=(2000, true_dim))
    radii = rng.random((2000, 1)) ** (1 / true_dim)
    estimate = compute_dimension_estimate(
        radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    )
    assert estimate.value <= true_dim
    assert estimate.status == "lower bound" or estimate.value >= 0.85 * true_dim


def test_lower_bound_is_reported_by_every_interface(rng):
    points = rng.normal(size=(300, 30))
    for method in ("auto", "likelihood", "correlation"):
        with pytest.warns(UserWarning, match="only a lower bound"):
            assert mlbench.intrinsic_dimension(points, method) < 30
    result = mlbench.embed(points, "diffusion_maps")
    assert result.chosen["intrinsic_dim_status"] == "lower bound"
    assert "at least" in str(mlbench.diagnose(points, result))
    assert mlbench.score(points, result, ["dimension"])["dimension_lower_bound"] == 1


@pytest.mark.filterwarnings("error")
def test_resolved_dimension_has_no_caveat(square):
    assert mlbench.intrinsic_dimension(square) == 2
    assert "intrinsic_dim_status" not in mlbench.embed(square, "ltsa").chosen
    assert "dimension_lower_bound" not in mlbench.score(square, square, ["dimension"])
