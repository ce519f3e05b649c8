from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from mlbench.core.graph import Graph
from mlbench.geometry.graphs import all_pairs, landmark_paths
from mlbench.geometry.graphs.all_pairs import compute_all_squared_distances
from mlbench.geometry.graphs.shortest_paths import ShortestPathGraph, select_landmarks
from mlbench.geometry.linalg import classical_mds
from mlbench.geometry.linalg.packed_symmetric import PackedSymmetricMatrix, estimate_packed_bytes
from mlbench.geometry.linalg.panel_product import multiply_vectors
from mlbench.geometry.neighbors.search import query_knn
from mlbench.runtime.parallel import limit_threads


def build_knn_matrix(points, k):
    return Graph.from_neighbors(*query_knn(points, k)).matrix


def compute_by_each_method(matrix):
    for max_flops_per_pair in (0, np.inf):  # relaxation, then contraction
        with mock.patch.object(all_pairs, "_MAX_FLOPS_PER_PAIR", max_flops_per_pair):
            yield compute_all_squared_distances(matrix)


def assert_exact(matrix):
    expected = dijkstra(matrix)
    for squares, order in compute_by_each_method(matrix):
        indices = np.arange(squares.n)
        for rows in (squares.take(indices), squares.get_entries(indices[:, None], indices)):
            np.testing.assert_allclose(np.sqrt(rows), expected[np.ix_(order, order)], rtol=1e-13)
    sources, targets = np.random.default_rng(0).integers(len(order), size=(2, 30))
    np.testing.assert_allclose(
        ShortestPathGraph(matrix).compute_pair_distances(sources, targets),
        expected[sources, targets],
        rtol=1e-13,
    )


def pack_matrix(matrix):
    return PackedSymmetricMatrix.build_from_blocks(len(matrix), lambda rows, columns: matrix[rows, columns])


@given(n=st.integers(2, 400), columns=st.integers(1, 10), k=st.integers(1, 12), seed=st.integers(0, 99))
def test_paths_equal_dijkstra_also_between_components(n, columns, k, seed):
    assert_exact(build_knn_matrix(np.random.default_rng(seed).random((n, columns)), min(k, n - 1)))


@given(seed=st.integers(0, 99), decades=st.sampled_from([0, 3, 30]))
def test_shortest_paths_handle_extreme_lengths_zeros_and_isolated_vertices(seed, decades):
    rng = np.random.default_rng(seed)
    i, j = np.nonzero(np.triu(rng.random((200, 200)) < 0.015, 1))
    lengths = 10 ** (decades * rng.random(len(i))) * (rng.random(len(i)) > 0.1)
    assert_exact(sparse.csr_array((np.tile(lengths, 2), (np.r_[i, j], np.r_[j, i])), shape=(200, 200)))


@pytest.mark.parametrize("k", [4, 8, 20])
def test_paths_equal_dijkstra_on_lattice_with_tied_paths_and_self_loops(k):
    matrix = build_knn_matrix(np.indices((16, 20)).reshape(2, -1).T * 0.1, k)
    assert_exact(matrix + sparse.eye_array(320, format="csr"))


@pytest.mark.parametrize(
    ("points", "is_rounded"),
    [
        (np.random.default_rng(0).normal(size=(700, 10)), True),
        (np.random.default_rng(0).random((700, 2)) + np.arange(700)[:, None] % 3 * 10, True),
        (np.random.default_rng(0).normal(size=(700, 10)) * np.where(np.arange(700), 1, 200)[:, None], False),
        (np.linspace(0, 1, 2000)[:, None], False),
    ],
    ids=["batched", "three components", "outlier", "distant sources"],
)
def test_landmark_distances_equal_dijkstra(monkeypatch, points, is_rounded):
    matrix = build_knn_matrix(points, 4)
    graph, order, sources = select_landmarks(matrix, 150)
    targets = [np.arange(index % 7, len(points), 7) for index in range(len(sources))]
    rows = dijkstra(matrix, indices=order[sources])[:, order]
    expected = np.concatenate([row[columns] for row, columns in zip(rows, targets, strict=True)])
    actual = landmark_paths.compute_landmark_distances(graph, sources, targets)
    # The rounding errors of a path's edges add up, and no path here has 40 edges.
    np.testing.assert_allclose(actual, expected, 1e-13, is_rounded * 40 * 3e-8 * np.median(matrix.data))
    monkeypatch.setattr(landmark_paths, "_MAX_UPDATES_PER_VERTEX", 0)
    with limit_threads(1):
        assert np.array_equal(landmark_paths.compute_landmark_distances(graph, sources, targets), actual)


