import math

import numpy as np
import pytest

import mlbench


def create_manifold(name, **parameters):
    return mlbench.sample(name, n=2, **parameters).manifold


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("strip", {"aspect": 2.5}, np.array([0.16, 0.64, 1, 1.16, 1.44, 1.64]) * math.pi**2),
        ("box", {}, np.array([1, 1, 1, 2, 2, 2, 3, 4]) * math.pi**2),
        ("circle", {"radius": 2}, [0.25, 0.25, 1, 1, 2.25]),
        ("cylinder", {"height": math.pi / 2}, [1, 1, 4, 4, 4, 5, 5]),
        ("flat_torus", {"major_radius": 2}, [0.25, 0.25, 1, 1, 1, 1, 1.25]),
        ("sphere", {}, [2, 2, 2, 6, 6, 6, 6, 6, 12]),
        ("sphere", {"cap_degrees": 90, "radius": 2}, [0.5, 0.5, 1.5, 1.5, 1.5, 3]),
    ],
)
def test_spectrum_matches_closed_form(name, parameters, expected):
    assert create_manifold(name, **parameters).spectrum(len(expected)) == pytest.approx(expected)


def test_the_torus_spectrum_matches_finite_differences():
    step = math.tau / 300
    theta, identity = np.arange(300) * step, np.eye(300)
    difference = (np.roll(identity, 1, axis=1) - identity) / step
    radius, between = 3 + 2 * np.cos(theta), 3 + 2 * np.cos(theta + step / 2)
    values = []
    for m in range(-8, 9):
        stiffness = difference.T * between @ difference / 4 + np.diag(m**2 / radius)
        values += list(np.linalg.eigvalsh(stiffness / np.sqrt(np.outer(radius, radius))))
    assert create_manifold("torus", minor_radius=2).spectrum(30) == pytest.approx(
        np.sort(values)[1:31], rel=1e-3
    )


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("strip", {"aspect": 1.5}, 2),
        ("strip", {"aspect": 40.5}, 41),
        ("strip", {"aspect": 1 / 4.5}, 5),
        ("strip", {"hole": 0.5}, None),
        ("box", {"sides": [2.5, 1.1, 1]}, 5),
        ("flat_torus", {"major_radius": 2.5}, 5),
        ("torus", {}, 7),
    ],
)
def test_eigenvectors_needed_is_index_of_last_direction(name, parameters, expected):
    assert create_manifold(name, **parameters).eigenvectors_needed() == expected


def test_the_score_is_the_relative_error_and_absent_where_it_does_not_apply():
    data = mlbench.sample("circle", n=50)
    estimate = mlbench.Embedding(data.points, np.array([0.9, 1.0, 4.2]), laplace_beltrami=True)
    expected = {"spectrum_error": 0.1, "spectrum_bias": -0.05 / 3}
    assert mlbench.score(data, estimate, "spectrum") == pytest.approx(expected)
    assert mlbench.score(data, mlbench.Embedding(data.points, estimate.eigenvalues), "spectrum") == {}
    assert mlbench.score(data.points, estimate, "spectrum") == {}
    assert mlbench.score(mlbench.sample("strip", n=50, hole=0.5), estimate, "spectrum") == {}


@pytest.mark.parametrize("name", ["sphere", "torus"])
def test_diffusion_maps_finds_the_spectrum(name):
    data = mlbench.sample(name, n=4000)
    assert (
        mlbench.score(data, mlbench.embed(data, "diffusion_maps", dim=6), "spectrum")["spectrum_error"] < 0.2
    )
