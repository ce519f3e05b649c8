import numpy as np
import pytest

from mlbench.geometry.local.planes import fit_patch_planes


@pytest.mark.parametrize(("size", "column_count"), [(40, 5), (10, 30), (80, 30), (40, 30), (30, 40)])
def test_patch_plane_matches_the_eigenvectors_of_the_covariance(size, column_count):
    points = np.random.default_rng(0).standard_normal((size, column_count))
    points[:, :2] *= 30
    planes = fit_patch_planes(points, np.arange(size)[None], points[:1], np.array([1e30]), 2, 1, 0.0)
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    assert planes.tangents[0] @ planes.tangents[0].T == pytest.approx(axes[:, -2:] @ axes[:, -2:].T, abs=1e-8)
    assert planes.residual_variances[0] == pytest.approx(variances[:-2].sum())
