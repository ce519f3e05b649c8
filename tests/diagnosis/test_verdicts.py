"""Verdicts on inputs without flat neighbourhoods, and on one-to-one and folded maps."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import mlbench


def format_summary(diagnosis):
    return " ".join(str(diagnosis).split())


def make_horseshoe(x):
    return np.cos(np.pi * np.outer(x / x.max(), [1, 2]))


@pytest.mark.parametrize("seed", range(2000, 2006))
def test_verdict_matches_construction_on_realistic_data(monkeypatch, seed):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    cases, benchmark = map(importlib.import_module, ("realistic_cases", "realistic_verdicts"))
    sample = cases.generate_sample(seed, cases.CALIBRATION_SHAPES, max_n=600)
    for kind, coordinates, expected in cases.generate_embeddings(sample, seed):
        result = mlbench.diagnose(sample.points, coordinates, sample.latent.shape[1])
        assert benchmark.get_verdict(result) == expected, (sample.description, kind)


def test_parabola_of_one_angle_of_a_noisy_torus_is_collapsed():
    rng = np.random.default_rng(0)
    angles = rng.uniform(-np.pi, np.pi, (1000, 2))
    torus = np.hstack([np.cos(angles), np.sin(angles)])
    points = np.tanh(torus @ rng.normal(size=(4, 36)) / 2) + rng.normal(size=(1000, 36)) * np.geomspace(
        0.3, 0.02, 36
    )
    result = mlbench.diagnose(points, angles[:, :1] ** [1, 2])
    assert result.collapsed is True
    assert "selection=ies" in format_summary(result)
    assert mlbench.diagnose(points, torus).collapsed is False


def test_diffusion_map_of_a_strip_with_heavy_noise_is_collapsed():
    data = mlbench.sample("strip", n=2000, aspect=8.5, noise=0.4)
    embedding = mlbench.embed(data.points, "diffusion_maps")
    for source in (data, data.points):
        result = mlbench.diagnose(source, embedding)
        assert result.collapsed is True
        assert "selection=ies" in format_summary(result)


@pytest.mark.parametrize("layout", ["grid", 3, 15])
def test_horseshoe_is_collapsed_on_a_grid_and_on_replicates(layout):
    rng = np.random.default_rng(0)
    if layout == "grid":
        points = np.dstack(np.meshgrid(np.linspace(0, 4.5, 300), np.linspace(0, 1, 12))).reshape(-1, 2)
    else:
        points = np.repeat(rng.random((400, 2)) * [4.5, 1], layout, axis=0)
        points += rng.normal(scale=1e-3, size=points.shape)
    intrinsic_dim = 2 if layout == 15 else None
    result = mlbench.diagnose(points, make_horseshoe(points[:, 0]), intrinsic_dim)
    assert (result.collapsed, result.intrinsic_dim) == (True, 2)
    result = mlbench.diagnose(points, points, intrinsic_dim)
    assert (result.collapsed, result.overlapping) == (False, False)


@pytest.mark.parametrize(("aspect", "n"), [(4.5, 100), (16.5, 300)])
def test_horseshoe_is_collapsed_on_a_strip_narrower_than_a_neighborhood(aspect, n):
    points = mlbench.sample("strip", n=n, aspect=aspect).points
    assert mlbench.diagnose(points, make_horseshoe(points[:, 0]), 2).collapsed is True


def test_one_to_one_warps_are_healthy():
    cylinder, strip = mlbench.sample("cylinder", n=2000), mlbench.sample("strip", n=2000, aspect=4.5)
    x, y = strip.chart.T
    cases = [(strip, np.column_stack([x, y + np.sin(3 * x)]))]
    cases += [(cylinder, cylinder.points[:, :2] * (1 + cylinder.coordinates[:, 1:] / k)) for k in (1, 4, 8)]
    for data, coordinates in cases:
        for source in (data, data.points):
            result = mlbench.diagnose(source, coordinates)
            assert (result.collapsed, result.overlapping) == (False, False)


def test_overestimated_dimension_does_not_collapse_a_ring():
    data = mlbench.sample("circle", n=200, ambient_dim=10)
    assert mlbench.diagnose(data.points, data.clean, intrinsic_dim=4).collapsed is False


def test_torus_from_above_is_overlapping():
    data = mlbench.sample("torus", n=2000)
    result = mlbench.diagnose(data.points, data.points[:, :2])
    assert (result.collapsed, result.overlapping) == (False, True)
    assert format_summary(result).startswith("Overlapping")
    scores = mlbench.score(data.points, data.points[:, :2], ["injectivity"])
    assert scores == {"overlap_fraction": result.overlap_fraction, "tear_fraction": result.tear_fraction}


def test_diagnose_locates_overlaps_and_tears():
    data = mlbench.sample("strip", n=2000, aspect=10)
    x, y = data.chart.T
    result = mlbench.diagnose(data.points, np.column_stack([abs(x - 2) + 5 * (x > 7), y]))
    assert len(result.overlap_rows) > 100
    assert x[result.overlap_rows].max() < 4.2
    assert len(result.tear_rows) > 10
    np.testing.assert_allclose(x[result.tear_rows], 7, atol=0.2)


def test_two_principal_components_of_digits_overlap_without_collapse():
    digits = load_digits().data
    result = mlbench.diagnose(digits, mlbench.embed(digits, "pca", dim=2))
    assert (result.collapsed, result.overlapping) == (False, True)


def test_diagnose_reports_a_localized_coordinate():
    points = np.random.default_rng(0).standard_normal((2000, 3))
    assert mlbench.diagnose(points, points).localized == ()
    coordinates = points.copy()
    coordinates[np.argsort(points[:, 1])[:5], 1] -= 60
    result = mlbench.diagnose(points, coordinates)
    assert result.localized == (2,)
    assert "Coordinate 2 is localised" in format_summary(result)


@pytest.mark.parametrize("n", [20, 1000])
def test_advice_names_a_selection_whenever_a_coordinate_repeats(n):
    x, y = mlbench.sample("strip", n=n, aspect=3).chart.T
    result = mlbench.diagnose(np.column_stack([x, y]), np.column_stack([x, 2 * x + 1, y]))
    assert 2 in result.repeats
    assert not result.collapsed
    assert "selection=ies" in format_summary(result)
