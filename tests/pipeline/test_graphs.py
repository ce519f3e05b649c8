import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph, random_array
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors
from stage_outputs import capture_stage_outputs

import mlbench
from mlbench import Graph, InputError
from mlbench.geometry.graphs.connectivity import find_connecting_edges, label_components
from mlbench.geometry.neighbors.search import query_knn


@pytest.fixture
def halves(square):
    return square + 50 * (np.arange(300) < 140)[:, None]


def build_adjacency_mask(graph):
    matrix = np.zeros((graph.n, graph.n), bool)
    matrix[graph.sources, graph.indices] = True
    return matrix


def test_the_matrix_is_the_union_and_keeps_zeros(square):
    points = np.vstack([square, square[:50]])
    graph = Graph.from_neighbors(*query_knn(points, 5))
    entries = graph.matrix.tocoo()
    assert np.array_equal(
        entries.coords, np.nonzero(build_adjacency_mask(graph) | build_adjacency_mask(graph).T)
    )
    assert np.allclose(entries.data, cdist(points, points)[entries.coords])
    assert (entries.data == 0).sum() == 100


@given(density=st.floats(0, 0.3), seed=st.integers(0, 99), min_value=st.sampled_from([-3, 0, 1]))
def test_undirected_takes_the_maximum_of_both_directions(density, seed, min_value):
    rng = np.random.default_rng(seed)
    sources, indices = np.nonzero((rng.random((30, 30)) < density) & ~np.eye(30, dtype=bool))
    indices = indices[np.lexsort((rng.random(len(indices)), sources))]
    graph = Graph(np.searchsorted(sources, np.arange(31)), indices, np.ones(len(indices)))
    values, expected = rng.integers(min_value, 4, len(indices)), np.full((30, 30), -np.inf)
    expected[sources, indices] = values
    assert np.array_equal(graph.is_mutual, np.isfinite(expected[indices, sources]))
    expected, entries = np.maximum(expected, expected.T), graph.undirected(values).tocoo()
    assert np.array_equal(entries.coords, np.nonzero(np.isfinite(expected)))
    assert np.array_equal(entries.data, expected[entries.coords])


def test_mutual_keeps_the_edges_listed_both_ways(square):
    union = build_adjacency_mask(capture_stage_outputs(square)[0])
    mutual = capture_stage_outputs(square, {"symmetrize": "mutual"})[0]
    assert (build_adjacency_mask(mutual) == (union & union.T)).all()


def test_disconnected_graph_error_has_sizes_and_remedy(halves):
    for neighbors in ("knn", "radius"):
        with pytest.raises(InputError, match=r"2 components, of 160 and 140 points.*neighbors.connect=true"):
            capture_stage_outputs(halves, neighbors)


@pytest.mark.parametrize("kernel", ["gaussian", {"bandwidth": 0.2}, "self_tuning", "variable_bandwidth"])
def test_a_bridge_is_the_shortest_is_recorded_and_carries_weight(halves, kernel):
    graph, affinity, chosen = capture_stage_outputs(halves, {"connect": True}, kernel)
    assert graph.components == 2
    assert chosen["neighbors.bridges"] == 1
    assert chosen["neighbors.longest_bridge"] == pytest.approx(cdist(halves[:140], halves[140:]).min())
    assert chosen.get("kernel.bandwidth", 0) < 1
    assert affinity.matrix[:140, 140:].sum() > 0.1
    assert (graph.unbridged.indices == query_knn(halves, 12)[0].ravel()).all()


@given(density=st.floats(0, 0.02), seed=st.integers(0, 99))
def test_components_equal_scipys(density, seed):
    edges = random_array((200, 200), density=density, format="csr", rng=seed)
    expected = csgraph.connected_components(edges, directed=False)[1]
    assert (label_components(edges.indptr, edges.indices) == expected).all()


@given(count=st.integers(2, 60), seed=st.integers(0, 99), tied=st.booleans())
def test_bridges_are_a_minimum_spanning_tree_of_the_components(count, seed, tied):
    rng = np.random.default_rng(seed)
    points = np.indices((8, 10)).reshape(2, -1).T + rng.random((80, 2)) * (not tied)
    labels = rng.permutation(80) % count
    gaps = np.full((count, count), np.inf)
    np.minimum.at(gaps, (labels[:, None], labels), cdist(points, points))
    starts, ends, lengths = find_connecting_edges(points, labels)
    joined = np.zeros((count, count))
    joined[labels[starts], labels[ends]] = 1
    assert len(lengths) == count - 1
    assert csgraph.connected_components(joined, directed=False)[0] == 1
    assert lengths.sum() == pytest.approx(csgraph.minimum_spanning_tree(gaps).sum())


def test_neighbor_lists_may_be_unsorted_and_contain_self_loops(square):
    @mlbench.neighbors
    def mine(points):
        distances, indices = NearestNeighbors(n_neighbors=13).fit(points).kneighbors(points)
        return indices[:, ::-1], distances[:, ::-1]

    assert (capture_stage_outputs(square, "mine")[0].indices == query_knn(square, 12)[0].ravel()).all()


def replace_entry(array, value):
    array = array.copy()
    array[7, 2] = value
    return array


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (lambda i, d: None, "not NoneType"),
        (lambda i, d: (d, i), "Indices come first"),
        (lambda i, d: (i, d[:, :3]), "shapes"),
        (lambda i, d: ([[1], [2, 3]], d), "different lengths"),
        (lambda i, d: (i[1:], d[1:]), "299 lists for 300 points"),
        (lambda i, d: (replace_entry(i, -1), d), "point 7 the neighbour -1"),
        (lambda i, d: (replace_entry(i, i[7, 0]), d), r"point 7 the neighbour \d+ twice"),
        (lambda i, d: (i, replace_entry(d, np.nan)), "NaN, first in row 7"),
        (lambda i, d: (i, replace_entry(d, -1)), "first in row 7"),
        (lambda i, d: Graph(np.arange(301), i.ravel(), d.ravel()), "indptr"),
        (lambda i, d: Graph(np.arange(301) * 12, i.ravel(), d.ravel(), radius=-1), "radius=-1"),
        (lambda i, d: (i[:, :0], d[:, :0]), "300 components"),
    ],
)
def test_invalid_search_output_raises(square, corrupt, message):
    mlbench.neighbors(lambda points: corrupt(*query_knn(points, 12)), name="mine")
    with pytest.raises(InputError, match=message):
        capture_stage_outputs(square, "mine")


@pytest.mark.parametrize("sampling", ["uniform", "skewed"])
@pytest.mark.parametrize("manifold", ["circle", "strip", "swiss_roll", "torus"])
def test_the_automatic_radius_connects_and_follows_the_units(manifold, sampling):
    for seed in range(3):
        points = mlbench.sample(manifold, n=1500, seed=seed, sampling=sampling).points
        graph, _, chosen = capture_stage_outputs(points, "radius")
        assert chosen["kernel.bandwidth"] == pytest.approx(chosen["neighbors.radius"] / 3)
        assert len(graph.indices) < 150 * graph.n
    assert np.array_equal(capture_stage_outputs(points * 1e-6, "radius")[0].indices, graph.indices)


def test_radius_without_edges_raises_or_is_bridged(square):
    with pytest.raises(InputError, match=r"300 components.*neighbors.radius"):
        capture_stage_outputs(square, {"name": "radius", "radius": 1e-9})
    graph = capture_stage_outputs(square, {"name": "radius", "radius": 1e-9, "connect": True})[0]
    assert graph.matrix.sum() / 2 == pytest.approx(csgraph.minimum_spanning_tree(cdist(square, square)).sum())
