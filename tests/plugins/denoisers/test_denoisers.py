import numpy as np
import pytest
from scipy import optimize, special

import mlbench
from mlbench.core.plugins import registry

DENOISERS = ["local_pca", "multiscale_pca", "scms"]


def denoise(name, points, dim, **parameters):
    return registry.find_plugin("denoise", name).bind(parameters)(points=points, intrinsic_dim=dim)


def score_denoised(data, denoised):
    return registry.find_plugin("metric", "denoising").function(data, denoised)


def denoise_and_score(name, data, **parameters):
    return score_denoised(data, denoise(name, data.points, data.manifold.intrinsic_dim, **parameters))


@pytest.mark.parametrize("name", DENOISERS)
@pytest.mark.parametrize(
    ("manifold", "settings"),
    [
        ("spiral", {"noise": 0.1}),
        ("spiral", {"noise": 0.5}),
        ("swiss_roll", {"noise": 0.5}),
        ("sphere", {"noise": 0.03, "ambient_dim": 30, "n": 600}),
    ],
)
def test_defaults_halve_the_distance_to_the_manifold(name, manifold, settings):
    result = denoise_and_score(name, mlbench.sample(manifold, **settings))
    assert result["denoised_distance"] < result["noisy_distance"] / 2
    assert result["tangent_angle"] < 15


@pytest.mark.parametrize("noise", [0, 0.05])
def test_the_tangent_error_of_local_pca_falls_with_n(noise):
    samples = [mlbench.sample("torus", n=n, noise=noise) for n in (500, 2000, 8000)]
    small_angle, medium_angle, large_angle = (
        denoise_and_score("local_pca", data)["tangent_angle"] for data in samples
    )
    assert large_angle < 0.8 * medium_angle < 0.64 * small_angle


@pytest.mark.parametrize("ambient_dim", [3, 40])
def test_local_pca_matches_weighted_covariance(ambient_dim):
    points = mlbench.sample("sphere", n=250, noise=0.01, ambient_dim=ambient_dim).points
    result = denoise("local_pca", points, 2, bandwidth=0.6)
    for row in range(10):
        weights = np.exp(-((points - points[row]) ** 2).sum(axis=1) / 0.36)
        mean = np.average(points, axis=0, weights=weights)
        plane = np.linalg.eigh(np.cov(points.T, aweights=weights))[1][:, -2:]
        assert np.linalg.norm(result.points[row] - mean - plane @ plane.T @ (points[row] - mean)) < 0.01


def test_scms_finds_the_ridge_of_a_blurred_circle():
    # The density at the radius r is exp(-r²/h²) I₀(2r/h²), with h² = 0.25.
    ridge = optimize.brentq(lambda r: special.i1e(8 * r) / special.i0e(8 * r) - r, 0.5, 1)
    result = denoise("scms", mlbench.sample("circle", n=400, sampling="grid").points, 1, bandwidth=0.5)
    assert np.linalg.norm(result.points, axis=1) == pytest.approx(ridge, abs=2e-3)


def test_multiscale_pca_outperforms_local_pca_on_varying_curvature():
    data = mlbench.sample("gaussian_bump", n=3000, width=0.15, noise=0.01)
    single, multiple = (denoise_and_score(name, data) for name in ("local_pca", "multiscale_pca"))
    assert multiple["denoised_distance"] < 0.85 * single["denoised_distance"]


def test_local_pca_fits_one_plane_per_reference():
    data = mlbench.sample("spiral", noise=0.3)
    result = denoise("local_pca", data.points, 1, references=150)
    assert len(np.unique(result.tangents, axis=0)) <= 150
    assert score_denoised(data, result)["denoised_distance"] < 0.15


@pytest.mark.parametrize("name", DENOISERS)
def test_denoiser_is_equivariant_to_scale_and_translation(name):
    points = mlbench.sample("torus", n=400, noise=0.05).points
    expected = denoise(name, points, 2).points
    for scale, shift in ((1e-6, 0), (1e6, 0), (1, 1e8)):
        moved = denoise(name, points * scale + shift, 2).points
        assert (moved - shift) / scale == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", DENOISERS)
@pytest.mark.parametrize("ambient_dim", [None, 5])
@pytest.mark.parametrize("bandwidth", ["auto", 1e-9, 1e9])
def test_denoiser_preserves_flat_data(name, ambient_dim, bandwidth):
    points = mlbench.sample("strip", n=300, ambient_dim=ambient_dim).points
    assert denoise(name, points, 2, bandwidth=bandwidth).points == pytest.approx(points, abs=1e-9)


@pytest.mark.parametrize("name", DENOISERS)
def test_denoiser_rejects_too_few_points(name, square):
    with pytest.raises(mlbench.InputError, match="got 5"):
        denoise(name, square[:5], 1)


def compute_rms(values):
    return np.sqrt(np.mean(values**2))


def test_denoised_distance_matches_closed_form():
    def measure_distance(data):
        return score_denoised(data, mlbench.Denoised(data.points))["denoised_distance"]

    torus = mlbench.sample("torus", n=500, noise=0.3, ambient_dim=6)
    x, y, z = unrotated = torus.rotation @ torus.points.T
    outside = np.linalg.norm(torus.points - unrotated.T @ torus.rotation, axis=1)
    assert measure_distance(torus) == pytest.approx(
        compute_rms(np.hypot(np.hypot(np.hypot(x, y) - 3, z) - 1, outside)), rel=1e-4
    )

    sphere = mlbench.sample("sphere", n=500, noise=0.2)
    assert measure_distance(sphere) == pytest.approx(
        compute_rms(np.linalg.norm(sphere.points, axis=1) - 1), rel=1e-4
    )

    strip = mlbench.sample("strip", n=500, noise=0.1, aspect=2, hole=0.5)
    offsets = np.abs(strip.points - [1, 0.5])
    beyond, in_hole = (offsets - [1, 0.5]).clip(0), ([0.5, 0.25] - offsets).min(axis=1).clip(0)
    assert measure_distance(strip) == pytest.approx(
        compute_rms(np.linalg.norm(beyond, axis=1) + in_hole), rel=1e-3
    )


def test_recovery_error_detects_coincident_output():
    data = mlbench.sample("circle", n=2000, noise=0.1)
    result = score_denoised(data, mlbench.Denoised(np.tile([1.0, 0.0], (2000, 1))))
    assert result["denoised_distance"] < 1e-6
    assert result["recovery_error"] == pytest.approx(2**0.5, rel=0.05)
    assert "tangent_angle" not in result


def test_tangent_angle_is_in_degrees_in_ambient_space():
    data = mlbench.sample("circle", n=100, ambient_dim=4)
    angles = data.coordinates[:, 0] + np.radians(90 + 25)
    tangents = (np.column_stack([np.cos(angles), np.sin(angles)]) @ data.rotation)[..., None]
    assert score_denoised(data, mlbench.Denoised(data.points, tangents))["tangent_angle"] == pytest.approx(
        25, abs=1e-3
    )


def test_denoising_scores_are_absent_without_manifold(square):
    assert score_denoised(mlbench.Dataset.of(square), mlbench.Denoised(square)) == {}
