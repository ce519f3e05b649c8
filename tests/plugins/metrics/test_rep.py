import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlbench


def score_rep(data, *columns, **options):
    return mlbench.score(data, np.column_stack(columns), ["rep"], **options)


def compute_cosine(values, order=1):
    return np.cos(order * np.pi * values)


@pytest.fixture(scope="module", params=[4.5, 16.5])
def strip(request):
    data = mlbench.sample("strip", n=2000, aspect=request.param)
    return data, *(data.coordinates / [request.param, 1]).T


def test_embeddings_that_keep_both_directions_score_high(strip):
    data, x, y = strip
    for columns in [
        (x, y),
        (compute_cosine(x), compute_cosine(y)),
        (compute_cosine(x), compute_cosine(y), compute_cosine(x, 2)),
    ]:
        scores = score_rep(data, *columns)
        assert scores["rep_rank"] > 0.5
        assert scores["rep_collapsed"] == 0


def test_a_repeated_random_or_constant_coordinate_scores_zero(strip):
    data, x, _ = strip
    noise = np.random.default_rng(0).normal(size=len(x))
    for second in [
        compute_cosine(x, 2),
        compute_cosine(x, 5),
        compute_cosine(x, 8),
        noise,
        np.full(len(x), 0.1),
        3 * compute_cosine(x) + 1,
    ]:
        scores = score_rep(data, compute_cosine(x), second)
        assert scores["rep_rank"] < 0.02
        assert scores["rep_collapsed"] == 1


def test_residual_is_near_zero_only_for_a_harmonic(strip):
    data, x, y = strip
    assert score_rep(data, compute_cosine(x), compute_cosine(y))["rep_residual"] > 0.95
    assert score_rep(data, compute_cosine(x), compute_cosine(x, 8))["rep_residual"] < 0.02
    assert "rep_residual" not in score_rep(data, x)


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), exponent=st.integers(-8, 8))
def test_no_invertible_linear_map_changes_the_rank(seed, exponent):
    data = mlbench.sample("strip", n=600, aspect=3)
    x, y = (data.coordinates / [3, 1]).T
    columns = np.column_stack([compute_cosine(x), compute_cosine(y), compute_cosine(x, 2)])
    mixed = columns @ np.random.default_rng(seed).normal(size=(3, 3)) * [1, 10.0**exponent, 1]
    assert score_rep(data, mixed)["rep_rank"] == pytest.approx(score_rep(data, columns)["rep_rank"], abs=1e-6)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e8)])
def test_rep_is_invariant_to_scale_and_translation(scale, shift):
    data = mlbench.sample("swiss_roll", n=600, ambient_dim=10)
    moved = score_rep(data.points * scale + shift, data.chart * scale + shift)
    assert moved == pytest.approx(score_rep(data.points, data.chart), abs=1e-3)


@pytest.mark.parametrize("n", [60, 100, 200, 500])
def test_rep_reports_no_collapse_for_chart_of_sparse_roll(n):
    data = mlbench.sample("swiss_roll", n=n)
    assert score_rep(data, data.chart)["rep_rank"] > 0.55
    assert score_rep(data.points, data.chart)["rep_collapsed"] == 0


def test_rep_rank_is_robust_to_noise_in_dense_sample():
    data = mlbench.sample("strip", n=100_000, aspect=4.5, noise=0.05)
    assert score_rep(data, data.chart)["rep_rank"] > 0.7
    assert score_rep(data.points, data.chart)["rep_rank"] > 0.6
    assert score_rep(data, data.points)["rep_rank"] > 0.6
    x = data.points[:, 0] / 4.5
    assert score_rep(data, compute_cosine(x), compute_cosine(x, 2))["rep_collapsed"] == 1


def test_rep_detects_collapse_on_closed_manifolds():
    circle = mlbench.sample("circle", n=500)
    assert score_rep(circle, circle.points)["rep_rank"] > 0.95
    assert score_rep(circle, np.random.default_rng(0).random((500, 2)))["rep_collapsed"] == 1
    torus = mlbench.sample("torus", n=1000, major_radius=10)
    phi = torus.coordinates[:, 1]
    assert score_rep(torus, np.cos(phi), np.sin(phi), np.cos(2 * phi))["rep_rank"] < 0.02
    assert score_rep(torus, torus.points)["rep_rank"] > 0.5


def test_rep_rank_is_robust_to_chart_discontinuity():
    data = mlbench.sample("cylinder", n=2000)
    assert score_rep(data.points, data.coordinates)["rep_rank"] > 0.6


def test_rep_detects_collapse_in_five_dimensions():
    data = mlbench.sample("box", n=3000, dimension=5)
    cosines = compute_cosine(data.coordinates)
    assert score_rep(data, cosines)["rep_collapsed"] == 0
    assert score_rep(data, cosines[:, :4], compute_cosine(data.coordinates[:, 0], 2))["rep_collapsed"] == 1


def test_rep_uses_leading_components_of_wide_embedding():
    data = mlbench.sample("strip", n=500, aspect=2, ambient_dim=200, noise=0.01)
    assert score_rep(data, data.points)["rep_rank"] > 0.4
    assert score_rep(data, np.random.default_rng(0).random((500, 400)))["rep_collapsed"] == 1


def test_rep_scores_are_absent_only_for_tiny_samples(square):
    assert score_rep(square[:31], square[:31]) == {}
    cloud = np.random.default_rng(0).normal(size=(300, 10))
    assert score_rep(cloud, cloud[:, :2], intrinsic_dim=2)["rep_collapsed"] == 0


@pytest.mark.parametrize("aspect", [1.5, 2.5, 4.5, 8.5])
def test_diffusion_maps_collapses_beyond_aspect_two_and_isomap_never(aspect):
    data = mlbench.sample("strip", n=2000, aspect=aspect)
    assert score_rep(data, mlbench.embed(data, "diffusion_maps").coordinates)["rep_collapsed"] == (aspect > 2)
    assert score_rep(data, mlbench.embed(data, "isomap").coordinates)["rep_collapsed"] == 0
