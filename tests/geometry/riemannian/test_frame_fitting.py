import numpy as np
import pytest
from scipy import sparse

from mlbench.geometry.neighbors.search import query_knn
from mlbench.geometry.riemannian import frame_fitting


def build_kernel(points, rng, min_weight=0.1):
    """Build ragged, weighted neighbour lists that contain their own point."""
    indices = query_knn(points, 12)[0]
    lists = [[row, *indices[row, : rng.integers(5, 13)]] for row in range(len(points))]
    indptr = np.cumsum([0, *map(len, lists)])
    return sparse.csr_array((min_weight ** rng.random(indptr[-1]), np.concatenate(lists), indptr))


def assert_frames_match_svd(points, kernel, dim):
    frames = frame_fitting.fit_frames_from_distances(points, kernel, dim, np.arange(len(points))[::-1])
    assert np.abs(frames.mT @ frames - np.eye(dim)).max() < 1e-10
    for row, frame in enumerate(frames):
        entries = slice(*kernel.indptr[row : row + 2])
        weights, offsets = kernel.data[entries], points[kernel.indices[entries]] - points[row]
        offsets = (offsets - np.average(offsets, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
        _, singular_values, axes = np.linalg.svd(offsets, full_matrices=False)
        expected = axes[:dim][singular_values[:dim] > 1e-3 * singular_values[0]]
        assert np.abs(expected @ frame @ frame.T - expected).max(initial=0) < 1e-9


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e8), (1e-100, 0), (1e100, 0)])
def test_iteration_fits_a_curved_manifold_like_the_svd(dim, scale, offset, monkeypatch):
    rng, fallback_counts, fit_by_pca = np.random.default_rng(dim), [], frame_fitting._fit_frames_by_pca

    def count_fallbacks(points, lists, dim):
        fallback_counts.append(lists.shape[0])
        return fit_by_pca(points, lists, dim)

    monkeypatch.setattr(frame_fitting, "_fit_frames_by_pca", count_fallbacks)
    points = np.sin(rng.random((100, dim)) @ rng.normal(size=(dim, 30)) / 2) * scale + offset
    assert_frames_match_svd(points, build_kernel(points, rng), dim)
    assert fallback_counts[0] < 10


@pytest.mark.parametrize("case", ["no_gap", "collinear", "duplicates", "outliers"])
def test_degenerate_neighborhoods_match_the_svd(case):
    rng = np.random.default_rng(0)
    plane = rng.random((100, 2)) @ rng.normal(size=(2, 30))
    points = {
        "no_gap": rng.normal(size=(100, 30)),
        "collinear": rng.random((100, 1)) * rng.normal(size=30),
        "duplicates": np.vstack([plane, plane[:1].repeat(20, axis=0)]),
        "outliers": np.vstack([plane, 1e4 * rng.normal(size=(3, 30))]),
    }[case]
    assert_frames_match_svd(points, build_kernel(points, rng, 1e-8 if case == "outliers" else 0.1), 2)
