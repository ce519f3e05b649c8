import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import mlbench


def score_injectivity(data, coordinates):
    scores = mlbench.score(data, coordinates, ["injectivity"])
    return scores["overlap_fraction"], scores["tear_fraction"]


@pytest.fixture(params=["with truth", "without truth"])
def select_input(request):
    return lambda data: data if request.param == "with truth" else data.points


def test_long_chart_has_no_overlap_or_tear(select_input):
    data = mlbench.sample("strip", n=1500, aspect=16.5)
    assert score_injectivity(select_input(data), data.chart / [16.5, 1]) == (0, 0)


def test_overlap_of_a_fold_is_half_of_the_folded_fraction(select_input):
    # Half of the neighbours come from the other layer, except within a few radii of the crease.
    data = mlbench.sample("strip", n=2000, aspect=10)
    x, y = data.chart.T
    for crease, folded_fraction in [(5, 1), (2.5, 0.5)]:
        overlap, tear = score_injectivity(select_input(data), np.column_stack([abs(x - crease), y]))
        assert overlap == pytest.approx(folded_fraction / 2, abs=0.07)
        assert tear == 0


def test_tear_of_a_cut_cylinder_is_the_fraction_with_a_neighbor_across_the_cut(select_input):
    data = mlbench.sample("cylinder", n=2000)
    angle = data.coordinates[:, 0]
    neighbors = NearestNeighbors(n_neighbors=6).fit(data.points).kneighbors(return_distance=False)
    expected = (abs(angle[neighbors] - angle[:, None]) > np.pi).any(axis=1).mean()
    overlap, tear = score_injectivity(select_input(data), data.coordinates)
    assert overlap == 0
    assert tear == pytest.approx(expected, abs=0.001)


def test_random_and_constant_embeddings_overlap(select_input):
    data = mlbench.sample("strip", n=1500)
    overlap, tear = score_injectivity(select_input(data), np.random.default_rng(0).random((1500, 2)))
    assert overlap > 0.85
    assert tear > 0.5
    assert score_injectivity(select_input(data), np.ones((1500, 2))) == (1, 0)


def test_noise_that_the_data_has_is_not_an_overlap():
    data = mlbench.sample("strip", n=3000, aspect=4.5, noise=0.1)
    assert score_injectivity(data, data.points)[0] < 0.02


@pytest.mark.parametrize(("major_radius", "overlapping"), [(1.5, False), (2, True)])
def test_diffusion_map_of_a_torus_overlaps_once_a_harmonic_comes_third(major_radius, overlapping):
    data = mlbench.sample("torus", n=4000, major_radius=major_radius)
    result = mlbench.diagnose(data, mlbench.embed(data, "diffusion_maps"))
    assert (result.collapsed, result.overlapping) == (False, overlapping)


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_no_invertible_linear_map_changes_the_scores(seed):
    data = mlbench.sample("cylinder", n=600)
    coordinates = np.column_stack([data.coordinates[:, 0], abs(data.coordinates[:, 1] - 2)])
    mixed = coordinates @ np.random.default_rng(seed).normal(size=(2, 2)) * [1, 1e5] + 7
    assert score_injectivity(data, mixed) == pytest.approx(score_injectivity(data, coordinates), abs=1e-9)
