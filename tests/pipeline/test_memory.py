"""Memory estimates: their contract, their sizes, and the refusal of a stage that cannot fit."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import mlbench
from mlbench.cli import main
from mlbench.errors import InputError, MemoryLimitError
from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.memory import estimate_stage_memory, get_interpreter_bytes
from mlbench.pipeline.stage_sizes import compute_size_bounds, measure_output_sizes, measure_sizes
from mlbench.runtime import memory
from mlbench.study.prepare import prepare_study


@pytest.fixture
def set_memory_limit(monkeypatch):
    return lambda byte_count: monkeypatch.setattr(memory, "get_memory_limit", lambda: byte_count)


def plan_nodes(overrides):
    """Return the nodes of the one trial of `overrides`, by kind."""
    ((trial,),) = prepare_study([overrides, "metrics=[]"]).iterate_batches()
    return {node.stage.kind: node for node in trial.all_nodes}


def estimate_node(node):
    return estimate_stage_memory(node.stage, node.input_sizes)


@pytest.mark.parametrize("ambient_dim", [None, 1000])
def test_estimate_counts_the_pixels_of_images(set_memory_limit, ambient_dim):
    set_memory_limit(1_000_000)
    assert mlbench.sample("strip", n=200).n == 200
    with pytest.raises(MemoryLimitError, match="blob_images"):
        mlbench.sample("blob_images", n=200, ambient_dim=ambient_dim)


@pytest.mark.parametrize("function", [lambda n: 8e9 * n, lambda size, dim=8e9: dim * size])
def test_function_of_n_alone_refuses_with_the_plugins_remedy(square, function):
    mlbench.embedding(lambda points: points, name="large", memory=function, remedy="Subsample.")
    with pytest.raises(MemoryLimitError, match=r"large on 300 points needs about 2,400 GB.*Subsample\.$"):
        mlbench.embed(square, "large")


def test_memory_function_receives_true_sizes_and_parameters(square):
    calls = []

    def record_sizes(n, column_count, data_bytes, neighbor_count, dim, intrinsic_dim, rank):
        calls.append((n, column_count, data_bytes, neighbor_count, dim, intrinsic_dim, rank))
        return 0

    @mlbench.embedding(memory=record_sizes)
    def sized(points, graph, dim, intrinsic_dim, *, rank=3):
        assert calls[-1] == (300, 4, 8 * 310 * 4, len(graph.indices) / 300, 1, 2, 5)
        return points[:, :dim]

    points = np.tile(np.vstack([square, square[:10]]), 2)
    assert mlbench.embed(points, "sized", dim=1, neighbors="radius", rank=5).coordinates.shape == (310, 1)


@pytest.mark.parametrize(
    ("function", "message"), [(lambda n, neighbour_count: 0, "Did you mean neighbor_count"), (8, "function")]
)
def test_invalid_memory_option_is_rejected_at_registration(function, message):
    with pytest.raises(InputError, match=message):
        mlbench.embedding(lambda points: points, name="mine", memory=function)
    with pytest.raises(InputError, match=message):
        mlbench.shared(memory=function)(lambda points: None)


def test_only_the_minimum_of_a_range_refuses(square):
    mlbench.embedding(lambda points: points, name="uncertain", memory=lambda n: (n, 1e15))
    assert np.array_equal(mlbench.embed(square, "uncertain").coordinates, square)
    assert estimate_node(plan_nodes("embedding=uncertain")["embedding"]).expected > 1e15


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("embedding=lle neighbors.k=2000 n=5000", (2000, 2000)),
        ("embedding=tsne embedding.perplexity=100", (300, 300)),
        ("embedding=lle", (1, 12)),
        ("embedding=lle manifold=helix", (1, 40)),
        ("embedding=hessian_lle manifold=box manifold.dimension=6", (27, 27)),
        ("embedding=lle neighbors=radius", (1, 100)),
        ("embedding=pca", (0, 0)),
    ],
)
def test_planned_neighbor_count_is_bounded(overrides, expected):
    node = plan_nodes(overrides)["embedding"]
    assert (
        tuple(sizes.neighbor_count for sizes in compute_size_bounds(node.stage, node.input_sizes)) == expected
    )


def test_estimate_uses_the_graph_once_it_is_computed():
    nodes = plan_nodes("embedding=lle n=1000 neighbors=radius neighbors.radius=100")
    planned = estimate_node(nodes["embedding"])
    search = nodes["neighbors"]
    search.set_result(None, sizes=measure_sizes(evaluate_stages([search.stage], {})[0][search.stage]))
    assert planned.minimum < 12 * 1000 * 999 < estimate_node(nodes["embedding"]).minimum


@pytest.mark.parametrize(
    ("overrides", "planned", "measured"),
    [
        ("manifold=circle", (1, 1), 1),
        ("manifold=strip neighbors=radius", (2, 2), 2),
        ("manifold=strip ambient_dim=3 noise=1", (1, 3), 3),
    ],
)
def test_graph_dimension_follows_the_noise(overrides, planned, measured):
    search = plan_nodes(f"{overrides} embedding=lle n=1000")["neighbors"]
    assert (
        tuple(sizes.graph_dim for sizes in compute_size_bounds(search.stage, search.input_sizes)) == planned
    )
    graph = evaluate_stages([search.stage], {})[0][search.stage]
    assert measure_output_sizes(graph)["graph_dim"] == measured


@settings(max_examples=8)
@given(
    method=st.sampled_from(["lle", "hessian_lle", "isomap", "diffusion_maps", "landmark_isomap", "pca"]),
    n=st.integers(500, 10**7),
    k=st.integers(5, 200),
    dim=st.integers(1, 100),
)
def test_estimates_are_ordered_and_grow_with_the_sizes(method, n, k, dim):
    small, large = (
        estimate_node(plan_nodes(f"embedding={method} {sizes}")["embedding"])
        for sizes in (f"n={n} neighbors.k={k} dim={dim}", f"n={2 * n} neighbors.k={2 * k} dim={2 * dim}")
    )
    assert 0 < small.minimum <= small.expected < large.expected
    assert small.minimum < large.minimum


@pytest.mark.parametrize("kind", ["neighbors", "kernel", "embedding"])
def test_estimates_bracket_the_allocations_of_a_dense_graph(kind):
    node = plan_nodes("manifold=strip embedding=laplacian_eigenmaps n=1500 neighbors.k=200")[kind]
    values = evaluate_stages([node.stage], {})[0]  # loads the code
    del values[node.stage]
    tracemalloc.start()
    try:
        evaluate_stages([node.stage], values)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    minimum, expected = estimate_node(node)
    input_bytes = 12 * 1500 * 200 * (len(node.parents) - 1)
    assert minimum <= peak + input_bytes <= 2 * (expected - get_interpreter_bytes(node.stage.bound_plugin))


def test_sparse_data_counts_its_stored_entries():
    matrix = sparse.random_array((50, 100_000), density=1e-3, format="csr", rng=0)
    assert measure_sizes(mlbench.Dataset.of(matrix))["data_bytes"] == 12 * 5000


def test_large_k_is_refused_by_every_interface(set_memory_limit, square, tmp_path, monkeypatch, capsys):
    set_memory_limit(1_000_000)
    monkeypatch.chdir(tmp_path)
    remedy, options = "Lower neighbors.k, which gives each point 250 neighbours.", {"name": "knn", "k": 250}
    with pytest.raises(MemoryLimitError, match=remedy):
        mlbench.embed(square, "lle", neighbors=options)
    with pytest.raises(MemoryLimitError, match=remedy):
        mlbench.ManifoldEmbedding("lle", neighbors=options).fit(square)
    np.save(Path("square.npy"), square)
    assert main(["embed", "square.npy", "embedding=lle", "neighbors.k=250"]) == 2
    assert remedy in capsys.readouterr().err
    assert main(["plan", "embedding=lle", "n=300", "neighbors.k=250"]) == 0
    assert remedy in capsys.readouterr().out


@pytest.mark.parametrize("method", ["lle", "ltsa"])
def test_minimum_counts_the_entries_of_a_patch_operator(method):
    node = plan_nodes(f"embedding={method} n=100000 neighbors.k=2000")["embedding"]
    # In a plane, the points that share a patch with a point fill a disc of 4 times the patch's area.
    assert estimate_node(node).minimum >= 12 * 100_000 * 4 * 2000


def test_selection_checks_each_doubling_of_its_candidates(set_memory_limit):
    @mlbench.selection
    def insatiable(eigenvalues):
        raise mlbench.NeedMoreCandidates

    set_memory_limit(4_000_000)
    with pytest.raises(MemoryLimitError, match="80 eigenvectors"):
        mlbench.embed(
            np.random.default_rng(0).random((1000, 2)), "laplacian_eigenmaps", selection="insatiable"
        )
