"""Each search method against a full float64 sort, on inputs that strain its error bounds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mlbench.geometry.neighbors import brute_force, quantized_products, tiling
from mlbench.geometry.neighbors.index import NeighborIndex
from mlbench.geometry.neighbors.search import (
    compute_neighbor_ranks,
    query_knn,
    query_knn_for_points,
    query_radius,
)
from mlbench.runtime.parallel import limit_threads

DEFECTS = ["ties", "near ties", "duplicates", "outliers", "clusters", "uneven", "sorted", "offset"]


def sample_lattice_points(seed, n, column_count, defects):
    """Sample integer coordinates, so that tied distances are exactly equal and others differ clearly."""
    rng = np.random.default_rng(seed)
    points = rng.integers(3 if "ties" in defects else 200, size=(n, column_count)).astype(float)
    if "near ties" in defects:  # float32 cannot resolve these squared distances
        points = 4096 * (points % 2) + rng.integers(2, size=points.shape)
    elif "uneven" in defects:
        points *= 3 ** rng.integers(4, size=(n, 1))
    if "duplicates" in defects:
        points[rng.integers(n, size=n // 2)] = points[rng.integers(3, size=n // 2)]
    if "clusters" in defects:
        points[:, 0] += 40_000 * rng.integers(2, size=n)
    if "outliers" in defects:
        points[rng.integers(n, size=2), -1] -= 60_000
    if "sorted" in defects:
        points = points[np.argsort(points[:, 0])]
    return points + 2.0**20 * ("offset" in defects)


def assert_queries_match_full_sort(points, k, exponent, seed):
    rng, n, scale = np.random.default_rng(seed), len(points), 2.0**exponent
    squares = cdist(points, points, "sqeuclidean")
    new_point_order = np.argsort(squares[::7], kind="stable")
    np.fill_diagonal(squares, np.inf)
    order, index = np.argsort(squares, kind="stable")[:, :-1], NeighborIndex(points * scale)

    indices, distances = query_knn(index, k)
    np.testing.assert_array_equal(indices, order[:, :k])
    np.testing.assert_allclose(distances / scale, np.take_along_axis(squares, indices, 1) ** 0.5, rtol=1e-14)
    rows = rng.integers(n, size=n // 3)
    np.testing.assert_array_equal(query_knn(index, k, rows)[0], order[rows, :k])
    np.testing.assert_array_equal(
        query_knn_for_points(index, points[::7] * scale, k)[0], new_point_order[:, :k]
    )

    ranks = rng.integers(n - 1, size=(n, 5))
    targets, mask = np.take_along_axis(order, ranks, axis=1), rng.random(ranks.shape) < 0.7
    np.testing.assert_array_equal(compute_neighbor_ranks(index, targets, mask), ranks[mask] + 1)
    np.testing.assert_array_equal(
        compute_neighbor_ranks(index, targets[rows], mask[rows], rows), ranks[rows][mask[rows]] + 1
    )

    max_square = squares[0, order[0, k - 1]]
    indptr, members, _ = query_radius(index, max_square**0.5 * scale)
    np.testing.assert_array_equal(np.diff(indptr), (squares <= max_square).sum(axis=1))
    np.testing.assert_array_equal(members, order[np.arange(n - 1) < np.diff(indptr)[:, None]])


INPUTS = {
    "seed": st.integers(0, 999),
    "n": st.integers(100, 420),
    "k": st.sampled_from([1, 12, 40, 90]),
    "defects": st.sets(st.sampled_from(DEFECTS), max_size=3),
    "exponent": st.sampled_from([0, 0, -500, -45, -25, 10, 500]),
}


@settings(max_examples=40)
@given(column_count=st.integers(6, 50), min_quantized_count=st.sampled_from([0, 0, 2000]), **INPUTS)
def test_brute_force_matches_full_sort(seed, n, column_count, min_quantized_count, k, defects, exponent):
    with pytest.MonkeyPatch.context() as patch, limit_threads(1):
        patch.setattr(
            NeighborIndex,
            "_choose_tiling",
            lambda index, *_: tiling.split_tree(index.tree, index.projection.overestimate),
        )
        patch.setattr(brute_force, "_MIN_QUANTIZED_QUERY_COUNT", min_quantized_count)
        patch.setattr(brute_force, "_MAX_QUANTIZATION_ERROR", np.inf)
        patch.setattr(tiling, "MAX_TILE_SIZE", 64)
        patch.setattr(tiling, "_MIN_GROUP_COUNT", 4)
        assert_queries_match_full_sort(
            sample_lattice_points(seed, n, column_count, defects), k, exponent, seed
        )


@settings(max_examples=40)
@given(column_count=st.integers(1, 5), **INPUTS)
def test_tree_and_ball_search_match_full_sort(seed, n, column_count, k, defects, exponent):
    with limit_threads(1):
        assert_queries_match_full_sort(
            sample_lattice_points(seed, n, column_count, defects), k, exponent, seed
        )


def test_tree_is_built_only_after_many_queries():
    points = np.random.default_rng(0).normal(size=(2000, 30))
    index, expected = NeighborIndex(points), np.argsort(cdist(points[:20], points))[:, 1:6]
    np.testing.assert_array_equal(query_knn(index, 5, np.arange(20))[0], expected)
    assert "tree" not in vars(index)
    for _ in range(10):
        np.testing.assert_array_equal(query_knn(index, 5, np.arange(20))[0], expected)
    assert "tree" in vars(index)


@pytest.mark.parametrize("magnitude", [1e3, 1e14, 1e25])
def test_distant_new_points_get_their_nearest_distances(magnitude):
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(500, 20)), magnitude * rng.normal(size=(12, 20))
    indices, distances = query_knn_for_points(points, queries, 4)
    np.testing.assert_allclose(distances, np.sort(cdist(queries, points))[:, :4], rtol=1e-10)
    assert all(len(set(row)) == 4 for row in indices)


def test_noisy_curve_skips_distant_tiles_and_matches_full_sort(monkeypatch):
    rng = np.random.default_rng(0)
    points = rng.integers(4, size=(1500, 100)) + rng.integers(60, size=(1500, 1)) * rng.integers(2, size=100)
    pairs, multiply_tiles = [], brute_force.BruteForce._multiply_tiles
    monkeypatch.setattr(
        brute_force.BruteForce,
        "_multiply_tiles",
        lambda *arguments: pairs.append(1) or multiply_tiles(*arguments),
    )
    monkeypatch.setattr(
        NeighborIndex,
        "_choose_tiling",
        lambda index, *_: tiling.split_tree(index.tree, index.projection.overestimate, True),
    )
    squares = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    expected = np.argsort(squares, kind="stable")[:, :40]
    np.testing.assert_array_equal(query_knn(points.astype(float), 12)[0], expected[:, :12])
    ranks = compute_neighbor_ranks(points.astype(float), expected[:, 9::10], np.ones((1500, 4), bool))
    np.testing.assert_array_equal(ranks, np.tile([10, 20, 30, 40], 1500))
    assert 0 < len(pairs) < 136  # half of two passes over the pairs of 16 tiles


@pytest.mark.parametrize("tile_count", [1, 2, 16, 32, 128])
def test_schedule_has_each_pair_once_and_no_tile_in_concurrent_tasks(tile_count):
    layout = tiling.Tiling(np.arange(tile_count), np.arange(tile_count + 1))
    pairs = []
    for tasks in tiling.schedule_symmetric_pairs(layout, np.zeros(tile_count)):
        tiles = [tile for task in tasks for tile in np.unique(task)]
        assert len(tiles) == len(set(tiles))
        pairs += [pair for task in tasks for pair in task]
    assert sorted(pairs) == list(zip(*np.triu_indices(tile_count), strict=True))


@pytest.mark.skipif(not quantized_products.is_supported(), reason="needs AVX2")
@pytest.mark.parametrize("column_count", [1, 7, 100])
def test_quantized_products_are_within_their_error_bound(column_count):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(50, column_count)) * 10.0 ** rng.integers(-6, 7, size=(50, 1))
    points[:3] = [np.zeros(column_count), np.eye(column_count)[0], -np.ones(column_count)]
    squares = (points**2).sum(axis=1)
    quantized = quantized_products.quantize_points(points, squares)
    products = quantized_products.multiply_quantized(quantized, quantized, np.empty(64**2, np.float32))
    bounds = quantized_products.compute_error_bound(column_count) * (squares[:, None] + squares)
    assert (2 * np.abs(products[:50, :50] - points @ points.T) <= bounds).all()
