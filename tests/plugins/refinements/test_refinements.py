import numpy as np
import pytest
from scipy.spatial.distance import pdist

import mlbench

REFINEMENTS = ["isometric", "riemannian"]


def refine_embedding(data, start, refinement, **options):
    @mlbench.embedding
    def fixed_start(dim):
        return start

    return mlbench.embed(data, "fixed_start", start.shape[1], refinement=refinement, **options)


def compute_chart_error(data, result):
    return mlbench.score(data, result, ["chart"])["chart_error"]


@pytest.mark.parametrize("aspect", [2.5, 4.5, 8.5, 16.5])
def test_selection_and_refinement_recover_strip(aspect):
    data = mlbench.sample("strip", n=4000, aspect=aspect)
    result = mlbench.embed(data, "diffusion_maps", selection="ies", refinement="isometric")
    assert compute_chart_error(data, result) < 1e-6


def test_selection_and_refinement_have_twentieth_of_isomap_error_with_hole():
    data = mlbench.sample("swiss_roll", n=4000, hole=0.5)
    result = mlbench.embed(data, "diffusion_maps", selection="ies", refinement="isometric")
    assert compute_chart_error(data, result) < min(
        0.01, compute_chart_error(data, mlbench.embed(data, "isomap")) / 20
    )


@pytest.mark.parametrize("start", ["folded", "twisted", "constant", "bent in three dimensions"])
def test_isometric_recovers_from_any_start_in_the_data_s_units(start):
    data = mlbench.sample("strip", n=1000, aspect=16.5, ambient_dim=4)
    x, y = data.chart.T
    columns = {
        "folded": [np.abs(x - 8), y],
        "twisted": [x, (y - 0.5) * np.cos(x)],
        "constant": [0 * x, 0 * y],
        "bent in three dimensions": [np.cos(x / 3), np.sin(x / 3), y],
    }
    result = refine_embedding(data, np.column_stack(columns[start]), "isometric")
    np.testing.assert_allclose(pdist(result.coordinates), pdist(data.chart), atol=1e-6)
    assert result.chosen["refinement.start"] == "synchronized"


@pytest.mark.parametrize("manifold", ["helix", {"name": "box", "sides": [4, 2, 1]}])
def test_isometric_recovers_one_and_three_dimensional_charts(manifold):
    data = mlbench.sample(manifold, n=800, ambient_dim=5)
    assert compute_chart_error(data, mlbench.embed(data, "random", None)) > 0.9
    # The refinement keeps chords, whose error against arc length grows with k.
    refined = mlbench.embed(data, "random_projection", neighbors={"k": 12}, refinement="isometric")
    assert compute_chart_error(data, refined) < 1e-3


@pytest.mark.parametrize("manifold", ["circle", "sphere", "cylinder", "torus"])
def test_isometric_preserves_local_distances_of_closed_manifold(manifold):
    data = mlbench.sample(manifold, n=1000)
    squashed = data.points * np.linspace(1, 2, data.points.shape[1])
    result = refine_embedding(data, squashed, "isometric")
    assert result.chosen["refinement.start"] == "embedding"
    assert mlbench.score(data, result, ["geodesic"])["local_stress"] < 0.04


def test_isometric_is_robust_to_noise():
    data = mlbench.sample("strip", n=3000, aspect=4.5, noise=0.05, ambient_dim=3)
    result = mlbench.embed(data, "diffusion_maps", refinement="isometric")
    assert result.chosen["refinement.smoothing"] > 0
    assert compute_chart_error(data, result) < 1.1 * compute_chart_error(data, data.points @ data.rotation.T)


def test_relaxation_undoes_a_smooth_stretch():
    data = mlbench.sample("swiss_roll", n=1200)
    x, y = (data.chart / data.chart.max(axis=0)).T
    start = np.column_stack([x + x**2, y + 0.3 * x])
    result = refine_embedding(data, start, "riemannian")
    assert compute_chart_error(data, start) > 0.2
    assert compute_chart_error(data, result) < 0.02


@pytest.mark.parametrize("refinement", REFINEMENTS)
def test_refinement_only_rescales_an_isometry(square, refinement):
    rotated = (square - square.mean(axis=0)) @ [[0.6, 0.8], [-0.8, 0.6]]
    np.testing.assert_allclose(
        refine_embedding(square, rotated / 100, refinement).coordinates, rotated, atol=1e-7
    )


@pytest.mark.parametrize("refinement", REFINEMENTS)
def test_refinement_is_equivariant_to_scale_and_translation(refinement):
    points = mlbench.sample("sphere", n=300, cap_degrees=60).points
    expected = mlbench.embed(points, "isomap", refinement=refinement).coordinates
    for factor, offset in [(1e-6, 0), (1e6, 0), (1, 1e8)]:
        actual = mlbench.embed(points * factor + offset, "isomap", refinement=refinement).coordinates
        np.testing.assert_allclose(actual / factor, expected, atol=1e-4)


@pytest.mark.parametrize("layout", ["outlier", "bridged halves"])
def test_isometric_preserves_distances_to_far_points(square, layout):
    far = np.where(np.arange(300) < (1 if layout == "outlier" else 150), 50, 0)
    points = square + far[:, None]
    result = mlbench.embed(points, "isomap", refinement="isometric", neighbors={"connect": True})
    np.testing.assert_allclose(pdist(result.coordinates), pdist(points), atol=0.01)


def test_isometric_is_robust_to_near_duplicates(square):
    points = np.vstack([square, square[0] + 1e-13 * square[:30]])
    result = mlbench.embed(points, "isomap", refinement="isometric")
    np.testing.assert_allclose(pdist(result.coordinates), pdist(points), atol=1e-5)


@pytest.mark.parametrize("refinement", REFINEMENTS)
def test_refinement_rejects_dim_below_intrinsic_dim(square, refinement):
    with pytest.raises(mlbench.InputError, match="Raise `dim` to 2"):
        mlbench.embed(square, "pca", 1, refinement=refinement)
