import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

import mlbench
from mlbench.errors import MemoryLimitError
from mlbench.geometry.neighbors import rank_kernels
from mlbench.geometry.neighbors.index import NeighborIndex
from mlbench.geometry.neighbors.search import (
    compute_neighbor_ranks,
    query_knn,
    query_knn_for_points,
    query_radius,
)
from mlbench.runtime.parallel import limit_threads


def lift_points(points, width, seed=0):
    return points @ np.linalg.qr(np.random.default_rng(seed).normal(size=(width, points.shape[1])))[0].T


def search_by_brute_force(points):
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, kind="stable")[:, :-1], distances


def make_grid(side):
    return np.indices((side, side)).reshape(2, -1).T.astype(float)


CLOUDS = {
    "line": lambda rng: rng.random((300, 1)),
    "square": lambda rng: rng.random((700, 2)),
    "twelve columns": lambda rng: rng.normal(size=(600, 12)),
    "lifted": lambda rng: lift_points(rng.random((700, 2)), 100),
    "lifted with noise": lambda rng: (
        lift_points(rng.random((900, 2)), 100) + rng.normal(0, 0.003, (900, 100))
    ),
    "high-dimensional": lambda rng: rng.normal(size=(1100, 80)),
    "far clusters": lambda rng: rng.normal(size=(600, 60)) + 1e4 * rng.integers(2, size=(600, 1)),
    "far outlier": lambda rng: np.vstack([rng.normal(size=(600, 60)), np.full((1, 60), 1e9)]),
    "tiny units": lambda rng: 1e-18 * rng.normal(size=(300, 60)),
    "repeated points": lambda rng: rng.integers(3, size=(500, 2)).astype(float),
    "bits": lambda rng: rng.integers(2, size=(600, 60)).astype(float),
    "coincident": lambda rng: np.ones((200, 2)),
    "few and wide": lambda rng: rng.random((14, 30)),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_every_query_equals_brute_force(name):
    rng = np.random.default_rng(0)
    points = CLOUDS[name](rng)
    order, distances = search_by_brute_force(points)
    rows = rng.permutation(len(points) - 1)[:100]
    untied_rows = slice(len(points) - 1)  # from the far outlier, all others are tied within rounding

    indices, lengths = query_knn(points, 12)
    assert (indices == order[:, :12])[untied_rows].all()
    assert np.allclose(lengths, np.take_along_axis(distances, indices, axis=1), rtol=1e-10, atol=0)
    assert (query_knn(points, 12, rows)[0] == order[rows, :12]).all()

    ranks = rng.integers(len(points) - 1, size=(len(points), 4))
    targets, mask = np.take_along_axis(order, ranks, axis=1), rng.random(ranks.shape) < 0.8
    mask[-1] = False
    assert (compute_neighbor_ranks(points, targets, mask) == ranks[mask] + 1).all()
    assert (
        compute_neighbor_ranks(points, targets[rows], mask[rows], rows) == ranks[rows][mask[rows]] + 1
    ).all()

    radius = np.median(lengths[:, -1])
    indptr, members, _ = query_radius(points, radius)
    sizes = (distances <= radius * (1 + 1e-12)).sum(axis=1)
    assert (np.diff(indptr) == sizes).all()
    assert (members == order[np.arange(len(points) - 1) < sizes[:, None]]).all()

    known, new = points[:-10], points[-10:-1]
    assert (
        query_knn_for_points(known, new, 3)[0] == np.argsort(cdist(new, known), kind="stable")[:, :3]
    ).all()


@given(n=st.integers(2, 150), width=st.integers(1, 40), fraction=st.floats(0, 1), seed=st.integers(0, 99))
def test_knn_matches_brute_force_for_any_shape_and_k(n, width, fraction, seed):
    points = np.random.default_rng(seed).integers(5, size=(n, width)).astype(float)
    k = 1 + int(fraction * (n - 2))
    assert (query_knn(points, k)[0] == search_by_brute_force(points)[0][:, :k]).all()


@pytest.mark.parametrize("width", [2, 3, 784])
@pytest.mark.parametrize(
    "scale, offset", [(0.1, 0), (1e-6, 0), (1e6, 0), (1e-200, 0), (1e200, 0), (0.1, 1e8)]
)
def test_grid_neighbors_are_invariant_to_similarity_transforms(width, scale, offset):
    moved = lift_points(make_grid(15), width) * scale + offset
    indices, distances = query_knn(moved, 10)
    assert (indices == search_by_brute_force(make_grid(15))[0][:, :10]).all()
    assert (np.diff(distances) >= 0).all()
    assert distances[:, 0] == pytest.approx(scale, rel=1e-5, abs=0)
    assert (query_radius(moved, 2 * scale)[1] == query_radius(make_grid(15), 2.0)[1]).all()


def test_knn_is_invariant_to_large_offset():
    points = np.random.default_rng(0).random((300, 20))
    assert (query_knn(points + 1e8, 12)[0] == query_knn(points, 12)[0]).all()


def test_knn_ignores_large_constant_column(square):
    assert (query_knn(np.insert(square, 0, 1e18, axis=1), 12)[0] == query_knn(square, 12)[0]).all()


def test_knn_is_independent_of_thread_count_and_other_queries():
    points = np.random.default_rng(0).normal(size=(1600, 64))
    with limit_threads(1):
        single_threaded = query_knn(points, 5)
    with limit_threads(3):
        multi_threaded = query_knn(points, 5)
    assert all(np.array_equal(a, b) for a, b in zip(single_threaded, multi_threaded, strict=True))
    index = NeighborIndex(points[60:])
    assert np.array_equal(
        query_knn_for_points(index, points[:5], 4)[1], query_knn_for_points(index, points[:60], 4)[1][:5]
    )


def test_neighbor_ranks_skip_coincident_points(monkeypatch):
    work, count_tree = [], rank_kernels.count_tree
    monkeypatch.setattr(rank_kernels, "count_tree", lambda *job: work.append(count_tree(*job)))
    targets = np.array([[90_000, 10, 50_000]])
    assert (
        compute_neighbor_ranks(np.ones((100_000, 2)), targets, targets > 0, np.array([0])).tolist()
        == targets[0].tolist()
    )
    assert np.sum(work) < 2000


def test_knn_accepts_empty_queries(square):
    assert query_knn(square, 3, np.zeros(0, int))[0].shape == (0, 3)
    assert query_knn_for_points(lift_points(square, 30), np.zeros((0, 30)), 3)[0].shape == (0, 3)


def test_search_rejects_invalid_input(square):
    with pytest.raises(mlbench.InputError, match=r"k=300 .* there are 300"):
        query_knn(square, 300)
    with pytest.raises(mlbench.InputError, match="among 300"):
        query_knn_for_points(square, square, 301)
    with pytest.raises(mlbench.InputError, match="1 columns"):
        query_knn_for_points(square, square[:, :1], 1)
    with pytest.raises(mlbench.InputError, match="NaN, first in row 1"):
        query_knn(np.array([[0], [np.nan], [1]]), 1)
    with pytest.raises(MemoryLimitError, match=r"edges.*Lower the radius"):
        query_radius(np.random.default_rng(0).random((400_000, 1)), 2.0)


@pytest.mark.parametrize("shape", ["uneven", "lattice", "repeated"])
def test_knn_matches_full_sort_for_large_k(shape):
    rng = np.random.default_rng(0)
    points = {
        "uneven": rng.normal(size=(900, 3)) * 10.0 ** rng.integers(-2, 2, size=(900, 1)),
        "lattice": rng.permutation(np.indices((30, 30)).reshape(2, -1).T).astype(float),
        "repeated": rng.integers(2, size=(900, 2)).astype(float),
    }[shape]
    squares = ((points[:, None] - points) ** 2).sum(axis=2)
    assert (query_knn_for_points(points, points, 70)[0] == np.argsort(squares, kind="stable")[:, :70]).all()
    np.fill_diagonal(squares, np.inf)
    assert (query_knn(points, 200)[0] == np.argsort(squares, kind="stable")[:, :200]).all()


def test_parallel_tree_matches_scipy():
    points = np.random.default_rng(0).standard_normal((33_000, 3))
    np.testing.assert_array_equal(query_knn(points, 5)[0], cKDTree(points).query(points, range(2, 7))[1])
