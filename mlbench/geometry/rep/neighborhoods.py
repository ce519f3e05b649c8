"""The data's side of the collapse and injectivity tests. It needs only k-NN lists, and no embedding."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlbench.geometry.local.multiscale import make_fixed_permutation
from mlbench.validation import Array

MIN_POINTS = 32
MAX_QUERIES = 512
GRAPH_NEIGHBORS = 12
_QUERY_NEIGHBORS = 64
_NEAR_COUNT = 100  # on a surface, the points within three radii of a 12-neighbourhood
_DIFFUSION_STEPS = 3
_SIGNATURE_COLUMNS = 48
_REPLICATE_GAP = 10.0

# From (query_count, k) to the indices and distances, each query_count x k and nearest first, of the nearest
# other points of a subset's first `query_count` points. Indices refer to the subset.
type NeighborSearch = Callable[[int, int], tuple[Array, Array]]


class Neighborhoods(NamedTuple):
    """A sample of m points, of which the first q are the queries. Indices refer to `rows`."""

    rows: Array  # m: the sample's rows in the data
    neighbors: Array  # m x k: the graph
    query_neighbors: Array  # q x up to 64, nearest first
    signatures: Array  # m x 48: their distances approximate diffusion distances
    near_bits: Array  # q x m/8: a packed mask of the points that are not distant from each query
    local_dim: float  # the dimension at the scale of the nearest neighbours, which counts noise


def sample_rows(n: int) -> Array:
    """Return a fixed random subset of n rows: all up to 4,096, then a tenth, and at most 20,000."""
    return make_fixed_permutation(n)[: np.clip(n // 10, 4096, 20_000)]


def build_neighborhoods(
    point_count: int, create_search: Callable[[Array], NeighborSearch], min_near_distance: float = 0.0
) -> Neighborhoods:
    """Build the neighbourhoods of `point_count` points, at least `MIN_POINTS`, from searches alone.

    `create_search` returns the search among the given rows. Points within `min_near_distance` along the
    graph never count as distant.
    """
    search = create_search(np.arange(point_count))
    rows = _merge_replicates(np.arange(point_count), search)
    if len(rows) < point_count:
        search = create_search(rows)
    m, query_count = len(rows), min(len(rows), MAX_QUERIES)
    k = min(GRAPH_NEIGHBORS, m // 8)
    neighbors, distances = search(m, k)
    edges = sparse.csr_array((np.ones(m * k, bool), neighbors.ravel().copy(), np.arange(m + 1) * k), (m, m))
    adjacency = edges + edges.T + sparse.eye_array(m, dtype=bool, format="csr")
    min_hops = max(2, round(min_near_distance / (0.8 * np.median(distances[:, -1]))))
    return Neighborhoods(
        rows,
        neighbors,
        search(query_count, min(_QUERY_NEIGHBORS, m // 4))[0],
        _compute_signatures(adjacency),
        np.packbits(_find_near_points(adjacency, query_count, min_hops), axis=1),
        _estimate_local_dim(distances[:, : max(3, k // 2)]),
    )


def _estimate_local_dim(distances: Array) -> float:
    """Return Levina and Bickel's estimate from sorted neighbour distances."""
    logs = np.log(np.maximum(distances, 1e-300))
    return 1 / max(float(np.mean(logs[:, -1:] - logs[:, :-1])), 1e-3)


def _merge_replicates(rows: Array, search: NeighborSearch) -> Array:
    """Keep one row of each group of near-copies, whose neighbour lists would hold only each other."""
    k = min(_QUERY_NEIGHBORS, len(rows) // MIN_POINTS)
    radii = np.median(search(min(len(rows), 128), k)[1], axis=0)
    gaps = np.flatnonzero(radii[1:] > _REPLICATE_GAP * radii[:-1])
    if not len(gaps):
        return rows
    neighbors, distances = search(len(rows), int(gaps[-1]) + 1)
    is_copy = (distances < radii[gaps[-1] + 1] / _REPLICATE_GAP) & (neighbors < rows[:, None])
    kept = rows[~is_copy.any(axis=1)]
    return kept if len(kept) >= MIN_POINTS else rows


def _compute_signatures(adjacency: sparse.csr_array) -> Array:
    """Diffuse random vectors over the graph. The steps average out which neighbours the noise chose."""
    transitions = sparse.diags_array(1 / np.diff(adjacency.indptr)) @ adjacency
    signatures = np.random.default_rng(0).standard_normal((adjacency.shape[0], _SIGNATURE_COLUMNS))
    for _ in range(_DIFFUSION_STEPS):
        signatures = transitions @ signatures
    return (signatures / np.linalg.norm(signatures, axis=1, keepdims=True)).astype(np.float32)


def _find_near_points(adjacency: sparse.csr_array, query_count: int, min_hops: int) -> Array:
    """Return a mask of each query's ball in hops: the smallest of `min_hops` or more with enough points."""
    m = adjacency.shape[0]
    min_count = min(_NEAR_COUNT, m // 6)
    mask = np.eye(query_count, m, dtype=bool)
    frontier, counts, hops = sparse.csr_array(mask), np.ones(query_count), 0
    while frontier.nnz:
        queries, points = (frontier @ adjacency).tocoo().coords
        is_new = ~mask[queries, points]
        queries, points = queries[is_new], points[is_new]
        mask[queries, points] = True
        counts += np.bincount(queries, minlength=query_count)
        hops += 1
        active = (counts[queries] < min_count) | (hops < min_hops)
        frontier = sparse.csr_array((active[active], (queries[active], points[active])), mask.shape)
    return mask
