"""Exact shortest paths in a graph, given as a symmetric sparse matrix of edge lengths."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlbench.geometry.neighbors.partition import partition_points
from mlbench.runtime.parallel import compile_kernel, map_blocks
from mlbench.validation import Array

_LANDMARK_COUNT = 6
_BUCKET_COUNT = 1024
_CACHE_CELL_SIZE = 128


class SearchStop(NamedTuple):
    """A search may end once it has passed `min_distance` and `target_count` of the vertices `targets`.

    The distances to the vertices beyond are then overestimates, possibly infinite.
    """

    targets: Array
    target_count: int
    min_distance: float


class ShortestPathGraph:
    """A graph prepared for shortest-path searches. With `order`, vertex v is row order[v] of `matrix`."""

    def __init__(self, matrix: sparse.csr_array, order: Array | None = None) -> None:
        self.n = matrix.shape[0]
        if order is not None:
            matrix = matrix[order]
        # Unsigned indices skip numba's negative-index check in the compiled loops.
        indices = matrix.indices if order is None else np.argsort(order).astype(np.uint32)[matrix.indices]
        lengths = np.array(matrix.data, dtype=float)
        self.edges = matrix.indptr.astype(np.uint64), indices.astype(np.uint32), lengths
        sampled_lengths = np.sort(lengths[:: 1 + len(lengths) // 1000])
        self.bucket_width = (
            float(sampled_lengths[sampled_lengths > 0][np.count_nonzero(sampled_lengths) // 20] / 2)
            if sampled_lengths.any()
            else 1.0
        )
        self._empty_links = np.arange(self.n + _BUCKET_COUNT + 1, dtype=np.uint32).repeat(2).reshape(-1, 2)

    def compute_distances_from(self, source: int, stop: SearchStop | None = None) -> Array:
        """Compute the distance (n) from `source` to every vertex, infinite in other components."""
        distances = np.full(self.n, np.inf)
        distances[source] = 0.0
        self.run_dijkstra(distances, stop=stop)
        return distances

    def compute_pair_distances(self, sources: Array, targets: Array) -> Array:
        """Compute the distance from each of `sources` (m) to its target, searching once per source."""
        order = np.argsort(sources, kind="stable")
        starts = np.flatnonzero(np.diff(sources[order], prepend=-1))
        groups, distances = np.split(order, starts[1:]), np.empty(len(sources))

        def search_group(index: int, _: int) -> None:
            group = groups[index]
            distances[group] = self.compute_distances_from(sources[group[0]])[targets[group]]

        map_blocks(search_group, len(starts), 1)
        return distances

    def run_dijkstra(self, distances: Array, first_vertex: int = 0, stop: SearchStop | None = None) -> Array:
        """Propagate the finite `distances` (n) in place, through vertices from `first_vertex` on.

        Returns those vertices in visit order, which is by distance to within one bucket width.
        """
        is_target, is_visited = np.zeros((2, self.n), np.bool_)
        limits = 0, np.inf
        if stop is not None:
            is_target[stop.targets] = True
            limits = int(stop.target_count), float(stop.min_distance)
        visit_order = np.empty(self.n + 1, np.uint32)
        scratch = self._empty_links.copy(), is_visited, visit_order
        visit_count = _run_bucket_dijkstra(
            *self.edges, 1 / self.bucket_width, distances, first_vertex, is_target, *limits, *scratch
        )
        return visit_order[:visit_count]


def partition_graph(matrix: sparse.csr_array, bounds: Array) -> Array:
    """Return a vertex permutation (n) whose slices bounds[c]:bounds[c + 1] are geodesically compact."""
    graph = ShortestPathGraph(matrix)
    landmark_distances = np.empty((_LANDMARK_COUNT, graph.n))
    min_distances = graph.compute_distances_from(0)
    for landmark in range(_LANDMARK_COUNT):
        landmark_distances[landmark] = graph.compute_distances_from(
            int(np.argmax(min_distances >= (1 - 1e-6) * min_distances.max()))
        )
        min_distances = (
            np.minimum(min_distances, landmark_distances[landmark]) if landmark else landmark_distances[0]
        )
    is_unreachable = np.isinf(landmark_distances)
    landmark_distances[is_unreachable] = 2 * landmark_distances.max(where=~is_unreachable, initial=0)
    return partition_points(landmark_distances.T, bounds)


def select_landmarks(matrix: sparse.csr_array, source_count: int) -> tuple[ShortestPathGraph, Array, Array]:
    """Renumber the graph for cache locality, and select `source_count` evenly distributed vertices.

    Returns the renumbered graph, its permutation (n), and the vertices in the new numbering, one from each
    cell of n / `source_count` vertices.
    """
    n = matrix.shape[0]
    cells_per_source = 1 + n // (source_count * _CACHE_CELL_SIZE)
    bounds = np.arange(source_count * cells_per_source + 1) * n // (source_count * cells_per_source)
    order = partition_graph(matrix, bounds)
    priorities = np.random.default_rng(0).permutation(n)[order]
    starts, stops = bounds[:-1:cells_per_source], bounds[cells_per_source::cells_per_source]
    sources = np.array(
        [start + np.argmin(priorities[start:stop]) for start, stop in zip(starts, stops, strict=True)]
    )
    return ShortestPathGraph(matrix, order), order, sources


@compile_kernel
def _run_bucket_dijkstra(
    indptr: Array,
    indices: Array,
    lengths: Array,
    inverse_width: float,
    distances: Array,
    first_vertex: int,
    is_target: Array,
    target_count: int,
    stop_distance: float,
    links: Array,
    is_visited: Array,
    visit_order: Array,
) -> int:
    """Run Dijkstra's algorithm with a bucket queue, and return the number of vertices in `visit_order`.

    A vertex whose distance decreases after its visit is queued again. Each bucket is a circular list in
    `links` (next, previous), with its head at an index of n or more. The last bucket contains the vertices
    beyond the range of the others, and is redistributed whenever those are empty.
    """
    n = len(distances)
    overflow = np.uint32(n + _BUCKET_COUNT)
    for vertex in range(n):
        if distances[vertex] < np.inf:
            _move_to_bucket(links, np.uint32(vertex), overflow)
    visit_count = 0
    while links[overflow, 0] != overflow:
        min_distance, queued_count, vertex = np.inf, 0, links[overflow, 0]
        while vertex != overflow:
            min_distance, queued_count = min(min_distance, distances[vertex]), queued_count + 1
            vertex = links[vertex, 0]
        for _ in range(queued_count):
            vertex = links[overflow, 0]
            _move_to_bucket(
                links,
                vertex,
                np.uint32(n + min((distances[vertex] - min_distance) * inverse_width, _BUCKET_COUNT)),
            )
        for bucket in range(n, n + _BUCKET_COUNT):
            if target_count <= 0 and min_distance + (bucket - n - 1) / inverse_width > stop_distance:
                return visit_count
            while links[bucket, 0] != bucket:
                current = links[bucket, 0]
                successor = links[current, 0]
                links[bucket, 0], links[successor, 1] = successor, bucket
                links[current, 0], links[current, 1] = current, current
                visit_order[visit_count] = current
                visit_count += (current >= first_vertex) & ~is_visited[current]
                target_count -= is_target[current] & ~is_visited[current]
                is_visited[current] = True
                current_distance = distances[current]
                for edge in range(indptr[current], indptr[current + 1]):
                    neighbor, new_distance = indices[edge], current_distance + lengths[edge]
                    if (new_distance < distances[neighbor]) & (neighbor >= first_vertex):
                        distances[neighbor] = new_distance
                        _move_to_bucket(
                            links,
                            neighbor,
                            np.uint32(n + min((new_distance - min_distance) * inverse_width, _BUCKET_COUNT)),
                        )
    return visit_count


@compile_kernel
def _move_to_bucket(links: Array, vertex: int, bucket: int) -> None:
    """Unlink `vertex` from its circular list and append it to `bucket`."""
    successor, predecessor = links[vertex, 0], links[vertex, 1]
    links[predecessor, 0], links[successor, 1] = successor, predecessor
    last = links[bucket, 1]
    links[last, 0], links[bucket, 1], links[vertex, 0], links[vertex, 1] = vertex, vertex, bucket, last
