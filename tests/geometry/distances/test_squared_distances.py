"""Precomputed matrices that hold squares of a metric, as the cosine distance does."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import mlbench
from mlbench import Dataset


@pytest.fixture(scope="module")
def points():
    return np.column_stack([np.random.default_rng(0).random((300, 2)) * [2, 1], np.full(300, 3)])


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean", "euclidean", "cityblock"])
def test_repeated_coordinate_is_collapsed_under_precomputed_distances(points, metric):
    data = Dataset.of(cdist(points, points, metric), distance="precomputed")
    assert data.distances.is_squared == (metric in ("cosine", "sqeuclidean"))
    diagnosis = mlbench.diagnose(data, points[:, [0]] ** [1, 2])
    assert (diagnosis.intrinsic_dim, diagnosis.collapsed) == (2, True)


def test_rounded_distances_on_a_line_are_not_squared(points):
    matrix = cdist(points[:, :1], points[:, :1]).round(3)
    assert not Dataset.of(matrix, distance="precomputed").distances.is_squared


@pytest.mark.parametrize("method", ["isomap", "diffusion_maps", "ltsa"])
def test_precomputed_cosine_distances_match_the_cosine_distance(points, method):
    matrix = cdist(points, points, "cosine")
    actual = mlbench.ManifoldEmbedding(method, distance="precomputed").fit(matrix[:250, :250])
    expected = mlbench.ManifoldEmbedding(method, distance="cosine").fit(points[:250])
    for first, second in zip(
        actual.transform(matrix[250:, :250]).T, expected.transform(points[250:]).T, strict=True
    ):
        assert abs(np.corrcoef(first, second)[0, 1]) > 0.9999
