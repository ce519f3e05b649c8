import io

import numpy as np
import pytest

import mlbench
from mlbench.geometry.neighbors.search import query_knn
from mlbench.report.figures.seams import color_seam
from mlbench.store.arrays import read_value, write_value
from mlbench.study.planning.plan import compute_trial_id

TEAR = {"name": "isometric", "tear": True}


def embed_torn(data, dim=2, **options):
    return mlbench.embed(data, "pca", dim, refinement=TEAR, **options)


def measure_preserved_fraction(data, result):
    """Return the fraction of distances to the 12 nearest neighbours, cut ones included, within 5%."""
    neighbors, distances = query_knn(data.points, 12)
    lengths = np.linalg.norm(result.coordinates[neighbors] - result.coordinates[:, None], axis=2)
    return np.mean(abs(lengths / distances - 1) < 0.05)


def measure_overlap(data, result):
    return mlbench.score(data, result, ["injectivity"])["overlap_fraction"]


@pytest.fixture(scope="module")
def torn_cylinder():
    data = mlbench.sample("cylinder", n=1000, seed=3)
    return data, embed_torn(data)


@pytest.mark.parametrize("manifold", ["cylinder", "flat_torus"])
def test_flat_closed_manifolds_keep_neighbor_distances(manifold):
    data = mlbench.sample(manifold, n=4000, seed=21)
    result = embed_torn(data)
    assert measure_preserved_fraction(data, result) >= 0.95
    assert measure_overlap(data, result) < 0.01
    assert result.chosen["refinement.seam_edges"] == len(result.seam)


@pytest.mark.parametrize(
    ("manifold", "parameters", "dim"),
    [
        ("strip", {}, 2),
        ("swiss_roll", {}, 2),
        ("swiss_roll", {"hole": 0.5}, 2),
        ("sphere", {"cap_degrees": 90}, 2),
        ("gaussian_bump", {}, 2),
        ("cylinder", {}, 3),
    ],
)
def test_a_manifold_that_fits_is_not_cut(manifold, parameters, dim):
    data = mlbench.sample(manifold, n=1500, seed=22, **parameters)
    result = embed_torn(data, dim)
    assert result.seam is None
    expected = mlbench.embed(data, "pca", dim, refinement="isometric")
    np.testing.assert_array_equal(result.coordinates, expected.coordinates)


@pytest.mark.parametrize("manifold", ["mobius", "sphere", "torus"])
def test_curved_manifolds_are_flattened_without_overlap(manifold):
    data = mlbench.sample(manifold, n=1000, seed=23)
    result = embed_torn(data)
    assert result.seam is not None
    assert measure_overlap(data, result) < 0.01


def test_a_circle_becomes_an_interval_of_its_circumference():
    data = mlbench.sample("circle", n=500, seed=24)
    coordinates = embed_torn(data, 1).coordinates[:, 0]
    assert np.ptp(coordinates) == pytest.approx(2 * np.pi, rel=0.02)
    ranks = np.argsort(np.argsort(data.coordinates[:, 0]))[np.argsort(coordinates)]
    assert set(np.diff(ranks) % data.n) in ({1}, {data.n - 1})


def test_the_seam_of_a_cylinder_is_about_as_short_as_a_straight_cut(torn_cylinder):
    data, result = torn_cylinder
    neighbors, distances = query_knn(data.points, result.chosen["neighbors.k"])
    edges = mlbench.Graph.from_neighbors(neighbors, distances).matrix.tocoo()
    angle_differences = abs(data.coordinates[edges.row, 0] - data.coordinates[edges.col, 0])
    # A straight cut at a random angle crosses an edge with a probability proportional to its arc.
    expected_count = np.minimum(angle_differences, 2 * np.pi - angle_differences).sum() / (4 * np.pi)
    assert len(result.seam) <= expected_count
    gaps = np.linalg.norm(np.subtract(*result.coordinates[result.seam.T]), axis=1)
    np.testing.assert_allclose(gaps, 2 * np.pi, rtol=0.1)


def test_the_seam_indexes_the_rows_of_data_with_duplicates(torn_cylinder):
    points = torn_cylinder[0].points
    points = np.vstack([points[:200], points])
    seam = embed_torn(points, intrinsic_dim=2).seam
    assert np.linalg.norm(np.subtract(*points[seam.T]), axis=1).max() < 0.7


def test_the_seam_is_stored(torn_cylinder):
    file = io.BytesIO()
    write_value(file, torn_cylinder[1])
    file.seek(0)
    np.testing.assert_array_equal(read_value(file).seam, torn_cylinder[1].seam)


def test_the_two_sides_of_a_seam_have_similar_colors(torn_cylinder):
    data, result = torn_cylinder
    first, second = color_seam(data, result.seam)[result.seam.T]
    shuffled = np.random.default_rng(0).permutation(second)
    assert abs(first - second).mean() < abs(first - shuffled).mean() / 3
    assert len(mlbench.plot(data, result).subfigs) == len(mlbench.plot(data, result.coordinates).subfigs) + 1


def test_the_default_of_tear_does_not_change_the_trial_id():
    config = {"refinement": "isometric", "refinement.iterations": 200}
    assert compute_trial_id(config | {"refinement.tear": False}) == compute_trial_id(config)
    assert compute_trial_id(config | {"refinement.tear": True}) != compute_trial_id(config)
