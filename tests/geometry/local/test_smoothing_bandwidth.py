import pytest

import mlbench
from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.geometry.local.smoothing_bandwidth import select_smoothing_bandwidth
from mlbench.geometry.neighbors.search import query_knn_for_points


@pytest.mark.parametrize("settings", [{"noise": 0.1}, {"sampling": "grid"}], ids=["noisy", "tied"])
def test_bandwidth_does_not_depend_on_the_length_of_the_given_lists(settings):
    points = mlbench.sample("torus", n=900, **settings).points
    probes = points[make_fixed_permutation(len(points))[:32]]
    # With one neighbour, every subsample is searched.
    expected, *actual = (
        select_smoothing_bandwidth(points, 2, *query_knn_for_points(points, probes, k))
        for k in (1, 65, 200, len(points))
    )
    assert actual == [expected] * 3
