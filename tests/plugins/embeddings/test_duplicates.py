import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA, KernelPCA

import mlbench
from mlbench.pipeline.execute import execute_stage
from mlbench.pipeline.settings import bind_plugin, bind_scalars
from mlbench.pipeline.stages import build_sample_stage


@pytest.fixture(scope="module")
def points():
    """450 shuffled rows, of which 150 are copies of one."""
    rng = np.random.default_rng(0)
    distinct = rng.normal(size=(300, 4)) * [3, 2, 1, 0.5]
    return rng.permutation(np.vstack([distinct, np.tile([1.0, -4, 5, 2], (150, 1))]))


def assert_equal_up_to_sign(actual, expected):
    np.testing.assert_allclose(actual * np.sign(np.sum(actual * expected, axis=0)), expected, atol=1e-8)


@pytest.mark.parametrize("method", ["pca", "classical_mds"])
def test_linear_methods_equal_scikit_learn_on_all_rows(points, method):
    result, expected = mlbench.embed(points, method), PCA(2).fit(points)
    assert_equal_up_to_sign(result.coordinates, expected.transform(points))
    assert_equal_up_to_sign(result.axes, expected.components_.T)
    if method == "classical_mds":
        np.testing.assert_allclose(result.eigenvalues, expected.singular_values_**2)


@pytest.mark.parametrize("rows", [slice(None), [0, 1, 2, 3, 4, 5, 6, 0, 0, 1]])
def test_kernel_pca_equals_scikit_learn_on_all_rows(points, rows):
    points = points[rows]
    result = mlbench.embed(points, "kernel_pca")
    expected = KernelPCA(2, kernel="rbf", gamma=1 / np.mean(pdist(points) ** 2), eigen_solver="dense")
    assert_equal_up_to_sign(result.coordinates, expected.fit_transform(points))
    np.testing.assert_allclose(result.eigenvalues, expected.eigenvalues_)


def test_embed_counts_merged_rows(points):
    assert mlbench.embed(points, "isomap").chosen["manifold.duplicates"] == 149
    assert "manifold.duplicates" not in mlbench.embed(np.unique(points, axis=0), "pca").chosen


def test_the_sample_stage_counts_merged_rows(points, tmp_path):
    np.save(tmp_path / "points.npy", points)
    stage = build_sample_stage(
        bind_plugin("manifold", {"name": "file", "path": str(tmp_path / "points.npy")}), bind_scalars({})
    )
    assert execute_stage(stage, {})[1]["manifold.duplicates"] == 149