def test_shortest_paths_handle_chain_longer_than_bucket_range():
    matrix = build_knn_matrix(np.linspace(0, 1, 3000)[:, None], 2)
    np.testing.assert_allclose(
        ShortestPathGraph(matrix).compute_distances_from(0), np.linspace(0, 1, 3000), atol=1e-13
    )


def test_all_pairs_and_mds_are_independent_of_thread_count():
    matrix = build_knn_matrix(np.random.default_rng(0).random((1400, 2)), 8)
    results = []
    for count in (1, 3):
        with limit_threads(count):
            matrices = [squares for squares, _ in compute_by_each_method(matrix)]
            coordinates = classical_mds.compute_classical_mds(matrices[0], 2)[0]
            results.append((*(squares.rows for squares in matrices), coordinates))
    assert all(np.array_equal(*pair) for pair in zip(*results, strict=True))


def test_landmarks_cover_graph():
    points = np.random.default_rng(0).random((4000, 2))
    _, order, sources = select_landmarks(build_knn_matrix(points, 10), 64)
    assert len(set(sources)) == 64
    assert cdist(points, points[order[sources]]).min(axis=1).max() < 0.2


@pytest.mark.parametrize("n", [1, 63, 64, 65, 700])
def test_packed_matrix_matches_dense_matrix(n):
    rng = np.random.default_rng(n)
    matrix = rng.random((n, n))
    matrix += matrix.T
    packed, vectors, rows = pack_matrix(matrix), rng.random((3, n)), np.arange(0, n, 7)
    np.testing.assert_allclose(multiply_vectors(packed, vectors), vectors @ matrix)
    assert np.array_equal(packed.take(rows), matrix[rows])
    assert packed.rows.nbytes <= estimate_packed_bytes(n)


def make_squared_distances(kind):
    rng = np.random.default_rng(0)
    if kind == "tied":
        around = np.abs(np.arange(400)[:, None] - np.arange(400))
        return np.minimum(around, 400 - around) ** 2.0
    if kind == "one hidden axis":
        points = np.column_stack([rng.random((400, 2)), np.zeros(400)])
        points[0, 2] = 30  # a row that the sketch does not sample
        return cdist(points, points, "sqeuclidean")
    if kind == "no low rank":
        noise = np.triu(rng.random((400, 400)), 1)
        return noise + noise.T
    return dijkstra(build_knn_matrix(rng.random((400, 6)), 8)) ** 2


@pytest.mark.parametrize("dim", [1, 3, 12])
@pytest.mark.parametrize("kind", ["tied", "one hidden axis", "no low rank", "paths"])
def test_classical_mds_finds_leading_eigenpairs_without_dense_solve(kind, dim, monkeypatch):
    monkeypatch.delattr(classical_mds, "_solve_densely")
    squares = make_squared_distances(kind)
    centering = np.eye(400) - 1 / 400
    inner = -0.5 * centering @ squares @ centering
    coordinates, values = classical_mds.compute_classical_mds(pack_matrix(squares), dim)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(inner)[::-1][:dim], atol=1e-10 * values[0])
    np.testing.assert_allclose(inner @ coordinates, coordinates * values, atol=1e-8 * values[0] ** 1.5)
    np.testing.assert_allclose(coordinates.T @ coordinates, np.diag(values), atol=1e-10 * values[0])
