import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from mlbench.geometry.local.dimension import compute_dimension_estimate
from mlbench.geometry.local.multiscale import (
    MAX_COMPONENTS,
    iter_multiscale_neighbors,
    project_to_signal_components,
)
from mlbench.runtime.parallel import limit_blas_threads, limit_threads, map_lazily


@pytest.mark.parametrize("shape", [(600, 260), (260, 600)])
@pytest.mark.parametrize(("signal_count", "expected_count"), [(4, 6), (60, MAX_COMPONENTS + 1)])
def test_projection_equals_pca_with_two_noise_components(shape, signal_count, expected_count):
    points = np.random.default_rng(0).normal(size=shape)
    points[:, :signal_count] *= 20
    projected = project_to_signal_components(points)
    with limit_blas_threads():
        expected = PCA(expected_count, svd_solver="full").fit_transform(points)
    assert projected.shape == expected.shape
    np.testing.assert_allclose(pdist(projected), pdist(expected), rtol=1e-9)


def test_levels_and_estimate_do_not_depend_on_the_thread_count():
    points = np.random.default_rng(0).normal(size=(1500, 12)) * np.arange(1, 13) ** -0.3
    levels, estimates = [], []
    for thread_count in (1, 3):
        with limit_threads(thread_count):
            levels.append(list(iter_multiscale_neighbors(points, 20, 16)))
            estimates.append(compute_dimension_estimate(points))
    np.testing.assert_array_equal(*levels)
    assert estimates[0] == estimates[1]


@pytest.mark.parametrize("thread_count", [1, 3])
def test_map_lazily_computes_one_item_per_thread_at_a_time(thread_count):
    items = iter(range(10))
    with limit_threads(thread_count):
        results = map_lazily(lambda item: -item, items)
        assert next(results) == 0
        assert next(items) == thread_count
        assert list(results) == [-item for item in range(1, 10) if item != thread_count]
