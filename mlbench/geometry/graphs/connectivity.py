"""Connected components, spanning forests, and the shortest edges that join components."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
lazy from scipy.sparse import csgraph

from mlbench.geometry.neighbors.index import estimate_rounding_errors
from mlbench.geometry.neighbors.search import compute_tie_tolerance, query_knn_for_points
from mlbench.runtime.parallel import compile_kernel
from mlbench.validation import Array, make_read_only_view


def label_components(indptr: Array, indices: Array) -> Array:
    """Label each vertex (n) of a CSR graph with its weakly connected component.

    Components are numbered from 0, in order of their lowest vertex.
    """
    labels = np.arange(len(indptr) - 1)
    _run_union_find(*_to_kernel_types(indptr, indices), labels)
    return labels


@compile_kernel
def _run_union_find(indptr: Array, indices: Array, parents: Array) -> None:
    """Merge the sets of each edge's ends, then replace `parents`, initially 0 to n - 1, by the labels."""
    for vertex in range(len(parents)):
        root = vertex
        while parents[root] != root:
            parents[root] = parents[parents[root]]
            root = parents[root]
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            other = parents[indices[edge]]
            while parents[other] != other:
                parents[other] = parents[parents[other]]
                other = parents[other]
            root, other = min(root, other), max(root, other)
            parents[other] = parents[indices[edge]] = root
    label_count = 0
    for vertex in range(len(parents)):  # a parent is below its child, so it already holds its label
        is_root = parents[vertex] == vertex
        parents[vertex] = label_count if is_root else parents[parents[vertex]]
        label_count += is_root


def find_duplicate_edge(indptr: Array, indices: Array) -> int | None:
    """Return the index of the first edge that duplicates an earlier one in its CSR row, or None."""
    edge_index = _scan_for_duplicate(*_to_kernel_types(indptr, indices), np.full(len(indptr), -1, np.int32))
    return None if edge_index < 0 else int(edge_index)


def _to_kernel_types(indptr: Array, indices: Array) -> tuple[Array, Array]:
    """Return read-only int64 and int32 arrays, so that a kernel is compiled for one signature."""
    return (
        make_read_only_view(np.ascontiguousarray(indptr, np.int64)),
        make_read_only_view(np.ascontiguousarray(indices, np.int32)),
    )


@compile_kernel
def _scan_for_duplicate(indptr: Array, indices: Array, last_source: Array) -> int:
    for point in range(len(indptr) - 1):
        for edge in range(indptr[point], indptr[point + 1]):
            if last_source[indices[edge]] == point:
                return edge
            last_source[indices[edge]] = point
    return -1


def find_spanning_forest(n: int, sources: Array, targets: Array, lengths: Array) -> Array:
    """Return the indices of the edges in a minimum spanning forest on `n` vertices, shortest first."""
    order = np.argsort(lengths, kind="stable")
    endpoints = np.sort(np.stack([sources[order], targets[order]]).astype(np.int64), axis=0)
    # SciPy drops zero lengths and sums parallel edges, so pass it ranks, and each pair once.
    ranks = np.unique(endpoints[0] * n + endpoints[1], return_index=True)[1]
    edges = sparse.csr_array((ranks + 1.0, tuple(endpoints[:, ranks].astype(np.int32))), shape=(n, n))
    return order[np.sort(csgraph.minimum_spanning_tree(edges).data).astype(np.int64) - 1]


def compute_connecting_lengths(labels: Array, sources: Array, targets: Array, lengths: Array) -> Array:
    """Return the ascending edge lengths of a minimum spanning forest over the components in `labels` (n)."""
    crossing_edges = np.flatnonzero(labels[sources] != labels[targets])
    endpoints = labels[sources[crossing_edges]], labels[targets[crossing_edges]]
    return lengths[crossing_edges][
        find_spanning_forest(labels.max() + 1, *endpoints, lengths[crossing_edges])
    ]


def find_connecting_edges(points: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Find the shortest edges that join the components in `labels` (n), by Borůvka's algorithm.

    Any two of `points` (n x D) may be joined. Returns the sources, targets and lengths of the edges.
    """
    return join_components(labels, partial(_find_outgoing_edges, points), estimate_rounding_errors(points))


def join_components(
    labels: Array, find_outgoing_edges: Callable[[Array], tuple[Array, Array, Array]], rounding_errors: Array
) -> tuple[Array, Array, Array]:
    """Run `find_connecting_edges` with a function from labels to candidate edges between components."""
    bridges = []
    while (component_count := labels.max() + 1) > 1:
        sources, targets, lengths = find_outgoing_edges(labels)
        min_lengths = np.full(component_count, np.inf)
        np.minimum.at(min_lengths, labels[sources], lengths)
        tied = np.flatnonzero(
            lengths <= min_lengths[labels[sources]] + compute_tie_tolerance(lengths, rounding_errors[sources])
        )
        tied = tied[np.lexsort((targets[tied], sources[tied]))]
        selected = tied[np.unique(labels[sources[tied]], return_index=True)[1]]
        # The selected edges form a cycle only if equally long, so their order may break the tie.
        selected = selected[
            find_spanning_forest(
                component_count, labels[sources[selected]], labels[targets[selected]], np.zeros(len(selected))
            )
        ]
        bridges.append((sources[selected], targets[selected], lengths[selected]))
        endpoints = labels[sources[selected]], labels[targets[selected]]
        joined = sparse.csr_array(
            (np.ones(len(selected)), endpoints), shape=(component_count, component_count)
        )
        labels = label_components(joined.indptr, joined.indices)[labels]
    sources, targets, lengths = map(np.concatenate, zip(*bridges, strict=True))
    return sources, targets, lengths


def _find_outgoing_edges(points: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Find edges that include the shortest to another component from each point outside the largest one."""
    is_largest = labels == np.bincount(labels).argmax()
    minor_rows = np.flatnonzero(~is_largest)
    searches = [(minor_rows, np.flatnonzero(is_largest))]
    # Any two labels differ in some bit, so one search across each bit covers every pair.
    minor_labels = np.unique(labels[minor_rows], return_inverse=True)[1]
    for bit in range(int(minor_labels.max()).bit_length()):
        has_bit = (minor_labels >> bit) & 1 == 1
        searches += [(minor_rows[has_bit], minor_rows[~has_bit]), (minor_rows[~has_bit], minor_rows[has_bit])]
    edges = []
    for query_rows, candidate_rows in searches:
        indices, distances = query_knn_for_points(points[candidate_rows], points[query_rows], 1)
        edges.append((query_rows, candidate_rows[indices[:, 0]], distances[:, 0]))
    sources, targets, lengths = map(np.concatenate, zip(*edges, strict=True))
    return sources, targets, lengths


def describe_components(labels: Array) -> str:
    """Describe the component sizes, such as "3 components, of 150, 149 and 1 points"."""
    sizes = [f"{size:,}" for size in np.sort(np.bincount(labels))[:-10:-1]]
    component_count = labels.max() + 1
    last_size = sizes[-1] if component_count < 10 else "fewer"
    return f"{component_count:,} components, of {', '.join(sizes[:-1])} and {last_size} points"
